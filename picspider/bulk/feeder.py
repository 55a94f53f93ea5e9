"""Feeding a list's rows to the queue, and taking in their results."""

import asyncio
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from picspider.archive.records import RecordReader
from picspider.broker.client import QueueClient, new_ticket
from picspider.broker.connection import until_answered
from picspider.broker.finished import FinishedTasks
from picspider.broker.stats import QueueStats, queue_stats
from picspider.bulk.ledger import Ledger, LedgerEntry, identity_of
from picspider.bulk.outcomes import RowResult
from picspider.bulk.window import Window
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import PictureTask
from picspider.imaging.filters import apply_filters
from picspider.lists.entries import ListEntry, in_batches
from picspider.storage.layout import record_name, stem_of
from picspider.storage.locations import open_store

_TASKS_BEFORE_WORKERS = 1000
# Results are taken in by the batch, which costs the workers' cores less than one at a time.
_COLLECT_SECONDS = 0.1
_GONE = RowResult.of_error(TaskError(Reason.INTERNAL, "Its record was removed; run again."))


@dataclass(slots=True)
class RowCounts:
    """How far a run has come."""

    rows: int = 0  # read so far
    stored: int = 0
    failed: int = 0
    earlier: int = 0  # of those two, the rows that an earlier run had settled
    stored_bytes: int = 0
    unchanged: int = 0  # of the stored, those that their site answered with a 304 in this run
    skipped: int = 0  # rows with no picture

    @property
    def done(self) -> int:
        return self.stored + self.failed + self.skipped

    @property
    def is_complete(self) -> bool:
        return self.done == self.rows

    def count(self, outcome: RowResult, rows: int = 1) -> None:
        self.failed += rows if outcome.reason else 0
        self.stored += 0 if outcome.reason else rows
        self.stored_bytes += (outcome.size or 0) * rows


@dataclass(slots=True)
class _Pending:
    identity: bytes
    host: str
    size: int
    rows: int = 1  # identical rows share a task


