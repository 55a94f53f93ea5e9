"""Runs `push --dataset`, which plans as `download` does and has a running service fetch."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, NamedTuple

from picspider.broker.client import QueueClient, new_ticket
from picspider.broker.datasets import DatasetQueue, PendingRow, Push
from picspider.broker.stats import queue_stats
from picspider.bulk.ledger import create_outcomes
from picspider.bulk.list_table import ListTable
from picspider.bulk.plan import DatasetPlan, RunTerms, with_origin
from picspider.bulk.pusher import ListPusher
from picspider.bulk.refusals import refuse_if_doubtful
from picspider.bulk.streaming import NewRows
from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.contract.tasks import PictureTask
from picspider.datasets.dataset import Dataset
from picspider.datasets.opening import note_end, note_start, present_spec, writing
from picspider.datasets.samples import BLANK_INFO
from picspider.datasets.upkeep import Upkeep
from picspider.storage.layout import escape
from picspider.storage.scratch import scratch_folder
from picspider.storage.tables import Tables

_QUEUED_AT_ONCE = 500
_ROW_FIELDS = ("picture_id", "cells_id", "url_id", "bucket", "key", "has_key", "name_id")


class _Task(NamedTuple):
    number: int
    host: str
    message: bytes
    row: PendingRow


class PushResult(NamedTuple):
    """Says what a push to a dataset has come to, beside the tasks that it queued."""

    location: str
    known: int  # rows that the dataset has or awaits
    samples: int
    changes: dict[str, int]  # those that are made already


class FleetDataset:
    """Edits and removes samples itself, and queues the rows that are to be fetched."""

    def __init__(
        self, client: QueueClient, pusher: ListPusher, *, name: str, batch: str, terms: RunTerms
    ) -> None:
        self._client = client
        self._pusher = pusher
        self._name = name
        self._batch = batch
        self._terms = terms
        self._lease = terms.new_lease()

    async def push(
        self, wanted: DatasetSpec, table_in: Callable[[Path, bool], ListTable]
    ) -> PushResult:
        """Carry out the plan. `table_in` gets a folder, and whether format 2's ids are needed."""
        async with self._attached(wanted) as (dataset, is_busy):
            with scratch_folder() as folder, closing(Tables(folder)) as tables:
                shards = dataset.catalog.shards.values()
                table = table_in(folder, is_busy or any(one.has_former_ids for one in shards))
                is_empty = not (is_busy or shards or dataset.catalog.blocks)
                new = NewRows((), folder) if is_empty else None
                upkeep = Upkeep(dataset, tables)
                return await self._follow(upkeep, table, new, has_captions=wanted.has_captions)

    async def push_pages(self, wanted: DatasetSpec, pushing: Callable[[], Awaitable[None]]) -> str:
        """Send the pictures of the pages that `pushing` queues to the dataset, and say where."""
        async with self._attached(wanted) as (dataset, _):
            note_start(dataset, self._lease, gains_captions=False)
            await pushing()
            await self._queue.add_push(self._as_push())
            return dataset.store.location

    def _as_push(self, *, is_whole: bool = True) -> Push:
        return Push(
            lease=self._lease,
            batch=self._batch,
            cancelled_at=int(self._pusher.last_cancelled or 0),
            is_sync=self._terms.is_sync and is_whole,
            is_confirmed=self._terms.is_confirmed,
        )

    @asynccontextmanager
    async def _attached(self, wanted: DatasetSpec) -> AsyncIterator[tuple[Dataset, bool]]:
        """Make the batch write to the dataset, and yield that and whether it awaits rows."""
        scripts = self._client.queues[PictureTask.spider]
        # The workers' setting counts, since this command may have been run from another folder.
        workers = (await queue_stats(scripts)).workers
        reported = (worker.get("datasets") for worker in workers)
        if (
            len(pipelines := {tuple(one["pipelines"]) for one in workers if "pipelines" in one})
            == 1
        ):
            wanted = wanted.model_copy(update={"pipelines": pipelines.pop()})
        root = next(filter(None, reported), self._client.config.datasets)
        location = f"{root}/{escape(self._name)}"
        made = present_spec(location)
        is_busy = bool(made and await DatasetQueue(scripts, made.id).has_pending_rows())
        with writing(
            location, self._lease, wanted, has_work_under_way=lambda _: is_busy
        ) as dataset:
            self._queue = DatasetQueue(scripts, dataset.spec.id)
            await self._queue.attach(self._batch, self._name, dataset.spec)
            yield dataset, is_busy

    async def _follow(
        self, upkeep: Upkeep, table: ListTable, new: NewRows | None, *, has_captions: bool
    ) -> PushResult:
        dataset, tables, terms = upkeep.dataset, upkeep.tables, self._terms
        plan = DatasetPlan(upkeep, terms)
        lacks_captions = has_captions and not (dataset.spec.has_captions or dataset.has_named_files)
        if new and not terms.is_mended:
            note_start(dataset, self._lease, gains_captions=lacks_captions)
        await self._read(table, new, plan)
        table.close(tables, is_whole=True)
        create_outcomes(tables)
        await self._load_pending(upkeep, is_first=new is not None)
        plan.compare(is_only_adding=new is not None)
        if not new:
            refuse_if_doubtful(plan, dataset, table.facts)
            self._refuse_if_under_way(tables)
        plan.declare(table.facts.columns, is_whole=True)
        wanted = plan.note_wanted(new.was_not_picked if new else "true")
        changes = {
            "edited": plan.count("edit"),
            "unlisted": tables.value("SELECT count(*) FROM (FROM unlisted EXCEPT FROM removals)"),
            "removed": tables.value("SELECT count(*) FROM removals"),
        }
        is_awaited = tables.value("FROM matches SEMI JOIN waiting USING (serial) LIMIT 1")
        has_work = wanted or changes["edited"] or changes["removed"]
        if has_work and not terms.is_mended:
            note_start(
                dataset, self._lease, gains_captions=lacks_captions and changes["edited"] > 0
            )
        upkeep.reconcile()
        await self._queue_wanted(plan)
        if self._pusher.queued or is_awaited:
            await self._queue.add_push(self._as_push(is_whole=not plan.has_gaps))
        else:
            note_end(dataset, self._lease, is_sync=terms.is_sync and not plan.has_gaps)
        tasks = tables.value("SELECT count(*) FROM rows WHERE message IS NOT NULL")
        return PushResult(
            dataset.store.location, tasks - self._pusher.queued, dataset.catalog.samples, changes
        )

    async def _read(self, table: ListTable, new: NewRows | None, plan: DatasetPlan) -> None:
        declared = None
        for rows in table.batches():
            table.add(rows)
            if new and declared != (columns := table.columns_so_far()):
                plan.declare(declared := columns, is_whole=False)
            for row in rows:
                if row.detail and row.is_mine:
                    self._pusher.refuse(row.number, row.detail, row.gap or "")
            tasks = [
                self._task(
                    row.number,
                    str(row.host),
                    with_origin(row.message or b"", plan.plain_origin),
                    [getattr(row, name) for name in _ROW_FIELDS],
                )
                for row in (new.among(rows) if new else ())
            ]
            await self._pusher.feed(tasks, self._submit)

    async def _load_pending(self, upkeep: Upkeep, *, is_first: bool) -> None:
        """Put the rows that are on their way in `waiting`, and repair the dataset."""
        # Before the catalog is read, so that a row which moves from one to the other is seen.
        pending = [] if is_first else [row async for row in self._queue.pending_rows()]
        upkeep.sync() if is_first else upkeep.repair()
        ended, infos = upkeep.dataset.catalog.ended_pushes, []
        for number, row in enumerate(pending):
            blank = BLANK_INFO._replace(serial=f"pending {number}")
            if isinstance(row, str):
                infos.append(blank._replace(former_id=row))
            elif row.push not in ended:
                infos.append(
                    blank._replace(
                        **{name: getattr(row, name) for name in (*_ROW_FIELDS, "list_name")}
                    )
                )
        upkeep.samples.load_waiting([infos])
        upkeep.tables.run("""
            DELETE FROM waiting WHERE id IN (SELECT id FROM samples);
            UPDATE waiting SET sha256 = NULL;
        """)

    def _refuse_if_under_way(self, tables: Tables) -> None:
        count = tables.value("""
            SELECT count(*) FROM waiting WHERE serial IN (
                FROM removals UNION ALL SELECT serial FROM changes WHERE kind != 'same'
            )
        """)
        if count:
            raise ConfigError(
                f"{count:,} rows that this list changes or removes are still being fetched. "
                "Nothing was changed. Push it again once their batch is done, or is cancelled."
            )
        tables.run("DELETE FROM changes WHERE is_waiting")

    async def _queue_wanted(self, plan: DatasetPlan) -> None:
        rows = plan.tables.rows(f"""
            SELECT number, {", ".join(_ROW_FIELDS)}
            FROM listed SEMI JOIN wanted USING (n) ORDER BY n
        """)
        for fetches in plan.fetches():
            tasks = [
                self._task(number, fetch.host, fetch.message, fields)
                for fetch, (number, *fields) in zip(fetches, rows, strict=False)
            ]
            for start in range(0, len(tasks), _QUEUED_AT_ONCE):
                await self._pusher.feed(tasks[start : start + _QUEUED_AT_ONCE], self._submit)

    def _task(self, number: int, host: str, message: bytes, fields: Sequence[Any]) -> _Task:
        named = dict(zip(_ROW_FIELDS, fields, strict=True))
        return _Task(
            number,
            host,
            message,
            PendingRow(push=self._lease.id, list_name=self._terms.list_name, **named),
        )

    async def _submit(self, tasks: Sequence[_Task]) -> int:
        tickets = []
        for task in tasks:
            tickets.append(ticket := new_ticket(task.message, task.host, batch=self._batch))
            ticket.state["row"], ticket.state["push"] = (
                task.row.picture_id + task.row.cells_id,
                self._lease.id,
            )
        await self._queue.submit(tickets, [task.row for task in tasks])
        return tasks[-1].number
