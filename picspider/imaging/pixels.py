"""A picture as an array of sRGB pixels: resized, turned and encoded. Everything blocks."""

import io
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy
import simplejpeg
from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image, ImageCms

from picspider.contract.datasets import Target

Box = tuple[float, float, float, float]  # left, top, width, height

_LANCZOS = ResizeAlg.convolution(FilterType.lanczos3)
# For each EXIF orientation: whether to mirror it, and then how many quarter turns to the left.
_TURNS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}


class Pixels(NamedTuple):
    """Four bytes a pixel, or three until it is resized. The fourth counts only if `has_alpha`."""

    array: numpy.ndarray[Any, numpy.dtype[numpy.uint8]]
    has_alpha: bool = False

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        """A colour profile is applied here only where it has to be, which is to CMYK."""
        if image.mode.startswith("I") or image.mode == "F":
            image = _with_8_bits(image)
        elif image.mode == "CMYK" and (
            transform := _to_srgb(image.info.get("icc_profile"), "CMYK")
        ):
            image = transform.apply(image)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        data = image.tobytes("raw", "RGBA" if mode == "RGBA" else "RGBX")
        return cls(_as_array(data, *image.size), mode == "RGBA")

    @property
    def size(self) -> tuple[int, int]:
        return self.array.shape[1], self.array.shape[0]

    def resized(self, size: tuple[int, int], box: Box) -> Self:
        has_three = self.array.shape[2] == 3
        if size == self.size == box[2:] and not has_three:
            return self
        # Pillow shares the memory of four channels, and CMYK is four that are resized alike.
        mode = "RGB" if has_three else "RGBA" if self.has_alpha else "CMYK"
        image = Image.frombuffer(mode, self.size, self.array, "raw", mode, 0, 1)
        if not size == self.size == box[2:]:
            source, image = image, Image.new(mode, size, None)
            Resizer().resize_pil(source, image, ResizeOptions(_LANCZOS, crop_box=CropBox(*box)))
        data = image.tobytes("raw", "RGBX" if has_three else mode)
        return self._replace(array=_as_array(data, *size))

    def in_srgb(self, profile: bytes | None) -> Self:
        if not (transform := _to_srgb(profile, "RGBA")):
            return self
        image = transform.apply(Image.fromarray(self.array))
        return self._replace(array=_as_array(image.tobytes(), *self.size))

    def upright(self, orientation: int) -> Self:
        is_mirrored, turns = _TURNS.get(orientation, (0, 0))
        if not (is_mirrored or turns):
            return self
        turned = numpy.rot90(self.array[:, ::-1] if is_mirrored else self.array, turns)
        return self._replace(array=numpy.ascontiguousarray(turned))

    def padded(self, side: int) -> Self:
        width, height = self.size
        square = numpy.full((side, side, 4), 255, numpy.uint8)
        if self.has_alpha:
            square[..., 3] = 0
        left, top = (side - width) // 2, (side - height) // 2
        square[top : top + height, left : left + width] = self.array
        return self._replace(array=square)

    def on_white(self) -> "Pixels":
        if not self.has_alpha:
            return self
        flat, image = Image.new("RGB", self.size, "white"), Image.fromarray(self.array)
        flat.paste(image, mask=image)
        return Pixels.of(flat)

    def as_image(self) -> Image.Image:
        image = Image.fromarray(self.array)
        return image if self.has_alpha else image.convert("RGB")

    def encoded(self, format: Target, quality: int) -> bytes:
        if format == "jpeg":
            return bytes(simplejpeg.encode_jpeg(self.on_white().array, quality, "RGBX", "420"))
        self.as_image().save(file := io.BytesIO(), format, quality=quality)
        return file.getvalue()


def changes_colours(profile: bytes | None) -> bool:
    return _to_srgb(profile, "RGBA") is not None


def _as_array(data: bytes, width: int, height: int) -> Any:
    return numpy.frombuffer(data, numpy.uint8).reshape(height, width, -1)


def _with_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip all above 255 to white."""
    wide = image if image.mode == "F" else image.convert("I")
    lightest = wide.getextrema()[1]
    assert not isinstance(lightest, tuple)
    full = max(lightest, 1 if image.mode == "F" else 65_535)
    return wide.point(lambda value: value * (255 / full) + 0.5).convert("L")


# Making one costs more than a resize, and the web's pictures share a handful of profiles.
@lru_cache(maxsize=16)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is missing, broken, for another kind of pixel, or sRGB in effect."""
    with suppress(OSError, ImageCms.PyCMSError):
        if profile:
            target, srgb = "RGB" if mode == "CMYK" else mode, ImageCms.createProfile("sRGB")
            flags = ImageCms.Flags.NOCACHE  # so that threads may share it
            transform = ImageCms.buildTransform(
                io.BytesIO(profile), srgb, mode, target, flags=flags
            )
            return transform if mode == "CMYK" or _moves_colours(transform) else None
    return None


def _moves_colours(transform: ImageCms.ImageCmsTransform) -> bool:
    colours = (numpy.indices((6, 6, 6, 1)).reshape(4, 1, -1).T * 51).astype(numpy.uint8)
    moved = numpy.asarray(transform.apply(Image.fromarray(colours)))
    return bool(abs(moved.astype(int) - colours).max() > 2)
