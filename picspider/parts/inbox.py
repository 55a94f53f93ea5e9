"""Writes and reads the file through which a command hands rows to a part.

The command appends to it and never waits, and a worker that is started again reads it from the top.
"""

import marshal
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_LENGTH_BYTES = 4

# Its number in the part, the id of its request, its bucket and its task.
PartRow = tuple[int, str, str, bytes]


class HostRows(NamedTuple):
    """Holds some rows of one host, encoded until they are needed, which may be much later."""

    host: str
    encoded: bytes

    @classmethod
    def of(cls, host: str, rows: list[PartRow]) -> "HostRows":
        """Return one host's rows in their encoded form."""
        return cls(host, marshal.dumps(rows))

    def decoded(self) -> list[PartRow]:
        """Return the rows."""
        rows: list[PartRow] = marshal.loads(self.encoded)
        return rows


def send_rows(inbox: Path, rows_by_host: Mapping[str, list[PartRow]]) -> None:
    """Append rows to an inbox. No rows say that no more are coming."""
    frame = marshal.dumps([(host, marshal.dumps(rows)) for host, rows in rows_by_host.items()])
    with inbox.open("ab") as file:
        file.write(len(frame).to_bytes(_LENGTH_BYTES) + frame)


class InboxReader:
    """Reads an inbox as it grows."""

    def __init__(self, inbox: Path) -> None:
        self.has_ended = False
        self._descriptor = os.open(inbox, os.O_RDONLY)
        self._position = 0

    @property
    def has_more(self) -> bool:
        """Return whether something has been appended that is not read yet."""
        return not self.has_ended and os.fstat(self._descriptor).st_size > self._position

    def read(self) -> list[HostRows]:
        """Return the next rows, or none if they have not been written whole yet."""
        start = os.pread(self._descriptor, _LENGTH_BYTES, self._position)
        length = int.from_bytes(start)
        frame = os.pread(self._descriptor, length, self._position + _LENGTH_BYTES)
        if len(start) < _LENGTH_BYTES or len(frame) < length:
            return []
        self._position += _LENGTH_BYTES + length
        groups = list(map(HostRows._make, marshal.loads(frame)))
        self.has_ended = not groups
        return groups
