"""What a spider's components share: its queue, its stores and the tasks that it holds."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from redis.exceptions import RedisError
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from picspider.broker import connection
from picspider.broker.queue import Room, TaskQueue
from picspider.broker.receipts import Receipt
from picspider.broker.steps import Steps
from picspider.broker.tickets import Ticket
from picspider.cancelling import cancel_all
from picspider.config import Config
from picspider.contract.tasks import PictureTask, Task
from picspider.storage.inspection import Inspector
from picspider.storage.locations import open_store
from picspider.transport.budget import ByteBudget
from picspider.transport.handler import abandon_downloads
from picspider.transport.proxy_pool import ProxyPool
from picspider.worker.health import WatchedStore
from picspider.worker.intake import Intake
from picspider.worker.job import Job, PutOff
from picspider.worker.slots import Slots

logger = logging.getLogger(__name__)

# scrapyd and systemd allow longer than this before they kill.
SHUTDOWN_GRACE_SECONDS = 5


class Worker:
    def __init__(
        self,
        crawler: Crawler,
        task_type: type[Task],
        *,
        name: str,
        start_key: str,
        on_ticket: Callable[[Ticket], None],
    ) -> None:
        self.config = config = Config.from_settings(crawler.settings)
        self.task_type = task_type
        self.redis = connection.connect(config)
        self.queue = TaskQueue(Steps(self.redis, config, name, start_key))
        self.slots = Slots(config)
        self.intake = Intake(self.queue, self.slots, self)
        self.budget = ByteBudget()
        self.inspector = Inspector(config.max_pixels)
        self.proxies = ProxyPool(config, self.intake.wake) if config.proxies else None
        self.stopping = False
        self.on_connect: list[Callable[[], Awaitable[None]]] = []
        self.after_settling: dict[Job, Callable[[], None]] = {}
        self._crawler = crawler
        self._on_ticket = on_ticket
        self._stores: dict[str, WatchedStore] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._has_connected = False
        self.results = self.watched("PICSPIDER_RESULTS", config.results)

    @staticmethod
    def of(crawler: Crawler, *, for_pictures: bool = False) -> "Worker":
        """For components. `scrapy shell` and `fetch` have no worker, which turns them off."""
        worker = getattr(crawler.spider, "worker", None)
        if not isinstance(worker, Worker):
            raise NotConfigured
        if for_pictures and not issubclass(worker.task_type, PictureTask):
            raise NotConfigured
        return worker

    def watched(self, setting: str, location: str) -> WatchedStore:
        if setting not in self._stores:
            self._stores[setting] = WatchedStore(open_store(location), setting, self.intake.wake)
        return self._stores[setting]

    async def run(self, max_idle_seconds: float) -> None:
        """Work until cancelled, or until the queue has been empty for that long (0: for ever)."""
        # These outlive this call: the lease must be renewed while the last downloads finish.
        chores = [self.in_background(store.run()) for store in self._stores.values()]
        chores += map(self.in_background, self.intake.loops())
        if self.proxies:
            chores.append(self.in_background(self.proxies.run()))
        try:
            while (
                not max_idle_seconds or time.monotonic() - self.intake.last_busy < max_idle_seconds
            ):
                done, _ = await asyncio.wait(chores, timeout=0.25)
                for chore in done:
                    chore.result()
        finally:
            self.stopping = True
            self.in_background(self._cut_short())

    async def close(self) -> None:
        self.stopping = True
        await cancel_all(self._chores)
        if self._has_connected:
            with suppress(RedisError):  # The lease will run out instead.
                await self.queue.leave()
        await self.redis.aclose()

    def in_background(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    # What the intake asks of its consumer.

    def room(self) -> Room | None:
        if self.stopping or self.results.is_down:
            return None
        # A caller who waits is better served by a prompt 2001 than by silence.
        return self.slots.room(
            backlog_allowed=not any(store.is_down for store in self._stores.values()),
            has_proxies=not self.proxies or self.proxies.healthy > 0 or self.proxies.is_given_up,
        )

    def report(self) -> dict[str, Any]:
        return {
            "paused_by": [setting for setting, store in self._stores.items() if store.is_down],
            "proxies": self.proxies.size if self.proxies else 0,
            "healthy_proxies": self.proxies.healthy if self.proxies else 0,
        }

    def start(self, ticket: Ticket) -> None:
        # A claim that was under way when the stop came; the next heartbeat hands its tasks back.
        if not self.stopping:
            self.slots.take(ticket)
            self._on_ticket(ticket)

    async def connected(self) -> None:
        if not self._has_connected:
            self._has_connected = True
            for warning in await connection.durability_warnings(self.redis):
                logger.warning(warning)
            if not (self.config.public_url or connection.is_on_this_machine(self.config)):
                logger.warning(
                    "Redis is on another machine but PICSPIDER_PUBLIC_URL is not set, so every "
                    "`data.src` will start with %s.",
                    self.config.base_url,
                )
            logger.info(
                "Waiting for tasks in %s at %s.",
                self.queue.steps.start_key,
                connection.describe(self.config),
            )
        for callback in self.on_connect:
            await callback()

    # The ways in which a job moves on.

    def end_download(self, job: Job) -> None:
        self.slots.end_download(job.ticket)
        # With nothing queued, a claim would only delay this task. New tasks wake the intake.
        if self.intake.backlog > len(self.slots.held):
            self.intake.refill()

    async def finish(self, job: Job, receipt: Receipt) -> None:
        await self._settle(job, self.queue.finish(receipt))

    async def put_off(self, job: Job, terms: PutOff) -> None:
        state = job.ticket.state
        if not terms.free:
            state["attempts"] = job.attempts
        if job.proxy_used:
            state["last_proxy"] = job.proxy_used
        await self._settle(
            job,
            self.queue.defer(
                job.ticket, delay=terms.delay, pause_host=terms.pause_host, park=terms.park
            ),
        )

    async def _settle(self, job: Job, step: Awaitable[None]) -> None:
        job.settled = True
        try:
            # Redis is given up on only while stopping; the task then comes back with the lease.
            with suppress(RedisError):
                await step
        finally:
            job.allowance.release()
            self.slots.drop(job.ticket)
            if callback := self.after_settling.pop(job, None):
                callback()
            self.intake.refill()

    async def _cut_short(self) -> None:
        await asyncio.sleep(SHUTDOWN_GRACE_SECONDS)
        self.queue.stop_waiting_for_redis()
        stores_until = time.monotonic() + SHUTDOWN_GRACE_SECONDS
        while True:
            self._crawler.signals.send_catch_log(abandon_downloads)
            # The last downloads get as long again to be written.
            if time.monotonic() > stores_until:
                for watched in self._stores.values():
                    watched.store.abandon()
            await asyncio.sleep(0.25)
