"""Reads a chunked body as Chromium does, for aiohttp's stricter parser."""

import re

from aiohttp.http_exceptions import BadHttpMessage

SIZE_LINE = re.compile(rb"([0-9a-fA-F]+)[ \t]*(?:[;\r\n]|\Z)")

_MAX_LINE_BYTES = 16 * 1024


class ChunkCleaner:
    """Writes chunks again without their extensions, trailers and odd line ends."""

    def __init__(self) -> None:
        self._line = b""  # the start of one
        self._left = 0  # of the chunk's data
        self._expects = "size"  # or `break`, `trailer` or `nothing`
        self.has_surplus = False  # something came after the end

    def clean(self, data: bytes) -> bytes:
        """Return the next bytes of a chunked body in a strict form. Raises BadHttpMessage."""
        pieces, position = [], 0
        while position < len(data) and self._expects != "nothing":
            if self._left:
                piece = data[position : position + self._left]
                pieces += [b"%x\r\n" % len(piece), piece, b"\r\n"]
                position, self._left = position + len(piece), self._left - len(piece)
                continue
            end = data.find(b"\n", position) + 1 or len(data)
            self._line, position = self._line + data[position:end], end
            if len(self._line) > _MAX_LINE_BYTES:
                raise BadHttpMessage("A line between chunks has no end.")
            if self._line.endswith(b"\n"):
                pieces.append(self._take_line())
        self.has_surplus = position < len(data)
        return b"".join(pieces)

    def _take_line(self) -> bytes:
        line, self._line = self._line[:-1].removesuffix(b"\r"), b""
        if self._expects == "size" and (size := SIZE_LINE.match(line)):
            self._left = int(size[1], 16)
            self._expects = "break" if self._left else "trailer"
        elif self._expects == "break" and not line:
            self._expects = "size"
        elif self._expects != "trailer":
            raise BadHttpMessage("The chunks are not valid.")
        elif not line:
            self._expects = "nothing"
            return b"0\r\n\r\n"
        return b""
