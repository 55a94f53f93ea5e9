"""Keeps in Redis the rows, samples, records and pushes that are on their way to a dataset."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from picspider.broker import keys
from picspider.broker.receipts import FINISHED_KEPT
from picspider.broker.scripts import QueueScripts
from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.contract.records import Record
from picspider.datasets.leases import Lease
from picspider.datasets.spool import SamplePlace
from picspider.queues.tickets import TaskState, Ticket

# An open batch that has had nothing to do for this long gets its last, short shard.
IDLE_SECONDS = 60

# Redis serves nobody else during a script.
_AT_ONCE = 1000


class PendingRow(NamedTuple):
    """Holds what a plan needs to know of a row that is queued, and is in no shard yet."""

    push: str
    picture_id: str
    cells_id: str
    url_id: str
    bucket: str
    key: str
    has_key: bool
    list_name: str | None
    name_id: str | None


class SpooledSample(NamedTuple):
    """Names a sample that waits for its shard. Format 2 kept nothing of its task."""

    text: bytes  # as it is stored
    batch: str
    place: SamplePlace
    state: TaskState | None = None
    message: str = ""

    @property
    def row(self) -> str:
        """Return its field in the hash of pending rows."""
        return (self.state and self.state.get("row")) or self.place.row


class Push(BaseModel):
    """Describes a push that has queued all its rows."""

    lease: Lease
    batch: str
    cancelled_at: int  # the batch's, when the push began
    is_sync: bool
    is_confirmed: bool  # It may remove most of the pictures.


class PackingPlan(NamedTuple):
    """Says what a dataset's packer is to do next."""

    samples: int
    records: int
    is_ending: bool  # A batch may be done once these are packed.
    is_all_packed: bool
    ended_pushes: list[tuple[Push, bool]]  # each with whether its batch was cancelled


async def datasets_due(scripts: QueueScripts) -> list[str]:
    """Return the ids of the datasets that workers have to attend to."""
    redis: Any = scripts.redis
    return [name.decode() for name in await redis.smembers(keys.DATASETS_DUE)]


