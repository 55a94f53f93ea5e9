"""What a picture says of itself beside its pixels. Broken metadata counts as none."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from numbers import Number
from typing import Any

from PIL import ExifTags, Image

from picspider.imaging.decoding import JPEG_END, JPEG_MARKER

_JPEG_SEGMENT = re.compile(rb"\xff+([^\x00\xda\xd9])")
# EXIF and XMP, Photoshop's and IPTC's, and comments.
_DESCRIPTIVE = (0xE1, 0xED, 0xFE)
_PROFILE_OR_PREVIEWS = 0xE2
_LONGEST_VALUE = 1000


def orientation_of(picture: Image.Image) -> int:
    with suppress(Exception):
        if (orientation := picture.getexif()[ExifTags.Base.Orientation]) in range(1, 9):
            return int(orientation)
    return 1


def exif_of(picture: Image.Image) -> dict[str, Any]:
    """By the tags' names, as JSON can hold it. Blobs such as the maker's note are left out."""
    tags: dict[str, Any] = {}
    with suppress(Exception):
        exif = picture.getexif()
        pointers = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
        for pointer, names in (
            (0, ExifTags.TAGS),
            *zip(pointers, (ExifTags.TAGS, ExifTags.GPSTAGS), strict=True),
        ):
            for tag, value in (exif.get_ifd(pointer) if pointer else exif).items():
                if (
                    tag not in pointers
                    and not isinstance(value, bytes)
                    and len(str(value)) <= _LONGEST_VALUE
                ):
                    tags[names.get(tag, str(tag))] = _plain(value)
    return tags


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, Number) and not isinstance(value, int):
        number = float(value)  # type: ignore[arg-type]
        return number if math.isfinite(number) else None
    return value if isinstance(value, int) else str(value).rstrip("\0 ")


def may_have_metadata(data: bytes, format: str) -> bool:
    """By its bytes, since decoders pass over what they don't need."""
    if format == "jpeg":
        return any(kind in (*_DESCRIPTIVE, _PROFILE_OR_PREVIEWS) for kind, _, _ in _segments(data))
    marks = {
        "png": (b"eXIf", b"iTXt", b"Raw profile type"),
        "webp": (b"EXIF", b"XMP "),
        "gif": (b"XMP Data",),
        "bmp": (),
    }
    return format not in marks or any(mark in data for mark in marks[format])


def jpeg_without_metadata(data: bytes) -> bytes:
    """The same pixels and profile. What follows its end goes too: phones put pictures there."""
    kept, position = [data[:2]], 2
    for kind, start, position in _segments(data):
        is_previews = (
            kind == _PROFILE_OR_PREVIEWS and b"ICC_PROFILE" not in data[start : start + 24]
        )
        if not (kind in _DESCRIPTIVE or is_previews):
            kept.append(data[start:position])
    end = position
    while (marker := JPEG_MARKER.search(data, end)) and marker[0] != JPEG_END:
        end = marker.end() + max(int.from_bytes(data[marker.end() : marker.end() + 2]), 2)
    return b"".join([*kept, data[position : marker.start() if marker else None], JPEG_END])


def _segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """The kind, start and end of each before the first scan."""
    position = 2
    while marker := _JPEG_SEGMENT.match(jpeg, position):
        end = marker.end() + max(int.from_bytes(jpeg[marker.end() : marker.end() + 2]), 2)
        yield marker[1][0], position, end
        position = end
