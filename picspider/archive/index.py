"""Indexes records in SQLite, and holds all but the largest whole. Everything here blocks."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from picspider.contract.outcomes import TaskError
from picspider.contract.records import batch_of
from picspider.contract.urls import parse_url

_FORMAT = 1
_MAX_BODY_BYTES = 16 * 1024
# Texts that are only ever compared are kept as 64-bit digests, so that the indexes stay small.
_SCHEMA = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
    PRAGMA cache_size = -32000; PRAGMA wal_autocheckpoint = 16000;
    PRAGMA journal_size_limit = 100000000;
    CREATE TABLE IF NOT EXISTS records (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, time REAL, failed, is_picture,
        task_id, bucket, key, url, batch, retry_of, body
    );
    CREATE INDEX IF NOT EXISTS by_task ON records (task_id);
    CREATE INDEX IF NOT EXISTS by_key ON records (key, time);
    CREATE INDEX IF NOT EXISTS by_url ON records (url, time);
    CREATE INDEX IF NOT EXISTS by_batch ON records (batch);
    CREATE INDEX IF NOT EXISTS failures ON records (batch) WHERE failed;
    CREATE INDEX IF NOT EXISTS retries ON records (retry_of) WHERE retry_of IS NOT NULL;
    CREATE INDEX IF NOT EXISTS pictures ON records (bucket, time) WHERE is_picture;
    CREATE TABLE IF NOT EXISTS state (place);
    CREATE TEMP TABLE seen (id INTEGER PRIMARY KEY);
"""
_COLUMNS = "SELECT id, name, time, body FROM records AS found"
_IS_LATEST_PICTURE = """
    is_picture AND bucket = ? AND NOT EXISTS (
        SELECT 1 FROM records INDEXED BY by_key WHERE key = found.key AND time > found.time
        AND url = found.url AND bucket = found.bucket AND is_picture
    )
"""
_NEWEST_FIRST = "(time, name) < (?, ?) ORDER BY time DESC, name DESC LIMIT ?"


class IndexEntry(NamedTuple):
    """Stands for a record in the index. With no `body`, it is large, and is only in the store."""

    id: int
    name: str
    time: float
    body: bytes | None

    @property
    def cursor(self) -> str:
        """Return its place among records by age, which is the same in every gateway's index."""
        return f"{self.time!r} {self.name}"


