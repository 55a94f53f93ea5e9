"""A bucket's records, reduced to the samples of a dataset."""

import itertools
import json
from collections.abc import Iterator
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from picspider.contract.records import Record
from picspider.datasets.facts import SourceRow, caption_in
from picspider.datasets.samples import id_of_row
from picspider.storage.layout import picture_name_in, stem_of
from picspider.storage.scratch import scratch_database

# A refresh changes a picture for every row that names it, so its newest record describes it.
_SCHEMA = """
    CREATE TABLE pictures (stem PRIMARY KEY, time, name, sha256, format, width, height);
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
    INSERT INTO pictures VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE
    SET time = ?2, name = ?3, sha256 = ?4, format = ?5, width = ?6, height = ?7 WHERE ?2 > time
"""


class Sample(NamedTuple):
    """A stored picture, and the rows that name it."""

    name: str
    sha256: str
    format: str
    width: int
    height: int
    rows: list[SourceRow]  # more than one only where pictures that are alike are dropped


class SampleIndex:
    """Groups a bucket's records by picture, on disk."""

    def __init__(self, caption_column: str | None) -> None:
        self._db = scratch_database()
        self._db.executescript(_SCHEMA)
        self._caption_column = caption_column
        self.pictures = 0
        self.captions = 0
        self.columns: list[str] = []  # of the first row that has any

    def add(self, record: Record) -> None:
        data = record["data"]
        if not data["src"]:
            return
        name = picture_name_in(data["src"])
        stem, when = stem_of(name), datetime.fromisoformat(record["@timestamp"]).timestamp()
        facts = itemgetter("sha256", "format", "width", "height")(data)
        self._db.execute(_ADD_PICTURE, (stem, when, name, *facts))
        if data.get("opted_out"):
            self._db.execute("INSERT OR IGNORE INTO opted_out VALUES (?)", [stem])
        # The same row sent twice is one row.
        meta = json.dumps(record["meta"], sort_keys=True)
        key, url = data["key"], record["parames"]["url"]
        row_id = id_of_row(record["bucket"], SourceRow(key, url, None, record["meta"]))
        self._db.execute(_ADD_ROW, (row_id, stem, meta, key, url))
        self.pictures += 1
        self.captions += caption_in(record["meta"], self._caption_column) is not None
        self.columns = self.columns or list(record["meta"] or ())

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
        return [name for (name,) in self._db.execute("SELECT DISTINCT format FROM pictures")]

    def largest_first(self) -> Iterator[Sample]:
        """Each different picture once, without its rows."""
        found = self._db.execute(
            "SELECT min(name), sha256, format, width, height FROM pictures GROUP BY sha256 "
            "ORDER BY width * height DESC, sha256"
        )
        return (Sample._make((*row, [])) for row in found)

    def count_as(self, sha256: str, leader: str) -> None:
        """Take one picture for identical with another, which stands for both."""
        self._db.execute("INSERT INTO alike VALUES (?, ?)", (sha256, leader))

    def samples(self, *, drop_identical: bool) -> Iterator[Sample]:
        """In the same order on every run."""
        found = self._db.execute(
            "SELECT ifnull(leader, sha256), name, sha256, format, width, height, key, url, meta "
            "FROM rows JOIN pictures USING (stem) LEFT JOIN alike USING (sha256) "
            f"ORDER BY {'1, leader IS NOT NULL,' if drop_identical else ''} stem, meta"
        )
        for _, group in itertools.groupby(found, itemgetter(0) if drop_identical else None):
            rows = list(group)
            yield Sample._make((*rows[0][1:6], [self._source_row(*row[6:]) for row in rows]))

    def close(self) -> None:
        self._db.close()

    def _source_row(self, key: str, url: str, encoded_meta: str) -> SourceRow:
        meta = json.loads(encoded_meta)
        return SourceRow(key, url, caption_in(meta, self._caption_column), meta)
