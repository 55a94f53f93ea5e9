"""Makes the pictures to download: distinct crops of real photographs, about 75 KB each."""

import hashlib
import random
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.rig import WORK

SIZE = 6000

_SHORT_SIDE, _CROP_SHARE, _QUALITY = 512, 0.9, 85


# Long sides, as often as a real list has them. About 7% of its pictures are PNG.
_MIXED_SIDES = [240] * 6 + [400] * 7 + [800] * 5 + [1600] * 2
_MIXED_SIZE, _PNG_EVERY = 1400, 14


def build(photographs: Path) -> Path:
    """Return a folder of 0.jpg to 5999.jpg, made once for each folder of photographs."""
    return _built("corpus", photographs, _crop, SIZE)


def build_mixed(photographs: Path) -> Path:
    """Return a folder of pictures in the sizes and formats of a real list."""
    return _built("mixed", photographs, _resized_crop, _MIXED_SIZE)


def photographs_in(folder: Path) -> list[Path]:
    known = Image.registered_extensions()
    if not (found := sorted(path for path in folder.iterdir() if path.suffix.lower() in known)):
        raise SystemExit(f"{folder} holds no photographs.")
    return found[:100]


def _built(
    name: str, photographs: Path, make: Callable[[list[Path], Path, int], None], size: int
) -> Path:
    folder = WORK / f"{name}-{hashlib.sha256(str(photographs.resolve()).encode()).hexdigest()[:8]}"
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor() as pool:
            list(
                pool.map(
                    partial(make, photographs_in(photographs), folder), range(size), chunksize=100
                )
            )
        (folder / "complete").touch()
    return folder


def mixed_path_of(number: int) -> str:
    file = random.Random(number).randrange(_MIXED_SIZE)
    return f"/{_mixed_name(file)}?row={number}"


def _mixed_name(number: int) -> str:
    return f"{number}.{'jpg' if number // len(_MIXED_SIDES) % _PNG_EVERY else 'png'}"


def path_of(number: int) -> str:
    """Return a distinct URL path for any number. Past the corpus, its files come round again."""
    return f"/{number % SIZE}.jpg" + (f"?round={number // SIZE}" if number >= SIZE else "")


@cache
def _photograph(path: Path) -> Image.Image:
    image = Image.open(path).convert("RGB")
    scale = _SHORT_SIDE / min(image.size)
    return image.resize((round(image.width * scale), round(image.height * scale)))


def _cropped(sources: list[Path], number: int) -> Image.Image:
    image, chance = _photograph(sources[number % len(sources)]), random.Random(number)
    width, height = (round(side * _CROP_SHARE) for side in image.size)
    left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def _crop(sources: list[Path], folder: Path, number: int) -> None:
    _cropped(sources, number).save(folder / f"{number}.jpg", quality=_QUALITY)


def _resized_crop(sources: list[Path], folder: Path, number: int) -> None:
    side = _MIXED_SIDES[number % len(_MIXED_SIDES)]
    image = ImageOps.contain(_cropped(sources, number), (side, side))
    image.save(folder / _mixed_name(number), quality=_QUALITY)
