"""Resizing and converting a copy of a picture. Everything here blocks."""

from typing import Any, NamedTuple, Self, cast, get_args

from picspider.contract.datasets import DEFAULT_QUALITY, ResizeMode, Shaping, Target
from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging import metadata
from picspider.imaging.decoding import (
    JPEG_END,
    PictureHeader,
    as_damage,
    decode,
    jpeg_pixels,
    open_picture,
    png_pixels,
    read_header,
)
from picspider.imaging.facts import PictureCopy
from picspider.imaging.pixels import Box, Pixels, changes_colours

__all__ = ["Conversion", "ResizeMode", "Target"]

# Decoding a JPEG at a half, a quarter or an eighth is nearly free, but blurs unless the result is
# at least this much larger than what it is resized to.
_LEAST_SURPLUS = 1.2
_LONGEST_SIDES = {"jpeg": 65_500, "webp": 16_383, "png": 2**31}


class _Look(NamedTuple):
    """What has to be applied to a picture's pixels before they look right."""

    orientation: int = 1
    profile: bytes | None = None
    is_plain_rgb: bool = True
    exif: dict[str, Any] | None = None


class Conversion(NamedTuple):
    """The format and size that a picture's copy is to have. With no format, it keeps its own."""

    format: Target | None
    quality: int
    size: int | None
    mode: ResizeMode
    max_pixels: int
    upscale: bool = False
    keep_exif: bool = False
    strip_exif: bool = False  # A picture that has a `format` to take loses it in any case.

    @classmethod
    def of(cls, shaping: Shaping, max_pixels: int) -> Self:
        return cls(
            *(shaping.picture_format, shaping.quality, shaping.resize, shaping.resize_mode),
            *(max_pixels, shaping.upscale, shaping.keep_exif, shaping.strip_exif),
        )

    @property
    def needs_decoding(self) -> bool:
        return bool(self.format or self.keep_exif or self.strip_exif)

    def apply(self, data: bytes, format: str) -> tuple[bytes, int, int]:
        """The new bytes, width and height."""
        copy = self.copy_of(data, read_header(data, format, self.max_pixels))
        return copy.data, copy.width, copy.height

    def copy_of(self, data: bytes, header: PictureHeader) -> PictureCopy:
        """It decodes once, and raises TaskError for damage. An animation gives its first frame."""
        with as_damage(header.format, self.max_pixels):
            look = self._look_of(data, header)
            if (kept := self._as_it_is(data, header, look)) is not None:
                decode(data, header, self.max_pixels)
                return PictureCopy(kept, header.format, header.width, header.height, look.exif)
            own = cast(Target, header.format) if header.format in get_args(Target) else "jpeg"
            format = self.format or own
            pixels = self._decoded_and_resized(data, header, format)
            pixels = pixels.in_srgb(look.profile).upright(look.orientation)
            if self.size and self.mode == "pad":
                pixels = pixels.padded(self.size)
            return PictureCopy(
                pixels.encoded(format, self.quality), format, *pixels.size, look.exif
            )

    def _look_of(self, data: bytes, header: PictureHeader) -> _Look:
        if header.is_plain_jpeg and not metadata.may_have_metadata(data, "jpeg"):
            return _Look(exif={} if self.keep_exif else None)
        if not self.needs_decoding:
            return _Look()
        with open_picture(data, header.format, self.max_pixels, for_display=True) as picture:
            # Pillow turns a TIFF itself, and would decode a PNG to look for EXIF that it lacks.
            has_exif = header.format != "png" or b"eXIf" in data
            is_upright = header.format == "tiff" or not has_exif
            return _Look(
                1 if is_upright else metadata.orientation_of(picture),
                picture.info.get("icc_profile") if picture.mode != "CMYK" else None,
                picture.mode in ("RGB", "RGBA")
                and "transparency" not in picture.info
                and (header.format == "jpeg" or not getattr(picture, "is_animated", False)),
                None if not self.keep_exif else metadata.exif_of(picture) if has_exif else {},
            )

    def _as_it_is(self, data: bytes, header: PictureHeader, look: _Look) -> bytes | None:
        """None if it has to be encoded anew."""
        if self.format:
            own = (header.width, header.height)
            is_padded = self.size and self.mode == "pad" and own != (self.size, self.size)
            if (self.format, self.quality) != (header.format, DEFAULT_QUALITY) or is_padded:
                return None
            if (
                self._fitted(*own)[0] != own
                or not look.is_plain_rgb
                or changes_colours(look.profile)
            ):
                return None
        elif not self.strip_exif:
            return data
        if header.format == "jpeg":
            return metadata.jpeg_without_metadata(data) if look.orientation == 1 else None
        return None if metadata.may_have_metadata(data, header.format) else data

    def _decoded_and_resized(self, data: bytes, header: PictureHeader, format: Target) -> Pixels:
        width, height, shrink, array = header.width, header.height, 1, None
        size, box = self._fitted(width, height)
        if size[0] * size[1] > self.max_pixels // 4 or max(size) > _LONGEST_SIDES[format]:
            raise TaskError(
                Reason.TOO_MANY_PIXELS,
                f"Its copy would be {size[0]} x {size[1]}, which is too large; make it smaller "
                "with --resize and --resize-mode keep_ratio_largest.",
            )
        if header.format == "jpeg":
            most = min(box[2] / size[0], box[3] / size[1]) / _LEAST_SURPLUS
            shrink = next(factor for factor in (8, 4, 2, 1) if factor <= max(most, 1))
            array = jpeg_pixels(data, header, shrink, in_colour=header.is_plain_jpeg)
        if array is not None and header.is_plain_jpeg:
            pixels = Pixels(array)
        elif header.format == "png" and (array := png_pixels(data)) is not None:
            pixels = Pixels(array, has_alpha=array.shape[2] == 4)
        else:
            # Pillow fails a whole JPEG that lacks its end marker.
            data += b"" if array is None else JPEG_END
            with open_picture(data, header.format, self.max_pixels, for_display=True) as picture:
                picture.draft(None, (max(width // shrink, 1), max(height // shrink, 1)))
                picture.load()
                pixels = Pixels.of(picture)
        if pixels.size != (-(-width // shrink), -(-height // shrink)):
            # An icon's or a TIFF's own size may differ from what its header says.
            return pixels.resized(*self._fitted(*pixels.size))
        left, top, across, down = (side / shrink for side in box)
        return pixels.resized(size, (left, top, across, down))

    def _fitted(self, width: int, height: int) -> tuple[tuple[int, int], Box]:
        """The copy's size before any padding, and the part of the picture that it shows."""
        short, long = sorted((width, height))
        if self.size and self.mode == "center_crop":
            return (self.size, self.size), ((width - short) / 2, (height - short) / 2, short, short)
        scale = self.size / (short if self.mode == "keep_ratio" else long) if self.size else 1
        if not (self.upscale or self.mode == "pad"):
            scale = min(scale, 1)
        return (max(1, round(width * scale)), max(1, round(height * scale))), (0, 0, width, height)