class ListFeeder:
    """Queues the rows that earlier runs have not settled, and collects their results."""

    keeps_files = True  # one for each picture and record

    def __init__(self, client: QueueClient, ledger: Ledger, *, retry_failed: bool) -> None:
        config = client.config
        self._client = client
        self._ledger = ledger
        self._retry_failed = retry_failed
        self._copies = [open_store(place) for place in (config.store, config.backup) if place]
        self._records = RecordReader(open_store(config.results))
        self._finished = FinishedTasks(client.redis)
        self._pending: dict[str, _Pending] = {}  # by the name that its record will have
        self._window = Window()
        self._has_workers = False
        self._some_finished = asyncio.Event()
        # Admitting and collecting both read and write the ledger, with waits in between.
        self._turn = asyncio.Lock()
        self.tally = RowCounts()

    @property
    def unfinished(self) -> int:
        return len(self._pending)

    def background_loops(self) -> list[Coroutine[Any, Any, None]]:
        """What must run beside `feed`, until cancelled."""
        return [self.collect()]

    async def feed(self, entries: Iterator[ListEntry]) -> None:
        """Returns once every row has a result."""
        with closing(self._window):
            async for batch in _from_thread(in_batches(entries)):
                while self._window.is_full:
                    await self._wait_for_results()
                async with self._turn:
                    self._ledger.add_rows(batch, list(map(self._identity, batch)))
                    self.tally.rows += len(batch)
                    await self._admit(self._window.sort_out(batch))
                if self.unfinished >= _TASKS_BEFORE_WORKERS and not self._has_workers:
                    await self._wait_for_a_worker()
            while await self._has_work_left():
                await self._wait_for_results()

    async def stats(self) -> QueueStats:
        return await queue_stats(self._client.queues[PictureTask.spider])

    async def collect(self) -> None:
        while True:
            await until_answered(self.collect_once)
            async with self._turn:
                while entries := self._window.take_back():
                    await self._admit(entries)
                    self._some_finished.set()
            await asyncio.sleep(_COLLECT_SECONDS)

    async def collect_once(self) -> None:
        async with self._turn:
            while names := await self._finished.peek():
                ours = [name for name in names if name in self._pending]
                found = await self._outcomes(ours)
                self._ledger.settle(self._take_in({one: found.get(one, _GONE) for one in ours}))
                self._finished.advance()

    def _identity(self, entry: ListEntry) -> bytes:
        return identity_of(entry)

    async def _has_work_left(self) -> bool:
        async with self._turn:  # Rows that `collect` is admitting are in neither place.
            return bool(self._pending or self._window.has_rows_set_aside)

    async def _wait_for_a_worker(self) -> None:
        """Reading on would take the cores that the workers need in order to start."""
        while not (await until_answered(self.stats)).workers:
            await asyncio.sleep(_COLLECT_SECONDS)
        self._has_workers = True

    async def _wait_for_results(self) -> None:
        self._some_finished.clear()
        await self._some_finished.wait()

    async def _admit(self, entries: list[ListEntry]) -> None:
        identities = list(map(self._identity, entries))
        known = self._ledger.look_up(identities)
        for entry, identity in zip(entries, identities, strict=True):
            is_stale = entry.refresh and self.keeps_files and identity in known
            if is_stale and not known[identity].is_from_this_run:
                del known[identity]
        settled = await self._settled(known)
        waiting = {identity: task.record_name for identity, task in known.items()}
        tickets, noted = [], []
        for entry, identity in zip(entries, identities, strict=True):
            if entry.error:
                self.tally.failed += 1
            elif not entry.message:
                self.tally.skipped += 1
            elif identity in settled:
                self.tally.count(settled[identity])
                self.tally.earlier += not known[identity].is_from_this_run
            elif twin := self._pending.get(waiting.get(identity, "")):
                twin.rows += 1
            else:
                ticket = new_ticket(entry.message, entry.host, batch=entry.batch)
                name = record_name(entry.bucket, ticket.state["date"], ticket.task_id)
                waiting[identity] = name
                self._pending[name] = _Pending(identity, entry.host, len(entry.message))
                self._window.add(entry.host, len(entry.message))
                tickets.append(ticket)
                noted.append((identity, name))
        self._ledger.expect(noted)
        if tickets:
            await until_answered(lambda: self._client.submit(PictureTask.spider, tickets))

    async def _settled(self, known: dict[bytes, LedgerEntry]) -> dict[bytes, RowResult]:
        """The tasks that need not run again."""
        cut_short = {
            task.record_name: identity
            for identity, task in known.items()
            if not (task.outcome or task.is_from_this_run)
        }
        found = await self._outcomes(list(cut_short))
        self._ledger.settle((cut_short[name], outcome) for name, outcome in found.items())
        outcomes = {
            identity: outcome
            for identity, task in known.items()
            if (outcome := task.outcome or found.get(task.record_name))
        }
        verdicts = await asyncio.gather(
            *(
                self._is_still_valid(outcome, known[identity])
                for identity, outcome in outcomes.items()
            )
        )
        return dict(pair for pair, stands in zip(outcomes.items(), verdicts, strict=True) if stands)

    async def _is_still_valid(self, outcome: RowResult, task: LedgerEntry) -> bool:
        if task.is_from_this_run:
            return True
        if not outcome.file:
            return outcome.is_final_failure and not self._retry_failed
        try:
            apply_filters(outcome.picture, self._client.config)
        except TaskError:
            return False
        expected = (outcome.file, outcome.size)
        return all([await copy.find(stem_of(outcome.file)) == expected for copy in self._copies])

    async def _outcomes(self, names: Sequence[str]) -> dict[str, RowResult]:
        return {
            name: RowResult.of_record(name, record)
            async for name, record in self._records.named(names, may_be_missing=True)
        }

    def _take_in(self, outcomes: Mapping[str, RowResult]) -> list[tuple[bytes, RowResult]]:
        """Takes them by their records' names, and returns them as the ledger needs them."""
        noted = []
        for name, outcome in outcomes.items():
            task = self._pending.pop(name)
            self._window.remove(task.host, task.size)
            self.tally.count(outcome, task.rows)
            self.tally.unchanged += task.rows if outcome.file and outcome.http_code == 304 else 0
            noted.append((task.identity, outcome))
        self._some_finished.set()
        return noted


async def _from_thread(batches: Iterator[list[ListEntry]]) -> AsyncIterator[list[ListEntry]]:
    """A daemon thread, because a pipe may never end and Ctrl-C must not wait for it."""
    loop = asyncio.get_running_loop()
    handed: asyncio.Queue[list[ListEntry] | Exception] = asyncio.Queue()
    wanted = threading.Semaphore(2)

    def read() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            try:
                for batch in batches:
                    loop.call_soon_threadsafe(handed.put_nowait, batch)
                    wanted.acquire()
                loop.call_soon_threadsafe(handed.put_nowait, [])
            except Exception as error:
                loop.call_soon_threadsafe(handed.put_nowait, error)

    threading.Thread(target=read, daemon=True).start()
    while batch := await handed.get():
        if isinstance(batch, Exception):
            raise batch
        wanted.release()
        yield batch
