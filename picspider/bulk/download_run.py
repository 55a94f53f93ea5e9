"""One `download`: read the list, plan, fetch until nothing is missing, and finish."""

import itertools
import signal
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from picspider.bulk.list_table import ListTable
from picspider.bulk.output_folder import OutputFolder
from picspider.bulk.part_pool import PartPool
from picspider.bulk.progress import RunProgress
from picspider.bulk.streaming import NewRows, from_thread
from picspider.bulk.targets import Target
from picspider.config import Config, ConfigError
from picspider.parts.order import PartOrder
from picspider.storage.tables import Tables

_LOOK_SECONDS = 0.02
_ROWS_BEFORE_WORKERS = 1000
_ROWS_AT_ONCE = 500
# A later round fetches the samples that were lost between their worker and their shard.
_ROUNDS = 4


class Interrupted(BaseException):
    """A signal stopped the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise Interrupted at a signal. Any step may be cut short, as a kill would do."""

    def interrupt(number: int, _: object) -> None:
        raise Interrupted(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, interrupt)
    yield


class DownloadRun:
    """Takes one list to its target."""

    def __init__(
        self,
        *,
        config: Config,
        overrides: Mapping[str, str],
        workers: int,
        output: OutputFolder,
        tables: Tables,
        table: ListTable,
        target: Target,
        progress: RunProgress,
        pickled_transform: Path | None,
    ) -> None:
        self.has_begun = False  # Something has been planned or fetched, and is to be accounted for.
        self._config = config
        self._overrides = overrides
        self._workers = workers
        self._output = output
        self._tables = tables
        self._table = table
        self._target = target
        self._progress = progress
        self._pickled_transform = pickled_transform
        self._pools = [self._new_pool(None if config.keep_placeholders else output.work / "cases")]

    def run(self) -> None:
        """Return once every row has a result. Whatever it raises, no worker is left."""
        try:
            condition = self._read()
            self._target.plan(self._table.facts)
            self.has_begun = True
            self._fetch_all(condition)
            if not self._config.keep_placeholders and self._find_placeholders():
                self._fetch_all("true", is_first=False)
            self._target.finish()
        finally:
            for pool in self._pools:
                pool.stop()

    def account(self) -> None:
        """Make the table `results`, of all that has been done."""
        self._table.close(self._tables, is_whole=False)
        self._target.ledger.take_in(self._pools[-1].journals, is_new=True)
        self._target.account()

    def _read(self) -> str:
        """Read the list, and return an SQL condition on the rows that have not been sent."""
        table, target, pool, new = self._table, self._target, self._pools[0], None
        if not table.take_kept():
            if target.start_streaming():
                new = NewRows(target.ledger.requests(), self._output.work)
            for rows in from_thread(table.batches(), _LOOK_SECONDS):
                if rows and new:
                    target.expect_columns(table.columns_so_far())
                    pool.send(map(target.fetch_of, new.among(rows)))
                    self.has_begun = True
                table.add(rows or [])
                self._look()
                # Reading on would take the cores that the workers need in order to start.
                while pool.rows >= _ROWS_BEFORE_WORKERS and not pool.has_started:
                    time.sleep(_LOOK_SECONDS)
                    self._look()
        # The plan's libraries are slow to import, which can also wait.
        while not pool.has_started:
            time.sleep(_LOOK_SECONDS)
            self._look()
        table.close(self._tables, is_whole=True)
        return new.was_not_picked if new else "true"

    def _fetch_all(self, condition: str, *, is_first: bool = True) -> None:
        for number in itertools.count(1):
            wanted = self._target.note_wanted(condition)
            if number > 1 or not is_first:
                if not wanted:
                    return
                self._pools.append(self._new_pool())
            if number > _ROUNDS:
                raise ConfigError(
                    f"{wanted:,} rows were fetched again and again, and were lost each time."
                )
            self._fetch(wanted)
            self._target.collect()
            if not self._pools[-1].rows:
                return
            condition = "true"

    def _find_placeholders(self) -> bool:
        """Try the suspects that no worker has, and return whether rows must be fetched again."""
        target, pool, cases = self._target, self._pools[0], self._output.work / "new-cases"
        target.placeholders.take_in()
        if target.was_interrupted or pool.rows:
            target.show_pictures()
            target.placeholders.write_cases(cases)
            pool.try_cases(cases)
            while not pool.has_tried_cases:
                time.sleep(_LOOK_SECONDS)
                pool.look_after()
            target.placeholders.take_in()
        return target.drop_placeholders()

    def _fetch(self, wanted: int) -> None:
        pool = self._pools[-1]
        self._progress.expect(pool.rows + wanted)
        for fetches in self._target.fetches() if wanted else ():
            for start in range(0, len(fetches), _ROWS_AT_ONCE):
                pool.send(fetches[start : start + _ROWS_AT_ONCE])
            self._look()
        pool.send_no_more()
        while not pool.is_finished:
            time.sleep(_LOOK_SECONDS)
            self._look()
        self._target.ledger.take_in(pool.journals, is_new=True)

    def _look(self) -> None:
        self._pools[-1].look_after()
        self._progress.show(self._pools[-1])

    def _new_pool(self, cases: Path | None = None) -> PartPool:
        dataset, known = self._target.dataset, self._output.work / f"{uuid.uuid4().hex}.known"
        self._target.placeholders.take_in()
        self._target.placeholders.write_known(known)

        def order_for(**fields: Any) -> PartOrder:
            return PartOrder(
                inbox=self._output.work / f"{uuid.uuid4().hex}.inbox",
                journal=self._target.ledger.new_journal(),
                lock=self._output.workers_lock,
                dataset=dataset.store.location if dataset else "",
                writer=dataset.writer if dataset else "",
                placeholders=known,
                pickled_transform=self._pickled_transform,
                **fields,
            )

        return PartPool(self._config, self._overrides, order_for, self._workers, cases)
