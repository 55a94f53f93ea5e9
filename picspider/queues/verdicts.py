"""Defines what a worker tells its queue of hosts, and what the queue makes of it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

LATELY_SECONDS = 900  # for which a good answer shows that its host exists
MEMORY_SECONDS = 120  # for which trouble is remembered, beyond an attempt's time-out


class Verdict(StrEnum):
    """Says what a failed attempt means for its task."""

    COUNT = "count"  # the fault may be the URL's, so the attempt is spent
    EXCUSE = "excuse"  # it met trouble that has passed, so it is tried again for free
    WAIT = "wait"  # the host is in trouble, and the task waits with its others
    GIVE_UP = "give_up"  # the host has been given up on
    CHECK = "check"  # ask the host for a URL that has worked, and report again


@dataclass(slots=True, kw_only=True)
class FailedAttempt:
    """Holds what a queue is told of an attempt that failed."""

    host: str
    origin: str
    url: str  # a digest, only to tell one URL from another
    proxied: bool
    reason: str
    detail: str
    queued: float  # when its task was, in the queue's milliseconds
    probe: bool
    last_host: str | None = None  # if a redirect led elsewhere
    is_first: bool = False  # its task has not failed before
    is_last: bool = False  # its task has no attempt left
    was_turned_away: bool = False  # its task has had a 429, a 503 or a hang-up before
    has_weak_witness: bool = False  # a check can only ask for `/`
    age_ms: float = 0
    http_code: int = 0
    check: str | None = None  # `passed` or `failed`, once a CHECK has been made
    # Of an attempt that got no answer.
    unsent: bool = False  # no connection was made
    telling: bool = False  # it would be enough to count against a host that never answered
    is_route_in_doubt: bool = False  # its proxy has brought no answer meanwhile
    # Of a 429 or a 503.
    is_refusal: bool = False
    retry_after_ms: float | None = None


class Judgement(NamedTuple):
    """Holds a verdict, the host that it is about, and the URL to ask if the verdict is CHECK."""

    verdict: Verdict
    host: str
    witness: str = ""
    past_caches: bool = False  # so many tasks have failed that a cache may be all that answers


class HostJudge(Protocol):
    """Keeps the health of hosts. docs/waiting.md has the rules."""

    def note_answer(self, host: str, url: str, *, proxied: bool, recovered: bool) -> None:
        """Note a good answer. `recovered` is for a task that the host had refused before."""

    async def judge(self, failure: FailedAttempt) -> Judgement:
        """Add a failed attempt to its host's health, and say whose fault it was."""
