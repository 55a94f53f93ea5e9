"""Resizes and converts a copy of a picture. Everything here blocks."""

from contextlib import suppress
from typing import Any, NamedTuple, Self, cast, get_args

from picspider.contract.datasets import DEFAULT_QUALITY, ResizeMode, Shaping, Target
from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging import jpeg_xl, metadata, png
from picspider.imaging.decoding import (
    PictureHeader,
    as_damage,
    decode,
    open_picture,
    opens_in_plain_pillow,
    read_header,
)
from picspider.imaging.editing import SampleEdit
from picspider.imaging.facts import PictureCopy
from picspider.imaging.frames import colours_of, first_frame
from picspider.imaging.pixels import Pixels
from picspider.imaging.resizing import Box

__all__ = ["Conversion", "ResizeMode", "Target"]

# Decoding a JPEG at a half, a quarter or an eighth is nearly free, but blurs unless the result is
# at least this much larger than what it is resized to.
_LEAST_SURPLUS = 1.2
_LONGEST_SIDES = {"jpeg": 65_500, "webp": 16_383, "png": 2**31}


class Conversion(NamedTuple):
    """Makes a picture's copy in some format and size. With no format, it keeps its own."""

    format: Target | None
    quality: int
    size: int | None
    mode: ResizeMode
    max_pixels: int
    upscale: bool = False
    keep_exif: bool = False
    strip_exif: bool = False  # A picture that has a `format` to take loses it in any case.
    for_plain_pillow: bool = False  # Whether one that Pillow alone can't open is converted.

    @classmethod
    def of(cls, shaping: Shaping, max_pixels: int) -> Self:
        """Return the conversion that a dataset's shaping asks for."""
        return cls(
            format=shaping.picture_format,
            quality=shaping.quality,
            size=shaping.resize,
            mode=shaping.resize_mode,
            max_pixels=max_pixels,
            upscale=shaping.upscale,
            keep_exif=shaping.keep_exif,
            strip_exif=shaping.strip_exif,
            for_plain_pillow=shaping.format == "webdataset" and not shaping.name,
        )

    @property
    def needs_decoding(self) -> bool:
        """Return whether any picture's copy may differ from its own bytes."""
        return bool(self.format or self.keep_exif or self.strip_exif or self.for_plain_pillow)

    def may_encode(self, format: str) -> bool:
        """Tell whether a picture of this format is likely to be encoded again."""
        is_foreign = self.for_plain_pillow and format in ("heic", "jxl")
        return bool(self.format or self.strip_exif or is_foreign)

    def apply(self, data: bytes, format: str) -> tuple[bytes, int, int]:
        """Return the copy's bytes, width and height."""
        copy = self.copy_of(data, read_header(data, format, self.max_pixels))
        return copy.data, copy.width, copy.height

    def copy_of(
        self,
        data: bytes,
        header: PictureHeader,
        *,
        check: bool = False,
        edit: SampleEdit | None = None,
    ) -> PictureCopy:
        """Return the copy, decoding at most once. An animation gives its first frame.

        Damage raises TaskError. A picture that needs no change is decoded only with `check`.
        """
        with as_damage(header.format, self.max_pixels):
            exif = self._exif_of(data, header) if self.keep_exif else None
            kept = self._without_encoding(data, header)
            as_it_is = kept and PictureCopy(
                data=kept, format=header.format, width=header.width, height=header.height, exif=exif
            )
            if as_it_is and not edit:
                if check:
                    decode(data, header, self.max_pixels)
                return as_it_is
            pixels = self._decoded_and_resized(data, header).in_srgb().upright(header.orientation)
            unedited = pixels
            if edit:
                pixels = edit.blurred(pixels, self._place_of_whole(header, pixels.size))
            if self.size and self.mode == "pad" and pixels.size != (self.size, self.size):
                pixels = pixels.padded(self.size)
            if edit:
                pixels = edit.transformed(pixels.on_white() if self.format == "jpeg" else pixels)
            if as_it_is and pixels is unedited:
                return as_it_is
            format = self._format_for(header, has_alpha=pixels.has_alpha)
            return PictureCopy(pixels.encoded(format, self.quality), format, *pixels.size, exif)

    def _place_of_whole(self, header: PictureHeader, size: tuple[int, int]) -> Box:
        """Return where the whole picture lies, in the pixels of a copy of that size."""
        if not (self.size and self.mode == "center_crop"):
            return 0, 0, *size
        scale = self.size / min(header.width, header.height)
        width, height = header.width * scale, header.height * scale
        return (self.size - width) / 2, (self.size - height) / 2, width, height

    def _format_for(self, header: PictureHeader, *, has_alpha: bool = False) -> Target:
        if self.format or header.format in get_args(Target):
            return cast(Target, self.format or header.format)
        return "png" if has_alpha else "jpeg"

    def _exif_of(self, data: bytes, header: PictureHeader) -> dict[str, Any]:
        with suppress(Exception):  # Broken metadata counts as none.
            if header.format in ("png", "jxl"):
                block = png.exif_in(data) if header.format == "png" else jpeg_xl.exif_in(data)
                return metadata.named_tags(metadata.parsed_exif(block))
            with open_picture(data, header.format, self.max_pixels) as picture:
                return metadata.named_tags(picture.getexif())
        return {}

    def _without_encoding(self, data: bytes, header: PictureHeader) -> bytes | None:
        """Return the copy's bytes, or None if the picture has to be encoded again."""
        if self.format and not self._is_as_wanted(data, header):
            return None
        if self.format or self.strip_exif:
            if header.format == "jpeg" and header.orientation == 1:
                data = metadata.jpeg_without_metadata(data)
            elif metadata.may_have_metadata(data, header.format):
                return None
        if not self.for_plain_pillow or opens_in_plain_pillow(data, header.format):
            return data
        is_mended = header.format == "jpeg" and opens_in_plain_pillow(
            data + metadata.JPEG_END, "jpeg"
        )
        return data + metadata.JPEG_END if is_mended else None

    def _is_as_wanted(self, data: bytes, header: PictureHeader) -> bool:
        """Tell whether it has the format and size already, and is a still picture in 8-bit sRGB."""
        own = (header.width, header.height)
        is_padded = self.size and self.mode == "pad" and own != (self.size, self.size)
        if (self.format, self.quality) != (header.format, DEFAULT_QUALITY) or is_padded:
            return False
        if self._fitted(*own)[0] != own or colours_of(data, header, self.max_pixels):
            return False
        if header.is_plain_jpeg:
            return True
        with open_picture(data, header.format, self.max_pixels) as picture:
            return (
                picture.mode in ("RGB", "RGBA")
                and "transparency" not in picture.info
                and (header.format != "png" or (data[24] == 8 and b"acTL" not in png.tags_of(data)))
                and (header.format == "jpeg" or not getattr(picture, "is_animated", False))
            )

    def _decoded_and_resized(self, data: bytes, header: PictureHeader) -> Pixels:
        (width, height), shrink = header.stored_size, 1
        size, box = self._fitted(width, height)
        longest = _LONGEST_SIDES[self._format_for(header)]
        if size[0] * size[1] > self.max_pixels // 4 or max(size) > longest:
            raise TaskError(
                Reason.TOO_MANY_PIXELS,
                f"Its copy would be {size[0]} x {size[1]}, which is too large; make it smaller "
                "with --resize and --resize-mode keep_ratio_largest.",
            )
        if header.format == "jpeg":
            most = min(box[2] / size[0], box[3] / size[1]) / _LEAST_SURPLUS
            shrink = next(factor for factor in (8, 4, 2, 1) if factor <= max(most, 1))
        colours = colours_of(data, header, self.max_pixels)
        pixels = first_frame(
            data=data, header=header, colours=colours, max_pixels=self.max_pixels, shrink=shrink
        )
        if pixels.size != (-(-width // shrink), -(-height // shrink)):
            # An icon's or a TIFF's own size may differ from what its header says.
            return pixels.resized(*self._fitted(*pixels.size))
        left, top, across, down = (side / shrink for side in box)
        return pixels.resized(size, (left, top, across, down))

    def _fitted(self, width: int, height: int) -> tuple[tuple[int, int], Box]:
        """Return the copy's size before any padding, and the part of the picture that it shows."""
        short, long = sorted((width, height))
        if self.size and self.mode == "center_crop":
            return (self.size, self.size), ((width - short) / 2, (height - short) / 2, short, short)
        scale = self.size / (short if self.mode == "keep_ratio" else long) if self.size else 1
        if not (self.upscale or self.mode == "pad"):
            scale = min(scale, 1)
        return (max(1, round(width * scale)), max(1, round(height * scale))), (0, 0, width, height)
