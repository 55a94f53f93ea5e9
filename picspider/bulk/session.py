"""One `download`, from starting its processes to stopping them."""

import asyncio
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from redis.exceptions import RedisError

from picspider.archive.listings import STATE_FOLDER
from picspider.broker import connection
from picspider.broker.client import QueueClient
from picspider.bulk.dataset_feeder import DatasetFeeder
from picspider.bulk.dataset_ledger import DatasetLedger
from picspider.bulk.feeder import ListFeeder, RowCounts
from picspider.bulk.ledger import Ledger
from picspider.bulk.progress import show_progress
from picspider.bulk.watchdog import guard
from picspider.concurrency.cancelling import cancel_all
from picspider.config import Config, ConfigError
from picspider.contract.tasks import PictureTask
from picspider.datasets.destination import Destination
from picspider.lists.entries import ListEntry
from picspider.lists.source import ListSource
from picspider.storage.locations import open_store
from picspider.storage.scratch import scratch_folder
from picspider.supervision import redis_server
from picspider.supervision.supervisor import Supervisor, on_stop_signals


class Interrupted(Exception):
    """A signal stopped the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class DownloadSession:
    """Starts a private Redis and workers for one list, and stops them."""

    def __init__(
        self,
        config: Config,
        overrides: Mapping[str, str],
        ledger: Ledger,
        destination: Destination | None = None,
    ) -> None:
        """A `destination` needs a DatasetLedger."""
        self._destination = destination
        self._config = config
        self._overrides = overrides
        self._ledger = ledger
        self._supervisor = Supervisor()
        self.tally = RowCounts()

    async def download(
        self, source: ListSource, entries: Iterator[ListEntry], *, workers: int, retry_failed: bool
    ) -> None:
        """Returns once every row has a result. Whatever it raises, the ledger is up to date."""
        interrupted: asyncio.Future[None] = asyncio.Future()
        on_stop_signals(
            lambda number: (
                None if interrupted.done() else interrupted.set_exception(Interrupted(number))
            )
        )
        places = (self._config.store, self._config.backup, self._config.results)
        await _check_stores([self._destination.store.location] if self._destination else places)
        folder = Path(self._config.output, STATE_FOLDER, "redis")
        shutil.rmtree(folder, ignore_errors=True)
        # A socket's path must be short, which the output's may not be.
        with scratch_folder() as sockets:
            self._supervisor.redis, url = redis_server.start_private(folder, sockets)
            config = self._config.model_copy(update={"redis_url": url, "redis_params": {}})
            try:
                overrides = {**self._overrides, "REDIS_URL": url, "REDIS_PARAMS": "{}"}
                # The ledger is what a later run retries from.
                overrides["PICSPIDER_FAILURES_KEPT"] = "0"
                if isinstance(self._ledger, DatasetLedger):
                    # Workers only spool, and beside the ledger, wherever the shards go.
                    overrides["PICSPIDER_DATASETS"] = str(self._ledger.folder.parent)
                self._supervisor.add_workers(PictureTask.spider, workers, overrides)
                async with connection.connect(config) as redis:
                    await redis_server.wait_until_ready(self._supervisor.redis, redis, folder)
                    client = QueueClient(redis, config)
                    feeder = self._feeder(client, retry_failed)
                    self.tally = feeder.tally
                    await self._work(client, feeder, source, entries, interrupted)
            finally:
                await self._supervisor.stop()
                shutil.rmtree(folder, ignore_errors=True)

    def _feeder(self, client: QueueClient, retry_failed: bool) -> ListFeeder:
        if self._destination and isinstance(self._ledger, DatasetLedger):
            return DatasetFeeder(client, self._ledger, self._destination, retry_failed=retry_failed)
        return ListFeeder(client, self._ledger, retry_failed=retry_failed)

    async def _work(
        self,
        client: QueueClient,
        feeder: ListFeeder,
        source: ListSource,
        entries: Iterator[ListEntry],
        interrupted: asyncio.Future[None],
    ) -> None:
        tasks = [
            asyncio.ensure_future(work)
            for work in (
                feeder.feed(entries),
                *feeder.background_loops(),
                self._supervisor.watch(client),
                guard(feeder, self._supervisor, client.queues[PictureTask.spider]),
                show_progress(feeder, source, self._config),
                interrupted,
            )
        ]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await cancel_all(tasks)
        # With nothing left in their hands, there is no reason to wait for the workers.
        await self._supervisor.stop_workers(gently=feeder.unfinished > 0)
        with suppress(RedisError):
            await feeder.collect_once()
        for task in done:
            task.result()


async def _check_stores(locations: Sequence[str]) -> None:
    for location in filter(None, locations):
        try:
            await open_store(location).probe()
        except OSError as error:
            raise ConfigError(f"{location} can't be written ({error.strerror or error}).") from None
