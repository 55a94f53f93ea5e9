"""Reads PNG's chunks: those that make its pixels, and those that say how they look."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from picspider.imaging.colours import Colours, ColourSpace, is_profile

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"acTL", b"fcTL", b"fdAT"}
# BT.709 and its equals, which Chromium shows as BT.1886 does in a PNG, and as sRGB in an AVIF.
_VIDEO_CURVES = (1, 6, 11, 14, 15)
_LARGEST_PROFILE = 4 * 1024 * 1024
_MOST_INFLATED = 8 * 1024 * 1024
_END_OF_HEADER = 33


class FirstFrame(NamedTuple):
    """Holds the first thing that a PNG shows, as a still PNG, and where on the canvas it goes."""

    png: bytes
    left: int = 0
    top: int = 0


def without_metadata(data: bytes) -> bytes:
    """Return the chunks that make the pixels, with their checksums verified.

    Pillow skips the pixel data's checksum, and gives up on broken metadata that browsers ignore.
    """
    kept = []
    for kind, chunk in _chunks(data):
        if kind in _PIXEL_CHUNKS or kind == b"tRNS":
            if _is_whole(chunk):
                kept.append(chunk)
            elif kind != b"tRNS":
                raise ValueError(f"its {kind.decode()} chunk is cut off or has a bad checksum")
    return b"".join([data[:8], *kept, _chunk(b"IEND", b"")])


def with_pixels_last(data: bytes) -> bytes:
    """Return it with all its metadata before its pixels."""
    chunks = sorted(_chunks(data), key=lambda one: one[0] in (b"IDAT", b"fcTL", b"fdAT"))
    return b"".join([SIGNATURE, *(chunk for _, chunk in chunks), _chunk(b"IEND", b"")])


def tags_of(data: bytes) -> dict[bytes, bytes]:
    """Return the whole chunks before the pixels, by kind. Browsers heed no later ones."""
    tags: dict[bytes, bytes] = {}
    for kind, chunk in _chunks(data):
        if kind == b"IDAT":
            break
        if _is_whole(chunk):
            tags.setdefault(kind, bytes(chunk[8:-4]))
    return tags


def exif_in(data: bytes) -> bytes:
    """Return its block of EXIF, wherever that is, or nothing."""
    return next((bytes(chunk[8:-4]) for kind, chunk in _chunks(data) if kind == b"eXIf"), b"")


def colours_of(data: bytes) -> Colours:
    """Return the colour tag that counts, in the standard's order. A broken one counts as none."""
    tags = tags_of(data)
    if len(numbers := tags.get(b"cICP", b"")) == 4 and numbers[2:] == b"\0\1":  # RGB, full range
        peak = int.from_bytes(tags.get(b"cLLI", b"")[:4])
        peak = peak or int.from_bytes(tags.get(b"mDCV", b"")[16:20])
        space = ColourSpace.numbered(numbers[0], numbers[1], peak_nits=peak / 10_000)
        return space._replace(gamma=2.4) if space.transfer in _VIDEO_CURVES else space
    with suppress(KeyError, zlib.error):
        compressed = tags[b"iCCP"].partition(b"\0")[2][1:]
        if is_profile(profile := zlib.decompressobj().decompress(compressed, _LARGEST_PROFILE)):
            return profile
    if b"sRGB" in tags or not (gamma := int.from_bytes(tags.get(b"gAMA", b"")[:4])):
        return None
    if len(tags.get(b"cHRM", b"")) == 32:
        points = [number / 100_000 for number in struct.unpack(">8I", tags[b"cHRM"])]
        return ColourSpace((*points[2:], *points[:2]), gamma=100_000 / gamma)
    # Programs write a gamma of about 2.2 to mean sRGB.
    return None if 0.95 < gamma * 2.2 / 100_000 < 1.05 else ColourSpace(gamma=100_000 / gamma)


def first_frame(data: bytes) -> FirstFrame:
    """Return the first frame. An animation may have a default picture that it never shows."""
    data = without_metadata(data)
    tags = tags_of(data)
    if b"acTL" not in tags:
        return FirstFrame(data)
    controls, default, frame = [], [], []
    for kind, chunk in _chunks(data):
        if kind == b"fcTL":
            controls.append(bytes(chunk[8:-4]))
        elif kind == b"IDAT":
            default.append(chunk[8:-4])
        elif kind == b"fdAT" and len(controls) == 1:
            frame.append(chunk[12:-4])
    header, left, top = tags[b"IHDR"], 0, 0
    if frame and b"fcTL" not in tags:
        width, height, left, top = struct.unpack_from(">4I", controls[0], 4)
        canvas_width, canvas_height = struct.unpack_from(">2I", header)
        if left + width > canvas_width or top + height > canvas_height:
            raise ValueError("its first frame lies outside it")
        header, default = controls[0][4:12] + header[8:], frame
    chunks = [
        _chunk(b"IHDR", header),
        *(_chunk(kind, tags[kind]) for kind in (b"PLTE", b"tRNS") if kind in tags),
        _chunk(b"IDAT", b"".join(default)),
        _chunk(b"IEND", b""),
    ]
    return FirstFrame(b"".join([SIGNATURE, *chunks]), left, top)


def uncompressed(data: bytes, channels: int) -> bytes:
    """Return a still 8-bit PNG with its rows inflated, or as it is if that is not worth doing."""
    import imagecodecs  # Here, because workers that resize nothing never need it.

    # libdeflate takes half the time of the zlib in the decoders, but holds all the rows at once.
    width, height = struct.unpack_from(">II", data, 16)
    size, is_interlaced = height * (1 + width * channels), data[28]
    if is_interlaced or size > _MOST_INFLATED:
        return data
    compressed = b"".join([chunk[8:-4] for kind, chunk in _chunks(data) if kind == b"IDAT"])
    try:
        rows = imagecodecs.deflate_encode(imagecodecs.deflate_decode(compressed, out=size), level=0)
    except imagecodecs.DeflateError:
        return data
    checksum = imagecodecs.deflate_crc32(rows, zlib.crc32(b"IDAT"))
    pixels = [len(rows).to_bytes(4), b"IDAT", rows, checksum.to_bytes(4)]
    return b"".join([data[:_END_OF_HEADER], *pixels, _chunk(b"IEND", b"")])


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's kind, and all of it from its length to its checksum."""
    view, position = memoryview(data), 8
    while position + 8 <= len(data) and (kind := data[position + 4 : position + 8]) != b"IEND":
        end = position + 12 + int.from_bytes(view[position : position + 4])
        yield kind, view[position:end]
        position = end


def _is_whole(chunk: memoryview) -> bool:
    is_complete = len(chunk) == 12 + int.from_bytes(chunk[:4])
    return is_complete and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def _chunk(kind: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)
