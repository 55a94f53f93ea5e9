"""Deciding whether bytes are a whole picture, by decoding them. Every function here blocks."""

import io
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pillow_heif
import simplejpeg
from PIL import Image, ImageSequence, UnidentifiedImageError

from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging import jpeg_xl
from picspider.imaging.formats import describe_other, recognise

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
jpeg_xl.register()
# Pillow warns of odd metadata, which is not our concern, and of sizes that we limit ourselves.
warnings.filterwarnings("ignore", module=r"PIL\.")

# Bytes of memory that a decoder takes for each pixel. Most keep one RGBA copy; these keep more.
_PLAIN_COST = 4
_COSTS = {"webp": 16, "avif": 12, "heic": 12, "gif": 12, "animated png": 16, "tiff": 8, "jxl": 40}
_PROGRESSIVE_JPEG_COST = 6
_LEAST_FRAME_PIXELS = 25_000

# Each scan is a pass over every pixel, and can be a few bytes long. Encoders write about ten.
MAX_JPEG_SCANS = 100

JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
JPEG_END = b"\xff\xd9"
_JPEG_DAMAGE = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
# Progressive and arithmetic JPEGs decode without complaint from any end marker on.
_NOT_BASELINE = re.compile(rb"\xff[\xc2\xc9\xca]\x00")
_PNG_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"acTL", b"fcTL", b"fdAT"}
_PNG_LOOK_CHUNKS = {b"tRNS", b"eXIf", b"iCCP"}
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


class PictureHeader(NamedTuple):
    """What is known of a picture before it is decoded."""

    format: str
    width: int
    height: int
    decode_bytes: int  # about how much memory `decode` will take
    scans: int = 1
    is_plain_jpeg: bool = False  # in colour, and of a kind that simplejpeg reads


def format_of(data: bytes) -> str:
    if name := recognise(data):
        return name
    raise TaskError(
        Reason.NOT_A_PICTURE,
        f"The site sent {describe_other(data)} instead of a picture; check the URL, and whether "
        "the site wants a Referer or a cookie in `header`.",
    )


def read_header(data: bytes, name: str, max_pixels: int) -> PictureHeader:
    """The picture's size, refusing one over the limit before any pixel is decoded."""
    scans, is_plain = _jpeg_scans(data) if name == "jpeg" else 1, False
    with as_damage(name, max_pixels):
        if name == "jpeg":
            width, height, is_plain = _jpeg_size(data, max_pixels)
        else:
            with open_picture(data, name, max_pixels) as picture:
                width, height = picture.size
        cost = _cost(data, name, width * height, max_pixels)
    _check_size(width, height, cost, max_pixels)
    return PictureHeader(name, width, height, width * height * cost, scans, is_plain)


def decode(data: bytes, header: PictureHeader, max_pixels: int) -> None:
    with as_damage(header.format, max_pixels):
        if header.format == "jpeg" and jpeg_pixels(data, header, 8, in_colour=False) is not None:
            return
        with open_picture(data, header.format, max_pixels) as picture:
            if header.format == "jpeg":
                picture.draft("L", (1, 1))
                picture.load()
                return
            cost = header.decode_bytes // (header.width * header.height)
            decoded = 0
            for frame in ImageSequence.Iterator(picture):
                _check_size(frame.width, frame.height, cost, max_pixels)
                frame.load()
                decoded += max(frame.width * frame.height, _LEAST_FRAME_PIXELS)
                # A few bytes can declare thousands of frames, so the work has the same bound.
                if decoded >= max_pixels:
                    return


def open_picture(
    data: bytes, name: str, max_pixels: int, *, for_display: bool = False
) -> Image.Image:
    """Open a picture with its own format's decoder and no other."""
    # Pillow refuses at twice this. It matters for an icon, whose picture is decoded on opening.
    Image.MAX_IMAGE_PIXELS = max_pixels // 2 + 1
    if name == "png" and for_display:
        with suppress(ValueError, SyntaxError, UnidentifiedImageError):  # Its profile is broken.
            return Image.open(
                io.BytesIO(_png_without_metadata(data, _PNG_LOOK_CHUNKS)), formats=["PNG"]
            )
    if name == "png":
        data = _png_without_metadata(data, {b"tRNS"} if for_display else set())
    return Image.open(io.BytesIO(data), formats=["HEIF" if name == "heic" else name.upper()])


def _jpeg_size(data: bytes, max_pixels: int) -> tuple[int, int, bool]:
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):  # It knows only the common kinds of chroma subsampling.
        with open_picture(data, "jpeg", max_pixels) as picture:
            return *picture.size, False
    return width, height, colours in ("YCbCr", "RGB")


