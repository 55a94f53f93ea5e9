"""Fetches what added components request beside the tasks, as Scrapy's ImagesPipeline does.

They pass no queue, so they get their route here, and wait here for their site's limits.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from weakref import WeakValueDictionary

from scrapy import Request

from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import Task
from picspider.contract.urls import Url
from picspider.queues.interface import Queue
from picspider.transport.attempt import Route
from picspider.transport.handler import route_named_in, target_of
from picspider.transport.options import UNDECIDED, FetchOptions
from picspider.transport.proxy_pool import ProxyPool
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import GivenBack, PutOff
from picspider.worker.routing import NO_WORKING_PROXY, Router
from picspider.worker.slots import DownloadSlots

# In a request's `meta`: the delivery on whose behalf it is made, or None.
MADE_FOR = "picspider_made_for"
# In the `meta` of a request for a made-up address: the task whose route it takes.
PROBE_FOR = "picspider_probe_for"

_PROXY_POLL_SECONDS = 0.25
_EXCUSE_EVERY_SECONDS = 0.25

_page_in_pipelines: ContextVar[Delivery | None] = ContextVar("page_in_pipelines", default=None)


def task_behind(request: Request) -> Task | None:
    """Return the task that a request is, or is made for, if that is known."""
    delivery = request.meta.get("job") or request.meta.get(MADE_FOR) or _page_in_pipelines.get()
    task: Task | None = request.meta.get(PROBE_FOR) or (delivery.task if delivery else None)
    return task


class SideRequests:
    """Routes the requests that are no task's own, and holds each until its site has room."""

    def __init__(
        self,
        *,
        config: Config,
        queue: Queue,
        slots: DownloadSlots,
        router: Router,
        pool: ProxyPool | None,
        on_free_slot: Callable[[], None],
        is_stopping: Callable[[], bool],
    ) -> None:
        self._queue = queue
        self._config = config
        self._slots = slots
        self._router = router
        self._pool = pool
        self._on_free_slot = on_free_slot
        self._is_stopping = is_stopping
        self._lines: WeakValueDictionary[tuple[str, bool], asyncio.Lock] = WeakValueDictionary()
        self._asking = asyncio.Lock()
        self._pages: set[Delivery] = set()
        self._last_excuse = 0.0
        self._was_cut_short = False

    @contextmanager
    def for_items_of(self, page: Delivery) -> Iterator[None]:
        """Treat the requests that pipelines make meanwhile as made for this page."""
        token = _page_in_pipelines.set(page)
        self._pages.add(page)
        try:
            yield
        finally:
            self._pages.discard(page)
            _page_in_pipelines.reset(token)
            # A pipeline takes a request that the stop cut short for a failure, and goes on.
            if self._was_cut_short:
                raise GivenBack(PutOff("stopping", free=True))

    @asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[None]:
        """Wait until the request may be sent, and hold its slot while it is."""
        options = FetchOptions.of(request)
        if delivery := request.meta.get("job"):
            self._router.assign(delivery, request)
        if PROBE_FOR in request.meta:
            async with self._slot_for_probe(target_of(request).host):
                options.route = route_named_in(request) or self.route_of_probe(request)
                yield
            return
        # robots.txt comes with the route of its task, which has had its turn.
        has_route = options.route is not UNDECIDED and MADE_FOR not in request.meta
        if delivery or has_route or not request.url.startswith("http"):
            yield
            return
        page = _page_in_pipelines.get()
        page = page if page in self._pages else None
        url, made_for = target_of(request), request.meta.setdefault(MADE_FOR, page)
        has_slot = False
        try:
            # Any other may be a middleware's, whose task holds the slot that it would wait for.
            await self._wait_for_turn(url.host, needs_slot=page is not None)
            has_slot = True
            options.route = route_named_in(request) or await self._route(made_for, url)
            yield
        except Exception:
            self._was_cut_short |= self._is_stopping()
            raise
        finally:
            if has_slot:
                self._slots.end_side_request(url.host)
                self._on_free_slot()

    def route_of_probe(self, request: Request) -> Route:
        """Return the route that a probe's task would take to it. Raises TaskError."""
        if not (route := self._router.choose_for(request.meta[PROBE_FOR], target_of(request))):
            raise TaskError(Reason.PROXY, NO_WORKING_PROXY)
        return route

    @asynccontextmanager
    async def _slot_for_probe(self, host: str) -> AsyncIterator[None]:
        # It counts before it has its slot, or the host's backlog would take each that came free.
        self._slots.start_side_request(host)
        try:
            while seconds := await self._queue.take_turn(
                host, Counter(self._slots.busy) - Counter([host]), needs_slot=True
            ):
                await self._sleep(seconds)
            yield
        finally:
            self._slots.end_side_request(host)
            self._on_free_slot()

    async def _route(self, made_for: Delivery | None, url: Url) -> Route:
        if made_for and made_for.attempt.is_proxy_named and made_for.attempt.route:
            return made_for.attempt.route
        while not (route := self._router.choose(made_for, url)):
            if self._pool and self._pool.is_given_up:
                raise TaskError(Reason.PROXY, NO_WORKING_PROXY)
            await self._sleep(_PROXY_POLL_SECONDS)
        return route

    async def _wait_for_turn(self, host: str, *, needs_slot: bool) -> None:
        # Only the first in a host's line asks the queue.
        async with self._lines.setdefault((host, needs_slot), asyncio.Lock()):
            while seconds := await self._take_turn(host, needs_slot=needs_slot):
                await self._sleep(seconds)

    async def _take_turn(self, host: str, *, needs_slot: bool) -> float:
        """Take a slot and return 0, or return how long to wait before asking again."""
        # One at a time, since hosts may share a rule, and each answer changes the count.
        async with self._asking:
            seconds = await self._queue.take_turn(host, self._slots.busy, needs_slot=needs_slot)
            if not seconds:
                self._slots.start_side_request(host)
        return seconds

    async def _sleep(self, seconds: float) -> None:
        if self._is_stopping():
            raise TaskError(Reason.INTERNAL, "The worker stopped before the request's turn came.")
        if time.monotonic() - self._last_excuse > _EXCUSE_EVERY_SECONDS:
            self._last_excuse = time.monotonic()
            # Pages that share a picture wait for one request, so none of them is stuck.
            for page in self._pages:
                page.allow(self._config.stall_seconds + seconds)
        await asyncio.sleep(seconds)
