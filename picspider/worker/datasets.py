"""A fleet worker's part in datasets: knowing those of its tasks, and taking its turn at packing."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from cachetools import LRUCache, TTLCache
from redis.exceptions import RedisError

from picspider.broker.datasets import DatasetQueue, datasets_due
from picspider.broker.queue import RedisQueue
from picspider.concurrency.batching import Batcher
from picspider.concurrency.cancelling import cancel_all
from picspider.config import ConfigError
from picspider.datasets.samples import Sample
from picspider.datasets.sink import OpenDataset
from picspider.datasets.spool import SamplePlace, SegmentWriter
from picspider.imaging.conversion import Conversion
from picspider.storage.layout import escape
from picspider.storage.results import ResultStore
from picspider.storage.watched import WatchedStore
from picspider.worker.packing import Packer

logger = logging.getLogger(__name__)

_KEPT_OPEN = 256
_LOOK_SECONDS, _AGAIN_SECONDS, _LOG_AGAIN_SECONDS = 0.5, 2, 60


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
        """Return a dataset, or None if Redis does not know it. Raises RedisError."""
        return self._open.get(dataset_id) or await self._openings.submit(dataset_id)

    async def keep_packing(self) -> None:
        """Pack each dataset that has something waiting, until cancelled."""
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
                write = partial(self._spool, SegmentWriter(self._root.store, escape(name)))
                self._open[dataset_id] = OpenDataset(name, spec, conversion, write)
        return [self._open.get(dataset_id) for dataset_id in ids]

    async def _spool(self, segments: SegmentWriter, sample: Sample) -> SamplePlace:
        return await self._root.watch(segments.add(sample))

    async def _pack_or_warn(self, dataset_id: str) -> None:
        try:
            with suppress(RedisError):
                if dataset := await self.open(dataset_id):
                    queue = DatasetQueue(self._queue.scripts, dataset_id)
                    location = f"{self._root.store.location}/{escape(dataset.name)}"
                    packer = Packer(queue, location, dataset.spec, self._results)
                    await packer.run(self._queue.worker_id)
        except (OSError, ConfigError) as error:
            if dataset_id not in self._logged:
                self._logged[dataset_id] = True
                logger.error(
                    "A dataset can't be packed for now: %s. Do all workers share %s?",
                    *(error, self._root.setting),
                )
            await asyncio.sleep(_AGAIN_SECONDS)