def _jpeg_scans(data: bytes) -> int:
    """Refuses too many. It steps over segments, since a thumbnail has scans of its own."""
    scans, position, components = 0, 2, -1
    while (marker := JPEG_MARKER.search(data, position)) and marker[0] != JPEG_END:
        segment = data[marker.end() : marker.end() + 8]
        position = marker.end() + max(int.from_bytes(segment[:2]), 2)
        if marker[0] in (b"\xff\xc0", b"\xff\xc1") and components < 0:
            components = int.from_bytes(segment[7:])
        elif marker[0] == b"\xff\xda":
            scans += 1
            # The usual case needs no search: a sequential scan of every component is the only one.
            if scans == 1 and int.from_bytes(segment[2:3]) == components:
                break
            if scans > MAX_JPEG_SCANS:
                raise TaskError(
                    Reason.TOO_MANY_SCANS,
                    f"The JPEG has more than {MAX_JPEG_SCANS} scans, which no real picture needs; "
                    "look for a better copy at the source.",
                )
    return max(scans, 1)


def jpeg_pixels(jpeg: bytes, header: PictureHeader, shrink: int, *, in_colour: bool) -> Any:
    """Decode at a fraction of the size, which still reads every byte. None leaves it to Pillow.

    Pillow passes a cut JPEG that has an end marker, and fails a whole one that has none. libjpeg's
    own warnings tell these apart.
    """
    # Without colour it is only a check, for which the smallest size does.
    shrink, colours = (shrink, "RGBX") if in_colour else (8, "GRAY")
    width, height = (-(-side // shrink) for side in (header.width, header.height))
    try:
        return simplejpeg.decode_jpeg(
            jpeg, colours, min_height=height, min_width=width, strict=True
        )
    except (ValueError, KeyError) as error:
        warning = str(error).lower()
        lacks_end = "end of jpeg file" in warning and not jpeg.endswith(JPEG_END)
        if lacks_end and not _NOT_BASELINE.search(jpeg):
            return jpeg_pixels(jpeg + JPEG_END, header, shrink, in_colour=in_colour)
        if any(sign in warning for sign in _JPEG_DAMAGE):
            raise
        return None


def png_pixels(png: bytes) -> Any:
    """Of the usual kind of PNG, in half of Pillow's time. None leaves it to Pillow."""
    # The bytes after the size: 8 bits a channel, and RGB or RGBA.
    if png[24:26] not in (b"\x08\x02", b"\x08\x06"):
        return None
    before_pixels = png[: png.find(b"IDAT")]
    if b"tRNS" not in before_pixels and b"acTL" not in before_pixels:
        import imagecodecs  # Here, because workers that resize nothing never need it.

        with suppress(imagecodecs.SpngError):
            return imagecodecs.spng_decode(_png_without_metadata(png, set()))
    return None


def _png_without_metadata(data: bytes, also: set[bytes]) -> bytes:
    """The chunks that make the pixels, checksums verified, and those of `also` that are whole.

    Pillow skips the pixel data's checksum, and gives up on broken metadata that browsers ignore.
    """
    view, position, kept = memoryview(data), 8, []
    while position + 8 <= len(data):
        end = position + 12 + int.from_bytes(view[position : position + 4])
        kind = data[position + 4 : position + 8]
        if kind == b"IEND":
            break
        if kind in _PNG_PIXEL_CHUNKS or kind in also:
            if zlib.crc32(view[position + 4 : end - 4]).to_bytes(4) == data[end - 4 : end]:
                kept.append(view[position:end])
            elif kind not in also:
                raise ValueError(f"its {kind.decode()} chunk is cut off or has a bad checksum")
        position = end
    return b"".join([view[:8], *kept, _PNG_END])


def _cost(data: bytes, name: str, pixels: int, max_pixels: int) -> int:
    if name == "jpeg":
        # A baseline JPEG is decoded row by row. The search is skipped where it could not matter.
        may_matter = pixels * _PROGRESSIVE_JPEG_COST > min(max_pixels, 2**24)
        return _PROGRESSIVE_JPEG_COST if may_matter and _NOT_BASELINE.search(data) else 1
    if name == "png" and 0 <= data.find(b"acTL") < data.find(b"IDAT"):
        name = "animated png"
    return _COSTS.get(name, _PLAIN_COST)


def _check_size(width: int, height: int, cost: int, max_pixels: int) -> None:
    limit = max_pixels * _PLAIN_COST // max(cost, _PLAIN_COST)
    if width * height > limit:
        raise _too_many_pixels(f"is {width} x {height}, over the {limit:,}")


def _too_many_pixels(amount: str) -> TaskError:
    return TaskError(
        Reason.TOO_MANY_PIXELS,
        f"The picture {amount} pixels allowed for its format; raise PICSPIDER_MAX_PIXELS if "
        "workers have the memory for it.",
    )


@contextmanager
def as_damage(name: str, max_pixels: int) -> Iterator[None]:
    try:
        yield
    except TaskError:
        raise
    except (Image.DecompressionBombError, MemoryError):
        raise _too_many_pixels(f"declares more than the {max_pixels:,}") from None
    except Exception as error:  # Decoders raise nearly every built-in kind on bad bytes.
        cause = "its header is broken" if isinstance(error, UnidentifiedImageError) else error
        raise TaskError(
            Reason.DAMAGED,
            f"The file starts like a {name.upper()} but is not a whole one ({cause}); "
            "look for a better copy at the source.",
        ) from None
