"""Reads and decompresses a response's body, within an attempt's size limit and its memory."""

import asyncio
import io
from contextlib import suppress
from typing import Self

import aiohttp
from aiohttp.http_exceptions import ContentEncodingError, HttpProcessingError

from picspider.transport import compression
from picspider.transport.aiohttp_adapter import read_before_error
from picspider.transport.attempt import Attempt
from picspider.transport.failures import too_large

_GLIMPSE_BYTES, _GLIMPSE_SECONDS = 32 * 1024, 0.2


class BodyBuffer:
    """Gathers the bytes of one body so far, which may come from several responses."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._pieces: io.BytesIO | None = None  # Most bodies come in one, which needs no copy.
        self._first = b""
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Let go of the bytes."""
        # A failure's traceback would keep the bytes until the next garbage collection.
        self._pieces, self._first = None, b""

    @property
    def data(self) -> bytes:
        return self._pieces.getvalue() if self._pieces else self._first

    async def read(self, response: aiohttp.ClientResponse) -> None:
        """Add a response's body, waiting for memory as it grows. A cut one keeps what came."""
        attempt, stream = self._attempt, response.content
        if (declared := response.content_length or 0) > attempt.max_size:
            raise too_large(attempt.max_size, http_code=attempt.http_code)
        if attempt.allowance and declared > attempt.allowance.size:
            await attempt.off_the_clock(attempt.allowance.cover(declared))
        try:
            while piece := await stream.readany():
                if attempt.signals:
                    attempt.signals.bytes_received(piece)
                await self._add(piece)
        except aiohttp.ClientPayloadError:
            await self._add(read_before_error(stream))
            raise

    async def decode(self, content_encoding: bytes) -> bytes:
        """Return the body without its compression. Only that result counts toward the limit."""
        for layer, decoder in enumerate(compression.decoders_for(content_encoding)):
            if not (compressed := self.data):
                break
            self.clear()
            try:
                for piece in decoder(compressed):
                    await self._add(piece)
                    await asyncio.sleep(0)
            except compression.ERRORS as error:
                if self.size or not layer:
                    raise ContentEncodingError(str(error)) from None
                # A proxy has repeated the header, and not the compression.
                await self._add(compressed)
        if self._attempt.allowance:
            self._attempt.allowance.shrink_to(self.size)
        return self.data

    def clear(self) -> None:
        """Drop the bytes so far, which then no longer count toward the size limit."""
        self._attempt.received -= self.size
        self._pieces, self._first, self.size = None, b"", 0

    async def _add(self, piece: bytes) -> None:
        attempt, size = self._attempt, self.size + len(piece)
        attempt.receive(len(piece))
        if attempt.allowance and size > attempt.allowance.size:
            await attempt.off_the_clock(attempt.allowance.grow(size, attempt.max_size))
        if not self.size:
            self._first = piece
        else:
            self._pieces = self._pieces or io.BytesIO()
            self._pieces.writelines((self._first, piece))
            self._first = b""
        self.size = size


async def glimpse(response: aiohttp.ClientResponse, content_encoding: bytes) -> bytes:
    """Return the start of an unwanted body, or as much as comes at once. It never fails."""
    data = b""
    with suppress(OSError, aiohttp.ClientError, HttpProcessingError):
        async with asyncio.timeout(_GLIMPSE_SECONDS):
            while len(data) < _GLIMPSE_BYTES and (piece := await response.content.readany()):
                data += piece
    with suppress(*compression.ERRORS):
        for decoder in compression.decoders_for(content_encoding):
            data = data and next(decoder(data), b"")
    return data[:_GLIMPSE_BYTES]
