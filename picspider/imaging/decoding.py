"""Decides whether bytes are a whole picture, by decoding them. Every function here blocks."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pillow_heif
import simplejpeg
from PIL import Image, ImageSequence, UnidentifiedImageError

from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging import heif, jpeg_xl, metadata, png
from picspider.imaging.formats import describe_other, recognise, recognise_document
from picspider.imaging.metadata import JPEG_END, JPEG_MARKER
from picspider.imaging.tiff import DeepTiff

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Pillow warns of odd metadata, which is not our concern, and of sizes that we limit ourselves.
warnings.filterwarnings("ignore", module=r"PIL\.")
# It passes on libpng's remarks about sound pictures.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)

DecodedPicture = Image.Image

# Bytes of memory that a decoder takes for each pixel. Most keep one RGBA copy; these keep more.
_PLAIN_COST = 4
_COSTS = {
    "webp": 16,
    "avif": 12,
    "heic": 12,
    "gif": 12,
    "animated png": 16,
    "tiff": 8,
    "jxl": 40,
    "jp2": 20,
}
_NAMES_IN_PILLOW = {"heic": "HEIF", "jp2": "JPEG2000"}
_PROGRESSIVE_JPEG_COST = 6
_LEAST_FRAME_PIXELS = 25_000

# Each scan is a pass over every pixel, and can be a few bytes long. Encoders write about ten.
MAX_JPEG_SCANS = 100

_JPEG_DAMAGE = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
# Progressive and arithmetic JPEGs decode without complaint from any end marker on.
_NOT_BASELINE = re.compile(rb"\xff[\xc2\xc9\xca]\x00")


class PictureHeader(NamedTuple):
    """Holds what is known of a picture before it is decoded."""

    format: str
    width: int  # as it is displayed
    height: int
    decode_bytes: int  # about how much memory `decode` will take
    scans: int = 1
    is_plain_jpeg: bool = False  # in colour, and of a kind that simplejpeg reads
    orientation: int = 1  # EXIF's number for the turn that its decoder leaves to us

    @property
    def stored_size(self) -> tuple[int, int]:
        """Return the width and height before the picture is turned upright."""
        return _turned(self.width, self.height, self.orientation)


def format_of(data: bytes) -> str:
    """Return a picture's format, or raise a TaskError that says what the bytes are instead."""
    if name := recognise(data):
        return name
    if kind := recognise_document(data):
        raise TaskError(
            Reason.NOT_A_PICTURE,
            f"The site sent {describe_other(data)} instead of a picture; `accept` or --accept "
            f"{kind} stores it as it is, where files are kept unchanged.",
        )
    raise TaskError(
        Reason.NOT_A_PICTURE,
        f"The site sent {describe_other(data)} instead of a picture; check the URL, and whether "
        "the site wants a Referer or a cookie in `header`.",
    )


def read_header(data: bytes, name: str, max_pixels: int) -> PictureHeader:
    """Return the picture's size, refusing one over the limit before any pixel is decoded."""
    scans, is_plain, orientation = _jpeg_scans(data) if name == "jpeg" else 1, False, 1
    with as_damage(name, max_pixels):
        deep = DeepTiff.of(data) if name == "tiff" else None
        if name == "jpeg":
            width, height, is_plain = _jpeg_size(data, max_pixels)
            orientation = metadata.orientation_in(metadata.exif_in_jpeg(data))
        elif name == "jxl":
            width, height = jpeg_xl.size_of(data)
        elif deep:
            (width, height), orientation = deep.size, deep.orientation
        else:
            with open_picture(data, name, max_pixels) as picture:
                width, height = picture.size
                # Pillow gives AVIF's irot and imir as EXIF, and turns TIFF and HEIC itself.
                # Browsers do not turn a WebP.
                if name == "avif":
                    orientation = metadata.orientation_in(picture.info.get("exif"))
                elif name == "png":
                    orientation = metadata.orientation_in(png.tags_of(data).get(b"eXIf"))
        cost = _cost(data, name, width * height, max_pixels)
        cost = max(cost, deep.bytes_per_pixel) if deep else cost
        if min(width, height) < 1:
            raise ValueError("it has no pixels")
    _check_size(width, height, cost, max_pixels)
    decode_bytes = width * height * cost
    if name == "avif":
        width, height = heif.cropped_size(data, width, height)
    width, height = _turned(width, height, orientation)
    return PictureHeader(
        format=name,
        width=width,
        height=height,
        decode_bytes=decode_bytes,
        scans=scans,
        is_plain_jpeg=is_plain,
        orientation=orientation,
    )


