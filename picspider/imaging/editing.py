"""Blurs a sample, and runs the user's transform on it, between its decoding and its encoding."""

import pickle
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

from PIL import Image, ImageFilter
from pydantic import Field, TypeAdapter
from pydantic_core import from_json, to_json

from picspider.config import ConfigError
from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging.pixels import Pixels
from picspider.imaging.resizing import Box

# A detector's box may reach a little past the picture's edge. One in pixels reaches far past it.
_Side = Annotated[float, Field(ge=-0.5, le=1.5)]
_BOXES = TypeAdapter(list[tuple[_Side, _Side, _Side, _Side]])
_BLUR_RADIUS = 0.2  # of a box's longer side
_BLUR_MARGIN = 0.05


@dataclass
class TransformSample:
    """Holds what a transform is given, and returns."""

    image: Image.Image
    columns: dict[str, Any]


Transform = Callable[[TransformSample], TransformSample | None]


class _WatchedColumns(dict[str, Any]):
    """Notes which of a dict's names are looked at. `names_read` is None for all of them."""

    def __init__(self, cells: dict[str, Any]) -> None:
        super().__init__(cells)
        self.names_read: set[str] | None = set()

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(self._noted(name))

    def __contains__(self, name: Any) -> bool:
        return super().__contains__(self._noted(name))

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(self._noted(name), default)

    def pop(self, name: str, /, *default: Any) -> Any:
        return super().pop(self._noted(name), *default)

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        return super().setdefault(self._noted(name), default)

    def __iter__(self) -> Iterator[str]:
        self.names_read = None
        return super().__iter__()

    def keys(self) -> Any:
        self.names_read = None
        return super().keys()

    def items(self) -> Any:
        self.names_read = None
        return super().items()

    def values(self) -> Any:
        self.names_read = None
        return super().values()

    def _noted(self, name: str) -> str:
        if self.names_read is not None:
            self.names_read.add(name)
        return name


class SampleEdit:
    """Blurs and transforms one row's picture. Its calls block, and raise TaskError.

    Afterwards `columns` has the row's cells as the transform left them, and `names_read` says which
    of them the result depends on.
    """

    def __init__(
        self, cells: dict[str, Any], *, blur_column: str | None, transform: Transform | None
    ) -> None:
        self.columns = cells
        self.names_read: set[str] | None = set()
        self.has_transform = transform is not None
        self._transform = transform
        self._boxes: Sequence[Box] = ()
        if blur_column:
            name = next((n for n in cells if n.casefold() == blur_column.casefold()), blur_column)
            self.names_read = {name}
            self._boxes = _boxes_in(cells.get(name), name)

    @property
    def needs_pixels(self) -> bool:
        return bool(self._boxes or self.has_transform)

    def blurred(self, pixels: Pixels, whole: Box) -> Pixels:
        """Blur the boxes. `whole` is where the picture lies, which may be past a crop's edge."""
        if not self._boxes:
            return pixels
        image, (left, top, width, height) = pixels.as_image().copy(), whole
        for x_min, y_min, x_max, y_max in self._boxes:
            side = max((x_max - x_min) * width, (y_max - y_min) * height)
            margin = side * _BLUR_MARGIN + 1
            area = (
                max(int(left + x_min * width - margin), 0),
                max(int(top + y_min * height - margin), 0),
                min(round(left + x_max * width + margin), image.width),
                min(round(top + y_max * height + margin), image.height),
            )
            if area[0] < area[2] and area[1] < area[3]:
                blur = ImageFilter.GaussianBlur(max(side * _BLUR_RADIUS, 1))
                image.paste(image.crop(area).filter(blur), area)
        return Pixels.of(image)

    def transformed(self, pixels: Pixels) -> Pixels:
        """Run the transform. Return the same pixels if it has left the picture as it was."""
        if not self._transform:
            return pixels
        before = pixels.as_image()
        # A copy of its own, so that a change within a nested cell shows too.
        watched = _WatchedColumns(from_json(to_json(self.columns)))
        try:
            sample = self._transform(TransformSample(before.copy(), watched))
            if sample is None:
                raise TaskError(Reason.DROPPED, "The transform dropped it.")
            _check_result(sample)
            names, image = watched.names_read, sample.image
            self.names_read = None if names is None else names | (self.names_read or set())
            self.columns = dict(sample.columns)
            is_same = (image.mode, image.size) == (before.mode, before.size)
            return pixels if is_same and image.tobytes() == before.tobytes() else Pixels.of(image)
        except TaskError:
            raise
        except (Exception, SystemExit) as error:
            raise TaskError(Reason.PIPELINE, f"The transform raised {_described(error)}") from None


def load_transform(name: str, pickled: Path | None = None) -> Transform:
    """Return the function that `MODULE:FUNCTION` names, or that a file has. Raises ConfigError."""
    try:
        if pickled:
            folders, data = pickle.loads(pickled.read_bytes())
            sys.path += [folder for folder in folders if folder not in sys.path]
            function = pickle.loads(data)
        else:
            # Last, so that a file of the user's can't stand in for a library.
            sys.path += {str(Path.cwd())} - {*sys.path}
            function = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"--transform {name} can't be loaded: {_described(error)}") from None
    if not callable(function):
        raise ConfigError(f"--transform {name} is not a function.")
    return cast(Transform, function)


def _check_result(sample: Any) -> None:
    image, columns = getattr(sample, "image", None), getattr(sample, "columns", None)
    if not (isinstance(image, Image.Image) and isinstance(columns, dict) and min(image.size)):
        raise TaskError(
            Reason.PIPELINE,
            f"The transform returned a {type(sample).__name__}. It must return None or its sample, "
            "with a Pillow picture as `image` and a dict as `columns`.",
        )


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [one for one in frames if not one.filename.startswith(("<frozen", sys.base_prefix))]
    place = f" ({Path(own[0].filename).name}, line {own[0].lineno})" if own else ""
    return f"{type(error).__name__}: {str(error)[:500]}{place}."


def _boxes_in(cell: Any, name: str) -> Sequence[Box]:
    try:
        if isinstance(cell, str):  # Python writes a tuple in round brackets.
            cell = from_json(cell.replace("(", "[").replace(")", "]").strip() or "null")
        is_one_box = isinstance(cell, list) and cell and not isinstance(cell[0], list)
        boxes = _BOXES.validate_python([] if cell is None else [cell] if is_one_box else cell)
    except ValueError:
        boxes = None
    if boxes is None or any(box[0] > box[2] or box[1] > box[3] for box in boxes):
        raise TaskError(
            Reason.BAD_FIELD,
            f"Its {name!r} is not a list of boxes [x_min, y_min, x_max, y_max], each from 0 to 1.",
        )
    return boxes
