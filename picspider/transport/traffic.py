"""Tracks the transfers and lookups that a worker has under way, and what they are doing."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from scrapy.crawler import Crawler

from picspider.transport.attempt import Attempt
from picspider.transport.lookups import LookupWindow

# A transfer that has had no byte for this long waits for its host, and is no load on the link.
# Once its body has begun it gets longer, since on a full link a few lost packets stall it.
_QUIET_SECONDS, _QUIET_BODY_SECONDS = 1, 5
_LINGERING_SECONDS = 0.25
_EXTENSION_SECONDS, _MOST_TIME_OUTS = 2, 8

_by_crawler: WeakKeyDictionary[Crawler, "Traffic"] = WeakKeyDictionary()


class Survey(NamedTuple):
    """Says what the transfers are doing at one moment."""

    active: int  # those that are not just waiting for their hosts
    lingering: int  # of those, the ones whose bodies have been coming for a while
    slow: int  # and the ones whose bodies have been coming for too long
    bytes_so_far: int


@dataclass(slots=True)
class _Progress:
    received: int = 0
    seconds: float = 0
    quiet_seconds: float = 0
    body_seconds: float = 0


class Traffic:
    """Watches the attempts that a download handler makes."""

    def __init__(self) -> None:
        self.lookups = LookupWindow()
        self.attempts: dict[Attempt, _Progress] = {}
        self.quiet: set[Attempt] = set()
        self._bytes = 0

    @classmethod
    def of(cls, crawler: Crawler) -> "Traffic":
        """Return the one that a crawler's handlers and its worker share."""
        if crawler not in _by_crawler:
            _by_crawler[crawler] = cls()
        return _by_crawler[crawler]

    def add(self, attempt: Attempt) -> None:
        """Start watching an attempt's progress."""
        self.attempts[attempt] = _Progress()

    def remove(self, attempt: Attempt) -> None:
        """Stop watching an attempt, and count its last bytes."""
        self._bytes += max(attempt.received - self.attempts.pop(attempt).received, 0)
        self.quiet.discard(attempt)

    def survey(self, seconds: float, slow_seconds: float) -> Survey:
        """Look at every attempt, `seconds` after the last look."""
        lingering = slow = 0
        self.quiet = set()
        for attempt, progress in self.attempts.items():
            new, progress.received = attempt.received - progress.received, attempt.received
            self._bytes += max(new, 0)
            progress.seconds += seconds
            progress.quiet_seconds = 0 if new else progress.quiet_seconds + seconds
            patience = _QUIET_BODY_SECONDS if attempt.received else _QUIET_SECONDS
            if progress.quiet_seconds > patience:
                self.quiet.add(attempt)
            elif attempt.received:
                lingering += progress.body_seconds >= _LINGERING_SECONDS
                slow += progress.body_seconds >= slow_seconds
                progress.body_seconds += seconds
        return Survey(len(self.attempts) - len(self.quiet), lingering, slow, self._bytes)

    def extend_deadlines(self) -> None:
        """Let the bodies that are still coming run past their time-outs for a little longer."""
        for attempt, progress in self.attempts.items():
            is_coming = attempt.received and attempt not in self.quiet
            is_due = attempt.may_be_extended and attempt.seconds_left < _EXTENSION_SECONDS / 2
            if is_coming and is_due and progress.seconds < attempt.seconds * _MOST_TIME_OUTS:
                attempt.end_in(_EXTENSION_SECONDS)
