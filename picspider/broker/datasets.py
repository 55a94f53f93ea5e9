"""What Redis knows of a dataset: its spec, and the samples and records that await packing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from picspider.broker import keys
from picspider.broker.receipts import FINISHED_KEPT
from picspider.broker.scripts import QueueScripts
from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.contract.records import Record

Waiting = Literal["samples", "records"]

# An open batch that has had nothing to do for this long gets its last, short shard.
IDLE_SECONDS = 60

_LISTS = {"samples": keys.DATASET_SAMPLES, "records": keys.DATASET_RECORDS}
_READ_AT_ONCE = 2000


class UnpackedEntry(NamedTuple):
    """An entry in one of a dataset's lists. That of a sample has only the first two fields."""

    batch: str
    place: Sequence[Any] | None  # of its task's sample
    record_name: str = ""
    record: Record | None = None


class PackingPlan(NamedTuple):
    """What a dataset's packer is to do next."""

    shard: int
    samples: int
    records: int
    is_all_packed: int


async def datasets_due(scripts: QueueScripts) -> list[str]:
    redis: Any = scripts.redis
    return [name.decode() for name in await redis.smembers(keys.DATASETS_DUE)]


class DatasetQueue:
    """One dataset's lists. Its calls raise RedisError."""

    def __init__(self, scripts: QueueScripts, dataset_id: int | str) -> None:
        self.id = str(dataset_id)
        self._scripts = scripts
        self._redis: Any = scripts.redis

    async def attach(
        self, batch: str, name: str, spec: DatasetSpec, *, next_shard: int | None
    ) -> None:
        """Send a batch's pictures here. With no `next_shard`, the caller does the packing."""
        if not await self._step(
            "attach",
            batch=batch,
            name=name,
            spec=spec.model_dump_json(),
            by_fleet=next_shard is not None,
            next=next_shard or 0,
        ):
            raise ConfigError(
                f"The batch {batch!r} has pending tasks that are not for this dataset; "
                "name another --batch."
            )

    async def describe(self) -> tuple[str, DatasetSpec] | None:
        name, spec = await self._redis.hmget(keys.DATASET + self.id, "name", "spec")
        return (name.decode(), DatasetSpec.model_validate_json(spec)) if spec else None

    async def plan(self, worker: str, shard_size: int) -> PackingPlan | None:
        """None if another worker is its packer."""
        plan = await self._step(
            "plan", worker=worker, shard_size=shard_size, idle_ms=IDLE_SECONDS * 1000
        )
        return PackingPlan(*plan) if plan else None

    async def peek(self, which: Waiting, count: int) -> tuple[bytes, list[UnpackedEntry]]:
        """The first entry as it is stored, which `commit` needs, and the first `count`."""
        texts: list[bytes] = []
        for start in range(0, count, _READ_AT_ONCE):
            end = min(start + _READ_AT_ONCE, count) - 1
            texts += await self._redis.lrange(_LISTS[which] + self.id, start, end)
        # Had another worker taken some off meanwhile, the pages would not fit together.
        if (
            count > _READ_AT_ONCE
            and texts
            and texts[0] != await self._redis.lindex(_LISTS[which] + self.id, 0)
        ):
            texts = []
        return b"".join(texts[:1]), [UnpackedEntry(*from_json(text)) for text in texts]

    async def commit(
        self,
        which: Waiting,
        first: bytes,
        entries: Sequence[UnpackedEntry],
        *,
        shard: int | None = None,
        names: Mapping[str, str] | None = None,
    ) -> bool:
        """Take packed entries off. `names` are those of records, by task. False if too late."""
        return bool(
            await self._step(
                "commit",
                first,
                list=which,
                count=len(entries),
                batches=Counter(entry.batch for entry in entries),
                shard=shard,
                names=names,
                finished_kept=FINISHED_KEPT,
                task_seconds=self._scripts.config.task_seconds,
            )
        )

    async def drop_records(self, first: bytes, count: int) -> None:
        """For a caller who does the packing, and is alone in that."""
        await self._step("drop", first, count=count)

    async def rest(self) -> bool:
        """True if all is packed, and no task is pending."""
        return bool(await self._step("rest"))

    async def _step(self, step: str, *payloads: bytes, **arguments: Any) -> Any:
        return await self._scripts.run("pack", payloads, step=step, dataset=self.id, **arguments)
