"""Keeps a worker fed with tasks, and its lease alive."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Mapping
from typing import Any, Protocol

from redis.exceptions import RedisError

from picspider.broker.connection import RECONNECT_SECONDS
from picspider.broker.diagnosis import unreachable
from picspider.config import Config
from picspider.queues.interface import Capacity, Queue
from picspider.queues.tickets import Ticket
from picspider.worker.load import LoadMeter
from picspider.worker.slots import DownloadSlots

logger = logging.getLogger(__name__)

_LONGEST_HEARTBEAT_SECONDS = 2
_REFILL_SECONDS = 0.05


class Consumer(Protocol):
    """Defines what the intake asks of the worker that it feeds."""

    def room(self) -> Capacity | None:
        """Return how many tasks the worker can take, or None while it takes nothing at all."""

    def report(self) -> Mapping[str, Any]:
        """Return the worker's state, which each heartbeat shows to operators."""

    def start(self, ticket: Ticket) -> None:
        """Begin to deliver a claimed task."""

    async def connected(self) -> None:
        """Prepare for the first claim, and for the first after each outage."""


class Intake:
    """Claims tasks for a worker whenever a slot frees or one arrives, and renews its lease."""

    def __init__(
        self, config: Config, queue: Queue, slots: DownloadSlots, consumer: Consumer
    ) -> None:
        self._queue = queue
        self._slots = slots
        self._consumer = consumer
        self._config = config
        self._heartbeat_seconds = min(self._config.lease_seconds / 4, _LONGEST_HEARTBEAT_SECONDS)
        self._woken = asyncio.Event()
        self._next_heartbeat = 0.0
        self._trust_leases_from = 0.0
        self._refill_timer: asyncio.TimerHandle | None = None
        self.load = LoadMeter()
        self.backlog = 0
        self._empty_since: float | None = None

    @property
    def idle_seconds(self) -> float:
        """Return for how long the queue has been seen to be empty."""
        return time.monotonic() - self._empty_since if self._empty_since else 0

    def wake(self) -> None:
        """Have the queue asked for tasks now."""
        self._woken.set()

    def report_now(self) -> None:
        """Send the next heartbeat at once, since the worker's state has changed."""
        self._next_heartbeat = 0
        self.wake()

    def refill(self) -> None:
        """Have a free slot filled. A busy worker waits for more, to fill them in one claim."""
        if not (self._slots.downloading and self.load.is_busy):
            self.wake()
        elif not self._refill_timer:
            self._refill_timer = asyncio.get_running_loop().call_later(_REFILL_SECONDS, self.wake)

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        """Return the coroutines that feed the worker. They run side by side, until cancelled."""
        return [self._feed_through_outages(), self._queue.watch(self.wake)]

    async def heartbeat(self) -> None:
        """Renew the worker's lease, and take back the tasks of dead workers."""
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
            if await self._queue.admit(
                claim, has_free_slots=has_free_slots, is_idle=not self._slots.held
            ):
                return
            pause = min(pause, claim.next_turn_seconds)
            # Room is given a little at a time, so there may be more once these have begun.
            if len(claim.tickets) >= room.backlog > 0:
                pause = min(pause, _REFILL_SECONDS)
        timer = asyncio.get_running_loop().call_later(pause, self.wake)
        await self._woken.wait()
        timer.cancel()
