"""Applies the `proxy` toggle of each task or site, and tells the pool how its proxies are doing."""

import logging
import urllib.request

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import Task
from picspider.contract.urls import Proxy, parse_proxy
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.attempt import DIRECT, Route
from picspider.transport.failures import FetchError, ProxyFault
from picspider.transport.options import FetchOptions
from picspider.transport.proxy_pool import ProxyPool
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import PutOff

logger = logging.getLogger(__name__)

# When working proxies keep failing on one task, the fault is more likely its site's.
_MAX_PROXIES_BLAMED = 3
_AMBIGUOUS = (Reason.TIMEOUT, Reason.CONNECTION, Reason.BAD_RESPONSE, Reason.CUT_OFF)


class ProxyMiddleware(WorkerMiddleware):
    """Chooses each task's proxy, and rests those that fail."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._pool = self.worker.proxies
        self._environment = urllib.request.getproxies_environment()
        self._has_warned = False

    async def process_request(self, request: Request) -> Request | None:
        delivery = delivery_of(request)
        if not (delivery and delivery.task and delivery.task.target.host and delivery.wants_proxy):
            return None
        if delivery.task.proxy_info:
            route = Route(delivery.task.proxy_info)
        elif self._pool:
            if not (proxy := await self._from_pool(self._pool, delivery)):
                return delivery.put_off(request, PutOff("no_proxy", park=True, free=True))
            route = Route(proxy, trusted=True, new_connection=self.config.proxy_new_connection)
            delivery.pooled_proxy = proxy
        else:
            route = self._from_environment(delivery.task)
        request.meta.pop("route", None)
        FetchOptions.of(request).route = route
        delivery.proxy_used = str(route.proxy) if route.proxy else None
        return None

    def process_response(self, request: Request, response: Response) -> Response:
        if self._pool and (delivery := delivery_of(request)) and delivery.pooled_proxy:
            self._pool.credit(delivery.pooled_proxy)
        return response

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        delivery, pool = delivery_of(request), self._pool
        if not (delivery and delivery.pooled_proxy and pool and isinstance(exception, FetchError)):
            return None
        proxy, state = delivery.pooled_proxy, delivery.ticket.state
        if not isinstance(exception, ProxyFault):
            if self.worker.stopping or exception.reason not in _AMBIGUOUS:
                return None
            if await pool.is_alive(proxy, since=delivery.began):
                return None
            exception = ProxyFault(proxy, "stopped answering")
        blamed = state.get("proxies_blamed", 0)
        if blamed >= _MAX_PROXIES_BLAMED:
            return None
        state["proxies_blamed"] = blamed + pool.rest(proxy, exception.detail)
        return delivery.put_off(request, PutOff("proxy_down", free=True))

    async def _from_pool(self, pool: ProxyPool, delivery: Delivery) -> Proxy | None:
        """None if the task is to wait for one."""
        await pool.loaded.wait()
        proxy = pool.pick(avoid=delivery.ticket.state.get("last_proxy"))
        if not proxy and (delivery.is_awaited or pool.is_given_up):
            raise TaskError(
                Reason.PROXY, "No proxy of PICSPIDER_PROXIES is working; check them and try again."
            )
        return proxy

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