class RecordIndex:
    """Reads and writes the index of one store. Several processes may have it open."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path, timeout=60)
        self._db.executescript(_SCHEMA)

    @staticmethod
    def path_for(folder: str, results_location: str) -> Path:
        """Return the file in a folder that holds the index of one place's records."""
        digest = hashlib.sha256(results_location.encode()).hexdigest()[:16]
        return Path(folder, f"{digest}-{_FORMAT}.sqlite")

    def close(self) -> None:
        """Close the database."""
        self._db.close()

    # Keeping it up.

    def add(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Add records to the index, leaving out any file that is not a record."""
        rows = list(filter(None, (_row(name, data) for name, data in files)))
        with self._db:
            self._db.executemany(f"INSERT OR IGNORE INTO records VALUES (NULL{', ?' * 11})", rows)

    def remove(self, names: Sequence[str]) -> None:
        """Take the records with these names out of the index."""
        with self._db:
            self._db.executemany("DELETE FROM records WHERE name = ?", zip(names, strict=True))

    def place(self) -> bytes | None:
        """Return how far the index has followed the stream of finished tasks."""
        found = self._db.execute("SELECT place FROM state").fetchone()
        return found[0] if found else None

    def save_place(self, place: bytes) -> None:
        """Note how far Redis's stream of finished tasks has been indexed."""
        with self._db:
            self._db.execute("REPLACE INTO state (rowid, place) VALUES (1, ?)", [place])

    def begin_scan(self) -> int:
        """Start a scan of the store, and return the newest row's id, which `end_scan` needs."""
        with self._db:
            self._db.execute("DELETE FROM seen")
        return int(self._db.execute("SELECT ifnull(max(id), 0) FROM records").fetchone()[0])

    def lacking(self, names: Sequence[str]) -> list[str]:
        """Note that the store has these records, and return those that the index lacks."""
        query = f"SELECT name, id FROM records WHERE name IN ({', '.join('?' * len(names))})"
        known = dict(self._db.execute(query, names))
        with self._db:
            self._db.executemany(
                "INSERT OR IGNORE INTO seen VALUES (?)", zip(known.values(), strict=True)
            )
        return [name for name in names if name not in known]

    def end_scan(self, last_id: int) -> None:
        """Drop the records that were indexed when the scan began, and that it has not found."""
        gone = "SELECT id FROM records INDEXED BY by_batch WHERE +id <= ? AND id NOT IN seen"
        if self._db.execute(f"{gone} LIMIT 1", [last_id]).fetchone():
            with self._db:
                self._db.execute(f"DELETE FROM records WHERE id IN ({gone})", [last_id])

    # Asking it.

    def find(
        self,
        wanted: dict[str, str],
        *,
        after: str,
        limit: int,
        is_seen: Callable[[str], bool] = lambda name: True,
    ) -> list[IndexEntry]:
        """Find records by `task_id`, `key` or `url`, and perhaps `bucket`, among those seen."""
        self._db.create_function("is_seen", 1, is_seen)
        digests = {
            field: _digest(_plain_url(text) if field == "url" else text)
            for field, text in wanted.items()
        }
        closest = next(field for field in ("task_id", "url", "key") if field in wanted)
        # A `+` keeps SQLite from choosing that column's index.
        matches = " AND ".join(f"{'' if field == closest else '+'}{field} = ?" for field in wanted)
        return self._entries(
            f"{matches} AND is_seen(name) AND {_NEWEST_FIRST}",
            *digests.values(),
            *_place(after),
            limit,
        )

    def pictures(self, bucket: str, *, start: int, limit: int) -> list[IndexEntry]:
        """Return the latest record of each picture that was fetched, newest first."""
        order = "ORDER BY time DESC, name DESC LIMIT ? OFFSET ?"
        return self._entries(f"{_IS_LATEST_PICTURE} {order}", _digest(bucket), limit, start)

    def count_pictures(self, bucket: str, *, most: int) -> int:
        """Return how many those are, up to a limit."""
        found = f"SELECT 1 FROM records AS found WHERE {_IS_LATEST_PICTURE} LIMIT ?"
        counting = self._db.execute(f"SELECT count(*) FROM ({found})", (_digest(bucket), most))
        return int(counting.fetchone()[0])

    def latest_of_batch(self, batch: str, limit: int) -> list[IndexEntry]:
        """Return a batch's latest successes, but for the large records that pages have."""
        condition = "batch = ? AND NOT failed AND body IS NOT NULL ORDER BY id DESC LIMIT ?"
        return self._entries(condition, _digest(batch), limit)

    def of_batch(self, batch: str, *, failed: bool, after: int, limit: int) -> list[IndexEntry]:
        """Return a page of a batch's records, but none of a task that has been retried."""
        return self._entries(
            f"batch = ? {'AND failed' * failed} AND id > ? AND NOT (failed AND EXISTS "
            "(SELECT 1 FROM records WHERE retry_of = found.task_id)) ORDER BY id LIMIT ?",
            _digest(batch),
            after,
            limit,
        )

    def in_folder(self, folder: str, *, after: str, limit: int) -> list[IndexEntry]:
        """Return the records in a folder whose files' names sort after `after`."""
        # `0` is the character that follows `/`.
        bounds = (f"{folder}/{after}", f"{folder}0")
        return self._entries("name > ? AND name < ? ORDER BY name LIMIT ?", *bounds, limit)

    def has_more_than(self, count: int, folder: str) -> bool:
        """Return whether a folder has more than so many records, without counting them all."""
        query = "SELECT 1 FROM records WHERE name > ? AND name < ? LIMIT 1 OFFSET ?"
        return bool(self._db.execute(query, (f"{folder}/", f"{folder}0", count)).fetchone())

    def _entries(self, condition: str, *values: Any) -> list[IndexEntry]:
        return list(
            map(IndexEntry._make, self._db.execute(f"{_COLUMNS} WHERE {condition}", values))
        )


def _row(name: str, data: bytes) -> tuple[Any, ...] | None:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        record = from_json(data)
        fields, failed = record["data"], record["error"] is not None
        texts = (
            record["task_id"],
            record["bucket"],
            fields["key"],
            _plain_url(record["parames"]["url"]),
            batch_of(record),
            record.get("retry_of"),
        )
        return (
            name,
            datetime.fromisoformat(record["@timestamp"]).timestamp(),
            failed,
            bool(fields["src"]) and not fields.get("duplicate"),
            *(None if text is None else _digest(text) for text in texts),
            data.rstrip() if len(data) <= _MAX_BODY_BYTES else None,
        )
    return None


def _plain_url(url: str) -> str:
    try:
        return parse_url(url).href
    except TaskError:
        return url


def _digest(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _place(cursor: str) -> tuple[float, str]:
    """Return the time and the name in a cursor. Raises ValueError for a text that is none."""
    time, _, name = cursor.partition(" ")
    return float(time or "inf"), name
