"""How much of a list is in the queue at once, and the rows that wait outside for their host."""

import pickle
from collections import Counter
from collections.abc import Sequence

from picspider.lists.entries import ListEntry
from picspider.storage.scratch import scratch_database

# Under the length of Redis's list of finished tasks, so that no result drops off it unread.
_TASKS, _BYTES = 50_000, 64 * 1024 * 1024
# A host may take half of what is left of this much. The rest is kept for hosts' first few tasks.
_SHARED_TASKS, _SHARED_BYTES = 40_000, 48 * 1024 * 1024
_FEW_TASKS = 64
_AT_ONCE = 500


class Window:
    """No host may fill it, so a slow or a dead one never hides the rows behind its own."""

    def __init__(self) -> None:
        self._tasks = self._bytes = 0
        self._by_host: Counter[str] = Counter()
        self._set_aside: Counter[str] = Counter()
        self._db = scratch_database(autocommit=True)
        self._db.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE rows (host, entry); "
            "CREATE INDEX by_host ON rows (host)"
        )

    @property
    def is_full(self) -> bool:
        return self._tasks >= _TASKS or self._bytes >= _BYTES

    @property
    def has_rows_set_aside(self) -> bool:
        return bool(self._set_aside)

    def add(self, host: str, size: int) -> None:
        self._tasks, self._bytes = self._tasks + 1, self._bytes + size
        self._by_host[host] += 1

    def remove(self, host: str, size: int) -> None:
        self._tasks, self._bytes = self._tasks - 1, self._bytes - size
        _reduce(self._by_host, host, 1)

    def sort_out(self, entries: Sequence[ListEntry]) -> list[ListEntry]:
        """Returns those that may be queued now, and sets the others aside."""
        now: list[ListEntry] = []
        later: list[ListEntry] = []
        seen: Counter[str] = Counter()
        for entry in entries:
            seen[entry.host] += 1
            is_over = seen[entry.host] > self._room_for(entry.host)
            must_wait = is_over or entry.host in self._set_aside
            (later if must_wait and entry.message else now).append(entry)
        rows = [(entry.host, pickle.dumps(entry._replace(columns={}))) for entry in later]
        self._db.executemany("INSERT INTO rows VALUES (?, ?)", rows)
        self._set_aside.update(entry.host for entry in later)
        return now

    def take_back(self) -> list[ListEntry]:
        """Some of the rows that were set aside, whose host has room again."""
        for host in self._set_aside:
            if (room := self._room_for(host)) >= _FEW_TASKS // 2 and not self.is_full:
                return self._take(host, min(room, _AT_ONCE))
        return []

    def close(self) -> None:
        self._db.close()

    def _room_for(self, host: str) -> int:
        left = _SHARED_TASKS - self._tasks if self._bytes < _SHARED_BYTES else 0
        return max(left, _FEW_TASKS) - self._by_host[host]

    def _take(self, host: str, most: int) -> list[ListEntry]:
        entries, size, last = [], 0, 0
        query = "SELECT rowid, entry FROM rows WHERE host = ? ORDER BY rowid LIMIT ?"
        for last, pickled in self._db.execute(query, (host, most)):  # noqa: B007
            entries.append(pickle.loads(pickled))
            if (size := size + len(pickled)) > _BYTES - _SHARED_BYTES:
                break
        self._db.execute("DELETE FROM rows WHERE host = ? AND rowid <= ?", (host, last))
        _reduce(self._set_aside, host, len(entries))
        return entries


def _reduce(counts: Counter[str], host: str, amount: int) -> None:
    counts[host] -= amount
    if not counts[host]:
        del counts[host]
