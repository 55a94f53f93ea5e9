"""Admits, claims, defers, finishes and renews a worker's tasks in Redis."""

import asyncio
import math
import os
import socket
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic_core import from_json, to_json
from redis.exceptions import OutOfMemoryError, ResponseError

from picspider.broker.connection import listen, until_answered
from picspider.broker.hosts import SharedHealth
from picspider.broker.presence import Presence
from picspider.broker.receipts import acknowledge
from picspider.broker.scripts import QueueScripts
from picspider.broker.sites import RulesInForce
from picspider.broker.sorting import LONG_STEP, SORT_AT_ONCE, sort_some
from picspider.concurrency.cancelling import cancel_all
from picspider.concurrency.grouping import Grouper
from picspider.contract.sites import SiteRules
from picspider.queues.interface import Capacity, Claim, Receipt
from picspider.queues.tickets import SUSPECT_AFTER_ORPHANINGS, Ticket

# Redis serves nobody else during a script, so each takes only a few milliseconds' work.
_CONCLUDE_AT_ONCE = 128
_SET_POLL_SECONDS = 0.02
# Sorting takes memory, so a full Redis sorts only as much as it needs in order to drain.
_SORTED_IN_A_FULL_REDIS = 10_000
_STEPS_WHEN_IDLE = 5

T = TypeVar("T")


def worker_id_prefix(pid: int) -> str:
    """Return what the id of a worker starts with, given its process on this machine."""
    return f"{socket.gethostname()}:{pid}:"


