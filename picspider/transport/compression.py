"""Undoes a Content-Encoding a piece at a time, so that a bomb stops at the size limit."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LAYERS = 4
ERRORS = (zlib.error, gzip.BadGzipFile, brotli.error, zstd.ZstdError)

_PIECE_BYTES = 256 * 1024
_BROTLI_SURPLUS_BYTES = 128

Decoder = Callable[[bytes], Iterator[bytes]]


def decoders_for(content_encoding: bytes) -> list[Decoder]:
    """Return the decoders for a `Content-Encoding`, the outermost first."""
    # A name that is no compression, such as `utf-8`, means that none is.
    names = [name for name in map(bytes.strip, content_encoding.lower().split(b",")) if name]
    is_known = len(names) <= MAX_LAYERS and all(name in _DECODERS for name in names)
    return [_DECODERS[name] for name in reversed(names)] if is_known else []


def _gzip(data: bytes) -> Iterator[bytes]:
    if not data.startswith(b"\x1f\x8b"):
        raise gzip.BadGzipFile
    # Browsers ignore a checksum that is wrong or missing, and whatever follows it.
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file, suppress(gzip.BadGzipFile, EOFError):
        yield from iter(lambda: file.read1(_PIECE_BYTES), b"")


def _deflate(data: bytes) -> Iterator[bytes]:
    # Servers have never agreed on whether the name includes zlib's two bytes of header.
    has_header = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    for start in range(0, len(data), _PIECE_BYTES):
        rest = data[start : start + _PIECE_BYTES]
        while not stream.eof and (piece := stream.decompress(rest, _PIECE_BYTES)):
            rest = stream.unconsumed_tail
            yield piece


def _brotli(data: bytes) -> Iterator[bytes]:
    stream = brotli.Decompressor()
    # The library fails on whatever follows the end, so the last bytes go in one at a time.
    start, end = data[:-_BROTLI_SURPLUS_BYTES], data[-_BROTLI_SURPLUS_BYTES:]
    for part in (start, *(bytes([byte]) for byte in end)):
        while not stream.is_finished() and (
            piece := stream.process(part, output_buffer_limit=_PIECE_BYTES)
        ):
            part = b""
            yield piece


def _zstd(data: bytes) -> Iterator[bytes]:
    with zstd.ZstdFile(io.BytesIO(data)) as file, suppress(EOFError):
        yield from iter(lambda: file.read1(_PIECE_BYTES), b"")


_DECODERS: dict[bytes, Decoder] = {
    b"gzip": _gzip,
    b"x-gzip": _gzip,
    b"deflate": _deflate,
    b"br": _brotli,
    b"zstd": _zstd,
}
