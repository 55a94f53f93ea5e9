"""The loop that keeps a worker fed, and its lease alive."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any, Protocol

from redis.exceptions import OutOfMemoryError, RedisError

from picspider.broker.connection import RECONNECT_SECONDS, until_answered
from picspider.broker.diagnosis import unreachable
from picspider.broker.queue import ADMIT_AT_ONCE, Capacity, Claim, TaskQueue
from picspider.broker.tickets import Ticket
from picspider.worker.load import LoadMeter
from picspider.worker.slots import DownloadSlots

logger = logging.getLogger(__name__)

_LONGEST_HEARTBEAT_SECONDS = 2
_REFILL_SECONDS = 0.05
# Sorting takes memory, so a full Redis sorts only as much as it needs in order to drain.
_SORTED_IN_A_FULL_REDIS = 10_000
_STEPS_WHEN_IDLE = 5


class Consumer(Protocol):
    """What the intake feeds: the worker."""

    def room(self) -> Capacity | None:
        """None while it takes nothing at all."""

    def report(self) -> Mapping[str, Any]: ...

    def start(self, ticket: Ticket) -> None: ...

    async def connected(self) -> None:
        """Called before the first claim, and again after each outage."""


class Intake:
    """Claims tasks for a worker whenever a slot frees or one arrives, and renews its lease."""

    def __init__(self, queue: TaskQueue, slots: DownloadSlots, consumer: Consumer) -> None:
        self._queue = queue
        self._slots = slots
        self._consumer = consumer
        self._config = queue.scripts.config
        self._heartbeat_seconds = min(self._config.lease_seconds / 4, _LONGEST_HEARTBEAT_SECONDS)
        self._woken = asyncio.Event()
        self._start_key_is_empty = asyncio.Event()
        self._next_heartbeat = 0.0
        self._trust_leases_from = 0.0
        self._refill_timer: asyncio.TimerHandle | None = None
        self.load = LoadMeter()
        self.backlog = 0
        self._empty_since: float | None = None

    @property
    def idle_seconds(self) -> float:
        """For how long the queue has been seen to be empty."""
        return time.monotonic() - self._empty_since if self._empty_since else 0

    def wake(self) -> None:
        self._woken.set()

    def report_now(self) -> None:
        """Something that operators see, and that changes what the worker takes, has changed."""
        self._next_heartbeat = 0
        self.wake()

    def refill(self) -> None:
        """A slot is free. A busy worker waits for more, so that one claim fills them all."""
        if not (self._slots.downloading and self.load.is_busy):
            self.wake()
        elif not self._refill_timer:
            self._refill_timer = asyncio.get_running_loop().call_later(_REFILL_SECONDS, self.wake)

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        """To be run side by side, until cancelled."""
        return [self._feed_through_outages(), self._hear_wake_calls(), self._hear_pushes()]

    async def heartbeat(self) -> None:
        # In the same loop as the claims, so that `held` is never behind what Redis has handed out.
        now = time.monotonic()
        self._next_heartbeat = now + self._heartbeat_seconds
        orphans = await self._queue.renew(
            self._slots.held, self._consumer.report(), trust_leases=now >= self._trust_leases_from
        )
        if orphans:
            logger.warning("Took back %d tasks from a dead worker.", orphans)

    async def _feed_through_outages(self) -> None:
        complained = False
        while True:
            try:
                await self._consumer.connected()
                await self._feed()
                if complained:
                    logger.info("Redis is back.")
                complained = False
                while True:
                    await self._feed()
            except RedisError as error:
                if not complained:
                    logger.warning("%s Waiting for it.", unreachable(self._config, error))
                complained = True
                self._empty_since, self._next_heartbeat = None, 0
                # Nobody could renew during the outage, so give the others time to.
                self._trust_leases_from = time.monotonic() + self._config.lease_seconds
                await asyncio.sleep(RECONNECT_SECONDS)

    async def _feed(self) -> None:
        self._woken.clear()
        if self._refill_timer:
            self._refill_timer.cancel()
            self._refill_timer = None
        if time.monotonic() >= self._next_heartbeat:
            await self.heartbeat()
        pause = self._next_heartbeat - time.monotonic()
        if room := self._consumer.room():
            claim = await self._queue.claim(room)
            for ticket in claim.tickets:
                # After a stall longer than the lease, a task can come back to its own worker.
                if ticket.task_id not in self._slots.held:
                    self._consumer.start(ticket)
            self.backlog = claim.unadmitted + claim.admitted
            self._empty_since = None if self.backlog else self._empty_since or time.monotonic()
            has_free_slots = len(claim.tickets) < room.backlog and not claim.has_more
            if await self._admit(claim, has_free_slots=has_free_slots):
                return
            pause = min(pause, claim.next_turn_seconds)
        timer = asyncio.get_running_loop().call_later(pause, self.wake)
        await self._woken.wait()
        timer.cancel()

    async def _admit(self, claim: Claim, *, has_free_slots: bool) -> bool:
        if not claim.unadmitted:
            self._start_key_is_empty.set()
            return False
        # With slots free, what is sorted can't start now, and it must not hide what could.
        if (window := self._config.lookahead) and not (has_free_slots or claim.must_admit):
            # Wait until a whole batch fits rather than admit one by one.
            wanted = min(claim.unadmitted, ADMIT_AT_ONCE, max(1, window // 100))
            if window - claim.admitted < wanted:
                return False
        admitted = 0
        with suppress(OutOfMemoryError):
            # An idle worker looks further, or the first few hosts would get all of its slots.
            for _ in range(1 if self._slots.held or window else _STEPS_WHEN_IDLE):
                admitted += (
                    more := await self._queue.admit(
                        ahead_of_need=claim.admitted >= _SORTED_IN_A_FULL_REDIS,
                        past_lookahead=has_free_slots and claim.admitted >= window,
                    )
                )
                if more < ADMIT_AT_ONCE:
                    break
        return admitted > 0

    async def _hear_wake_calls(self) -> None:
        async for _ in self._queue.wake_calls():
            self.wake()

    async def _hear_pushes(self) -> None:
        while True:
            await self._start_key_is_empty.wait()
            if await until_answered(self._queue.wait_for_push):
                self._start_key_is_empty.clear()
                self.wake()
