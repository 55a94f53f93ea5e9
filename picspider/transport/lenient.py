"""Response heads that browsers accept and aiohttp's parser refuses."""

import re
from typing import Any

from aiohttp import client_proto
from aiohttp.http_parser import HttpResponseParser

from picspider.contract.fields import HTTP_TOKEN

_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_FOLD = re.compile(rb"\r?\n[ \t]+")
_HEADER = re.compile(rb"(%s)[ \t]*:(.*)" % HTTP_TOKEN.pattern.encode())
_NOT_A_HEADER = re.compile(rb"\n(?!%s:)" % HTTP_TOKEN.pattern.encode())
# A longer head goes to the parser as it is, which applies its own limits.
_MAX_HEAD_BYTES = 256 * 1024


def tidy(head: bytes) -> bytes:
    """Unfold lines, and drop those that are no header and a length that is merely repeated."""
    if head.lower().count(b"\ncontent-length") < 2 and not _NOT_A_HEADER.search(head):
        return head
    status_line, *lines = _FOLD.sub(b" ", head).splitlines()
    kept, lengths = [status_line], set()
    for header in filter(None, map(_HEADER.match, lines)):
        name, value = header[1], header[2].strip()
        if name.lower() == b"content-length":
            if value in lengths:
                continue
            lengths.add(value)
        kept.append(b"%s: %s" % (name, value))
    return b"\r\n".join(kept)


class LenientParser(HttpResponseParser):
    """Tidies a response's head. Each request has its own parser, so the first bytes are one."""

    _head: bytes | None = b""

    def feed_data(self, data: bytes, *arguments: Any, **options: Any) -> Any:
        if self._head is not None:
            data, self._head = self._head + data, None
            if end := _END_OF_HEAD.search(data, 0, _MAX_HEAD_BYTES):
                head = data[: end.start()]
                if (tidied := tidy(head)) is not head:
                    data = tidied + data[end.start() :]
            elif len(data) < _MAX_HEAD_BYTES and b"HTTP/".startswith(data[:5]):
                data, self._head = b"", data
        return super().feed_data(data, *arguments, **options)


def install() -> None:
    """aiohttp has no option for this, and its SOCKS connector builds protocols of its own."""
    client_proto.HttpResponseParser = LenientParser  # type: ignore[attr-defined]
