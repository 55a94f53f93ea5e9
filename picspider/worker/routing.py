"""Decides each request's route: direct, or through which proxy. Nothing else does."""

import logging
import urllib.request
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from scrapy import Request

from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import Task
from picspider.contract.urls import Url, parse_proxy
from picspider.queues.interface import Queue
from picspider.queues.tickets import Ticket
from picspider.transport.attempt import Route
from picspider.transport.failures import FetchError
from picspider.transport.handler import route_named_in, target_of
from picspider.transport.options import FetchOptions
from picspider.transport.proxy_pool import ProxyPool
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import GivenBack, PutOff

logger = logging.getLogger(__name__)

NO_WORKING_PROXY = "No proxy of PICSPIDER_PROXIES is working; check them and try again."
_RULED_DIRECT = "A site rule has `proxy: 0` for its host, so `proxyInfo` was not used there."


class Need(Enum):
    """Says how much a request needs a proxy."""

    NONE = auto()
    IF_SET = auto()  # by default: it goes direct if there is none
    OUTRIGHT = auto()  # its task or its site's rule says so


class _Asker(NamedTuple):
    """Says whose request it is. A route that held the delivery itself would make a cycle."""

    task: Task | None
    ticket: Ticket | None


class Router:
    """Chooses routes from a request's `meta`, its site's rule, its task and the settings.

    A route through a proxy holds for every hop. A direct one is decided again for each other
    origin that the request leads to, so that no redirect or page escapes a proxy that it needs.
    """

    def __init__(self, config: Config, queue: Queue, pool: ProxyPool | None) -> None:
        self._config = config
        self._queue = queue
        self._pool = pool
        self._environment = urllib.request.getproxies_environment()
        self._has_proxies = bool(pool or self._environment.keys() - {"no"})
        self._has_warned = config.pool_is_direct or self._has_proxies

    def is_proxied(self, task: Task) -> bool:
        """Return whether the task would go through one of the operator's proxies."""
        return self._has_proxies and self._need(_need_of(task), task.target) is not Need.NONE

    def assign(self, delivery: Delivery, request: Request) -> None:
        """Give a task's request its route. Raises GivenBack if it has to wait for a proxy.

        It is called again after the last middleware. One of those may have named a proxy, but
        nothing else that they did to the request changes the route.
        """
        attempt, task = delivery.attempt, delivery.task
        assert task
        if named := route_named_in(request):
            attempt.take(named, is_named=True)
        elif not attempt.route or attempt.is_proxy_named:
            self._choose_for_task(delivery, task, request)
        assert attempt.route
        FetchOptions.of(request).route = attempt.route

    def choose(self, delivery: Delivery | None, url: Url) -> Route | None:
        """Return the route for a task's request to a URL, or None while no pooled proxy works."""
        asker = _Asker(delivery.task, delivery.ticket) if delivery else _Asker(None, None)
        return self._choose(asker, url)

    def choose_for(self, task: Task, url: Url) -> Route | None:
        """Return the same for a task that is in no worker's hands."""
        return self._choose(_Asker(task, None), url)

    def _choose(self, asker: _Asker, url: Url) -> Route | None:
        own = _need_of(asker.task)
        need = self._need(own, url)
        first = self._route(need, asker, url)
        if not first or first.proxy:
            return first
        # A rule that sends one host direct does not waive the task's demand for the others.
        need = own if own is Need.OUTRIGHT else need
        onward = partial(self._onward, need, asker, url, first)
        return Route(only_allowed=first.only_allowed, onward=onward)

    def _choose_for_task(self, delivery: Delivery, task: Task, request: Request) -> None:
        attempt = delivery.attempt
        if request.url.startswith("data:"):
            attempt.take(Route())
            return
        url = task.target if task.target.host else target_of(request)
        if not (route := self.choose(delivery, url)):
            assert self._pool
            if delivery.is_awaited or self._pool.is_given_up:
                raise TaskError(Reason.PROXY, NO_WORKING_PROXY)
            raise GivenBack(PutOff("no_proxy", park=True, free=True))
        is_tasks_own = bool(task.proxy_info or task.spiders_proxy)
        attempt.take(route, is_pooled=bool(self._pool) and not is_tasks_own)
        if task.proxy_info and not route.proxy and _RULED_DIRECT not in task.warnings:
            task.warnings.append(_RULED_DIRECT)

    def _onward(self, need: Need, asker: _Asker, home: Url, first: Route, url: Url) -> Route:
        if url.origin == home.origin:
            return first
        if not (route := self._route(self._need(need, url), asker, url)):
            raise FetchError(Reason.PROXY, NO_WORKING_PROXY, reached_site=False)
        return route

    def _need(self, own: Need, url: Url) -> Need:
        ruled = self._queue.site_rules.proxy_for(url.host)
        if ruled is None:
            return own
        return Need.OUTRIGHT if ruled else Need.NONE

    def _route(self, need: Need, asker: _Asker, url: Url) -> Route | None:
        task, ticket = asker
        if need is Need.NONE:
            return Route()
        if task and task.spiders_proxy:
            return Route(task.spiders_proxy, trusted=True)
        if task and task.proxy_info:
            return Route(task.proxy_info)
        if not self._pool:
            is_lax = ticket and ticket.is_from_earlier_format
            return self._without_pool(Need.IF_SET if is_lax else need, url)
        if not (proxy := self._pool.pick(avoid=ticket.state.get("last_proxy") if ticket else None)):
            return None
        return Route(proxy, trusted=True, new_connection=self._config.proxy_new_connection)

    def _without_pool(self, need: Need, url: Url) -> Route:
        environment, is_exempt = self._environment, False
        if self._has_proxies:
            address = environment.get("https" if url.is_secure else "http", environment.get("all"))
            is_exempt = urllib.request.proxy_bypass_environment(url.host, environment)  # type: ignore[attr-defined]
            if address and not is_exempt:
                try:
                    return Route(parse_proxy(address), trusted=True)
                except ValueError as error:
                    detail = f"The environment's proxy is wrong: {error}."
                    raise TaskError(Reason.PROXY, detail) from None
        if self._config.proxy_required:
            raise TaskError(
                Reason.PROXY,
                "The task asks for a proxy and PICSPIDER_PROXY_REQUIRED is on, but there is none; "
                "set PICSPIDER_PROXIES, or send `proxy: 0`.",
            )
        if need is Need.OUTRIGHT:
            return Route(only_allowed=not (is_exempt or self._config.pool_is_direct))
        if not self._has_warned:
            self._has_warned = True
            logger.info("Tasks with no `proxy` go direct, because PICSPIDER_PROXIES is not set.")
        return Route()


def _need_of(task: Task | None) -> Need:
    if not (task and task.proxy):
        return Need.NONE
    return Need.OUTRIGHT if "proxy" in task.model_fields_set else Need.IF_SET
