"""Packs a dataset's spooled samples into shards and commits them, in a fleet's worker."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from picspider.broker.datasets import DatasetQueue, PackingPlan, Push, SpooledSample
from picspider.contract.datasets import DatasetSpec
from picspider.contract.records import Record, encode, today
from picspider.datasets.catalog import STATE_FOLDER
from picspider.datasets.columns import ColumnTyper
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.opening import adopt_steps, note_end
from picspider.datasets.placeholders import reject_placeholders
from picspider.datasets.publishing import publish
from picspider.datasets.recrawls import Recrawls
from picspider.datasets.samples import Sample
from picspider.datasets.spool import Segments
from picspider.datasets.upkeep import Upkeep, is_most, keeping_up
from picspider.placeholders.verdicts import KnownPlaceholders, Verdict
from picspider.queues.tickets import TaskState, Ticket
from picspider.storage.blocking import BlockingStore
from picspider.storage.results import ResultStore, task_id_in

logger = logging.getLogger(__name__)

# Records are packed this often, unless there are enough for a full file.
_RECORD_SECONDS, _MANY_RECORDS = 1, 1000
# Samples that are lost again and again are being spooled where this worker can't see them.
_MOST_LOSSES = 3
_TABLE_MEGABYTES = 150

T = TypeVar("T")


class _Sorted(NamedTuple):
    """Says what became of some spooled samples. The others stay on their list."""

    done: list[SpooledSample]  # They are in a shard, or are not wanted.
    lost: list[SpooledSample]


class Packer:
    """Packs one dataset for as long as that is this worker's duty, and there is work."""

    def __init__(
        self,
        queue: DatasetQueue,
        location: str,
        spec: DatasetSpec,
        results: ResultStore,
        placeholders: Callable[[], Awaitable[list[Verdict]]],
    ) -> None:
        self._queue = queue
        self._location = location
        self._spec = spec
        self._results = results
        self._placeholders = placeholders
        self._verdicts: list[Verdict] = []
        self._segments = Segments(BlockingStore(location))
        # One thread, so that closing waits for a step that was cancelled.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="pack")
        self._closing = ExitStack()
        self._upkeep: Upkeep | None = None

    async def run(self, worker: str) -> None:
        """Pack until nothing is left. Raises RedisError, OSError and ConfigError."""
        try:
            while plan := await self._queue.plan(worker, self._spec.shaping.shard_size):
                if plan.is_all_packed:
                    names = await self._in_thread(self._segments.names)
                    if await self._queue.rest():
                        return await self._in_thread(self._segments.remove, names)
                await self._carry_out(plan)
            return None
        finally:
            self._thread.submit(self._closing.close)
            self._thread.shutdown(wait=False)

    async def _carry_out(self, plan: PackingPlan) -> None:
        if plan.ended_pushes or (plan.samples and plan.is_ending):
            self._verdicts = await self._placeholders()
        if plan.records:
            await self._queue.pack_records(plan.records, self._write_records)
        if plan.samples:
            spooled = await self._queue.samples(plan.samples)
            done, lost = await self._in_thread(self._pack, spooled, plan.is_ending)
            await self._fetch_again(lost)
            await self._queue.take_samples(done)
            await self._in_thread(self._segments.release, [one.place for one in (*done, *lost)])
        for push, is_cancelled in plan.ended_pushes:
            await self._in_thread(self._end, push, await self._queue.gone(push), is_cancelled)
            await self._queue.end_push(push)
        if not (plan.samples or plan.ended_pushes) and plan.records < _MANY_RECORDS:
            await asyncio.sleep(_RECORD_SECONDS / (10 if plan.is_ending and plan.records else 1))

    async def _write_records(self, records: list[tuple[str, Record]]) -> dict[str, str]:
        names = await self._results.put_packed([(name, encode(one)) for name, one in records])
        return {task_id_in(name): name for name in names}

    async def _fetch_again(self, lost: Sequence[SpooledSample]) -> None:
        tickets = []
        for sample in lost:
            if state := sample.state:
                losses = state.get("samples_lost", 0) + 1
                if losses > _MOST_LOSSES:
                    raise FileNotFoundError(f"the segment {sample.place.segment} is missing")
                new = TaskState(
                    host=state["host"], date=today(), batch=sample.batch, samples_lost=losses
                )
                new["row"], new["push"] = sample.row, state.get("push", "")
                tickets.append(Ticket(str(uuid.uuid4()), new, sample.message.encode()))
        if lost:
            logger.warning(
                "%d samples of %s were lost before they were in a shard. %d are fetched again now, "
                "and any others by the next push.",
                len(lost),
                self._location,
                len(tickets),
            )
            await self._queue.submit(tickets)
            await self._queue.take_samples([one for one in lost if one.state], stay_pending=True)
            await self._queue.take_samples([one for one in lost if not one.state])

    def _pack(self, spooled: list[SpooledSample], is_ending: bool) -> _Sorted:
        """Commit samples as a shard, unless some turn out to be lost or unwanted.

        Then the rest wait for others to take those places, so that the shard is not short.
        """
        upkeep = self._open()
        dataset, by_place = upkeep.dataset, {one.place: one for one in spooled}
        dataset.catalog.refresh()
        ended = dataset.catalog.ended_pushes
        stale = [one for one in spooled if one.state and one.state.get("push") in ended]
        if stale or dataset.spec.id != self._spec.id:  # Or the dataset was removed and made anew.
            return _Sorted(stale or spooled, [])
        serials: dict[str, SpooledSample] = {}

        def samples() -> Iterator[Sample]:
            for place, sample in self._segments.read(list(by_place), dataset.spec):
                serials[sample.info.serial] = by_place.pop(place)
                yield sample

        with dataset.store.staging() as folder:
            shard = OpenShard(folder, dataset.spec)
            linked = map(Recrawls(upkeep), samples())
            if left_over := shard.append(map(ColumnTyper(dataset.catalog.columns), linked)):
                # The shard has reached its limit in bytes.
                del serials[left_over.info.serial]
                by_place.clear()
            wanted = upkeep.wanted_of([shard])
            if unwanted := [one for serial, one in serials.items() if serial not in wanted]:
                return _Sorted(unwanted, [])
            if by_place:
                return self._sort_lost(upkeep, list(by_place.values()))
            stems = dataset.add(shard)
        publish(dataset, stems)
        if is_ending:
            self._reject_placeholders(upkeep)
            upkeep.reconcile()
        return _Sorted(list(serials.values()), [])

    def _sort_lost(self, upkeep: Upkeep, missing: list[SpooledSample]) -> _Sorted:
        """Tell the samples that are lost from those whose segments went when they were packed."""
        upkeep.tables.fill("missing", id=[one.place.row for one in missing])
        query = "SELECT id FROM missing INTERSECT SELECT unnest([id, former_id]) FROM samples"
        packed = {row for (row,) in upkeep.tables.rows(query)}
        return _Sorted(
            done=[one for one in missing if one.place.row in packed],
            lost=[one for one in missing if one.place.row not in packed],
        )

    def _end(self, push: Push, gone: list[str], is_cancelled: bool) -> None:
        upkeep = self._open()
        upkeep.sync()
        dataset = upkeep.dataset
        if dataset.spec.id != self._spec.id or push.lease.id in dataset.catalog.ended_pushes:
            return
        if push.is_sync and is_most(len(gone), dataset.catalog.samples) and not push.is_confirmed:
            logger.error(
                "Over half of %s is gone, and stays. Push again with --yes.", self._location
            )
        elif push.is_sync:
            upkeep.tables.fill("removals", serial=gone)
        self._reject_placeholders(upkeep)
        upkeep.reconcile()
        if not is_cancelled:
            note_end(dataset, push.lease, is_sync=push.is_sync, push=push.lease.id)

    def _reject_placeholders(self, upkeep: Upkeep) -> None:
        """Have the samples go that were written before they were known for placeholders."""
        if self._verdicts:
            upkeep.sync()
            found = reject_placeholders(upkeep, self._verdicts)
            KnownPlaceholders(upkeep.dataset.store, STATE_FOLDER).add(found)

    def _open(self) -> Upkeep:
        if not self._upkeep:
            opening = keeping_up(self._location, megabytes=_TABLE_MEGABYTES)
            self._upkeep = self._closing.enter_context(opening)
            self._upkeep.tidy()
            if self._upkeep.dataset.spec.id == self._spec.id:
                adopt_steps(self._upkeep.dataset, self._spec.pipelines)
        return self._upkeep

    def _in_thread(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
