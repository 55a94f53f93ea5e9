"""Bounds how much of a part is in memory at once. The other rows wait on disk for their host."""

from collections import Counter

from picspider.parts.inbox import HostRows, PartRow
from picspider.storage.scratch import scratch_database

_TASKS, _BYTES = 50_000, 48 * 1024 * 1024
# A host may take half of what is left of this much. The rest is kept for hosts' first few tasks.
_SHARED_TASKS, _SHARED_BYTES = 40_000, 32 * 1024 * 1024
_FEW_TASKS = 64


class Window:
    """Limits the rows in memory. No host may fill it, so a slow one never hides the others."""

    def __init__(self) -> None:
        self._tasks = self._bytes = 0
        self._by_host: Counter[str] = Counter()
        self._set_aside: Counter[str] = Counter()  # groups of rows, by host
        self._hungry: dict[str, None] = {}  # those of these hosts that have room again
        self._db = scratch_database(autocommit=True)
        self._db.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE groups (host, encoded); "
            "CREATE INDEX by_host ON groups (host)"
        )

    @property
    def is_full(self) -> bool:
        return self._tasks >= _TASKS or self._bytes >= _BYTES

    @property
    def has_rows_set_aside(self) -> bool:
        return bool(self._set_aside)

    def add(self, host: str, size: int) -> None:
        """Count a task that has come into memory."""
        self._tasks, self._bytes = self._tasks + 1, self._bytes + size
        self._by_host[host] += 1

    def remove(self, host: str, size: int) -> None:
        """Count a task that has finished."""
        self._tasks, self._bytes = self._tasks - 1, self._bytes - size
        _count_down(self._by_host, host)
        self.note_if_hungry(host)

    def note_if_hungry(self, host: str) -> None:
        """Have a host's rows taken back, if some are set aside and it has room."""
        if host in self._set_aside and self._room_for(host) >= _FEW_TASKS // 2:
            self._hungry[host] = None

    def sort_out(self, group: HostRows) -> list[PartRow]:
        """Return the rows that may come into memory now, and set the others aside."""
        if group.host in self._set_aside or (room := self._room_for(group.host)) <= 0:
            self._put_aside(group)
            return []
        rows = group.decoded()
        if len(rows) > room:
            self._put_aside(HostRows.of(group.host, rows[room:]))
        return rows[:room]

    def take_back(self) -> HostRows | None:
        """Return the oldest rows that were set aside for a host that has room again."""
        if not self._hungry:
            return None
        del self._hungry[host := next(iter(self._hungry))]
        query = "SELECT rowid, encoded FROM groups WHERE host = ? ORDER BY rowid LIMIT 1"
        number, encoded = self._db.execute(query, [host]).fetchone()
        self._db.execute("DELETE FROM groups WHERE rowid = ?", [number])
        _count_down(self._set_aside, host)
        return HostRows(host, encoded)

    def _put_aside(self, group: HostRows) -> None:
        self._db.execute("INSERT INTO groups VALUES (?, ?)", group)
        self._set_aside[group.host] += 1

    def _room_for(self, host: str) -> int:
        left = _SHARED_TASKS - self._tasks if self._bytes < _SHARED_BYTES else 0
        return max(left, _FEW_TASKS) - self._by_host[host]


def _count_down(counts: Counter[str], host: str) -> None:
    counts[host] -= 1
    if not counts[host]:
        del counts[host]
