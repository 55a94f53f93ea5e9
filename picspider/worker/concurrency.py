"""Finds how many downloads a worker's link and its core can carry.

While bodies arrive promptly, the limit grows whenever it is reached. Once they linger, either the
hosts are slow or the link is full. More downloads then bring more bytes only in the first case, so
the limit climbs for as long as the bytes do. Those are the whole machine's, since a worker that
counted its own would take what it wins from its neighbours for a gain.
"""

import math
from collections import deque
from typing import NamedTuple

from picspider.transport.traffic import Survey

_FIRST_LIMIT, _LEAST_LIMIT = 32, 2
_STEP_SECONDS, _STEPS_REMEMBERED = 1, 15
_RISE, _NEAR_THE_PEAK = 1.08, 0.85
_CAUTION_SECONDS = 30  # for which a link that was full is not flooded again
_NARROWEST_LINK = 16_000  # bytes a second
# How late the event loop runs a timer: when it is never idle, and when tasks suffer by it.
_BUSY_LAG, _HARMFUL_LAG = 0.05, 0.75


class Reading(NamedTuple):
    """Holds what a worker measures, a few times a second."""

    now: float
    transfers: Survey
    machine_bytes: int  # received so far, by all its network devices
    lag: float
    wants_more: bool  # The limit was all that kept it from starting more.


class DownloadLimit:
    """Adjusts the number of downloads that may be active, below a ceiling."""

    def __init__(self, ceiling: int, cores: int) -> None:
        self._ceiling = ceiling
        self._limit = float(min(_FIRST_LIMIT, ceiling))
        # A worker with less of the machine's traffic than this can't be what fills the link.
        self._least_fraction = 1 / (8 * cores)
        self._last_step: Reading | None = None
        self._rates: deque[float] = deque(maxlen=_STEPS_REMEMBERED)
        self._has_just_grown = False
        # When each was last so, by the clock of the readings.
        self.link_full_at = self.link_overloaded_at = -math.inf
        self.cpu_busy_at = self.cpu_overloaded_at = -math.inf

    @property
    def value(self) -> int:
        return math.ceil(self._limit)

    def adjust(self, reading: Reading) -> None:
        """Move the limit, by the latest reading."""
        now, transfers = reading.now, reading.transfers
        is_prompt = transfers.lingering * 4 < max(transfers.active, 1)
        if reading.lag >= _BUSY_LAG:
            self.cpu_busy_at = now
        if reading.lag >= _HARMFUL_LAG:
            self.cpu_overloaded_at = now
            self._shrink(transfers)
        elif is_prompt and reading.wants_more and reading.lag < _BUSY_LAG:
            is_cautious = now - self.link_full_at < _CAUTION_SECONDS
            self._grow(1.1 if is_cautious else 2)
        self._last_step = last = self._last_step or reading
        if (seconds := now - last.now) >= _STEP_SECONDS:
            rate = (reading.machine_bytes - last.machine_bytes) / seconds
            own_rate = (transfers.bytes_so_far - last.transfers.bytes_so_far) / seconds
            if not is_prompt and self.cpu_busy_at <= now - _STEP_SECONDS / 2:
                self._climb(reading, rate, own_rate)
            self._rates.append(rate)
            self._last_step = reading

    def _climb(self, reading: Reading, rate: float, own_rate: float) -> None:
        transfers, rates = reading.transfers, self._rates or [0]
        has_risen = rate > _RISE * (rates[-1] if self._has_just_grown else max(rates))
        could_be_full = rate >= max(_NEAR_THE_PEAK * max(rates), _NARROWEST_LINK)
        has_grown, self._has_just_grown = self._has_just_grown, False
        if has_risen or not could_be_full or own_rate < rate * self._least_fraction:
            if reading.wants_more:
                self._grow(1.5 if has_risen else 1.25)
                self._has_just_grown = True
            return
        # A few slow hosts also give a level rate, but leave the limit unreached.
        if reading.wants_more or has_grown or transfers.slow > _FIRST_LIMIT // 4:
            self.link_full_at = reading.now
            if transfers.slow * 3 > transfers.active:
                self.link_overloaded_at = reading.now
                self._shrink(transfers)
            elif reading.wants_more and not transfers.slow:
                self._grow(1.1)
                self._has_just_grown = True

    def _grow(self, factor: float) -> None:
        self._limit = min(self._limit * factor, self._ceiling)

    def _shrink(self, transfers: Survey) -> None:
        # While more are active than it allows, the last shrinking has yet to take effect.
        if transfers.active <= self.value * 1.5:
            least = min(_LEAST_LIMIT, self._ceiling)
            self._limit = max(min(self._limit, transfers.active) * 0.75, least)
