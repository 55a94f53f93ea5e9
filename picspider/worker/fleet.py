"""Gives a worker what it needs to be one of a fleet that shares a Redis."""

import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from redis.exceptions import RedisError

from picspider.broker import connection, diagnosis
from picspider.broker.children import ChildTasks
from picspider.broker.page_kinds import SharedPageKinds
from picspider.broker.placeholders import SharedVerdicts
from picspider.broker.queue import RedisQueue
from picspider.broker.scripts import QueueScripts
from picspider.broker.spills import keep_spilling
from picspider.config import Config
from picspider.contract.tasks import Task
from picspider.datasets.sink import OpenDataset
from picspider.placeholders.verdicts import Verdict
from picspider.storage.results import ResultStore
from picspider.storage.store import Store
from picspider.storage.watched import WatchedStore
from picspider.worker.callbacks import CallbackSender
from picspider.worker.datasets import WorkerDatasets

logger = logging.getLogger(__name__)


class FleetMember:
    """Holds a worker's queue in Redis, and does its part of the fleet's chores."""

    takes_tasks = True
    keeps_records = True
    turns = None
    is_finished = False

    def __init__(self, config: Config, spider: str, start_key: str, task_type: type[Task]) -> None:
        self.redis = connection.connect(config)
        self.queue = RedisQueue(
            QueueScripts(
                redis=self.redis,
                config=config,
                spider=spider,
                start_key=start_key,
                task_type=task_type,
            )
        )
        self.children = ChildTasks(self.queue)
        self.page_kinds = SharedPageKinds(self.queue.scripts)
        self._verdicts = SharedVerdicts(self.redis)
        self._config = config
        self._callbacks: CallbackSender | None = None
        self._datasets: WorkerDatasets | None = None
        self._has_joined = False

    @property
    def is_busy(self) -> bool:
        """Return whether it has callbacks to send or datasets to pack."""
        return any(chore and chore.is_busy for chore in (self._callbacks, self._datasets))

    def chores(
        self, results: Store, datasets: WatchedStore | None, learn: Callable[[list[Verdict]], None]
    ) -> list[Coroutine[Any, Any, None]]:
        """Return the loops that are to run beside the tasks."""
        scripts = self.queue.scripts
        self._callbacks = CallbackSender(scripts, results)
        loops = [
            self._callbacks.run(),
            keep_spilling(scripts, results, self.queue.has_surplus_failures),
        ]
        if datasets:
            self._datasets = WorkerDatasets(self.queue, datasets, ResultStore(results))
            loops += [self._datasets.keep_packing(), self._verdicts.keep_learning(learn)]
        return loops

    async def publish_verdict(self, verdict: Verdict) -> None:
        """Tell the other workers of a placeholder."""
        if verdict.is_placeholder:
            await self._verdicts.add(verdict)

    async def join(self, heartbeat: Callable[[], Awaitable[None]]) -> None:
        """Check Redis and take a lease, unless that is done. Raises RedisError."""
        if self._has_joined:
            return
        config = self._config
        for warning in await diagnosis.durability_warnings(self.redis):
            logger.warning(warning)
        if not (config.public_url or diagnosis.is_on_this_machine(config)):
            logger.warning(
                "Redis is on another machine but PICSPIDER_PUBLIC_URL is not set, so every "
                "`data.src` will start with %s.",
                config.base_url,
            )
        await heartbeat()
        self._has_joined = True
        start_key = self.queue.scripts.start_key
        logger.info("Waiting for tasks in %s at %s.", start_key, diagnosis.describe(config))

    async def open_dataset(self, dataset_id: str) -> OpenDataset | None:
        """Return a dataset, or None while Redis can't tell what it is."""
        with suppress(RedisError):
            return await self._datasets.open(dataset_id) if self._datasets else None
        return None

    async def close(self) -> None:
        """Hand back what the worker still holds, and disconnect."""
        if self._callbacks:
            await self._callbacks.close()
        if self._has_joined:
            with suppress(RedisError):  # The lease will run out instead.
                await self.queue.leave()
        await self.redis.aclose()
