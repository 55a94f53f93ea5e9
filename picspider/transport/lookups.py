"""Limits how many names a worker asks its resolver for at once.

A home router, or dnsmasq, takes a fixed number of queries and drops or refuses the rest. The DNS
library asks again after a while, so a dropped query shows as an answer that comes late.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from picspider.concurrency.pacing import IS_URGENT

_FIRST_SIZE, _LEAST_SIZE, _MOST_SIZE = 16, 4, 1024
# A name whose own servers are down takes many seconds, and must not hold up the others.
_HOLD_SECONDS = 2
# An answer is late if it takes this much longer than the quicker answers of its round.
_LATE_SECONDS = 0.6
# Some names are slow whatever the load, so the window shrinks only if more than this share are.
_MOST_LATE = 0.15
_ANSWERS_IN_A_ROUND = 16


@dataclass(slots=True)
class Lookup:
    """Stands for one name that is being looked up. Its caller says how it ended."""

    is_answered: bool = False  # with an address, or with "no such name"
    is_refused: bool = False


class LookupWindow:
    """Lets some lookups run at once: more while answers are prompt, and fewer when they are not."""

    def __init__(self) -> None:
        self.size: float = _FIRST_SIZE
        self.overloaded_at = -math.inf  # by the monotonic clock
        self._running = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._round: list[float] = []  # how long each of the latest answers took
        self._was_full = False

    @property
    def waiting(self) -> int:
        """Return how many lookups wait for their turn."""
        return len(self._waiting)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Lookup]:
        """Wait for room in the window, and learn from the lookup that is then made."""
        await self._enter()
        began, lookup, is_holding = time.monotonic(), Lookup(), True

        def leave() -> None:
            nonlocal is_holding
            if is_holding:
                is_holding = False
                self._leave()

        def stop_holding() -> None:
            # Until the resolver has shown a limit, a stuck name is taken for that name's fault.
            if self._waiting and self.overloaded_at == -math.inf:
                self.size = min(self.size + 1, _MOST_SIZE)
            leave()

        timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, stop_holding)
        try:
            yield lookup
        finally:
            timer.cancel()
            # One that left before the last shrinking says nothing of whether that was enough.
            if began > self.overloaded_at and (lookup.is_answered or lookup.is_refused):
                self.note_answer(math.inf if lookup.is_refused else time.monotonic() - began)
            leave()

    def note_answer(self, seconds: float) -> None:
        """Count an answer, and resize the window at the end of a round. A refusal is endless."""
        self._round.append(seconds)
        if len(self._round) < max(self.size, _ANSWERS_IN_A_ROUND):
            return
        times = sorted(self._round)
        late = sum(one >= times[len(times) // 10] + _LATE_SECONDS for one in times)
        if late > _MOST_LATE * len(times):
            self.size, self.overloaded_at = max(self.size * 0.7, _LEAST_SIZE), time.monotonic()
        elif self._was_full:
            has_found_the_limit = self.overloaded_at > -math.inf
            self.size = min(self.size + 1 if has_found_the_limit else self.size * 1.5, _MOST_SIZE)
        self._round, self._was_full = [], False

    async def _enter(self) -> None:
        if IS_URGENT.get() or (self._running < self.size and not self._waiting):
            self._running += 1
            return
        self._was_full = True
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._leave()
            raise

    def _leave(self) -> None:
        self._running -= 1
        while self._waiting and self._running < self.size:
            if not (turn := self._waiting.popleft()).cancelled():
                self._running += 1
                turn.set_result(None)
