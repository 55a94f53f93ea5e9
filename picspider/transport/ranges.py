"""Asks for the rest of a body that was cut off, without ever joining two versions of it."""

import re
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Self

from picspider.transport.compression import decoders_for
from picspider.transport.messages import HttpRequest, HttpResponse

_CONTENT_RANGE = re.compile(rb"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", re.IGNORECASE)
# A file that changed twice in one second has one date. Clocks differ, so this is Chromium's margin.
_UNCHANGED_SECONDS = 60


class Resumption:
    """Names one version of a file, by a validator that changes with every byte (RFC 9110, 8.8)."""

    def __init__(self, header: bytes, validator: bytes, size: int | None) -> None:
        self._header = header
        self._validator = validator
        self.size = size  # of the whole file, once a response has said

    @classmethod
    def of(cls, request: HttpRequest, response: HttpResponse) -> Self | None:
        """Return how a response could be resumed, or None if it can't be."""
        if (
            (request.method, response.status) != ("GET", 200)
            or any(name.lower() == "range" for name in request.headers)
            or response.value(b"accept-ranges").lower() == b"none"
            or _is_compressed(response)
        ):
            return None
        length = response.value(b"content-length")
        size = int(length) if length else None
        if (tag := response.value(b"etag")) and tag.isascii() and not tag.startswith(b"W/"):
            return cls(b"etag", tag, size)
        modified = response.value(b"last-modified")
        then, now = http_date(modified), http_date(response.value(b"date")) or time.time()
        is_strong = then is not None and modified.isascii() and now - then >= _UNCHANGED_SECONDS
        return cls(b"last-modified", modified, size) if is_strong else None

    def request_from(self, position: int, original: HttpRequest) -> HttpRequest:
        """Return the request for the rest of the body, provided that it has not changed."""
        asked = {"Range": f"bytes={position}-", "If-Range": self._validator.decode()}
        return original._replace(headers={**original.headers, **asked})

    def accepts(self, response: HttpResponse, position: int) -> bool:
        """Return whether a response goes on from a position."""
        # Some servers ignore If-Range, so it must prove itself.
        span = _CONTENT_RANGE.fullmatch(response.value(b"content-range"))
        if response.status != 206 or not span or _is_compressed(response):
            return False
        first, last, size = map(int, span.groups())
        if (
            response.value(self._header) != self._validator
            or (first, size) != (position, self.size or size)
            or response.value(b"content-length") not in (b"", b"%d" % (last - first + 1))
        ):
            return False
        self.size = size
        return True


def http_date(header: bytes) -> float | None:
    """Return an HTTP date as seconds since the epoch, or None if it is not one."""
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header.decode("latin-1"))
        # The asctime form names no zone, and means GMT.
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return None


def _is_compressed(response: HttpResponse) -> bool:
    """Return whether a response is compressed."""
    # A server that compresses as it sends may give other bytes under the same validator.
    return bool(decoders_for(response.value(b"content-encoding")))
