"""Asks the router for each task's route, and tells the pool how its proxies are doing."""

from collections.abc import Awaitable

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.outcomes import Reason
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.failures import FetchError, ProxyFault
from picspider.transport.options import FetchOptions
from picspider.transport.proxy_pool import ProxyPool
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import GivenBack, PutOff

# When working proxies keep failing on one task, the fault is more likely its site's.
_MAX_PROXIES_BLAMED = 3
_AMBIGUOUS = (Reason.TIMEOUT, Reason.CONNECTION, Reason.BAD_RESPONSE, Reason.CUT_OFF)
_HOSTS_NAMED = 5


class ProxyMiddleware(WorkerMiddleware):
    """Gives each task's request its route, and rests the proxies that fail."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._pool = self.worker.proxies

    def process_request(self, request: Request) -> Request | Awaitable[Request | None] | None:
        """Choose the task's route, once the pool of proxies has been read."""
        delivery = delivery_of(request)
        if not (delivery and delivery.task):
            return None
        pool = self._pool
        if pool and not pool.loaded.is_set() and self.worker.router.is_proxied(delivery.task):
            return self._assign_once_loaded(pool, delivery, request)
        return self._assign(delivery, request)

    def process_response(self, request: Request, response: Response) -> Response:
        """Note that the proxy works."""
        if not (delivery := delivery_of(request)):
            return response
        _note_other_hops(delivery, request)
        if self._pool and delivery.attempt.pooled_proxy:
            self._pool.credit(delivery.attempt.pooled_proxy)
        return response

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        """Rest a proxy that is at fault, and put the task off without spending an attempt."""
        if not ((delivery := delivery_of(request)) and isinstance(exception, FetchError)):
            return None
        _note_other_hops(delivery, request)
        pool, proxy, state = self._pool, delivery.attempt.pooled_proxy, delivery.ticket.state
        if not (pool and proxy):
            return None
        if not isinstance(exception, ProxyFault):
            if self.worker.stopping or exception.reason not in _AMBIGUOUS:
                return None
            if await pool.is_alive(proxy, since=delivery.attempt.began):
                return None
            exception = ProxyFault(proxy, "stopped answering")
        blamed = state.get("proxies_blamed", 0)
        if blamed >= _MAX_PROXIES_BLAMED:
            return None
        state["proxies_blamed"] = blamed + pool.rest(proxy, exception.detail)
        return delivery.put_off(request, PutOff("proxy_down", free=True))

    async def _assign_once_loaded(
        self, pool: ProxyPool, delivery: Delivery, request: Request
    ) -> Request | None:
        await pool.loaded.wait()
        return self._assign(delivery, request)

    def _assign(self, delivery: Delivery, request: Request) -> Request | None:
        try:
            self.worker.router.assign(delivery, request)
        except GivenBack as given_back:
            return delivery.put_off(request, given_back.terms)
        return None


def _note_other_hops(delivery: Delivery, request: Request) -> None:
    """Put in the record what became of a direct request's redirects and of its page's requests."""
    if not (detours := FetchOptions.of(request).detours):
        return
    if detours.proxy:
        delivery.attempt.proxy_used = str(detours.proxy)
    if detours.refused_hosts and delivery.task:
        hosts = ", ".join(sorted(detours.refused_hosts)[:_HOSTS_NAMED])
        delivery.task.warnings.append(
            f"The page's requests to {hosts} were not sent: they need a proxy, and none is set."
        )
