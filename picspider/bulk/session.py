"""One `download`, from starting its processes to stopping them."""

import asyncio
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from redis.exceptions import RedisError

from picspider.broker import connection
from picspider.broker.desk import Desk
from picspider.bulk.ledger import Ledger
from picspider.bulk.progress import show_progress
from picspider.bulk.run import Run, Tally
from picspider.bulk.watchdog import guard
from picspider.cancelling import cancel_all
from picspider.config import Config, ConfigError
from picspider.contract.tasks import PictureTask
from picspider.lists.entries import Entry
from picspider.lists.source import ListSource
from picspider.storage.locations import open_store
from picspider.supervision import redis_server
from picspider.supervision.supervisor import Supervisor, on_stop_signals

STATE_FOLDER = ".download"


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Session:
    def __init__(self, config: Config, overrides: Mapping[str, str], ledger: Ledger) -> None:
        self._config = config
        self._overrides = overrides
        self._ledger = ledger
        self._supervisor = Supervisor()
        self.tally = Tally()

    async def download(
        self, source: ListSource, entries: Iterator[Entry], *, workers: int, retry_failed: bool
    ) -> None:
        """Returns once every row has a result. Whatever it raises, the ledger is up to date."""
        interrupted: asyncio.Future[None] = asyncio.Future()
        on_stop_signals(
            lambda number: (
                None if interrupted.done() else interrupted.set_exception(Interrupted(number))
            )
        )
        await _check_stores(self._config)
        folder = Path(self._config.output, STATE_FOLDER, "redis")
        shutil.rmtree(folder, ignore_errors=True)
        # A socket's path must be short, which the output's may not be.
        with tempfile.TemporaryDirectory(prefix="picspider-") as sockets:
            self._supervisor.redis, url = redis_server.start_private(folder, Path(sockets))
            config = self._config.model_copy(update={"redis_url": url, "redis_params": {}})
            try:
                overrides = {**self._overrides, "REDIS_URL": url, "REDIS_PARAMS": "{}"}
                self._supervisor.add_workers(PictureTask.spider, workers, overrides)
                async with connection.connect(config) as redis:
                    await redis_server.wait_until_ready(self._supervisor.redis, redis, folder)
                    desk = Desk(redis, config)
                    run = Run(desk, self._ledger, retry_failed=retry_failed)
                    self.tally = run.tally
                    await self._work(desk, run, source, entries, interrupted)
            finally:
                await self._supervisor.stop()
                shutil.rmtree(folder, ignore_errors=True)

    async def _work(
        self,
        desk: Desk,
        run: Run,
        source: ListSource,
        entries: Iterator[Entry],
        interrupted: asyncio.Future[None],
    ) -> None:
        chores = [
            asyncio.ensure_future(chore)
            for chore in (
                run.feed(entries),
                run.collect(),
                self._supervisor.watch(desk),
                guard(run, self._supervisor, desk.queues[PictureTask.spider]),
                show_progress(run, source, self._config),
                interrupted,
            )
        ]
        done, _ = await asyncio.wait(chores, return_when=asyncio.FIRST_COMPLETED)
        await cancel_all(chores)
        # With nothing left in their hands, there is no reason to wait for the workers.
        await self._supervisor.stop_workers(gently=run.unfinished > 0)
        with suppress(RedisError):
            await run.collect_once()
        for chore in done:
            chore.result()


async def _check_stores(config: Config) -> None:
    for location in filter(None, (config.store, config.backup, config.results)):
        try:
            await open_store(location).probe()
        except OSError as error:
            raise ConfigError(f"{location} can't be written ({error.strerror or error}).") from None
