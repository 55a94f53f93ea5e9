"""Runs the workers of a `download` that runs on one machine."""

import time
import uuid
from pathlib import Path
from typing import Any

from picspider.bulk.part_pool import PartPool
from picspider.bulk.streaming import NewRows, from_thread
from picspider.bulk.workers import RunParts
from picspider.parts.order import PartOrder
from picspider.supervision.cores import core_count

_LOOK_SECONDS = 0.02
_ROWS_BEFORE_WORKERS = 1000
_ROWS_AT_ONCE = 500
_MOST_URLS_IN_DOUBT = 2_000_000


class LocalWorkers:
    """Reads the list here, and fetches with a process for each core. Each round has a pool.

    It implements `workers.Workers`, which describes its methods.
    """

    def __init__(self, run: RunParts) -> None:
        self._run = run
        keeps_placeholders = run.settings.config.keep_placeholders
        self._pools = [self._new_pool(None if keeps_placeholders else run.output.work / "cases")]
        self._has_had_a_round = False

    @property
    def has_had_rows(self) -> bool:
        return any(pool.rows for pool in self._pools)

    def read(self) -> str:
        table, target, new = self._run.table, self._run.target, None
        if table.take_kept():
            table.close(self._run.tables, is_whole=True)
            return "true"
        if target.start_streaming():
            new = NewRows(target.ledger.requests(), self._run.output.work)
        if not target.needs_every_row:
            table.pass_over_other_parts()
        self._read_to_the_end(new)
        # The rows that are in doubt are read first, and only if that leaves doubt all the others.
        for most in (_MOST_URLS_IN_DOUBT, 0):
            if table.facts.lacks_other_parts and (doubtful := target.urls_in_doubt(most)) != []:
                table.start_again(self._run.tables)
                if doubtful:
                    table.pass_over_other_parts(but_for=doubtful)
                self._read_to_the_end(None)
        return new.was_not_picked if new else "true"

    def fetch(self, wanted: int) -> int:
        if self._has_had_a_round:
            self._pools.append(self._new_pool())
        pool, self._has_had_a_round = self._pools[-1], True
        self._run.progress.expect(pool.rows + wanted)
        for fetches in self._run.target.fetches() if wanted else ():
            for start in range(0, len(fetches), _ROWS_AT_ONCE):
                pool.send(fetches[start : start + _ROWS_AT_ONCE])
            self._look()
        pool.send_no_more()
        while not pool.is_finished:
            self._wait()
        return pool.rows

    def try_cases(self, cases: Path) -> None:
        self._pools[0].try_cases(cases)
        while not self._pools[0].has_tried_cases:
            time.sleep(_LOOK_SECONDS)
            self._pools[0].look_after()

    def stop(self) -> None:
        for pool in self._pools:
            pool.stop()

    def journals(self) -> list[Path]:
        return self._pools[-1].journals

    def _read_to_the_end(self, new: NewRows | None) -> None:
        table, target, pool = self._run.table, self._run.target, self._pools[0]
        for rows in from_thread(table.batches(), _LOOK_SECONDS):
            if rows and new:
                target.expect_columns(table.columns_so_far())
                pool.send(map(target.fetch_of, new.among(rows)))
            table.add(rows or [])
            self._look()
            # Reading on would take the cores that the workers need in order to start.
            while pool.rows >= _ROWS_BEFORE_WORKERS and pool.starting:
                self._wait()
        # The plan's libraries are slow to import, which can also wait unless a core is free.
        while pool.starting >= core_count():
            self._wait()
        table.close(self._run.tables, is_whole=True)

    def _wait(self) -> None:
        time.sleep(_LOOK_SECONDS)
        self._look()

    def _look(self) -> None:
        self._pools[-1].look_after()
        if self._run.progress.is_due:
            self._run.progress.show(self._pools[-1].standing)

    def _new_pool(self, cases: Path | None = None) -> PartPool:
        settings, output, target = self._run.settings, self._run.output, self._run.target
        dataset, known = target.dataset, output.work / f"{uuid.uuid4().hex}.known"
        target.placeholders.take_in()
        target.placeholders.write_known(known)

        def order_for(**fields: Any) -> PartOrder:
            return PartOrder(
                inbox=output.work / f"{uuid.uuid4().hex}.inbox",
                journal=target.ledger.new_journal(),
                lock=output.workers_lock,
                dataset=dataset.store.location if dataset else "",
                writer=dataset.writer if dataset else "",
                placeholders=known,
                pickled_transform=settings.pickled_transform,
                turns=settings.turns,
                **fields,
            )

        workers = settings.count or core_count()
        sharing = settings.sharing(self._run.table.rows.share, workers)
        return PartPool(
            config=settings.config,
            overrides=settings.overrides,
            order_for=order_for,
            sharing=sharing,
            workers=workers,
            cases=cases,
        )
