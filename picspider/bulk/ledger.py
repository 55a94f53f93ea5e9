"""Keeps what the runs in one output folder have learnt of each request, as `outcomes` in SQL.

For a dataset that is only its failures. What a dataset holds is known from its catalog alone.
"""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from picspider.contract.outcomes import Reason, Result
from picspider.parts.journal import Outcome, journal_line
from picspider.storage.tables import DamagedFile, Tables, file_pattern, quoted

logger = logging.getLogger(__name__)

_NUMBERS = ("task_result", "http_code", "width", "height", "size")
_TYPES = {"request": "VARCHAR", "time": "DOUBLE", "final_url": "VARCHAR"}
_TYPES |= {name: "BIGINT" if name in _NUMBERS else "VARCHAR" for name in Outcome._fields}

# Asking again would get the same answer. Any other failure may have been a matter of the moment.
_FINAL_REASONS = {
    *(reason for reason in Reason if reason.result is Result.DECODE_ERROR),
    Reason.TOO_LARGE,
    Reason.TOO_MANY_REDIRECTS,
    Reason.ROBOTS,
}
IS_FINAL_FAILURE = f"""coalesce(
    reason IN ({", ".join(map(quoted, sorted(_FINAL_REASONS)))})
    OR (reason = 'status' AND http_code < 500 AND http_code NOT IN (408, 425, 429)), false
)"""


def create_outcomes(tables: Tables) -> None:
    """Make the table, with nothing in it.

    An outcome `is_new` if this run got it, and `stands` if its request need not be made again.
    """
    columns = ", ".join(f"{name} {kind}" for name, kind in _TYPES.items())
    tables.run(f"CREATE TABLE outcomes ({columns}, is_new BOOLEAN, stands BOOLEAN)")


class Ledger:
    """Keeps outcomes in a Parquet file in `folder`, and merges the workers' journals into it."""

    def __init__(self, folder: Path, tables: Tables) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._tables = tables
        self._file = folder / "outcomes.parquet"
        self._earlier = sorted(folder.glob("*.jsonl"))
        self._taken: list[Path] = []
        self._is_loaded = False

    @property
    def is_empty(self) -> bool:
        """Return whether no earlier run has left anything."""
        return not (self._earlier or self._file.exists())

    @property
    def was_interrupted(self) -> bool:
        """Return whether an earlier run was killed before it had saved its outcomes."""
        return bool(self._earlier)

    def new_journal(self) -> Path:
        """Return a path for a journal of this run."""
        return self.folder / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl"

    def load(self) -> None:
        """Make the table of what earlier runs left, unless that is done."""
        if self._is_loaded:
            return
        create_outcomes(self._tables)
        self._is_loaded = True
        if self._file.exists():
            try:
                self._tables.run(f"""
                    INSERT INTO outcomes SELECT *, false, false
                    FROM read_parquet({file_pattern(self._file)})
                """)
            except DamagedFile:
                logger.warning(
                    "%s is damaged, so rows that had failed are asked for again.", self._file
                )
        self.take_in(self._earlier, is_new=False)

    def requests(self) -> Iterator[str]:
        """Yield the requests that earlier runs have made."""
        if not self.is_empty:
            self.load()
            yield from (request for (request,) in self._tables.rows("SELECT request FROM outcomes"))

    def add(self, outcomes: Iterable[tuple[str, Outcome]], *, is_new: bool) -> None:
        """Note the outcomes of requests, which no worker has journalled."""
        with (journal := self.new_journal()).open("wb") as file:
            file.writelines(journal_line(*pair) for pair in outcomes)
        self.take_in([journal], is_new=is_new)

    def take_in(self, journals: Iterable[Path], *, is_new: bool) -> None:
        """Put the latest outcome of each request in some journals in the table."""
        self.load()
        present = [path for path in journals if path.exists() and path not in self._taken]
        self._taken += present
        if not (files := [file_pattern(path) for path in present if path.stat().st_size > 1]):
            return
        # A line that a kill cut short reads as nulls.
        self._tables.run(f"""
            CREATE TABLE journalled AS FROM read_json(
                [{", ".join(files)}], format = 'newline_delimited', columns = {_TYPES},
                ignore_errors = true
            ) WHERE request IS NOT NULL;
            CREATE TABLE latest AS
            SELECT arg_max(rowid, time) AS line FROM journalled GROUP BY request;
            DELETE FROM outcomes WHERE request IN (SELECT request FROM journalled);
            INSERT INTO outcomes SELECT *, {is_new}, {is_new} AND task_result IS NOT NULL
            FROM journalled WHERE rowid IN (FROM latest);
            DROP TABLE journalled;
            DROP TABLE latest;
        """)

    def save(self, wanted: str = "true") -> None:
        """Write the outcomes that meet an SQL condition, and remove their journals."""
        if self._tables.value("SELECT 1 FROM outcomes LIMIT 1") and any(
            p.stat().st_size for p in self._taken
        ):
            unfinished = self._file.with_suffix(".part")
            self._tables.run(f"""
                COPY (SELECT {", ".join(_TYPES)} FROM outcomes WHERE {wanted})
                TO {quoted(unfinished)} (FORMAT parquet, USE_TMP_FILE false)
            """)
            with unfinished.open("rb") as file:
                os.fsync(file.fileno())
            unfinished.replace(self._file)
        while self._taken:
            self._taken.pop().unlink(missing_ok=True)
