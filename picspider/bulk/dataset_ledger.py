"""What the runs in one output folder have put in one part of a dataset."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pydantic_core import from_json, to_json

from picspider.bulk.ledger import Ledger
from picspider.bulk.outcomes import RowResult
from picspider.contract.outcomes import Result
from picspider.datasets.destination import SealedRow
from picspider.datasets.spool import SamplePlace

_TABLES = """
    CREATE TABLE IF NOT EXISTS spooled (identity UNIQUE, segment, place);
    CREATE TABLE IF NOT EXISTS shards (number PRIMARY KEY);
"""


class DatasetLedger(Ledger):
    """Also knows where samples are spooled. For a sealed shard, its contents are the truth."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.folder = folder
        self._db.executescript(_TABLES)

    def count_spooled(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM spooled").fetchone()[0])

    def oldest_spooled(self, count: int) -> list[SamplePlace]:
        found = self._db.execute("SELECT place FROM spooled ORDER BY rowid LIMIT ?", [count])
        return [SamplePlace(*from_json(place)) for (place,) in found]

    def settle_spooled(
        self, outcomes: Iterable[tuple[bytes, RowResult]], places: Iterable[SamplePlace]
    ) -> None:
        rows = [(bytes.fromhex(place.row), place.segment, to_json(place)) for place in places]
        # `settle` commits both together.
        self._db.executemany("INSERT OR IGNORE INTO spooled VALUES (?, ?, ?)", rows)
        self.settle(outcomes)

    def shards(self) -> set[int]:
        return {number for (number,) in self._db.execute("SELECT number FROM shards")}

    def add_shard(self, number: int, rows: Sequence[SealedRow]) -> None:
        outcomes = [
            (
                bytes.fromhex(row),
                to_json(RowResult(Result.SUCCESSFUL.value, 200, None, None, file, *original)),
            )
            for row, file, original in rows
        ]
        with self._db:
            self._db.executemany(
                "INSERT INTO tasks VALUES (?1, 0, '', ?2) ON CONFLICT DO UPDATE SET outcome = ?2",
                outcomes,
            )
            self._db.executemany(
                "DELETE FROM spooled WHERE identity = ?", [one[:1] for one in outcomes]
            )
            self._db.execute("INSERT OR IGNORE INTO shards VALUES (?)", [number])

    def forget_shards(self) -> None:
        """And their rows, so that the shards that are still there can be added afresh."""
        with self._db:
            self._db.execute(
                "DELETE FROM tasks WHERE CAST(outcome AS TEXT) LIKE ? "
                "AND identity NOT IN (SELECT identity FROM spooled)",
                [f"[{Result.SUCCESSFUL.value},%"],
            )
            self._db.execute("DELETE FROM shards")

    def keep_only_segments(self, present: Collection[str]) -> set[str]:
        """Forgets the rows in any other. Returns those that rows are in."""
        needed = {name for (name,) in self._db.execute("SELECT DISTINCT segment FROM spooled")}
        with self._db:
            for lost in needed.difference(present):
                rows = "SELECT identity FROM spooled WHERE segment = ?"
                self._db.execute(f"DELETE FROM tasks WHERE identity IN ({rows})", [lost])
                self._db.execute("DELETE FROM spooled WHERE segment = ?", [lost])
        return needed
