"""Applies each task's `proxy` toggle, and tells the pool how its proxies are doing."""

import logging
import time
import urllib.request

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import Task
from picspider.contract.urls import Proxy, parse_proxy
from picspider.middlewares.base import WorkerMiddleware, job_of
from picspider.transport.attempt import DIRECT, Route
from picspider.transport.failures import FetchError, ProxyFault
from picspider.transport.proxy_pool import ProxyPool
from picspider.worker.job import Job, PutOff

logger = logging.getLogger(__name__)

# When working proxies keep failing on one task, the fault is more likely its site's.
_MAX_PROXIES_BLAMED = 3
_AMBIGUOUS = (Reason.TIMEOUT, Reason.CONNECTION, Reason.BAD_RESPONSE, Reason.CUT_OFF)


class ProxyMiddleware(WorkerMiddleware):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._pool = self.worker.proxies
        self._environment = urllib.request.getproxies_environment()
        self._has_warned = False

    async def process_request(self, request: Request) -> None:
        job = job_of(request)
        if not job or not job.task or not job.task.proxy:
            return
        if job.task.proxy_info:
            route = Route(job.task.proxy_info)
        elif self._pool:
            proxy = await self._from_pool(self._pool, job)
            route = Route(proxy, trusted=True, new_connection=self.config.proxy_new_connection)
            request.meta["pooled"] = (proxy, time.monotonic())
        else:
            route = self._from_environment(job.task)
        request.meta["route"] = route
        job.proxy_used = str(route.proxy) if route.proxy else None

    def process_response(self, request: Request, response: Response) -> Response:
        if self._pool and "pooled" in request.meta:
            self._pool.credit(request.meta["pooled"][0])
            request.meta["banned"] = response.status in self.config.proxy_ban_statuses
        return response

    async def process_exception(self, request: Request, exception: Exception) -> None:
        job, pool = job_of(request), self._pool
        if not (job and pool and "pooled" in request.meta and isinstance(exception, FetchError)):
            return
        proxy, since = request.meta["pooled"]
        if not isinstance(exception, ProxyFault):
            if self.worker.stopping or exception.reason not in _AMBIGUOUS:
                return
            if await pool.is_alive(proxy, since=since):
                return
            exception = ProxyFault(proxy, "stopped answering")
        blamed = job.ticket.state.get("proxies_blamed", 0)
        if blamed < _MAX_PROXIES_BLAMED:
            job.ticket.state["proxies_blamed"] = blamed + pool.rest(proxy, exception.detail)
            raise PutOff(free=True)

    async def _from_pool(self, pool: ProxyPool, job: Job) -> Proxy:
        await pool.loaded.wait()
        if proxy := pool.pick(avoid=job.ticket.state.get("last_proxy")):
            return proxy
        if job.is_awaited or pool.is_given_up:
            raise TaskError(
                Reason.PROXY, "No proxy of PICSPIDER_PROXIES is working; check them and try again."
            )
        raise PutOff(park=True, free=True)

    def _from_environment(self, task: Task) -> Route:
        url = task.target
        address = self._environment.get(url.href.partition(":")[0]) or self._environment.get("all")
        bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
        if address and not bypass(url.host, self._environment):
            try:
                return Route(parse_proxy(address), trusted=True)
            except ValueError as error:
                raise TaskError(
                    Reason.PROXY, f"The environment's proxy is wrong: {error}."
                ) from None
        if self.config.proxy_required:
            raise TaskError(
                Reason.PROXY,
                "The task asks for a proxy and PICSPIDER_PROXY_REQUIRED is on, but there is none; "
                "set PICSPIDER_PROXIES, or send `proxy: 0`.",
            )
        if not (address or self._has_warned):
            self._has_warned = True
            logger.warning("Tasks with `proxy: 1` go direct, because PICSPIDER_PROXIES is not set.")
        return DIRECT
