"""A worker's part in datasets: knowing those of its tasks, and taking its turn at packing."""

import asyncio
import itertools
import logging
from contextlib import suppress

from cachetools import LRUCache, TTLCache
from redis.exceptions import RedisError

from picspider.broker.datasets import DatasetQueue, PackingPlan, datasets_due
from picspider.broker.queue import RedisQueue
from picspider.concurrency.batching import Batcher
from picspider.concurrency.cancelling import cancel_all
from picspider.config import ConfigError
from picspider.contract.records import encode
from picspider.datasets.destination import Destination
from picspider.datasets.sink import OpenDataset
from picspider.datasets.spool import SamplePlace, SampleSpool
from picspider.imaging.conversion import Conversion
from picspider.storage.layout import escape
from picspider.storage.locations import open_store
from picspider.storage.results import ResultStore, task_id_in
from picspider.storage.watched import WatchedStore

logger = logging.getLogger(__name__)

_KEPT_OPEN = 256
_LOOK_SECONDS, _AGAIN_SECONDS, _LOG_AGAIN_SECONDS = 0.5, 2, 60
# Records are packed this often, unless there are enough for a full file.
_RECORD_SECONDS, _MANY_RECORDS = 1, 1000


class WorkerDatasets:
    """The datasets below PICSPIDER_DATASETS. One worker at a time packs each."""

    def __init__(self, queue: RedisQueue, root: WatchedStore, results: ResultStore) -> None:
        self._queue = queue
        self._root = root
        self._results = results
        self._open: LRUCache[str, OpenDataset] = LRUCache(_KEPT_OPEN)
        self._openings = Batcher(self._open_all)
        self._logged: TTLCache[str, bool] = TTLCache(_KEPT_OPEN, _LOG_AGAIN_SECONDS)
        self._packers: dict[str, asyncio.Task[None]] = {}

    @property
    def is_busy(self) -> bool:
        """Whether some dataset still has something to pack."""
        return bool(self._packers)

    async def open(self, dataset_id: str) -> OpenDataset | None:
        """None if Redis does not know it. Raises RedisError."""
        return self._open.get(dataset_id) or await self._openings.submit(dataset_id)

    async def keep_packing(self) -> None:
        """Runs until cancelled."""
        packers = self._packers
        try:
            while True:
                for name in [name for name, packer in packers.items() if packer.done()]:
                    packers.pop(name).result()
                with suppress(RedisError):
                    for name in set(await datasets_due(self._queue.scripts)) - packers.keys():
                        packers[name] = asyncio.create_task(self._pack_or_warn(name))
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            await cancel_all(packers.values())

    async def _open_all(self, ids: list[str]) -> list[OpenDataset | None]:
        scripts = self._queue.scripts
        for dataset_id in set(ids) - self._open.keys():
            if found := await DatasetQueue(scripts, dataset_id).describe():
                name, spec = found
                conversion = Conversion.of(spec.shaping, scripts.config.max_pixels)
                spool = SampleSpool(self._root.store, escape(name))
                self._open[dataset_id] = OpenDataset(name, spec, conversion, spool, self._root)
        return [self._open.get(dataset_id) for dataset_id in ids]

    async def _pack_or_warn(self, dataset_id: str) -> None:
        try:
            with suppress(RedisError):
                if dataset := await self.open(dataset_id):
                    await self._pack(dataset, DatasetQueue(self._queue.scripts, dataset_id))
        except (OSError, ConfigError) as error:
            if dataset_id not in self._logged:
                self._logged[dataset_id] = True
                logger.error(
                    "A dataset can't be packed for now: %s. Do all workers share %s?",
                    *(error, self._root.setting),
                )
            await asyncio.sleep(_AGAIN_SECONDS)

    async def _pack(self, dataset: OpenDataset, queue: DatasetQueue) -> None:
        destination = None
        while plan := await queue.plan(self._queue.worker_id, dataset.spec.shaping.shard_size):
            if not destination:
                location = f"{self._root.store.location}/{escape(dataset.name)}"
                destination = Destination(open_store(location), dataset.spec)
                await destination.store.sweep()
            if plan.is_all_packed:
                segments = await dataset.spool.segments()
                if await queue.rest():
                    return await dataset.spool.remove(segments)
            if plan.records:
                await self._pack_records(queue, plan.records)
            if plan.samples:
                await self._pack_samples(queue, plan, destination, dataset.spool)
            elif plan.records < _MANY_RECORDS:
                await asyncio.sleep(_RECORD_SECONDS)
        return None

    async def _pack_records(self, queue: DatasetQueue, count: int) -> None:
        first, entries = await queue.peek("records", count)
        if len(entries) == count:
            names = await self._results.put_packed(
                [(one.record_name, encode(one.record)) for one in entries]
            )
            await queue.commit(
                "records", first, entries, names={task_id_in(one): one for one in names}
            )

    async def _pack_samples(
        self, queue: DatasetQueue, plan: PackingPlan, destination: Destination, spool: SampleSpool
    ) -> None:
        first, entries = await queue.peek("samples", plan.samples)
        # Asked again, since a worker whose lease had run out may have read another shard's samples.
        again = await queue.plan(self._queue.worker_id, destination.spec.shaping.shard_size)
        if len(entries) < plan.samples or not again or again[:2] != plan[:2]:
            return
        places = [SamplePlace(*entry.place or ()) for entry in entries]
        sealed = {row.row for row in (await destination.seal(plan.shard, places, spool))[1]}
        places = list(itertools.takewhile(lambda place: place.row in sealed, places))
        if await queue.commit("samples", first, entries[: len(places)], shard=plan.shard):
            await spool.release(places)
