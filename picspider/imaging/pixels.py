"""Resizes, turns, recolours and encodes an array of pixels. Everything here blocks."""

import io
from typing import Any, NamedTuple, Self

import numpy
import simplejpeg
from PIL import Image

from picspider.contract.datasets import Target
from picspider.imaging import resizing
from picspider.imaging.colours import Colours, from_cmyk, in_srgb, needs_depth, unless_grey
from picspider.imaging.resizing import Box

# For each EXIF orientation: whether to mirror it, and then how many quarter turns to the left.
_TURNS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}


class Pixels(NamedTuple):
    """Has four bytes a pixel, or three until it is resized. The fourth needs `has_alpha`."""

    array: numpy.ndarray[Any, numpy.dtype[numpy.uint8]]
    has_alpha: bool = False
    # Still to be applied. That waits until it is resized, when it costs far less.
    colours: Colours = None

    @classmethod
    def of(cls, image: Image.Image, colours: Colours = None) -> Self:
        """Return the pixels of a picture that Pillow has decoded."""
        if image.mode == "I;16":
            return cls.of_samples(numpy.asarray(image), colours)
        if image.mode == "CMYK":
            image = from_cmyk(image)
        if image.mode not in ("1", "L", "LA", "La"):
            colours = unless_grey(colours)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image.convert("LA") if image.mode == "La" else image
        image = image if image.mode == mode else image.convert(mode)
        data = image.tobytes("raw", "RGBA" if mode == "RGBA" else "RGBX")
        pixels = cls(_as_array(data, *image.size), mode == "RGBA", colours)
        return pixels.in_srgb() if needs_depth(colours) else pixels

    @classmethod
    def of_samples(cls, samples: Any, colours: Colours) -> Self:
        """Return the pixels of an array of grey or RGB, and perhaps alpha, in 8 or 16 bits."""
        samples = numpy.atleast_3d(samples)
        channels = samples.shape[2]
        has_alpha, is_grey = channels in (2, 4), channels < 3
        colours = colours if is_grey else unless_grey(colours)
        if samples.itemsize == 1 and not is_grey and not needs_depth(colours):
            return cls(samples, has_alpha, colours)
        if channels != 4:
            samples = samples.take([0, 0, 0, -1] if is_grey else [0, 1, 2, 2], axis=2)
        return cls(in_srgb(samples, colours), has_alpha)

    @property
    def size(self) -> tuple[int, int]:
        return self.array.shape[1], self.array.shape[0]

    def resized(self, size: tuple[int, int], box: Box) -> Self:
        """Return the area in `box`, scaled to a size, with four channels."""
        has_three = self.array.shape[2] == 3
        if size == self.size == box[2:] and not has_three:
            return self
        # Pillow shares the memory of four channels, and CMYK is four that are resized alike.
        mode = "RGB" if has_three else "RGBA" if self.has_alpha else "CMYK"
        image = Image.frombuffer(mode, self.size, self.array, "raw", mode, 0, 1)
        if not size == self.size == box[2:]:
            image = resizing.resize(image, size, box)
        data = image.tobytes("raw", "RGBX" if has_three else mode)
        return self._replace(array=_as_array(data, *size))

    def in_srgb(self) -> Self:
        """Return the pixels converted from their colour space to sRGB."""
        if not self.colours:
            return self
        return self._replace(array=in_srgb(self.array, self.colours), colours=None)

    def cut_to(self, size: tuple[int, int]) -> Self:
        """Return its top left corner."""
        return self._replace(array=numpy.ascontiguousarray(self.array[: size[1], : size[0]]))

    def placed(self, size: tuple[int, int], left: int, top: int) -> Self:
        """Return it on a transparent canvas of that size."""
        if size == self.size:
            return self
        canvas, (width, height) = numpy.zeros((size[1], size[0], 4), numpy.uint8), self.size
        area = canvas[top : top + height, left : left + width]
        area[..., :3] = self.array[..., :3]
        area[..., 3] = self.array[..., 3] if self.has_alpha else 255
        return self._replace(array=canvas, has_alpha=True)

    def upright(self, orientation: int) -> Self:
        """Return the pixels turned and mirrored as an EXIF orientation says."""
        is_mirrored, turns = _TURNS.get(orientation, (0, 0))
        if not (is_mirrored or turns):
            return self
        turned = numpy.rot90(self.array[:, ::-1] if is_mirrored else self.array, turns)
        return self._replace(array=numpy.ascontiguousarray(turned))

    def padded(self, side: int) -> Self:
        """Return the pixels in the middle of a square, which is white or else transparent."""
        width, height = self.size
        square = numpy.full((side, side, 4), 255, numpy.uint8)
        if self.has_alpha:
            square[..., 3] = 0
        left, top = (side - width) // 2, (side - height) // 2
        square[top : top + height, left : left + width] = self.array
        return self._replace(array=square)

    def on_white(self) -> "Pixels":
        """Return the pixels with any transparency flattened onto white."""
        if not self.has_alpha:
            return self
        flat, image = Image.new("RGB", self.size, "white"), Image.fromarray(self.array)
        flat.paste(image, mask=image)
        return Pixels.of(flat)

    def as_image(self) -> Image.Image:
        """Return the pixels as a Pillow image in RGB or RGBA."""
        image = Image.fromarray(self.array)
        return image if self.has_alpha else image.convert("RGB")

    def encoded(self, format: Target, quality: int) -> bytes:
        """Return the pixels as a file of a format."""
        if format == "jpeg":
            return bytes(simplejpeg.encode_jpeg(self.on_white().array, quality, "RGBX", "420"))
        self.as_image().save(file := io.BytesIO(), format, quality=quality)
        return file.getvalue()


def _as_array(data: bytes, width: int, height: int) -> Any:
    return numpy.frombuffer(data, numpy.uint8).reshape(height, width, -1)
