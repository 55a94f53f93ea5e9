"""Keeps a queue in one worker's memory, which needs no server."""

import asyncio
import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from picspider.config import Config
from picspider.contract.sites import SiteRules
from picspider.queues.health import HostHealth, now_ms
from picspider.queues.host_lines import HostLines
from picspider.queues.interface import Capacity, Claim, Receipt
from picspider.queues.limits import Sharing
from picspider.queues.tickets import Ticket
from picspider.queues.waiting import WaitingHost

# A worker comes back for more as fast as its event loop turns. So one that waits for the network
# soon has every slot filled, and one that is short of CPU does not pile up bodies in memory.
_STARTED_AT_ONCE = 32
_LOOK_AGAIN_MS, _SLOT_AGAIN_SECONDS = 1000, 0.02


class MemoryQueue:
    """Holds tasks for one worker. `sharing` says which part of each host's rate is its own.

    It implements `interface.Queue`, which describes its methods.
    """

    def __init__(self, config: Config, sharing: Sharing) -> None:
        self.hosts = HostHealth(config, self._note_answer)
        self.site_rules = SiteRules({})
        self.unfinished = 0
        self._config = config
        self._lines = HostLines(config, self.hosts, sharing)
        self._delayed: list[tuple[float, str, Ticket]] = []
        self._parked: list[Ticket] = []
        self._suspects: dict[int, deque[Ticket]] = {}  # by how many of them may run at once
        self._wake: Callable[[], None] = lambda: None

    def add(self, tickets: Iterable[Ticket]) -> None:
        """Queue new tasks."""
        queued = math.floor(now_ms())
        for ticket in tickets:
            ticket.state["queued"] = queued
            self.unfinished += 1
            if group := ticket.state.get("group"):
                self._suspects.setdefault(group, deque()).append(ticket)
            else:
                self._lines.add(ticket)

    def waiting_hosts(self) -> list[WaitingHost]:
        """Return the hosts whose tasks are held back, those with the most first."""
        now = now_ms()
        hosts = [
            WaitingHost.of(host, self._lines.length(host), asdict(health), now)
            for host, health in self.hosts.in_trouble.items()
            if health.state and self._lines.length(host)
        ]
        return sorted(hosts, key=lambda one: -one.tasks)

    async def watch(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        await asyncio.Event().wait()

    async def admit(self, claim: Claim, *, has_free_slots: bool, is_idle: bool) -> bool:
        return False

    async def claim(self, room: Capacity) -> Claim:
        self._promote_waiting_tasks(has_proxies=room.has_proxies)
        most, busy = min(room.backlog, _STARTED_AT_ONCE), Counter(room.busy)
        tickets = self._take_suspects(room, busy)
        if tickets is None:
            tickets = self._lines.take(most, busy)
        has_more = len(tickets) == most < room.backlog
        next_turn = min(self._lines.next_turn, self._delayed[0][0] if self._delayed else math.inf)
        wait = 0 if has_more else min(max(next_turn - now_ms(), 1), _LOOK_AGAIN_MS)
        return Claim(
            tickets=tickets,
            next_turn_seconds=wait / 1000,
            unadmitted=0,
            admitted=self.unfinished,
            must_admit=False,
            has_more=has_more,
        )

    async def renew(
        self, holding: Collection[str], report: Mapping[str, Any], *, trust_leases: bool
    ) -> int:
        self.hosts.forget_old_trouble()
        self._lines.forget_past_turns()
        return 0

    async def defer(self, ticket: Ticket, *, delay: float = 0, park: bool = False) -> None:
        if park:
            self._parked.append(ticket)
        elif delay > 0:
            heapq.heappush(self._delayed, (now_ms() + delay * 1000, ticket.task_id, ticket))
        else:
            self._make_ready_again(ticket)

    async def finish(self, receipt: Receipt) -> None:
        self.unfinished -= 1

    async def take_turn(self, host: str, busy: Mapping[str, int], *, needs_slot: bool) -> float:
        if needs_slot and busy.get(host, 0) >= self._config.host_concurrency:
            return _SLOT_AGAIN_SECONDS
        return self._lines.take_rate_turn(host) / 1000

    def _note_answer(self, host: str) -> None:
        self._lines.note_answer(host)
        if host in self.hosts.in_trouble:
            self._wake()

    def _make_ready_again(self, ticket: Ticket) -> None:
        self._lines.add(ticket, goes_first=not ticket.state.get("last"))

    def _promote_waiting_tasks(self, *, has_proxies: bool) -> None:
        now, ready = now_ms(), []
        while self._delayed and self._delayed[0][0] <= now:
            ready.append(heapq.heappop(self._delayed)[2])
        if has_proxies:
            ready += self._parked
            self._parked.clear()
        for ticket in reversed(ready):
            self._make_ready_again(ticket)

    def _take_suspects(self, room: Capacity, busy: Counter[str]) -> list[Ticket] | None:
        """Take tasks that workers have died holding, which run beside no others.

        Return None if there are none, so that the worker may take others.
        """
        if not (group := room.group or min(self._suspects, default=0)):
            return None
        line, taken = self._suspects.get(group, deque()), list[Ticket]()
        most = 0 if room.holds_backlog and not room.group else group - room.suspects
        while line and len(taken) < min(most, room.backlog):
            host = line[0].state["host"]
            if (health := self.hosts.in_trouble.get(host)) and health.state:
                # It waits with its host's other tasks, since the worker would stand idle for it.
                del line[0].state["group"]
                self._lines.add(line.popleft(), goes_first=True)
            elif busy[host] >= self._config.host_concurrency or self._lines.take_rate_turn(host):
                break
            else:
                busy[host] += 1
                taken.append(line.popleft())
        if not line:
            self._suspects.pop(group, None)
        return taken
