"""What the runs in one output folder have settled, and the rows of the present run.

Both are in SQLite, because a list may be far larger than memory.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from picspider.bulk.outcomes import SKIPPED, RowResult
from picspider.config import ConfigError
from picspider.contract.datasets import row_id
from picspider.contract.messages import Fields
from picspider.lists.entries import ListEntry

_FORMAT_VERSION = 1
_TABLES = """
    CREATE TABLE IF NOT EXISTS tasks (identity PRIMARY KEY, run, record, outcome) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS runs (run INTEGER PRIMARY KEY);
    PRAGMA present.journal_mode = OFF;
    PRAGMA present.synchronous = OFF;
    CREATE TABLE present.rows (number, columns, host, identity, outcome, row, bucket);
"""


class LedgerEntry(NamedTuple):
    """What the ledger knows of one task."""

    is_from_this_run: bool
    record_name: str
    outcome: RowResult | None  # None if the run ended first; the record may exist all the same


class AccountedRow(NamedTuple):
    """A row of the list, with what became of it."""

    number: int
    columns: Fields
    host: str  # "" for a row that made no task
    outcome: RowResult


def identity_of(entry: ListEntry) -> bytes:
    """Rows that differ only in their captions differ, so that each gets a record."""
    return hashlib.blake2b(to_json(entry.identity), digest_size=16).digest()


class Ledger:
    """An output folder's account of its tasks. It locks the folder while it is open."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)  # The rows of the present run have their secrets.
        self._rows_file = folder / "rows.sqlite"
        self._db = sqlite3.connect(folder / "ledger.sqlite", timeout=1)
        try:
            self._open()
        except sqlite3.Error as error:
            self._db.close()
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY:
                raise ConfigError(
                    f"Another download is using {folder.parent}; give this one its own --output."
                ) from None
            raise ConfigError(
                f"{folder} can't be used ({error}). Delete it and run again; stored pictures "
                "will not be fetched twice."
            ) from None
        self.column_names: dict[str, None] = {}  # in the order first seen

    def look_up(self, identities: Sequence[bytes]) -> dict[bytes, LedgerEntry]:
        marks = ",".join("?" * len(identities))
        found = self._db.execute(f"SELECT * FROM tasks WHERE identity IN ({marks})", identities)
        return {
            identity: LedgerEntry(run == self._run, record, outcome and _decoded(outcome))
            for identity, run, record, outcome in found
        }

    def add_rows(self, entries: Sequence[ListEntry], identities: Sequence[bytes]) -> None:
        rows = []
        for entry, identity in zip(entries, identities, strict=True):
            self.column_names.update(dict.fromkeys(entry.columns))
            outcome = RowResult.of_error(entry.error) if entry.error else SKIPPED
            refusal = None if entry.message else to_json(outcome)
            row = entry.identity and row_id(*entry.identity[:3], entry.identity[4])
            rows.append(
                (
                    entry.number,
                    to_json(entry.columns),
                    entry.host,
                    identity,
                    refusal,
                    row or None,
                    entry.bucket,
                )
            )
        with self._db:
            self._db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def expect(self, record_names: Iterable[tuple[bytes, str]]) -> None:
        """Called before tasks are queued, so that their records are found after any crash."""
        rows = [(identity, self._run, name) for identity, name in record_names]
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, NULL)", rows)

    def settle(self, outcomes: Iterable[tuple[bytes, RowResult]]) -> None:
        rows = [(to_json(outcome), identity) for identity, outcome in outcomes]
        with self._db:
            self._db.executemany("UPDATE tasks SET outcome = ? WHERE identity = ?", rows)

    def rows(self) -> Iterator[AccountedRow]:
        """In the list's order."""
        found = self._db.execute(
            "SELECT number, columns, host, coalesce(rows.outcome, tasks.outcome) "
            "FROM rows LEFT JOIN tasks USING (identity) ORDER BY rows.rowid"
        )
        for number, columns, host, outcome in found:
            yield AccountedRow(
                number, from_json(columns), host, _decoded(outcome) if outcome else RowResult()
            )

    def listed_rows(self) -> Iterator[tuple[bytes, str, str | None]]:
        """Yield the id, the bucket and the record's name of each row that made a task."""
        yield from self._db.execute(
            "SELECT row, bucket, record FROM rows LEFT JOIN tasks USING (identity) "
            "WHERE row IS NOT NULL"
        )

    def close(self) -> None:
        self._rows_file.unlink(missing_ok=True)
        self._db.close()

    def _open(self) -> None:
        for pragma in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL"):
            self._db.execute(f"PRAGMA {pragma}")
        self._db.execute("PRAGMA cache_size = -65536")  # in KiB
        if self._db.execute("PRAGMA user_version").fetchone()[0] > _FORMAT_VERSION:
            raise sqlite3.DatabaseError("a newer picspider wrote it")
        self._db.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
        self._rows_file.unlink(missing_ok=True)
        self._db.execute("ATTACH ? AS present", [str(self._rows_file)])
        self._db.executescript(_TABLES)
        with self._db:
            self._run = self._db.execute("INSERT INTO runs DEFAULT VALUES").lastrowid


def _decoded(outcome: bytes) -> RowResult:
    return RowResult(*from_json(outcome))
