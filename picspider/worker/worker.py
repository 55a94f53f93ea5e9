"""Runs one spider's process, with its queue, its stores, and the tasks that it holds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils.misc import build_from_crawler, load_object

from picspider.concurrency.cancelling import cancel_all
from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import PictureTask, Task
from picspider.imaging.inspection import PictureInspector
from picspider.parts.order import PartOrder
from picspider.parts.part import ListPart
from picspider.placeholders.trial import Case
from picspider.queues.interface import Capacity, Queue
from picspider.queues.tickets import Ticket
from picspider.storage.locations import open_store
from picspider.storage.sink import Sink
from picspider.storage.task_files import TaskFiles
from picspider.storage.watched import WatchedStore
from picspider.transport.budget import ByteBudget
from picspider.transport.downloader import DirectDownloader
from picspider.transport.handler import abandon_downloads
from picspider.transport.network import NetworkMonitor
from picspider.transport.proxy_pool import ProxyPool
from picspider.transport.traffic import Traffic
from picspider.worker.delivery import Delivery
from picspider.worker.fleet import FleetMember
from picspider.worker.idling import IdleSignal
from picspider.worker.intake import Intake
from picspider.worker.load import LoadControl
from picspider.worker.placeholders import PlaceholderWatch
from picspider.worker.routing import Router
from picspider.worker.side_requests import SideRequests
from picspider.worker.slots import DownloadSlots

logger = logging.getLogger(__name__)

# scrapyd and systemd allow longer than this before they kill.
SHUTDOWN_GRACE_SECONDS = 5

# While its network is down a worker tries only a few tasks, and leaves the rest to other machines.
_DOWNLOADS_WHILE_OFFLINE = 16


class Worker:
    """Builds what a spider's components share, and starts and stops it."""

    def __init__(
        self,
        crawler: Crawler,
        task_type: type[Task],
        *,
        name: str,
        start_key: str,
        on_ticket: Callable[[Ticket], Coroutine[Any, Any, None]],
    ) -> None:
        self.config = config = Config.from_settings(crawler.settings)
        self.task_type = task_type
        order = PartOrder.of_this_process()
        # It works through one part of a list, or else on the queue that a fleet shares.
        self.role = (
            ListPart(config, order) if order else FleetMember(config, name, start_key, task_type)
        )
        self.queue: Queue = self.role.queue
        self.slots = DownloadSlots(config)
        self.intake = Intake(config, self.queue, self.slots, self)
        self.load = LoadControl(config, Traffic.of(crawler), self.slots, self.intake.wake)
        self.budget = ByteBudget()
        self.inspector = PictureInspector(config.max_pixels)
        self.network = NetworkMonitor(config, self.intake.report_now)
        self.proxies = ProxyPool(config, self.intake.wake) if config.proxies else None
        self.router = Router(config, self.queue, self.proxies)
        self.stopping = False
        self.side_requests = SideRequests(
            config=config,
            queue=self.queue,
            slots=self.slots,
            router=self.router,
            pool=self.proxies,
            on_free_slot=self.intake.refill,
            is_stopping=lambda: self.stopping,
        )
        self.placeholders = PlaceholderWatch(
            crawler,
            config,
            self.queue,
            publish=self.role.publish_verdict,
            in_background=self.in_background,
        )
        self.on_connect: list[Callable[[], Awaitable[None]]] = []
        self._crawler = crawler
        self._on_ticket = on_ticket
        self._stores: dict[str, WatchedStore] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._deliveries: set[asyncio.Task[None]] = set()
        self._idle_signal = IdleSignal(crawler)
        self.results = self.watched("PICSPIDER_RESULTS", config.results)
        has_pictures = issubclass(task_type, PictureTask)
        pictures = self.watched("PICSPIDER_STORE", config.store) if has_pictures else self.results
        self.files = TaskFiles(pictures, self.results)
        self.sink: Sink | None = None
        if has_pictures and config.sink:
            self.sink = build_from_crawler(load_object(config.sink), crawler)
        is_packer = has_pictures and not order
        self._datasets = self.watched("PICSPIDER_DATASETS", config.datasets) if is_packer else None

    @property
    def fleet(self) -> FleetMember:
        """Return what it shares with other workers, for a task that needs that."""
        if not isinstance(self.role, FleetMember):
            raise TaskError(Reason.BAD_FIELD, "Only a service can run this task; use `push`.")
        return self.role

    @staticmethod
    def of(crawler: Crawler, *, for_pictures: bool = False) -> "Worker":
        """Return a crawler's worker, or raise NotConfigured, which turns a component off."""
        # `scrapy shell` and `fetch` have no worker.
        worker = getattr(crawler.spider, "worker", None)
        if not isinstance(worker, Worker):
            raise NotConfigured
        if for_pictures and not issubclass(worker.task_type, PictureTask):
            raise NotConfigured
        return worker

    def watched(self, setting: str, location: str) -> WatchedStore:
        """Return the store that a setting names, which pauses the intake while it is down."""
        if setting not in self._stores:
            store = open_store(location)
            self._stores[setting] = WatchedStore(store, setting, self.intake.report_now)
        return self._stores[setting]

    async def run(self, max_idle_seconds: float) -> None:
        """Work until cancelled, or until the queue has been empty for that long (0: for ever)."""
        if isinstance(downloader := self._crawler.engine.downloader, DirectDownloader):
            downloader.admitted = self.side_requests.admitted
        # These outlive this call: the lease must be renewed while the last downloads finish.
        loops = [self.in_background(store.run()) for store in self._stores.values()]
        if isinstance(self.role, FleetMember):
            chores = self.role.chores(self.results.store, self._datasets, self.placeholders.learn)
        else:
            self.placeholders.learn(self.role.known_placeholders())
            chores = self.role.chores(self.report, self._try_case)
        loops += map(
            self.in_background, [*self.intake.loops(), self.load.keep_adjusting(), *chores]
        )
        if self.proxies:
            loops.append(self.in_background(self.proxies.run()))
        # A command waits for its part to end.
        look_seconds = 0.25 if isinstance(self.role, FleetMember) else 0.025
        try:
            while not (self.stopping or self.role.is_finished or self._has_idled(max_idle_seconds)):
                done, _ = await asyncio.wait(loops, timeout=look_seconds)
                for loop in done:
                    if not self.stopping:
                        loop.result()
        finally:
            self._stop()

    async def drain(self) -> None:
        """Take no more tasks, and wait until those in hand are concluded."""
        self._stop()
        if self._deliveries:
            await asyncio.wait(self._deliveries, timeout=2 * SHUTDOWN_GRACE_SECONDS + 1)
        # Any other task can run again, but the answer to such a call exists only here.
        while self._deliveries and any("sent" in one.state for one in self.slots.held.values()):
            await asyncio.wait(self._deliveries, timeout=0.25)
        await cancel_all(self._deliveries)

    async def close(self) -> None:
        """Drain the worker's tasks, stop its chores, and close its connections."""
        await self.drain()
        await cancel_all(self._background)
        await self.network.close()
        await self.role.close()

    def in_background(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a chore, which is cancelled when the worker closes."""
        return _start_in(self._background, chore)

    # What the intake asks of its consumer.

    def room(self) -> Capacity | None:
        """Return how many tasks the worker can take, or None while it takes nothing at all."""
        is_paused = self._crawler.engine.paused or not self.role.takes_tasks
        if self.stopping or self.results.is_down or is_paused:
            return None
        # A caller who waits is better served by a prompt 2001 than by silence.
        most = 0 if any(store.is_down for store in self._stores.values()) else self.load.room
        if self.network.outage and not self.network.is_given_up:
            most = min(most, _DOWNLOADS_WHILE_OFFLINE - self.slots.downloading)
        return self.slots.room(
            most_backlog=max(most, 0),
            has_proxies=not self.proxies or self.proxies.healthy > 0 or self.proxies.is_given_up,
        )

    def report(self) -> dict[str, Any]:
        """Return the worker's state, which each heartbeat shows to operators."""
        down = [store for store in self._stores.values() if store.is_down]
        outage = self.network.outage
        return {
            "paused_by": [store.setting for store in down],
            "write_errors": {store.setting: store.cause for store in down},
            "pipelines": self.config.pipelines,
            "datasets": self.config.datasets,
            "offline": outage and {"part": outage.part, "seconds": round(outage.seconds)},
            "limited_by": self.load.bottleneck(self.intake.backlog),
            "proxies": self.proxies.size if self.proxies else 0,
            "healthy_proxies": self.proxies.healthy if self.proxies else 0,
        }

    def start(self, ticket: Ticket) -> None:
        """Begin to deliver a claimed task, unless the worker is stopping."""
        # A claim that was under way when the stop came; the next heartbeat hands its tasks back.
        if not self.stopping:
            self.slots.take(ticket)
            _start_in(self._deliveries, self._on_ticket(ticket))

    async def connected(self) -> None:
        """Join the fleet and call `on_connect`, at the start and after each outage."""
        if isinstance(self.role, FleetMember):
            await self.role.join(self.intake.heartbeat)
        for callback in self.on_connect:
            await callback()

    # What a task frees as it moves on.

    def end_download(self, delivery: Delivery) -> None:
        """Free a task's download slot, and have it filled if more tasks are queued."""
        # With nothing queued, a claim would only delay this task. New tasks wake the intake.
        if self.slots.end_download(delivery.ticket) and self.intake.backlog > len(self.slots.held):
            self.intake.refill()

    def release(self, ticket: Ticket) -> None:
        """Let go of a concluded task, and have its place filled."""
        self.slots.drop(ticket)
        self.intake.refill()

    async def _try_case(self, case: Case, message: bytes) -> None:
        if self.proxies:
            await self.proxies.loaded.wait()
        await self.placeholders.try_case(case, PictureTask.from_message(message))

    def _has_idled(self, seconds: float) -> bool:
        idle_seconds = 0 if self.role.is_busy else self.intake.idle_seconds
        return self._idle_signal.may_close(idle_seconds, seconds)

    def _stop(self) -> None:
        if not self.stopping:
            self.stopping = True
            self.in_background(self._cut_short())

    async def _cut_short(self) -> None:
        await asyncio.sleep(SHUTDOWN_GRACE_SECONDS)
        if isinstance(self.role, FleetMember):
            self.role.queue.stop_waiting_for_redis()
        loop = asyncio.get_running_loop()
        stores_until = loop.time() + SHUTDOWN_GRACE_SECONDS
        while True:
            self._crawler.signals.send_catch_log(abandon_downloads)
            # The last downloads get as long again to be written.
            if loop.time() > stores_until:
                for watched in self._stores.values():
                    watched.store.abandon()
            await asyncio.sleep(0.25)


def _start_in(
    running: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]
) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    running.add(task)
    task.add_done_callback(running.discard)
    return task
