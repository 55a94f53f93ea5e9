"""Resizing and converting a copy of a picture. Everything here blocks."""

import io
from contextlib import suppress
from typing import Literal, NamedTuple

from PIL import Image, ImageCms, ImageOps

from picspider.imaging.decoding import open_picture

Target = Literal["jpeg", "png", "webp"]
ResizeMode = Literal["keep_ratio", "keep_ratio_largest", "center_crop", "pad"]

_WHITE = (255, 255, 255)
_FILTER = Image.Resampling.LANCZOS


class Conversion(NamedTuple):
    """The format and size that a picture's copy is to have."""

    format: Target
    quality: int
    size: int | None
    mode: ResizeMode
    max_pixels: int

    def apply(self, data: bytes, format: str) -> tuple[bytes, int, int]:
        """The new bytes, width and height. An animation gives its first frame."""
        with open_picture(data, format, self.max_pixels, for_display=True) as picture:
            if self.size:
                # A JPEG can be decoded at a fraction of its size, for a fraction of the work.
                picture.draft(None, (self.size * 2, self.size * 2))
            picture.load()
            with suppress(Exception):  # Broken metadata does not spoil whole pixels.
                ImageOps.exif_transpose(picture, in_place=True)
            image = _as_srgb(picture)
        if self.format == "jpeg" and image.mode == "RGBA":
            flat = Image.new("RGB", image.size, _WHITE)
            flat.paste(image, mask=image)
            image = flat
        if self.size:
            image = _resized(image, self.size, self.mode)
        # An orientation or a profile that has been applied must not be applied again.
        image.info = {}
        file = io.BytesIO()
        image.save(file, self.format, quality=self.quality)
        return file.getvalue(), image.width, image.height


def _as_srgb(image: Image.Image) -> Image.Image:
    """RGB, or RGBA if it has transparency, with 8 bits a channel."""
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion would clip all above 255 to white.
        wide = image if image.mode == "F" else image.convert("I")
        lightest = wide.getextrema()[1]
        assert not isinstance(lightest, tuple)
        full = max(lightest, 1 if image.mode == "F" else 65_535)
        return wide.point(lambda value: value * (255 / full) + 0.5).convert("L").convert("RGB")
    if image.mode in ("RGB", "RGBA", "CMYK") and (profile := image.info.get("icc_profile")):
        with suppress(OSError, ImageCms.PyCMSError):
            mode = "RGBA" if image.mode == "RGBA" else "RGB"
            srgb = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode=mode)
                or image
            )
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _resized(image: Image.Image, size: int, mode: ResizeMode) -> Image.Image:
    if mode == "center_crop":
        return ImageOps.fit(image, (size, size), _FILTER)
    scale = size / (min(image.size) if mode == "keep_ratio" else max(image.size))
    if scale < 1 or mode == "pad":
        width, height = (max(1, round(side * scale)) for side in image.size)
        image = image.resize((width, height), _FILTER)
    if mode != "pad":
        return image
    square = Image.new(image.mode, (size, size), _WHITE if image.mode == "RGB" else (*_WHITE, 0))
    square.paste(image, ((size - image.width) // 2, (size - image.height) // 2))
    return square
