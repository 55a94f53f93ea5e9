"""Which rows each list had when `download` last read it whole, so that `export` can follow it."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from picspider.contract.datasets import row_id
from picspider.contract.records import Record
from picspider.contract.urls import parse_url

STATE_FOLDER = ".download"

_FILE = "listings.sqlite"
_TABLES = """
    CREATE TABLE IF NOT EXISTS listed (
        row, list, bucket, record, is_current, PRIMARY KEY (row, list)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS former ON listed (record) WHERE NOT is_current;
    CREATE TEMPORARY TABLE now (row, bucket, record);
"""


class Listings:
    """The rows that each list has brought to an output folder, and which it still has."""

    def __init__(self, output: str) -> None:
        self._db = sqlite3.connect(Path(output, STATE_FOLDER, _FILE), timeout=60)
        self._db.executescript(_TABLES)

    @classmethod
    def if_any(cls, output: str) -> "Listings | None":
        """Open them, unless no `download` has kept originals in that folder."""
        return cls(output) if Path(output, STATE_FOLDER, _FILE).exists() else None

    def note(
        self, name: str, rows: Iterable[tuple[bytes, str, str | None]], *, is_whole: bool
    ) -> None:
        """Note each row's id, bucket and record. A whole list replaces its earlier rows.

        It replaces them only in the buckets that it names now, since one list may fill several.
        """
        with self._db:
            self._db.executemany("INSERT INTO now VALUES (?, ?, ?)", rows)
            if is_whole:
                self._db.execute(
                    "UPDATE listed SET is_current = 0 WHERE list = ? AND is_current "
                    "AND bucket IN (SELECT bucket FROM now) AND row NOT IN (SELECT row FROM now)",
                    [name],
                )
            self._db.execute(
                "INSERT INTO listed SELECT row, ?, bucket, record, 1 FROM now WHERE true "
                "ORDER BY row ON CONFLICT DO UPDATE "
                "SET is_current = 1, record = ifnull(excluded.record, record)",
                [name],
            )
            self._db.execute("DELETE FROM now")

    def is_unlisted(self, name: str, record: Record) -> bool:
        """Say whether a record's row came from lists of which none has it any longer."""
        url = record["parames"]["url"]
        href = url if url.startswith("data:") else parse_url(url).href
        row = row_id(record["bucket"], record["data"]["key"], href, record["meta"])
        # By the record's name too, since a pipeline may have changed its `meta`.
        (is_current,) = self._db.execute(
            "SELECT max(is_current) FROM listed WHERE row = ? "
            "OR row IN (SELECT row FROM listed WHERE record = ? AND NOT is_current)",
            [row, name],
        ).fetchone()
        return bool(is_current == 0)

    def close(self) -> None:
        self._db.close()
