"""Has a fleet's worker open the datasets of its tasks, and take its turn at packing them."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from cachetools import LRUCache, TTLCache
from redis.exceptions import RedisError

from picspider.broker.datasets import DatasetQueue, datasets_due
from picspider.broker.placeholders import SharedVerdicts
from picspider.broker.queue import RedisQueue
from picspider.concurrency.cancelling import cancel_all
from picspider.concurrency.grouping import Grouper
from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.datasets.opening import describe_pipelines
from picspider.datasets.samples import Sample
from picspider.datasets.sink import OpenDataset
from picspider.datasets.spool import SamplePlace, SegmentWriter
from picspider.imaging.conversion import Conversion
from picspider.imaging.editing import load_transform
from picspider.placeholders.verdicts import Verdict
from picspider.storage.layout import escape
from picspider.storage.results import ResultStore
from picspider.storage.watched import WatchedStore
from picspider.worker.packing import Packer

logger = logging.getLogger(__name__)

_KEPT_OPEN = 256
_LOOK_SECONDS, _AGAIN_SECONDS, _LOG_AGAIN_SECONDS = 0.5, 2, 60


class WorkerDatasets:
    """Opens the datasets below PICSPIDER_DATASETS. One worker at a time packs each."""

    def __init__(self, queue: RedisQueue, root: WatchedStore, results: ResultStore) -> None:
        self._queue = queue
        self._root = root
        self._results = results
        self._open: LRUCache[str, OpenDataset] = LRUCache(_KEPT_OPEN)
        self._openings = Grouper(self._open_all)
        self._logged: TTLCache[str, bool] = TTLCache(_KEPT_OPEN, _LOG_AGAIN_SECONDS)
        self._packers: dict[str, asyncio.Task[None]] = {}

    @property
    def is_busy(self) -> bool:
        """Return whether some dataset still has something to pack."""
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
            queue = DatasetQueue(scripts, dataset_id)
            if found := await queue.describe():
                name, spec = found
                if spec.pipelines is None:
                    pipelines = await queue.first_pipelines(scripts.config.pipelines)
                    spec = spec.model_copy(update={"pipelines": pipelines})
                self._open[dataset_id] = await self._with_steps(name, spec)
        return [self._open.get(dataset_id) for dataset_id in ids]

    async def _with_steps(self, name: str, spec: DatasetSpec) -> OpenDataset:
        config = self._queue.scripts.config
        write = partial(self._spool, SegmentWriter(self._root.store, escape(name)))
        dataset = OpenDataset(name, spec, Conversion.of(spec.shaping, config.max_pixels), write)
        if spec.pipelines != config.pipelines:
            return dataset._replace(refusal=describe_pipelines(name, spec, config.pipelines))
        try:
            function = spec.shaping.transform
            transform = await asyncio.to_thread(load_transform, function) if function else None
        except ConfigError as error:
            return dataset._replace(refusal=f"{error} Mend that, and start the worker again.")
        return dataset._replace(transform=transform)

    async def _spool(self, segments: SegmentWriter, sample: Sample) -> SamplePlace:
        return await self._root.watch(segments.add(sample))

    async def _placeholders(self) -> list[Verdict]:
        scripts = self._queue.scripts
        return [] if scripts.config.keep_placeholders else await SharedVerdicts(scripts.redis).all()

    async def _pack_or_warn(self, dataset_id: str) -> None:
        try:
            with suppress(RedisError):
                if dataset := await self.open(dataset_id):
                    queue = DatasetQueue(self._queue.scripts, dataset_id)
                    location = f"{self._root.store.location}/{escape(dataset.name)}"
                    packer = Packer(
                        queue=queue,
                        location=location,
                        spec=dataset.spec,
                        results=self._results,
                        placeholders=self._placeholders,
                    )
                    await packer.run(self._queue.worker_id)
        except (OSError, ConfigError) as error:
            if dataset_id not in self._logged:
                self._logged[dataset_id] = True
                logger.error(
                    "A dataset can't be packed for now: %s. Do all workers share %s?",
                    error,
                    self._root.setting,
                )
            await asyncio.sleep(_AGAIN_SECONDS)
