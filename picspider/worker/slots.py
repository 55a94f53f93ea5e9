"""Counts how many more tasks a worker can start, in all and for each host."""

import time
from collections import Counter
from collections.abc import Mapping

from picspider.config import Config
from picspider.queues.interface import Capacity
from picspider.queues.tickets import Ticket

# While it is slowed for 429s, a host's concurrency is halved. This many answers earn a slot back.
_ANSWERS_PER_SLOT = 20
_THROTTLE_SECONDS = 120
# Downloads go on while earlier ones are decoded and flushed, until this many wait for that.
_MOST_BEHIND = 512


class DownloadSlots:
    """Counts a worker's tasks. One has a slot until its response is in, and is held longer."""

    def __init__(self, config: Config) -> None:
        self._total = config.concurrency
        self._per_host = config.host_concurrency
        self._kept_for_fast_lane = min(max(1, self._total // 8), self._total - 1)
        self._most_behind = min(self._total, _MOST_BEHIND)
        self.held: dict[str, Ticket] = {}
        self._held_backlog = 0
        self._suspects: dict[str, int] = {}  # task id -> the size of its group
        self._downloading: dict[str, tuple[str, str]] = {}  # task id -> its host and batch
        self._busy: Counter[str] = Counter()
        self._busy_fast: Counter[str] = Counter()
        self._busy_batches: Counter[str] = Counter()
        self._throttled: dict[str, tuple[float, float]] = {}  # host -> (slots, until when)

    @property
    def downloading(self) -> int:
        return len(self._downloading)

    @property
    def is_behind(self) -> bool:
        """Return whether so many downloads await their pipelines that no more should start."""
        return len(self.held) - len(self._downloading) >= self._most_behind

    @property
    def is_at_the_ceiling(self) -> bool:
        return len(self._downloading) >= self._total - self._kept_for_fast_lane

    @property
    def busy(self) -> Mapping[str, int]:
        """Return the number of downloads for each host."""
        return self._busy

    def start_side_request(self, host: str) -> None:
        """Count a request that is no task's own against its host."""
        self._busy[host] += 1

    def end_side_request(self, host: str) -> None:
        """Free the host's slot that a side request held."""
        _count_down(self._busy, host)

    def take(self, ticket: Ticket) -> None:
        """Hold a claimed task, and give it a slot of the worker's and of its host's."""
        host, batch = ticket.state["host"], ticket.state.get("batch", "")
        self.held[ticket.task_id] = ticket
        self._downloading[ticket.task_id] = host, batch
        self._busy[host] += 1
        self._busy_batches[batch] += 1
        if "group" in ticket.state:
            self._suspects[ticket.task_id] = ticket.state["group"]
        if "fast" in ticket.state:
            self._busy_fast[host] += 1
        else:
            self._held_backlog += 1

    def end_download(self, ticket: Ticket) -> bool:
        """Free a task's download slot, and return False if its download had ended before."""
        if ticket.task_id not in self._downloading:
            return False
        host, batch = self._downloading.pop(ticket.task_id)
        _count_down(self._busy, host)
        _count_down(self._busy_batches, batch)
        if "fast" in ticket.state:
            _count_down(self._busy_fast, host)
        if host in self._throttled:
            slots, until = self._throttled[host]
            self._throttled[host] = (slots + 1 / _ANSWERS_PER_SLOT, until)
        return True

    def drop(self, ticket: Ticket) -> None:
        """Let go of a concluded task, and of any slot that it still has."""
        self.end_download(ticket)
        del self.held[ticket.task_id]
        self._suspects.pop(ticket.task_id, None)
        self._held_backlog -= "fast" not in ticket.state

    def throttle(self, host: str) -> None:
        """Halve a host's slots for a while."""
        # This is for a site that limits connections rather than requests, and against bursts.
        slots = self._throttled[host][0] if host in self._throttled else self._per_host
        self._throttled[host] = (max(1, slots / 2), time.monotonic() + _THROTTLE_SECONDS)

    def room(self, *, most_backlog: int, has_proxies: bool) -> Capacity:
        """Return what could start now. `most_backlog` does not hold for waiting callers."""
        free = self._total - len(self._downloading)
        free = min(free, self._total + self._most_behind - len(self.held))
        busy = dict(self._busy)
        for host, (slots, until) in list(self._throttled.items()):
            if slots >= self._per_host or until < time.monotonic():
                del self._throttled[host]
            else:
                busy[host] = busy.get(host, 0) + self._per_host - int(slots)
        return Capacity(
            fast=free,
            backlog=0 if self.is_behind else min(free - self._kept_for_fast_lane, most_backlog),
            busy=busy,
            busy_fast=self._busy_fast,
            holds_backlog=self._held_backlog > 0,
            has_proxies=has_proxies,
            suspects=len(self._suspects),
            group=min(self._suspects.values(), default=0),
            downloading=self._busy,
            busy_batches=self._busy_batches,
        )


def _count_down(counts: Counter[str], name: str) -> None:
    counts[name] -= 1
    if not counts[name]:
        del counts[name]
