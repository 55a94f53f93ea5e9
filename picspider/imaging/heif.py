"""Reads the boxes of AVIF and HEIC, for what their decoders do not pass on."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress

from picspider.imaging import av1
from picspider.imaging.colours import Colours, ColourSpace


def boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the kind and the content of each ISO base media box."""
    position = 0
    while position + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        start = position + (16 if length == 1 else 8)
        if length == 1:
            length = int.from_bytes(data[position + 8 : start])
        end = position + length if length else len(data)
        if end < start:
            return
        yield kind, data[start:end]
        position = end


def colours_of(data: bytes) -> Colours:
    """Return the main picture's ICC profile, or else its nclx numbers, or its AV1 stream's."""
    properties = _properties(data)
    tags = {content[:4]: content[4:] for kind, content in properties if kind == b"colr"}
    if profile := tags.get(b"prof") or tags.get(b"rICC"):
        return profile
    if len(tags.get(b"nclx", b"")) < 4:
        return av1.colours_of(_stream(data)) if b"av1C" in dict(properties) else None
    primaries, transfer = struct.unpack_from(">HH", tags[b"nclx"])
    light = dict(properties)
    peak = int.from_bytes(light.get(b"clli", b"")[:2])
    mastering_peak = int.from_bytes(light.get(b"mdcv", b"")[16:20]) / 10_000
    return ColourSpace.numbered(primaries, transfer, peak_nits=peak or mastering_peak)


def depth_of_avif(data: bytes) -> int:
    """Return the bits in each of an AVIF's samples."""
    # A picture made of tiles has the AV1 settings on the tiles alone.
    properties = dict(_properties(data))
    if len(depths := properties.get(b"pixi", b"")) > 5:
        return depths[5]
    flags = data[data.find(b"av1C") + 6]
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10


def cropped_size(data: bytes, width: int, height: int) -> tuple[int, int]:
    """Return an AVIF's size after its crop. Like browsers, it heeds only one from the corner."""
    with suppress(KeyError, struct.error, ZeroDivisionError):
        numbers = struct.unpack(">4IiIiI", dict(_properties(data))[b"clap"])
        across, down, right, below = (numbers[at] / numbers[at + 1] for at in (0, 2, 4, 6))
        is_at_corner = (right, below) == ((across - width) / 2, (down - height) / 2)
        if is_at_corner and 1 <= across <= width and 1 <= down <= height:
            return int(across), int(down)
    return width, height


def _meta(data: bytes) -> dict[bytes, bytes]:
    return dict(boxes(next((box for kind, box in boxes(data) if kind == b"meta"), b"")[4:]))


def _stream(data: bytes) -> bytes:
    """Return the file from where the main picture's data starts, or nothing."""
    meta = _meta(data)
    places = io.BytesIO(meta.get(b"iloc", b""))

    def take(length: int) -> int:
        if len(found := places.read(length)) < length:
            raise EOFError
        return int.from_bytes(found)

    with suppress(EOFError):
        version, _ = take(1), take(3)
        offset_bytes, length_bytes = divmod(take(1), 16)
        base_bytes, index_bytes = divmod(take(1), 16)
        id_bytes, index_bytes = 4 if version == 2 else 2, index_bytes if version else 0
        for _ in range(take(id_bytes)):
            item, is_elsewhere = take(id_bytes), take(4 if version else 2)
            base, extents = take(base_bytes), take(2)
            if item == int.from_bytes(meta[b"pitm"][4:]):
                take(index_bytes)
                return b"" if is_elsewhere else data[base + take(offset_bytes) :]
            take(extents * (index_bytes + offset_bytes + length_bytes))
    return b""


def _properties(data: bytes) -> list[tuple[bytes, bytes]]:
    """Return the main picture's properties. Its thumbnail, alpha and gain map have their own."""
    with suppress(KeyError, IndexError, ValueError):
        meta = _meta(data)
        main, lists = int.from_bytes(meta[b"pitm"][4:]), dict(boxes(meta[b"iprp"]))
        properties, links = list(boxes(lists[b"ipco"])), io.BytesIO(lists[b"ipma"])
        version, _, _, flags, *_ = links.read(8)
        link_bytes = 2 if flags & 1 else 1
        while item := links.read(4 if version else 2):
            numbers = [
                # Its top bit says whether the property is essential.
                int.from_bytes(links.read(link_bytes)) % (1 << 8 * link_bytes - 1)
                for _ in range(links.read(1)[0])
            ]
            if int.from_bytes(item) == main:
                return [properties[number - 1] for number in numbers if number]
    return []