def decode(data: bytes, header: PictureHeader, max_pixels: int) -> None:
    """Decode a picture's frames, up to the pixel limit, to find damage. Raises TaskError."""
    with as_damage(header.format, max_pixels):
        if header.format == "jpeg" and jpeg_pixels(data, header, 8, in_colour=False) is not None:
            return
        decoded = 0
        for pixels in _decode_frames(data, header, max_pixels):
            decoded += max(pixels, _LEAST_FRAME_PIXELS)
            # A few bytes can declare thousands of frames, so the work has the same bound.
            if decoded >= max_pixels:
                return


def _decode_frames(data: bytes, header: PictureHeader, max_pixels: int) -> Iterator[int]:
    """Decode one frame after another, and yield the number of pixels in each."""
    if header.format == "jxl":
        yield from (header.width * header.height for _ in jpeg_xl.frames(data))
    elif (
        header.format == "tiff"
        and (deep := DeepTiff.of(data))
        and not opens_in_plain_pillow(data, "tiff")
    ):
        deep.decoded()
        yield header.width * header.height
    else:
        with open_picture(data, header.format, max_pixels) as picture:
            if header.format == "jpeg":
                picture.draft("L", (1, 1))
                picture.load()
                return
            cost = _cost(data, header.format, header.width * header.height, max_pixels)
            for frame in ImageSequence.Iterator(picture):
                _check_size(frame.width, frame.height, cost, max_pixels)
                frame.load()
                yield frame.width * frame.height


def open_picture(data: bytes, name: str, max_pixels: int) -> Image.Image:
    """Open a picture with its own format's decoder and no other."""
    # Pillow refuses at twice this. It matters for an icon, whose picture is decoded on opening.
    Image.MAX_IMAGE_PIXELS = max_pixels // 2 + 1
    if name == "png":
        data = png.without_metadata(data)
    return Image.open(io.BytesIO(data), formats=[_NAMES_IN_PILLOW.get(name, name.upper())])


def decoded(data: bytes) -> DecodedPicture:
    """Decode a picture that has been checked and opens in plain Pillow."""
    picture = Image.open(io.BytesIO(data))
    picture.load()
    return picture


def opens_in_plain_pillow(data: bytes, name: str) -> bool:
    """Tell whether Pillow, with no plugin, accepts a whole picture's format and metadata."""
    if name in ("heic", "jxl"):
        return False
    if name == "jpeg" and not data.endswith(JPEG_END) and not metadata.end_marker_of_jpeg(data):
        return False
    # Pillow reads a PNG's last chunks only when it decodes, and may then refuse them.
    if name == "png":
        data = png.with_pixels_last(data)
    try:
        with Image.open(
            io.BytesIO(data), formats=[_NAMES_IN_PILLOW.get(name, name.upper())]
        ) as picture:
            picture.verify()
    except Exception:  # Decoders raise nearly every built-in kind on bad bytes.
        return False
    return True


def _turned(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def _jpeg_size(data: bytes, max_pixels: int) -> tuple[int, int, bool]:
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):  # It knows only the common kinds of chroma subsampling.
        with open_picture(data, "jpeg", max_pixels) as picture:
            return *picture.size, False
    return width, height, colours in ("YCbCr", "RGB")


def _jpeg_scans(data: bytes) -> int:
    """Count the scans, and refuse too many. A thumbnail's own scans do not count."""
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
    width, height = (-(-side // shrink) for side in header.stored_size)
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
    """Turn whatever a decoder raises into a TaskError."""
    try:
        yield
    except TaskError:
        raise
    except (Image.DecompressionBombError, MemoryError):
        raise _too_many_pixels(f"declares more than the {max_pixels:,}") from None
    except Exception as error:  # Decoders raise nearly every built-in kind on bad bytes.
        # As text: a variable that kept the error would form a cycle with its traceback.
        cause = "its header is broken" if isinstance(error, UnidentifiedImageError) else str(error)
        raise TaskError(
            Reason.DAMAGED,
            f"The file starts like a {name.upper()} but is not a whole one ({cause}); "
            "look for a better copy at the source.",
        ) from None
