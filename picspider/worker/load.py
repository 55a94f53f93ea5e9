"""Measures a worker's load, and holds its downloads to what it can carry."""

import asyncio
import math
import time
from collections.abc import Callable

import psutil

from picspider.config import Config
from picspider.contract.outcomes import Reason
from picspider.transport.failures import FetchError
from picspider.transport.traffic import Traffic
from picspider.worker.concurrency import DownloadLimit, Reading
from picspider.worker.slots import DownloadSlots

_SAMPLE_SECONDS = 0.25
_BUSY_FRACTION = 0.4
# A body is too slow if it takes this long, or this share of the time-out.
_SLOW_SECONDS, _SLOW_FRACTION = 1.5, 1 / 6
_LATELY_SECONDS = 3


class LoadMeter:
    """Tells whether a worker is busy, and so would gain by doing things in groups."""

    def __init__(self) -> None:
        self._sampled_at, self._cpu = time.monotonic(), time.thread_time()
        self._is_busy = False

    @property
    def is_busy(self) -> bool:
        """Return whether the event loop has lately been using a large part of a core."""
        now = time.monotonic()
        if now - self._sampled_at >= _SAMPLE_SECONDS:
            cpu = time.thread_time()
            self._is_busy = cpu - self._cpu > (now - self._sampled_at) * _BUSY_FRACTION
            self._sampled_at, self._cpu = now, cpu
        return self._is_busy


class LoadControl:
    """Says how many more downloads may start, what limits them, and which failures that caused."""

    def __init__(
        self, config: Config, traffic: Traffic, slots: DownloadSlots, wake: Callable[[], None]
    ) -> None:
        self._traffic = traffic
        self._slots = slots
        self._wake = wake
        self._limit = DownloadLimit(config.concurrency, psutil.cpu_count() or 1)
        self._slow_seconds = min(_SLOW_SECONDS, config.timeout * _SLOW_FRACTION)
        self._was_reached = False
        self._reached_at = self._lookups_waited_at = -math.inf
        self._busiest_host = ""

    @property
    def room(self) -> int:
        """Return how many more downloads may start now."""
        lookups = self._traffic.lookups
        for_the_link = self._limit.value - self._slots.downloading + len(self._traffic.quiet)
        for_the_resolver = math.ceil(2 * lookups.size) - lookups.waiting
        self._was_reached |= for_the_link <= 0
        return min(for_the_link, for_the_resolver)

    def caused(self, failure: FetchError, began: float) -> bool:
        """Return whether the worker's own load may have failed an attempt that began then."""
        overloaded_at = max(self._limit.link_full_at, self._limit.cpu_overloaded_at)
        if failure.reason is Reason.DNS and not failure.is_unknown_name:
            return max(overloaded_at, self._traffic.lookups.overloaded_at) >= began
        return failure.reason in (Reason.TIMEOUT, Reason.CUT_OFF) and overloaded_at >= began

    def bottleneck(self, backlog: int) -> str:
        """Return what keeps the worker from going faster, or "" if it has nothing more to start."""
        since, slots = time.monotonic() - _LATELY_SECONDS, self._slots
        if self._limit.link_full_at > max(since, self._limit.cpu_busy_at):
            return "the link"
        if self._limit.cpu_busy_at > since or slots.is_behind:
            return "the CPU"
        if backlog <= len(slots.held):
            return ""
        if self._lookups_waited_at > since:
            return "the resolver"
        if slots.is_at_the_ceiling:
            return "--concurrency"
        if self._reached_at > since:
            return "the link"
        if slots.busy:
            self._busiest_host = max(slots.busy, key=slots.busy.__getitem__)
        return self._busiest_host and f"one host, {self._busiest_host}"

    async def keep_adjusting(self) -> None:
        """Measure and adjust until cancelled."""
        traffic, limit, now = self._traffic, self._limit, time.monotonic()
        while True:
            await asyncio.sleep(_SAMPLE_SECONDS)
            before, now, room = now, time.monotonic(), self.room
            if not traffic.attempts and room > 0:
                continue
            if traffic.lookups.waiting:
                self._lookups_waited_at = now
            reading = Reading(
                now=now,
                transfers=traffic.survey(now - before, self._slow_seconds),
                machine_bytes=_bytes_received(),
                lag=now - before - _SAMPLE_SECONDS,
                wants_more=self._was_reached and not traffic.lookups.waiting,
            )
            limit.adjust(reading)
            self._reached_at = now if self._was_reached else self._reached_at
            self._was_reached = False
            if max(limit.link_overloaded_at, limit.cpu_overloaded_at) > now - _LATELY_SECONDS:
                traffic.extend_deadlines()
            if self.room > max(room, 0) or traffic.lookups.waiting:
                self._wake()


def _bytes_received() -> int:
    devices = psutil.net_io_counters(nowrap=False)
    return devices.bytes_recv if devices else 0
