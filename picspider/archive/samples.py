"""Reduces the rows and pictures of a bucket or a dataset to the samples of an export."""

import itertools
import json
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from picspider.datasets.facts import SourceRow, caption_in
from picspider.storage.scratch import scratch_database

# A refresh changes a picture for every row that names it, so its newest record describes it.
_SCHEMA = """
    CREATE TABLE pictures (stem PRIMARY KEY, time, name, sha256, format, width, height, final_url);
    CREATE TABLE rows (id PRIMARY KEY, stem, meta, key, url) WITHOUT ROWID;
    CREATE TABLE alike (sha256 PRIMARY KEY, leader) WITHOUT ROWID;
    CREATE TABLE opted_out (stem PRIMARY KEY) WITHOUT ROWID;
"""
# Of rows that differ only in their signatures or blanks, the same one is chosen in any order.
_ADD_ROW = """
    INSERT INTO rows VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
    SET stem = ?2, meta = ?3, key = ?4, url = ?5 WHERE (?2, ?3) < (stem, meta)
"""
_ADD_PICTURE = """
    INSERT INTO pictures VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE
    SET time = ?2, name = ?3, sha256 = ?4, format = ?5, width = ?6, height = ?7, final_url = ?8
    WHERE ?2 > time
"""


class Sample(NamedTuple):
    """Holds a stored picture, and the rows that name it."""

    name: str
    sha256: str
    format: str
    width: int
    height: int
    final_url: str | None
    rows: list[SourceRow]  # more than one only where pictures that are alike are dropped


class StoredRow(NamedTuple):
    """Holds one row that may be exported, and its picture."""

    id: str
    stem: str  # Rows that share it share their picture. It also gives the export its order.
    time: float
    picture: Sample  # with this one row
    is_opted_out: bool


class SampleIndex:
    """Groups rows by picture, on disk."""

    def __init__(self, caption_column: str | None) -> None:
        self._db = scratch_database()
        self._db.executescript(_SCHEMA)
        self._caption_column = caption_column
        self.pictures = 0
        self.captions = 0
        self.columns: list[str] = []  # of the first row that has any

    def add(self, stored: StoredRow) -> None:
        """Add a stored row, and its picture."""
        *picture, (row,) = stored.picture
        self._db.execute(_ADD_PICTURE, (stored.stem, stored.time, *picture))
        if stored.is_opted_out:
            self._db.execute("INSERT OR IGNORE INTO opted_out VALUES (?)", [stored.stem])
        # The same row sent twice is one row.
        meta = json.dumps(row.meta, sort_keys=True)
        self._db.execute(_ADD_ROW, (stored.id, stored.stem, meta, row.key, row.url))
        self.pictures += 1
        self.captions += caption_in(row.meta, self._caption_column) is not None
        self.columns = self.columns or list(row.meta or ())

    def drop_smaller_than(self, side: int) -> int:
        """Leave out each picture with a shorter side, and count them."""
        return self._db.execute(
            "DELETE FROM pictures WHERE min(width, height) < ?", [side]
        ).rowcount

    def drop_opted_out(self) -> int:
        """Leave out each picture that any of its records calls opted out, and count them."""
        return self._db.execute("DELETE FROM pictures WHERE stem IN opted_out").rowcount

    def keys_with_one_picture(self) -> Iterator[tuple[str, str]]:
        """Yield pairs of keys that have a picture in common, or pictures that count as one."""
        yield from self._db.execute(
            "SELECT DISTINCT key, first FROM ("
            "SELECT key, min(key) OVER (PARTITION BY ifnull(leader, sha256)) AS first "
            "FROM rows JOIN pictures USING (stem) LEFT JOIN alike USING (sha256)"
            ") WHERE key != first"
        )

    def formats(self) -> list[str]:
        """Return the formats that its pictures have."""
        return [name for (name,) in self._db.execute("SELECT DISTINCT format FROM pictures")]

    def largest_first(self) -> Iterator[Sample]:
        """Yield each different picture once, the largest first, without its rows."""
        found = self._db.execute(
            "SELECT min(name), sha256, format, width, height, NULL FROM pictures GROUP BY sha256 "
            "ORDER BY width * height DESC, sha256"
        )
        return (Sample._make((*row, [])) for row in found)

    def count_as(self, sha256: str, leader: str) -> None:
        """Take one picture for identical with another, unless either counts as a third."""
        self._db.execute(
            "INSERT OR IGNORE INTO alike SELECT ?1, ?2 "
            "WHERE NOT EXISTS (SELECT 1 FROM alike WHERE sha256 = ?2)",
            (sha256, leader),
        )

    def samples(self, *, drop_identical: bool) -> Iterator[Sample]:
        """Yield the samples, in the same order on every run."""
        found = self._db.execute(
            "SELECT ifnull(leader, sha256), name, sha256, format, width, height, final_url, "
            "key, url, meta "
            "FROM rows JOIN pictures USING (stem) LEFT JOIN alike USING (sha256) "
            f"ORDER BY {'1, leader IS NOT NULL,' if drop_identical else ''} stem, meta"
        )
        for _, group in itertools.groupby(found, itemgetter(0) if drop_identical else None):
            rows = list(group)
            yield Sample._make((*rows[0][1:7], [self._source_row(*row[7:]) for row in rows]))

    def close(self) -> None:
        """Close the database."""
        self._db.close()

    def _source_row(self, key: str, url: str, encoded_meta: str) -> SourceRow:
        meta = json.loads(encoded_meta)
        return SourceRow(key, url, caption_in(meta, self._caption_column), meta)
