"""Hosts' health, which the fleet shares. lua/judge.lua has the rules."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from picspider.broker.scripts import QueueScripts

LATELY_SECONDS = 900  # for which a good answer shows that its host exists

_MEMORY_SECONDS = 120


class Verdict(StrEnum):
    """What a failed attempt means for its task."""

    COUNT = "count"  # the fault may be the URL's, so the attempt is spent
    EXCUSE = "excuse"  # it met trouble that has passed, so it is tried again for free
    WAIT = "wait"  # the host is in trouble, and the task waits with its others
    GIVE_UP = "give_up"  # the host has been given up on
    CHECK = "check"  # ask the host for a URL that has worked, and report again


@dataclass(slots=True, kw_only=True)
class FailedAttempt:
    """What judge.lua is told of an attempt."""

    host: str
    origin: str
    url: str  # a digest, only to tell one URL from another
    proxied: bool
    reason: str
    detail: str
    queued: float  # when its task was, in Redis's milliseconds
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
    """A verdict, the host that it is about, and for CHECK what to ask."""

    verdict: Verdict
    host: str
    witness: str = ""
    past_caches: bool = False  # so many tasks have failed that a cache may be all that answers


class HostHealth:
    """One worker's reports on hosts. Good answers wait here for its next call to Redis."""

    def __init__(self, scripts: QueueScripts) -> None:
        self._scripts = scripts
        self._answers: dict[str, dict[str, Any]] = {}

    def note_answer(self, host: str, url: str, *, proxied: bool, recovered: bool) -> None:
        """`recovered` is for a task that the host had refused before."""
        answers = self._answers.setdefault(host, {"count": 0, "recovered": 0})
        answers["witness"] = f"{'proxy' if proxied else 'direct'} {url}"
        answers["count"] += 1
        answers["recovered"] += recovered

    def take_answers(self) -> dict[str, Any]:
        """The arguments of health.lua's `note_answers`."""
        answers, self._answers = self._answers, {}
        return {"answers": answers, "lately_ms": LATELY_SECONDS * 1000}

    async def judge(self, failure: FailedAttempt) -> Judgement:
        config = self._scripts.config
        fields = {name: getattr(failure, name) for name in failure.__dataclass_fields__}
        verdict, host, witness, is_run = await self._scripts.run(
            "judge",
            failure={name: value for name, value in fields.items() if value is not None},
            patience_ms=config.host_patience_seconds * 1000,
            memory_ms=(_MEMORY_SECONDS + config.timeout) * 1000,
            **self.take_answers(),
        )
        return Judgement(Verdict(verdict.decode()), host.decode(), witness.decode(), bool(is_run))
