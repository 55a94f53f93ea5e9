"""Decodes JPEG XL, through the C interface of the libjxl that imagecodecs brings.

The Python functions of imagecodecs give no size without decoding, and no depth or colours at all.
"""

import ctypes
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from ctypes import byref, c_double, c_float, c_size_t, c_uint32, c_void_p
from functools import cache
from importlib import import_module
from typing import Any

import brotli
import numpy

from picspider.imaging.colours import SRGB_PRIMARIES, Colours, ColourSpace, needs_depth
from picspider.imaging.heif import boxes

# The numbers and structures of libjxl's decode.h, codestream_header.h and color_encoding.h.
_SUCCESS, _NEEDS_BUFFER, _BASIC_INFO, _COLOUR_ENCODING, _FULL_IMAGE = 0, 5, 0x40, 0x100, 0x1000
_UINT8, _UINT16 = 2, 3
_OF_DECODED_PIXELS = 1
_RGB = 0
_GAMMA = 65_535
_LARGEST_EXIF = 1024 * 1024


class _BasicInfo(ctypes.Structure):
    _fields_ = (
        ("have_container", c_uint32),
        ("xsize", c_uint32),
        ("ysize", c_uint32),
        ("bits_per_sample", c_uint32),
        ("exponent_bits_per_sample", c_uint32),
        ("intensity_target", c_float),
        ("unused", c_uint32 * 7),
        ("num_color_channels", c_uint32),
        ("num_extra_channels", c_uint32),
        ("alpha_bits", c_uint32),
        ("rest", c_uint32 * 64),
    )


class _ColourEncoding(ctypes.Structure):
    _fields_ = (
        ("color_space", c_uint32),
        ("white_point", c_uint32),
        ("white_point_xy", c_double * 2),
        ("primaries", c_uint32),
        ("primaries_xy", c_double * 6),
        ("transfer_function", c_uint32),
        ("gamma", c_double),
        ("rendering_intent", c_uint32),
    )


class _PixelFormat(ctypes.Structure):
    _fields_ = (
        ("num_channels", c_uint32),
        ("data_type", c_uint32),
        ("endianness", c_uint32),
        ("align", c_size_t),
    )


def size_of(data: bytes) -> tuple[int, int]:
    """Return the width and height as displayed, without decoding."""
    with _decoder(data, _BASIC_INFO) as decoder:
        info = _read_info(decoder)
        return info.xsize, info.ysize


def colours_of(data: bytes) -> Colours:
    """Return the colours of the pixels that `frames` gives."""
    with _decoder(data, _BASIC_INFO | _COLOUR_ENCODING) as decoder:
        return _read_colours(decoder, _read_info(decoder))


def frames(data: bytes) -> Generator[Any]:
    """Yield each frame upright, as grey or RGB and any alpha, scaled to 8 or 16 bits."""
    with _decoder(data, _BASIC_INFO | _COLOUR_ENCODING | _FULL_IMAGE) as decoder:
        info = _read_info(decoder)
        is_deep = needs_depth(_read_colours(decoder, info)) or info.bits_per_sample > 8
        channels = info.num_color_channels + bool(info.alpha_bits)
        layout = _PixelFormat(channels, _UINT16 if is_deep else _UINT8)
        while (event := _libjxl().JxlDecoderProcessInput(decoder)) != _SUCCESS:
            _expect(event, _NEEDS_BUFFER)
            frame = numpy.empty(
                (info.ysize, info.xsize, channels), "uint16" if is_deep else "uint8"
            )
            address, size = c_void_p(frame.ctypes.data), c_size_t(frame.nbytes)
            _expect(_libjxl().JxlDecoderSetImageOutBuffer(decoder, byref(layout), address, size))
            _expect(_libjxl().JxlDecoderProcessInput(decoder), _FULL_IMAGE)
            yield frame


def exif_in(data: bytes) -> bytes:
    """Return the content of its EXIF box, which may be compressed, or nothing."""
    for kind, content in boxes(data):
        if kind == b"brob" and content.startswith(b"Exif"):
            decompress = brotli.Decompressor().process
            kind, content = b"Exif", decompress(content[4:], output_buffer_limit=_LARGEST_EXIF)
        if kind == b"Exif":
            return content[4 + int.from_bytes(content[:4]) :]
    return b""


@cache
def _libjxl() -> ctypes.CDLL:
    # A symbol is also looked up in the libraries that the extension is linked to.
    library = ctypes.CDLL(import_module("imagecodecs._jpegxl").__file__)
    library.JxlDecoderCreate.restype = c_void_p
    return library


@contextmanager
def _decoder(data: bytes, events: int) -> Iterator[c_void_p]:
    library = _libjxl()
    if not (decoder := c_void_p(library.JxlDecoderCreate(None))):
        raise MemoryError
    try:
        _expect(library.JxlDecoderSubscribeEvents(decoder, events))
        _expect(library.JxlDecoderSetUnpremultiplyAlpha(decoder, 1))
        _expect(library.JxlDecoderSetInput(decoder, data, c_size_t(len(data))))
        library.JxlDecoderCloseInput(decoder)
        yield decoder
    finally:
        library.JxlDecoderDestroy(decoder)


def _expect(status: int, wanted: int = _SUCCESS) -> None:
    if status != wanted:
        raise ValueError("it is cut off or corrupt")


def _read_info(decoder: c_void_p) -> _BasicInfo:
    _expect(_libjxl().JxlDecoderProcessInput(decoder), _BASIC_INFO)
    _expect(_libjxl().JxlDecoderGetBasicInfo(decoder, byref(info := _BasicInfo())))
    return info


def _read_colours(decoder: c_void_p, info: _BasicInfo) -> Colours:
    library, found, size = _libjxl(), _ColourEncoding(), c_size_t()
    _expect(library.JxlDecoderProcessInput(decoder), _COLOUR_ENCODING)
    status = library.JxlDecoderGetColorAsEncodedProfile(decoder, _OF_DECODED_PIXELS, byref(found))
    if status == _SUCCESS:
        primaries = (*found.primaries_xy, *found.white_point_xy)
        return ColourSpace(
            primaries=primaries if found.color_space == _RGB else SRGB_PRIMARIES,
            transfer=found.transfer_function,
            gamma=1 / found.gamma if found.transfer_function == _GAMMA else None,
            peak_nits=info.intensity_target,
        )
    _expect(library.JxlDecoderGetICCProfileSize(decoder, _OF_DECODED_PIXELS, byref(size)))
    profile = ctypes.create_string_buffer(size.value)
    _expect(library.JxlDecoderGetColorAsICCProfile(decoder, _OF_DECODED_PIXELS, profile, size))
    return profile.raw
