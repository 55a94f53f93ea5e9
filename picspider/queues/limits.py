"""Reads the limits that the settings give to hosts, and divides them among a job's workers."""

import math
import sys
from hashlib import md5
from typing import NamedTuple, Self

from picspider.config import Config
from picspider.contract.sites import matches

# One worker can keep up with a rate up to this, so it gets all the rows that the rate covers.
_MOST_FOR_ONE_WORKER = 100


class Rate(NamedTuple):
    """Holds an allowance of requests, and the host or the pattern that it belongs to."""

    name: str
    per_second: float


class Pace(NamedTuple):
    """Holds one worker's part of a rate: a request at each `interval`, in milliseconds."""

    name: str
    interval: float
    # Where machines share the rate, each has its own moment in the interval, by the wall clock.
    moment: float | None = None
    leeway: float = 0  # by which it may miss that


class Sharing(NamedTuple):
    """Says who divides a host's limits: the parts of a job, and the workers of each part."""

    part: int = 1
    parts: int = 1
    spread: int = 0  # the number of parts that each host's rows go to; 0 for all of them
    workers: int = 1  # in this part
    host_workers: int = sys.maxsize  # how many of those may have one host
    connections: int = 0  # of each of those to the host; 0 leaves that to the settings

    def among(self, workers: int, per_host: int | None, config: Config) -> Self:
        """Return it for a part with so many workers. `per_host` is for the whole job."""
        sharing = self._replace(workers=workers)
        if not per_host:
            return sharing
        allowed = per_host // (self.spread or self.parts)
        host_workers = min(allowed, workers)
        if "*" in dict(config.host_rates):  # No host will have more than its rate needs.
            highest = max(per_second for _, per_second in config.host_rates)
            host_workers = min(host_workers, math.ceil(highest / _MOST_FOR_ONE_WORKER))
        return sharing._replace(host_workers=host_workers, connections=allowed // host_workers)

    def group_of(self, host: str, config: Config) -> tuple[str, int]:
        """Return what a host's rows are kept together by, and how many workers may have them."""
        if rate := rate_of(host, config):
            return rate.name, self._workers_for(rate, host)
        return host, self.host_workers

    def pace_of(self, host: str, config: Config) -> Pace | None:
        """Return this worker's part of the rate that covers a host, if one does."""
        if not (rate := rate_of(host, config)):
            return None
        parts, place = self._parts_for(rate, host), self.part - 1
        interval = 1000 / rate.per_second * parts * self._workers_for(rate, host)
        if parts == 1:
            return Pace(rate.name, interval)
        # Hosts differ in their moments, or a worker's would all be due at once.
        start = number_of(rate.name)
        place = (place - start) % self.parts
        moment = (place + start % 997 / 997) * interval / parts
        return Pace(rate.name, interval, moment, leeway=interval / parts / 4)

    def _parts_for(self, rate: Rate, host: str) -> int:
        return self.spread if self.spread and rate.name == host else self.parts

    def _workers_for(self, rate: Rate, host: str) -> int:
        needed = math.ceil(rate.per_second / self._parts_for(rate, host) / _MOST_FOR_ONE_WORKER)
        return min(needed, self.workers, self.host_workers)


def rate_of(host: str, config: Config) -> Rate | None:
    """Return the first rate that covers a host. That of `*` is each host's own."""
    if not host:
        return None
    for pattern, per_second in config.host_rates:
        if matches(pattern, host):
            return Rate(host if pattern == "*" else pattern, per_second)
    return Rate(host, 1 / config.host_delay) if config.host_delay else None


def number_of(host: str) -> int:
    """Return a number for a host that every machine agrees on, and that SQL can work out too."""
    return int.from_bytes(md5(host.encode(), usedforsecurity=False).digest()[:4])
