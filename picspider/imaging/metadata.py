"""Reads what a picture says of itself beside its pixels. Broken metadata counts as none."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from numbers import Number
from typing import Any

from PIL import ExifTags, Image

JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
JPEG_END = b"\xff\xd9"
# Decoders pass over stray bytes between segments.
_JPEG_SEGMENT = re.compile(rb"[^\xff]*+\xff++([^\x00\xda\xd9])")
# EXIF and XMP, Photoshop's and IPTC's, and comments.
_DESCRIPTIVE = (0xE1, 0xED, 0xFE)
_PROFILE_OR_PREVIEWS = 0xE2
_LONGEST_VALUE = 1000


def parsed_exif(block: bytes) -> Image.Exif:
    """Return the tags in a block of EXIF."""
    exif = Image.Exif()
    exif.load(block)
    return exif


def orientation_in(exif: bytes | None) -> int:
    """Return the orientation in a block of EXIF. Browsers heed none in XMP, though Pillow does."""
    with suppress(Exception):
        if exif and (orientation := parsed_exif(exif)[ExifTags.Base.Orientation]) in range(1, 9):
            return int(orientation)
    return 1


def exif_in_jpeg(data: bytes) -> bytes | None:
    """Return a JPEG's block of EXIF, or None if it has none."""
    for kind, start, end in _segments(data):
        if kind == 0xE1 and (found := data.find(b"Exif\0\0", start, start + 16)) > 0:
            return data[found:end]
    return None


def end_of_jpeg_header(data: bytes) -> int:
    """Return the position after the last segment of a JPEG's header."""
    return max((end for _, _, end in _segments(data)), default=2)


def named_tags(exif: Image.Exif) -> dict[str, Any]:
    """Return tags by name, as JSON can hold them. Blobs such as the maker's note are left out."""
    tags: dict[str, Any] = {}
    with suppress(Exception):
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
    """Tell from its bytes whether it may have EXIF or XMP, which decoders may pass over."""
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
    """Return only its pixels and profile. Phones put more pictures after its end; those go too."""
    kept, position = [data[:2]], 2
    for kind, start, position in _segments(data):
        is_previews = (
            kind == _PROFILE_OR_PREVIEWS and b"ICC_PROFILE" not in data[start : start + 24]
        )
        if not (kind in _DESCRIPTIVE or is_previews):
            kept.append(data[start:position])
    return b"".join([*kept, data[position : end_marker_of_jpeg(data)], JPEG_END])


def end_marker_of_jpeg(data: bytes) -> int | None:
    """Return where a JPEG's own end marker is, if it has one."""
    position = end_of_jpeg_header(data)
    while (marker := JPEG_MARKER.search(data, position)) and marker[0] != JPEG_END:
        position = marker.end() + max(int.from_bytes(data[marker.end() : marker.end() + 2]), 2)
    return marker.start() if marker else None


def _segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the kind, start and end of each segment before the first scan."""
    position = 2
    while marker := _JPEG_SEGMENT.match(jpeg, position):
        end = marker.end() + max(int.from_bytes(jpeg[marker.end() : marker.end() + 2]), 2)
        yield marker[1][0], marker.end() - 2, end
        position = end