class DatasetQueue:
    """Reads and writes one dataset's lists in Redis. Its calls raise RedisError."""

    def __init__(self, scripts: QueueScripts, dataset_id: int | str) -> None:
        self.id = str(dataset_id)
        self._scripts = scripts
        self._redis: Any = scripts.redis

    async def attach(self, batch: str, name: str, spec: DatasetSpec) -> None:
        """Send a batch's pictures here."""
        if not await self._step("attach", batch=batch, name=name, spec=spec.model_dump_json()):
            raise ConfigError(
                f"The batch {batch!r} has pending tasks that are not for this dataset; "
                "name another --batch."
            )

    async def describe(self) -> tuple[str, DatasetSpec] | None:
        """Return the dataset's name and spec, or None if Redis does not know it."""
        name, spec = await self._redis.hmget(keys.DATASET + self.id, "name", "spec")
        return (name.decode(), DatasetSpec.model_validate_json(spec)) if spec else None

    async def first_pipelines(self, own: Sequence[str]) -> tuple[str, ...]:
        """Return the added pipelines of the first worker to ask, which may be this one."""
        await self._redis.hsetnx(keys.DATASET + self.id, "pipelines", to_json(own))
        return tuple(from_json(await self._redis.hget(keys.DATASET + self.id, "pipelines")))

    async def submit(self, tickets: Sequence[Ticket], rows: Sequence[PendingRow] = ()) -> None:
        """Queue tasks, and note the rows that they stand for as pending."""
        tasks = [{"id": ticket.task_id, "state": ticket.state} for ticket in tickets]
        for task, row in zip(tasks, rows, strict=False):
            task["pending_row"] = to_json(row).decode()
        await self._scripts.run("submit", [ticket.message for ticket in tickets], tasks=tasks)

    async def has_pending_rows(self) -> bool:
        """Return whether any row may be queued or spooled."""
        return bool(
            await self._redis.exists(keys.DATASET_ROWS + self.id, keys.DATASET_SAMPLES + self.id)
        )

    async def pending_rows(self) -> AsyncIterator[PendingRow | str]:
        """Yield the rows that are queued or spooled. Of format 2's, only the ids are known."""
        async for row, text in self._redis.hscan_iter(keys.DATASET_ROWS + self.id, count=_AT_ONCE):
            if text == b"0":
                yield row.decode()
            elif text != b"1":  # Format 2 left that in for good, once the row was spooled.
                yield PendingRow(*from_json(text))
        for sample in await self.samples(await self._redis.llen(keys.DATASET_SAMPLES + self.id)):
            if not sample.state:
                yield sample.row

    async def add_push(self, push: Push) -> None:
        """Have the packer end a push once its batch has nothing pending."""
        text = push.model_dump_json().encode()
        await self._step("add_push", text, push=push.lease.id, batch=push.batch)

    async def gone(self, push: Push) -> list[str]:
        """Return the serials of the samples whose pictures a push has found to be gone."""
        return [
            one.decode() for one in await self._redis.smembers(keys.DATASET_GONE + push.lease.id)
        ]

    async def end_push(self, push: Push) -> None:
        """Forget a push, which may make its batch done."""
        await self._step("end_push", push=push.lease.id, batch=push.batch)

    async def plan(self, worker: str, shard_size: int) -> PackingPlan | None:
        """Return what there is to pack, or None if another worker is the packer."""
        plan = await self._step(
            "plan", worker=worker, shard_size=shard_size, idle_ms=IDLE_SECONDS * 1000
        )
        if not plan:
            return None
        samples, records, is_ending, is_all_packed, pushes = plan
        ended = [(Push.model_validate_json(text), bool(flag)) for text, flag in pushes]
        return PackingPlan(
            samples=samples,
            records=records,
            is_ending=bool(is_ending),
            is_all_packed=bool(is_all_packed),
            ended_pushes=ended,
        )

    async def samples(self, count: int) -> list[SpooledSample]:
        """Return the first samples that await a shard."""
        samples = []
        for start in range(0, count, _AT_ONCE):
            end = min(start + _AT_ONCE, count) - 1
            for text in await self._redis.lrange(keys.DATASET_SAMPLES + self.id, start, end):
                batch, place, *task = from_json(text)
                samples.append(SpooledSample(text, batch, SamplePlace(*place), *task))
        return samples

    async def take_samples(
        self, samples: Sequence[SpooledSample], *, stay_pending: bool = False
    ) -> None:
        """Take samples off their list, since they are in a shard or are not wanted."""
        for start in range(0, len(samples), _AT_ONCE):
            some = samples[start : start + _AT_ONCE]
            fields = [
                {"batch": one.batch} | ({} if stay_pending else {"row": one.row}) for one in some
            ]
            await self._step("take_samples", *(one.text for one in some), samples=fields)

    async def pack_records(
        self, count: int, write: Callable[[list[tuple[str, Record]]], Awaitable[Mapping[str, str]]]
    ) -> None:
        """Have the first records written, and take them off their list.

        `write` gets each with its name, and returns their new names by their tasks' ids.
        """
        texts = await self._redis.lrange(keys.DATASET_RECORDS + self.id, 0, count - 1)
        if len(texts) == count:
            entries = list(map(from_json, texts))
            await self._step(
                "commit_records",
                texts[0],
                count=count,
                batches=Counter(batch for batch, *_ in entries),
                names=await write([(name, record) for *_, name, record in entries]),
                finished_kept=FINISHED_KEPT,
                task_seconds=self._scripts.config.task_seconds,
            )

    async def rest(self) -> bool:
        """Give up the duty, and return True, if all is packed and no task is pending."""
        return bool(await self._step("rest"))

    async def _step(self, step: str, *payloads: bytes, **arguments: Any) -> Any:
        return await self._scripts.run("pack", payloads, step=step, dataset=self.id, **arguments)
