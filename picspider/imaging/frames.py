"""Decodes the first thing that a picture shows, whatever its format. Everything here blocks."""

import struct
from contextlib import closing, suppress
from typing import Any

import numpy
import pillow_heif

from picspider.imaging import heif, jpeg_xl, metadata, png
from picspider.imaging.colours import Colours, effective, needs_depth, unless_grey
from picspider.imaging.decoding import PictureHeader, jpeg_pixels, open_picture
from picspider.imaging.pixels import Pixels
from picspider.imaging.tiff import DeepTiff

_PNG_RGB, _PNG_PALETTE, _PNG_RGBA = 2, 3, 6


def colours_of(data: bytes, header: PictureHeader, max_pixels: int) -> Colours:
    """Return what has to be applied to a picture's colours to make them sRGB, if anything."""
    match header.format:
        case "jpeg" if b"ICC_PROFILE" not in data[: metadata.end_of_jpeg_header(data)]:
            return None
        case "png":
            return effective(png.colours_of(data))
        case "avif" | "heic":
            return effective(heif.colours_of(data))
        case "jxl":
            return effective(jpeg_xl.colours_of(data))
        case "bmp":
            return effective(_colours_of_bmp(data))
        case "tiff" if deep := DeepTiff.of(data):
            return effective(deep.profile)
    with open_picture(data, header.format, max_pixels) as picture:
        if header.format == "ico" and (inner := _png_in_icon(data, picture)):
            return effective(png.colours_of(inner))
        if header.format == "webp" and getattr(picture, "is_animated", False):
            return None  # Chromium heeds no profile in an animation.
        profile = picture.info.get("icc_profile")
        return effective(profile) if isinstance(profile, bytes) and picture.mode != "CMYK" else None


def first_frame(
    data: bytes, header: PictureHeader, colours: Colours, max_pixels: int, shrink: int = 1
) -> Pixels:
    """Return the pixels, not yet turned. A JPEG's sides are divided by `shrink`."""
    match header.format:
        case "jpeg":
            return _of_jpeg(
                data=data, header=header, colours=colours, max_pixels=max_pixels, shrink=shrink
            )
        case "png":
            return _of_png(data, colours, max_pixels)
        case "jxl":
            with closing(jpeg_xl.frames(data)) as frames:
                return Pixels.of_samples(next(frames), colours)
        case "tiff" if deep := DeepTiff.of(data):
            return Pixels.of_samples(deep.samples(), colours)
        case "avif" if needs_depth(colours) and (depth := heif.depth_of_avif(data)) > 8:
            return Pixels.of_samples(_deep_avif(data, depth), colours).cut_to(header.stored_size)
        case "heic" if needs_depth(colours):
            deep_heic = pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
            if not deep_heic.premultiplied_alpha:
                return Pixels.of_samples(numpy.asarray(deep_heic), colours)
    with open_picture(data, header.format, max_pixels) as picture:
        if header.format == "ico" and (inner := _png_in_icon(data, picture)):
            return _of_png(inner, colours, max_pixels)
        if header.format == "gif":
            # Pillow paints what the first frame does not cover, where browsers leave it clear.
            area = picture.tile[0].extents  # type: ignore[attr-defined]
            return Pixels.of(picture.crop(area)).placed(picture.size, *area[:2])
        picture.load()
        pixels = Pixels.of(picture, colours)
    return pixels.cut_to(header.stored_size) if header.format == "avif" else pixels


def _of_jpeg(
    data: bytes, header: PictureHeader, colours: Colours, max_pixels: int, shrink: int
) -> Pixels:
    array = jpeg_pixels(data, header, shrink, in_colour=header.is_plain_jpeg)
    if array is not None and header.is_plain_jpeg:
        return Pixels(array, colours=unless_grey(colours))
    # Pillow fails a whole JPEG that lacks its end marker.
    data += b"" if array is None else metadata.JPEG_END
    with open_picture(data, "jpeg", max_pixels) as picture:
        picture.draft(None, (max(picture.width // shrink, 1), max(picture.height // shrink, 1)))
        picture.load()
        return Pixels.of(picture, colours)


def _of_png(data: bytes, colours: Colours, max_pixels: int) -> Pixels:
    frame = png.first_frame(data)
    size = struct.unpack_from(">II", data, 16)
    return _of_still_png(frame.png, colours, max_pixels).placed(size, frame.left, frame.top)


def _of_still_png(data: bytes, colours: Colours, max_pixels: int) -> Pixels:
    import imagecodecs  # Here, because workers that resize nothing never need it.

    depth, kind, has_key = data[24], data[25], b"tRNS" in png.tags_of(data)
    # What these decoders refuse is left to Pillow, which is what judges a PNG to be whole.
    with suppress(imagecodecs.SpngError, imagecodecs.PngError):
        if depth == 16 or (has_key and kind != _PNG_PALETTE):
            # Pillow drops the low byte, and compares a transparent colour at the wrong depth.
            return Pixels.of_samples(imagecodecs.png_decode(data), colours)
        if kind in (_PNG_RGB, _PNG_RGBA):  # The usual kinds, in under half of Pillow's time.
            uncompressed = png.uncompressed(data, channels=3 if kind == _PNG_RGB else 4)
            return Pixels.of_samples(imagecodecs.spng_decode(uncompressed), colours)
    with open_picture(data, "png", max_pixels) as picture:
        return Pixels.of(picture, colours)


def _deep_avif(data: bytes, depth: int) -> Any:
    import imagecodecs

    samples = imagecodecs.avif_decode(data, index=0, numthreads=1)
    return samples << 16 - depth | samples >> 2 * depth - 16


def _png_in_icon(data: bytes, icon: Any) -> bytes | None:
    """Return an icon's largest picture, if that is a PNG."""
    inner = data[icon.ico.entry[0].offset :]
    return inner if inner.startswith(png.SIGNATURE) else None


def _colours_of_bmp(data: bytes) -> Colours:
    """Return the profile that version 5 of the header may point to."""
    if int.from_bytes(data[14:18], "little") < 124 or data[70:74] != b"DEBM":
        return None
    start, length = struct.unpack_from("<II", data, 126)
    return data[14 + start : 14 + start + length]
