"""Fetches a list's first rows while the rest is still being read."""

import queue
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from picspider.bulk.list_rows import ListRow
from picspider.storage.tables import file_pattern

_DIGITS = 7  # of a request's id, which number the bits: 32 MB of them

T = TypeVar("T")


class NewRows:
    """Picks out rows that are surely new, in flat memory. The plan deals with the doubtful ones."""

    def __init__(self, known_requests: Iterable[str], folder: Path) -> None:
        self._picked = folder / "picked.csv"
        self._picked.write_text("n\n")
        self._seen = bytearray(16**_DIGITS // 8)
        for request in known_requests:
            self._is_first(request)

    def among(self, rows: Iterable[ListRow]) -> list[ListRow]:
        """Return this share's tasks whose requests have not come before."""
        new = [row for row in rows if row.message and self._is_first(str(row.request))]
        with self._picked.open("a") as file:
            file.write("".join([f"{row.n}\n" for row in new]))
        return new

    @property
    def was_not_picked(self) -> str:
        """Return an SQL condition on a row's `n`."""
        file = file_pattern(self._picked)
        return f"n NOT IN (FROM read_csv({file}, header = true, columns = {{n: BIGINT}}))"

    def _is_first(self, request: str) -> bool:
        place, bit = divmod(int(request[:_DIGITS], 16), 8)
        before = self._seen[place]
        self._seen[place] = before | 1 << bit
        return not before >> bit & 1


def from_thread(groups: Iterator[T], seconds: float) -> Iterator[T | None]:
    """Read groups in a thread, and yield None whenever none has come for that long."""
    handed: queue.Queue[T | Exception | None] = queue.Queue(maxsize=2)

    def read() -> None:
        try:
            for group in groups:
                handed.put(group)
            handed.put(None)
        except Exception as error:
            handed.put(error)

    # A daemon, because a pipe may never end and Ctrl-C must not wait for it.
    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            group = handed.get(timeout=seconds)
        except queue.Empty:
            yield None
            continue
        if isinstance(group, Exception):
            raise group
        if group is None:
            return
        yield group