class RedisQueue:
    """Hands a worker its tasks. Concluding one waits out an outage; others raise RedisError.

    It implements `queues.interface.Queue`, which describes its methods.
    """

    def __init__(self, scripts: QueueScripts) -> None:
        self.scripts = scripts
        self.worker_id = worker_id_prefix(os.getpid()) + uuid.uuid4().hex[:8]
        self.hosts = SharedHealth(scripts)
        self._config = scripts.config
        self._lease_ms = round(self._config.lease_seconds * 1000)
        self.sites = RulesInForce.of(self._config, "", {})
        self.has_surplus_failures = asyncio.Event()
        self._presence = Presence(scripts.redis, self._config)
        self._patient = True
        self._start_key_is_empty = asyncio.Event()
        self._finishes = Grouper(self._finish_all, most=_CONCLUDE_AT_ONCE)
        self._deferrals = Grouper(self._defer_all, most=_CONCLUDE_AT_ONCE)
        self._marks = Grouper(self._mark_all_sent)

    @property
    def site_rules(self) -> SiteRules:
        return self.sites.rules

    async def watch(self, wake: Callable[[], None]) -> None:
        channel = listen(self.scripts.redis, self.scripts.keys.wake, lambda _: wake())
        listener = asyncio.create_task(channel)
        try:
            while await self._start_key_is_empty.wait():
                if await until_answered(self._wait_for_push):
                    self._start_key_is_empty.clear()
                    wake()
        finally:
            await cancel_all([listener])

    async def admit(self, claim: Claim, *, has_free_slots: bool, is_idle: bool) -> bool:
        if not claim.unadmitted:
            self._start_key_is_empty.set()
            return False
        # With slots free, what is sorted can't start now, and it must not hide what could.
        if (window := self._config.lookahead) and not (has_free_slots or claim.must_admit):
            # Wait until a whole batch fits rather than admit one by one.
            wanted = min(claim.unadmitted, SORT_AT_ONCE, max(1, window // 100))
            if window - claim.admitted < wanted:
                return False
        is_past_window = has_free_slots and claim.admitted >= window
        admitted = 0
        with suppress(OutOfMemoryError):
            # An idle worker looks further, or the first few hosts would get all of its slots.
            for _ in range(_STEPS_WHEN_IDLE if is_idle and not window else 1):
                more = await sort_some(
                    self.scripts,
                    worker=self.worker_id,
                    needs_memory=claim.admitted >= _SORTED_IN_A_FULL_REDIS,
                    lookahead=None if is_past_window else window or None,
                )
                admitted += more
                if more < LONG_STEP:
                    break
        return admitted > 0

    async def claim(self, room: Capacity) -> Claim:
        while not (answer := await self._claim(room)):
            self.sites = await self._read_rules()
        flat, next_turn_ms, unadmitted, admitted, *flags = answer
        tickets = [
            Ticket(flat[index].decode(), from_json(flat[index + 1]), flat[index + 2])
            for index in range(0, len(flat), 3)
        ]
        return Claim(tickets, next_turn_ms / 1000, unadmitted, admitted, *map(bool, flags))

    async def _claim(self, room: Capacity) -> Any:
        """Run the `claim` script, and return its answer, or None if the site rules have changed."""
        return await self.scripts.run(
            "claim",
            worker=self.worker_id,
            lease_ms=self._lease_ms,
            fast_room=room.fast,
            backlog_room=room.backlog,
            per_host=self._config.host_concurrency,
            busy=room.busy,
            busy_fast=room.busy_fast,
            busy_batches=room.busy_batches or {},
            slots=self._config.concurrency,
            holds_backlog=room.holds_backlog,
            unpark=room.has_proxies,
            group=room.group,
            suspects=room.suspects,
            sites=self.sites.limits,
            sites_version=self.sites.version,
            downloading=(room.downloading or {}) if self.sites.limits_concurrency else None,
            **self.hosts.take_answers(),
        )

    async def renew(
        self, holding: Collection[str], report: Mapping[str, Any] | None, *, trust_leases: bool
    ) -> int:
        """Keep `holding` and release the rest, and return how many tasks dead workers had left.

        A worker's first call raises ConfigError if it would share the queue with another store.
        """
        if report is not None:
            await self._presence.announce()
        orphans: int = await self.scripts.run(
            "renew",
            worker=self.worker_id,
            lease_ms=self._lease_ms,
            holding=list(holding),
            report=None if report is None else to_json(report).decode(),
            trust_leases=trust_leases,
            suspect_after=SUSPECT_AFTER_ORPHANINGS,
            **self.hosts.take_answers(),
        )
        return orphans

    async def leave(self) -> None:
        """End the lease, handing back with no penalty whatever is still held."""
        await self.renew((), None, trust_leases=False)

    def defer(self, ticket: Ticket, *, delay: float = 0, park: bool = False) -> Awaitable[None]:
        delay_ms = math.ceil(delay * 1000)
        return self._deferrals.submit(
            {"id": ticket.task_id, "state": ticket.state, "delay_ms": delay_ms, "park": park}
        )

    def mark_sent(self, ticket: Ticket) -> Awaitable[bool]:
        """Note that a call is about to leave. Return False if another worker has its task now."""
        return self._marks.submit(ticket.task_id)

    def finish(self, receipt: Receipt) -> Awaitable[None]:
        return self._finishes.submit(receipt)

    async def take_turn(self, host: str, busy: Mapping[str, int], *, needs_slot: bool) -> float:
        def ask() -> Awaitable[int | None]:
            return self.scripts.run(
                "take_turn",
                host=host,
                needs_slot=needs_slot,
                worker=self.worker_id,
                lease_ms=self._lease_ms,
                per_host=self._config.host_concurrency,
                downloading=busy,
                sites=self.sites.limits,
                sites_version=self.sites.version,
            )

        while (milliseconds := await self.until_answered(ask)) is None:
            self.sites = await self.until_answered(self._read_rules)
        return milliseconds / 1000

    def _read_rules(self) -> Awaitable[RulesInForce]:
        return RulesInForce.read(self.scripts.redis, self._config)

    async def _wait_for_push(self) -> bool:
        """Wait briefly for the start key to hold something, without taking it."""
        redis, key = self.scripts.redis, self.scripts.start_key
        if not (self._config.start_key_is_set or self._config.start_key_is_sorted_set):
            try:
                return await redis.blmove(key, key, 1, "LEFT", "LEFT") is not None
            except ResponseError:
                pass  # Not a list after all, or Redis is too full for a write.
        await asyncio.sleep(_SET_POLL_SECONDS)
        return bool(await redis.exists(key))

    def until_answered(self, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Repeat a call through an outage of Redis, unless the worker has stopped waiting."""
        return until_answered(call, unless=lambda: not self._patient)

    def stop_waiting_for_redis(self) -> None:
        """Let calls fail during an outage from now on, so that the worker can stop."""
        self._patient = False

    async def _finish_all(self, receipts: list[Receipt]) -> list[None]:
        if await self.until_answered(
            lambda: acknowledge(self.scripts, receipts, worker=self.worker_id)
        ):
            self.has_surplus_failures.set()
        return [None] * len(receipts)

    async def _defer_all(self, tasks: list[dict[str, Any]]) -> list[None]:
        await self.until_answered(
            lambda: self.scripts.run("defer", worker=self.worker_id, tasks=tasks)
        )
        return [None] * len(tasks)

    async def _mark_all_sent(self, ids: list[str]) -> list[bool]:
        owned = await self.until_answered(
            lambda: self.scripts.run("mark_sent", worker=self.worker_id, ids=ids)
        )
        return [bool(flag) for flag in owned]
