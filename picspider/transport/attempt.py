"""Defines one attempt at a request: its route, its limits, and one deadline over all its hops."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from picspider.contract.outcomes import TaskError
from picspider.contract.urls import Proxy, Url
from picspider.transport.budget import ByteReservation
from picspider.transport.failures import too_large
from picspider.transport.signals import TransferSignals

_MAX_CONNECT_SECONDS = 10


class Route(NamedTuple):
    """Names the way to a site: direct, or through a proxy."""

    proxy: Proxy | None = None
    trusted: bool = False  # the operator named the proxy, so the guard does not apply to it
    new_connection: bool = False
    only_allowed: bool = False  # a proxy was demanded and there is none, so no public address
    onward: "Callable[[Url], Route] | None" = None  # decides each hop of a direct route

    def to(self, url: Url) -> "Route":
        """Return the route of one hop. Raises TaskError if it has none."""
        return self.onward(url) if self.onward else self


DIRECT = Route()


@dataclass(slots=True)
class Detours:
    """Notes where the hops of a direct attempt did not go direct."""

    proxy: Proxy | None = None  # the latest that carried one
    refused_hosts: set[str] = field(default_factory=set)  # for lack of a proxy


@dataclass(slots=True, eq=False, kw_only=True)
class Attempt:
    """Tracks one try at a request, with its limits and its deadline."""

    route: Route
    seconds: float
    max_size: int
    deadline: asyncio.Timeout
    allowance: ByteReservation | None = None
    http_code: int = 0  # of the latest response whose headers have come
    received: int = 0  # bytes; `max_size` bounds all of an attempt's responses together
    stalled: TaskError | None = None  # what a time-out would mean now, if not a slow site
    abandoned: bool = False
    may_be_extended: bool = False  # if the worker's own load is what slows it
    signals: TransferSignals | None = None
    detours: Detours | None = None

    @property
    def connect_seconds(self) -> float:
        # Just inside the deadline, so that a failure to connect is always known as one.
        return min(_MAX_CONNECT_SECONDS, self.seconds * 0.95)

    @property
    def seconds_left(self) -> float:
        when = self.deadline.when()
        return self.seconds if when is None else when - asyncio.get_running_loop().time()

    def note_detour(self) -> Detours:
        """Return the attempt's detours, for the caller to add one."""
        self.detours = self.detours or Detours()
        return self.detours

    def receive(self, size: int) -> None:
        """Count some bytes of the body, and raise TaskError if they pass the size limit."""
        self.received += size
        if self.received > self.max_size:
            raise too_large(self.max_size, http_code=self.http_code)

    async def off_the_clock(self, wait: Awaitable[object]) -> None:
        """Wait for something of our own, which is no fault of the site's."""
        left = self.seconds_left
        self.end_in(None)
        await wait
        self.end_in(left)

    def abandon(self) -> None:
        """End the attempt now, because its worker is stopping."""
        self.end_in(0)
        self.abandoned = True

    def end_in(self, seconds: float | None) -> None:
        """Move its deadline, unless that has passed. None is never."""
        if not (self.abandoned or self.deadline.expired()):
            now = asyncio.get_running_loop().time()
            self.deadline.reschedule(None if seconds is None else now + seconds)
