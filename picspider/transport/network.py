"""Finds out whether it is this machine's resolver or uplink that is down, rather than a site."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import LRUCache

from picspider.concurrency.cancelling import cancel_all
from picspider.concurrency.grouping import Grouper
from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url
from picspider.transport.failures import FetchError, is_answer_of_resolver
from picspider.transport.sessions import ConnectionPools

logger = logging.getLogger(__name__)

_GATHER_SECONDS = 0.1
_CHECK_SECONDS = 2
_CHECK_AGAIN_SECONDS = 1
# A lookup is shared by all who want it, and one that began in an outage may fail this much later.
_STALE_LOOKUP_SECONDS = 15
# Reserved for examples, so it is nobody's site; and no cache can know a random name below it.
_CONTROL_DOMAIN = "example.com"
_WITNESSES = 4
# How many hosts must be lost together, and how lately they must have answered. A refusal is a
# packet, so it takes more to show that refusals come from a firewall on the way out.
_SILENT_WITNESSES, _SILENT_SECONDS = 2, 300
_REFUSING_WITNESSES, _REFUSING_SECONDS = 3, 3


class NetworkOutage(NamedTuple):
    """Says what is down, and since when."""

    part: str  # `resolver` or `uplink`
    since: float

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since


class _Failure(NamedTuple):
    url: Url
    reason: Reason
    is_refusal: bool
    has_no_route: bool
    time: float


class NetworkMonitor:
    """Asks, when a connection can't be made, whether any other can."""

    def __init__(self, config: Config, on_change: Callable[[], None]) -> None:
        self._config = config
        self._on_change = on_change
        self._pools: ConnectionPools | None = None
        self._witnesses: LRUCache[str, tuple[Url, float]] = LRUCache(_WITNESSES)
        self._last_answer = 0.0
        self._checks = Grouper(self._check_all)
        self._watcher: asyncio.Task[None] | None = None
        self._excused_before = 0.0
        self.outage: NetworkOutage | None = None

    @property
    def is_given_up(self) -> bool:
        patience = self._config.host_patience_seconds
        return self.outage is not None and self.outage.seconds > patience

    def note_answer(self, url: Url) -> None:
        """Note that a site has answered, which shows that the network works."""
        self._last_answer = time.monotonic()
        self._witnesses[url.origin] = (url, self._last_answer)

    async def is_at_fault(self, error: FetchError, url: Url, began: float) -> bool:
        """Return whether this worker's own network is why a direct attempt made no connection."""
        if error.is_unknown_name:
            return False
        if began < self._excused_before:
            return True
        failure = _Failure(
            url=url,
            reason=error.reason,
            is_refusal=error.is_refusal,
            has_no_route=error.has_no_route,
            time=time.monotonic(),
        )
        return await self._checks.submit(failure) or began < self._excused_before

    async def close(self) -> None:
        """Stop watching the network, and close the connections that it used."""
        await cancel_all([self._watcher] if self._watcher else [])
        if self._pools:
            await self._pools.close()

    async def _check_all(self, failures: list[_Failure]) -> list[bool]:
        # On a busy worker another host's answer comes meanwhile, which saves asking.
        await asyncio.sleep(_GATHER_SECONDS)
        if not self.outage and (part := await self._diagnose(failures)):
            self.outage = NetworkOutage(part, failures[0].time)
            logger.warning("The %s is down; tasks wait for it.", part)
            self._watcher = asyncio.create_task(self._watch(failures))
            self._on_change()
        part = self.outage.part if self.outage else ""
        # A host that refuses was found, whatever is wrong with the resolver.
        return [part == "uplink" or (bool(part) and not one.is_refusal) for one in failures]

    async def _watch(self, failures: list[_Failure]) -> None:
        while part := await self._diagnose(failures):
            self.outage = NetworkOutage(part, failures[0].time)
            await asyncio.sleep(_CHECK_AGAIN_SECONDS)
        assert self.outage
        logger.info("The %s is back.", self.outage.part)
        stale = _STALE_LOOKUP_SECONDS if self.outage.part == "resolver" else 0
        self.outage, self._excused_before = None, time.monotonic() + stale
        self._on_change()

    async def _diagnose(self, failures: list[_Failure]) -> str:
        looked_up = [one for one in failures if not (one.is_refusal or _is_address(one.url))]
        if looked_up and not await self._resolver_works(looked_up[-1].url):
            return "resolver"
        connecting = [one for one in failures if one.reason is not Reason.DNS]
        return "uplink" if connecting and not await self._uplink_works(connecting) else ""

    async def _resolver_works(self, failed: Url) -> bool:
        label = uuid.uuid4().hex[:12]
        # An intranet's resolver may know nothing of the world, so its own names are asked for too.
        known = [url.hostname for url, _ in self._witnesses.values() if not _is_address(url)]
        names = [f"{label}.{domain.rstrip('.')}." for domain in (_CONTROL_DOMAIN, *known[-1:])]
        return await _any_of(map(self._is_answered, [*names, failed.hostname]))

    async def _uplink_works(self, failures: list[_Failure]) -> bool:
        if self._last_answer > failures[-1].time:
            return True
        all_refused = all(one.is_refusal for one in failures)
        needed, seconds = (
            (_REFUSING_WITNESSES, _REFUSING_SECONDS)
            if all_refused
            else (_SILENT_WITNESSES, _SILENT_SECONDS)
        )
        since = failures[0].time - seconds
        witnesses = [url for url, answered in self._witnesses.values() if answered > since]
        # This machine's own word that it has no route needs no witness.
        has_no_route = any(one.has_no_route for one in failures)
        if not has_no_route and await self._count_machines(witnesses, needed) < needed:
            return True
        lost = [one.url for one in failures[-_WITNESSES:]] if self.outage else []
        return await _any_of(map(self._connects, [*witnesses, *lost]))

    async def _count_machines(self, urls: list[Url], needed: int) -> int:
        """Return on how many different machines some URLs are."""
        # Many names may be one server's, which are then lost together.
        if len(urls) < needed:
            return len(urls)
        machines = set()
        for url in urls:
            address = url.hostname
            with suppress(OSError, TaskError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    address = min(await self._connection_pools().addresses(url.hostname, 0))
            machines.add(address)
        return len(machines)

    async def _is_answered(self, name: str) -> bool:
        try:
            await self._connection_pools().addresses(name, 0, trusted=True)
        except OSError as error:
            return is_answer_of_resolver(error)
        return True

    async def _connects(self, url: Url) -> bool:
        with suppress(OSError, TaskError):
            address, *_ = await self._connection_pools().addresses(url.hostname, url.port)
            _, writer = await asyncio.open_connection(address, url.port)
            writer.close()
            return True
        return False

    def _connection_pools(self) -> ConnectionPools:
        """Return the pools that checks use."""
        # They are its own, so that a check is not queued behind the lookups that are stuck.
        self._pools = self._pools or ConnectionPools(self._config)
        return self._pools


def _is_address(url: Url) -> bool:
    return ":" in url.hostname or url.hostname.replace(".", "").isdigit()


async def _any_of(checks: Iterable[Coroutine[Any, Any, bool]]) -> bool:
    running = [asyncio.create_task(check) for check in checks]
    try:
        with suppress(TimeoutError):
            for check in asyncio.as_completed(running, timeout=_CHECK_SECONDS):
                if await check:
                    return True
        return False
    finally:
        await cancel_all(running)
