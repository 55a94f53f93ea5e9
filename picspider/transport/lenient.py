"""Reads a response's head as Chromium does, and gives aiohttp's stricter parser a clean one."""

import re
import ssl
from contextlib import suppress
from typing import Any

from aiohttp import client_proto
from aiohttp.http_exceptions import BadHttpMessage
from aiohttp.http_parser import HttpResponseParser
from aiohttp.streams import StreamReader

from picspider.contract.fields import HTTP_TOKEN
from picspider.transport.chunks import SIZE_LINE, ChunkCleaner

MAX_HEAD_BYTES = 256 * 1024

_READ_BYTES = 256 * 1024
_LIMITS = dict.fromkeys(("max_line_size", "max_field_size", "max_headers"), 2 * MAX_HEAD_BYTES)
# What precedes it is left over from the response before, such as a final line break.
_START = re.compile(rb"[\r\n]*.{0,4}?(?=http)", re.IGNORECASE | re.DOTALL)
_UNDECIDED_START = re.compile(rb"[\r\n]*.{0,7}", re.DOTALL)
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(rb"http(?:/(\d)[^ .]*\.(\d))?\S*\s*(\d*)(.*)", re.IGNORECASE)
_FOLD = re.compile(rb"\n[ \t]+")
_HEADER = re.compile(rb"[\r\n](%s)[ \t]*:[ \t]*([^\r\n]*)" % HTTP_TOKEN.pattern.encode())
# A redirect's head needs no end, if its last line is whole.
_CUT_REDIRECT = re.compile(rb"(?=\S+ +30\d)(?=.*\nlocation:).*\n", re.IGNORECASE | re.DOTALL)
_CHUNKED = b"\r\nTransfer-Encoding: chunked"
_NOTHING: tuple[Any, bool, bytes] = ((), False, b"")


class ResponseHead:
    """A head without its faults, and what it says of the body's end."""

    def __init__(self, head: bytes) -> None:
        parts = _STATUS_LINE.match(head)
        if not parts or len(parts[3]) not in (0, 3):
            raise BadHttpMessage("The status line is not HTTP.")
        self.is_old = (parts[1] or b"1", parts[2] or b"0") < (b"1", b"1")
        self.status = int(parts[3] or 200)
        self.is_chunked = False
        self._lines = [b"HTTP/1.%d %03d " % (not self.is_old, self.status)]
        lengths = []
        for name, value in _HEADER.findall(_FOLD.sub(b" ", head).replace(b"\r ", b" ")):
            lower_case = name.lower()
            if lower_case == b"content-length":
                lengths += [length.strip() for length in value.split(b",")]
            elif lower_case == b"transfer-encoding":
                self.is_chunked |= b"chunked" in map(bytes.strip, value.lower().split(b","))
            else:
                self._lines.append(b"%s: %s" % (name, value))
        # Nothing tells which is right, and the wrong one would pass for a whole body.
        if len(set(lengths)) > 1 and not self.is_chunked:
            raise BadHttpMessage("There are two lengths.")
        is_valid = lengths and lengths[0].isdigit() and len(lengths[0]) < 19
        self.length = int(lengths[0]) if is_valid else None

    def __bytes__(self) -> bytes:
        framing = b"" if self.length is None else b"\r\nContent-Length: %d" % self.length
        return b"\r\n".join(self._lines) + (_CHUNKED if self.is_chunked else framing)


class LenientParser(HttpResponseParser):
    """Parses one response, and drops what follows it. Each request has a parser of its own."""

    def __init__(self, protocol: Any, *arguments: Any, **options: Any) -> None:
        options.update(_LIMITS)
        super().__init__(protocol, *arguments, **options)
        self._connection: client_proto.ResponseHandler = protocol
        self._tls = protocol.transport and protocol.transport.get_extra_info("ssl_object")
        self._may_have_body = options.get("response_with_body", True)
        self._head = b""
        self._body: StreamReader | None = None
        self._left: int | None = None  # of a body whose length is known
        self._chunks: ChunkCleaner | None = None

    def feed_data(self, data: bytes, *_: Any, **__: Any) -> Any:
        if self._body is not None:
            self._feed_body(self._body, data)
            return _NOTHING
        self._head += data
        messages = []
        while self._body is None and (head := self._take_head()):
            is_interim = 100 <= head.status < 200 and head.status != 101
            clean = b"HTTP/1.1 100 " if is_interim else bytes(head)
            parsed, is_upgraded, _tail = super().feed_data(clean + b"\r\n\r\n")
            messages += parsed
            if is_upgraded:
                return messages, True, self._head
            if not is_interim:
                self._body = parsed[0][1]
                self._left = None if head.is_chunked else head.length
                self._chunks = ChunkCleaner() if head.is_chunked else None
                rest, self._head = self._head, b""
                self._feed_body(self._body, rest)
        return messages, False, b""

    def feed_eof(self) -> Any:
        if self._body is not None and self._body.exception():
            return None
        # If the connection ends while reading is paused, uvloop drops what it has not decrypted.
        with suppress(ssl.SSLError):
            while self._tls and self._body is not None and (data := self._tls.read(_READ_BYTES)):
                self._feed_body(self._body, data)
        if self._body is None and _CUT_REDIRECT.fullmatch(self._head):
            self._connection.data_received(b"\r\n")
        return super().feed_eof()

    def _take_head(self) -> ResponseHead | None:
        data = self._head
        start = _START.match(data)
        end = start and _END_OF_HEAD.search(data, start.end(), MAX_HEAD_BYTES)
        if not (start and end):
            if len(data) >= MAX_HEAD_BYTES or not (start or _UNDECIDED_START.fullmatch(data)):
                raise BadHttpMessage("There is no head within the limit.")
            return None
        head, rest = ResponseHead(data[start.end() : end.start()]), data[end.end() :]
        if head.is_chunked and head.is_old and self._may_have_body and head.status == 200:
            # HTTP/1.0 has no chunks. Some proxies leave the header in, and some the chunks too.
            if not rest:
                return None
            head.is_chunked = bool(SIZE_LINE.match(rest))
        self._head = rest
        return head

    def _feed_body(self, body: StreamReader, data: bytes) -> None:
        if body.is_eof() or body.exception():
            if data and self._connection.transport:
                self._connection.transport.close()
            return
        if self._left is not None:
            if len(data) > self._left:
                self._connection.force_close()
                data = data[: self._left]
            self._left -= len(data)
        elif self._chunks:
            try:
                data = self._chunks.clean(data)
            except BadHttpMessage as error:
                body.set_exception(error)
                self._connection.force_close()
                return
            if self._chunks.has_surplus:
                self._connection.force_close()
        super().feed_data(data)


def install() -> None:
    """aiohttp has no option for this, and its SOCKS connector builds protocols of its own."""
    client_proto.HttpResponseParser = LenientParser  # type: ignore[attr-defined, assignment]
