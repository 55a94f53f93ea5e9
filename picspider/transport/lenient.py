"""Reads a response's head as Chromium does, to give aiohttp's stricter parser a clean one."""

import re

from aiohttp.http_exceptions import BadHttpMessage

from picspider.contract.fields import HTTP_TOKEN
from picspider.transport.chunks import SIZE_LINE

MAX_HEAD_BYTES = 256 * 1024

# What precedes it is left over from the response before, such as a final line break.
_START = re.compile(rb"[\r\n]*.{0,4}?(?=http)", re.IGNORECASE | re.DOTALL)
_UNDECIDED_START = re.compile(rb"[\r\n]*.{0,7}", re.DOTALL)
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(rb"http(?:/(\d)[^ .]*\.(\d))?\S*\s*(\d*)(.*)", re.IGNORECASE)
_FOLD = re.compile(rb"\n[ \t]+")
_HEADER = re.compile(rb"[\r\n](%s)[ \t]*:[ \t]*([^\r\n]*)" % HTTP_TOKEN.pattern.encode())
# A redirect's head needs no end, if its last line is whole.
CUT_REDIRECT = re.compile(rb"(?=\S+ +30\d)(?=.*\nlocation:).*\n", re.IGNORECASE | re.DOTALL)
_CHUNKED = b"\r\nTransfer-Encoding: chunked"


class ResponseHead:
    """Holds a head without its faults, and what it says of the body's end."""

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


def split_head(data: bytes, *, may_have_body: bool) -> tuple[ResponseHead | None, bytes]:
    """Return the first head and what follows it, or None and all the data if more must come."""
    start = _START.match(data)
    end = start and _END_OF_HEAD.search(data, start.end(), MAX_HEAD_BYTES)
    if not (start and end):
        if len(data) >= MAX_HEAD_BYTES or not (start or _UNDECIDED_START.fullmatch(data)):
            raise BadHttpMessage("There is no head within the limit.")
        return None, data
    head, rest = ResponseHead(data[start.end() : end.start()]), data[end.end() :]
    if head.is_chunked and head.is_old and may_have_body and head.status == 200:
        # HTTP/1.0 has no chunks. Some proxies leave the header in, and some the chunks too.
        if not rest:
            return None, data
        head.is_chunked = bool(SIZE_LINE.match(rest))
    return head, rest
