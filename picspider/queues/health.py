"""Judges the health of hosts, for a queue in memory.

broker/lua/judge.lua has the same rules for the fleet, where they must run inside Redis to be
atomic. test_health_rules.py holds the two to the same verdicts. Times are in milliseconds.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import TTLCache

from picspider.config import Config
from picspider.queues.verdicts import (
    LATELY_SECONDS,
    MEMORY_SECONDS,
    FailedAttempt,
    Judgement,
    Verdict,
)

_HOSTS_THAT_ANSWERED = 20_000
_ANSWERS_WEIGHED = 8
_MAJORITY = 0.501  # An even split is not most, however it is rounded.
# When a refused task later succeeds, so many further refusals cost their tasks no attempt.
_CREDIT_FOR_A_RECOVERY, _MOST_CREDIT = 4, 32
# A slowed host is sped up quickly to four requests a second, and then with more care.
_BRISK_INTERVAL, _SHORTEST_INTERVAL = 250, 2
_FIRST_INTERVAL, _LONGEST_INTERVAL = 25, 4000
# A host that never answered is given up on after this many failed probes, over at least this long.
_DEAD_FAILURES, _DEAD_MS = 16, 9000
# Or after this long with no connection, which is two attempts at a host that drops every packet.
_SILENT_MS = 19_000
_GIVEN_UP_MS = 30_000
_SLOWED_REFUSALS = 3
# This many different tasks, failing with no answer between, are a run of bad URLs or an outage.
_RUN = 4
_CHECK_AGAIN_MS = 5000
# How long a Retry-After holds the whole host: if one URL has sent it, and if several have.
_ONE_URL_HOLD_MS, _NEIGHBOURS_HOLD_MS = 3000, 10_000


def now_ms() -> float:
    """Return the time by which a queue in memory goes."""
    return time.monotonic() * 1000


@dataclass(slots=True)
class Health:
    """Holds what is known of a host that has failed lately. A refusal is a 429 or a 503."""

    state: str | None = None  # `down` while it gives no answer, `slowed` while it refuses most
    since: float = 0  # when that began
    patient: bool = False  # Its tasks wait for it, and spend no attempts.
    give_up_at: float | None = None  # the earliest time at which they may be failed untried

    # Of its latest failure.
    reason: str = ""
    detail: str = ""
    http_code: int = 0
    proxied: bool = False

    # Whether it is the host that fails, or only some of its URLs.
    witness: str | None = None  # a URL that it answered before the trouble
    failures: int = 0  # probes that have failed since it was last given up on
    run: int = 0  # different tasks that have failed since one was last answered
    skip: bool = False  # The queue is to send the head of its backlog to the back.
    skipped_at: float = 0  # when that was last asked for
    check_failed_at: float = 0  # when it last refused its witness
    probes: int = 0  # tasks that have been sent to probe it
    next_turn: float = 0  # when the next task may start
    ended: float = 0  # when its latest trouble ended
    dead_before: float = 0  # Tasks that were queued before this are failed untried,
    dead_until: float = 0  # until this time, when it has to be probed again.

    # How much it refuses.
    share: float = 0  # of refusals among its latest answers, from 0 to 1
    answers: int = 0  # how many answers that share is of
    refusals: int = 0  # how many different URLs it has refused
    last_refused: str = ""
    credit: int = 0  # refusals that may go uncounted, since other refused tasks later succeeded
    interval: float = 0  # between its requests, while it is slowed
    slowed_at: float = 0  # when that last grew
    paused_until: float = 0  # the end of a Retry-After that holds its backlog

    expires: float = 0

    @property
    def refuses_most(self) -> bool:
        """Return whether most of its latest answers were 429 or 503."""
        return self.share > _MAJORITY

    def weigh_answer(self, *, is_refusal: bool) -> None:
        """Count one answer towards the share of refusals."""
        self.answers = min(self.answers + 1, _ANSWERS_WEIGHED)
        self.share += (is_refusal - self.share) / self.answers

    def note_good_answers(self, count: int, now: float) -> None:
        """End its outage, and speed it up if it is slowed."""
        if self.state == "down" and self.patient:
            self.ended = now
        for _ in range(count):
            self.weigh_answer(is_refusal=False)
            interval = self.interval * (0.5 if self.interval > _BRISK_INTERVAL else 0.9)
            self.interval = interval if interval >= _SHORTEST_INTERVAL else 0
        self.state = "slowed" if self.interval else None
        self.patient = self.state is not None
        self.next_turn = min(self.next_turn, now + self.interval)
        self.failures, self.give_up_at, self.dead_before, self.dead_until = 0, None, 0, 0
        if not self.refuses_most:
            self.paused_until = 0


class HostHealth:
    """Tracks the health of the hosts that one worker fetches from.

    It implements `verdicts.HostJudge`, which describes its methods.
    """

    def __init__(self, config: Config, on_answer: Callable[[str], None]) -> None:
        self.in_trouble: dict[str, Health] = {}
        self._patience = config.host_patience_seconds * 1000
        self._memory = (MEMORY_SECONDS + config.timeout) * 1000
        self._on_answer = on_answer
        # For each host, a URL that it answered, and whether that was through a proxy.
        self._answered: TTLCache[str, tuple[str, bool]] = TTLCache(
            _HOSTS_THAT_ANSWERED, LATELY_SECONDS
        )

    def has_answered(self, host: str) -> bool:
        """Return whether a host has answered lately."""
        return host in self._answered

    def note_answer(self, host: str, url: str, *, proxied: bool, recovered: bool) -> None:
        self._answered[host] = url, proxied
        if health := self.in_trouble.get(host):
            health.note_good_answers(1, now_ms())
            health.run = 0
            health.credit = min(health.credit + recovered * _CREDIT_FOR_A_RECOVERY, _MOST_CREDIT)
        self._on_answer(host)

    async def judge(self, failure: FailedAttempt) -> Judgement:
        # A redirect may lead to a host that is known in its own right.
        is_known = failure.last_host and failure.last_host in self._answered
        host = str(failure.last_host) if is_known else failure.host
        answered = self._answered.get(host)
        # The good answers of a host with no Health are not counted, so a few are assumed.
        health = self.in_trouble.setdefault(host, Health(answers=4 if answered else 0))
        trial = _Trial(failure, health, answered, self._patience)
        verdict = trial.judge_refusal() if failure.is_refusal else trial.judge_silence()
        if trial.has_given_up:
            self._answered.pop(host, None)
        if failure.check == "passed":
            self._on_answer(host)
        kept = LATELY_SECONDS * 1000 if health.patient else self._memory
        health.expires = max(health.give_up_at or 0, trial.now) + kept
        witness = str(trial.witness) if verdict is Verdict.CHECK else ""
        return Judgement(verdict, host, witness, past_caches=health.run >= _RUN)

    def forget_old_trouble(self) -> None:
        """Forget the health of hosts that have not failed for a while."""
        now = now_ms()
        for host in [host for host, one in self.in_trouble.items() if one.expires < now]:
            del self.in_trouble[host]


class _Trial:
    """Weighs one failed attempt against its host's health, which it changes."""

    def __init__(
        self,
        failure: FailedAttempt,
        health: Health,
        answered: tuple[str, bool] | None,
        patience: float,
    ) -> None:
        self.now = now_ms()
        self.has_given_up = False
        self._failure = failure
        self._health = health
        self._has_answered = answered is not None
        self._patience = patience
        self._began = self.now - failure.age_ms
        self._check = failure.check
        self._is_same_route = health.state is not None and health.proxied == failure.proxied
        self.witness = health.witness if self._is_same_route else None
        if answered and answered[1] == failure.proxied:
            self.witness = answered[0]
        if failure.is_first and not failure.check:
            health.run += 1
            if health.run >= _RUN and self._began >= health.skipped_at:
                health.skip, health.skipped_at = True, self.now
        # A front page may answer while the API behind it is down. So after a long run of
        # failures, such a witness is not asked, and counts as having failed too.
        if self.witness and failure.has_weak_witness and health.run >= 2 * _RUN:
            self._check = "failed"

    def judge_silence(self) -> Verdict:
        """Judge an attempt that got no answer."""
        failure, health = self._failure, self._health
        if self._check == "passed":
            health.note_good_answers(1, self.now)
        if self._began < health.ended:
            return Verdict.EXCUSE
        if self._check == "passed":
            return Verdict.EXCUSE if self._spend_credit() else Verdict.COUNT
        if self._is_given_up():
            return Verdict.GIVE_UP
        if self.witness:
            # With no connection the URL can't be at fault, if its scheme is the witness's.
            is_plainly_the_host = failure.unsent and self.witness.startswith(f"{failure.origin}/")
            if not (is_plainly_the_host or self._check):
                return Verdict.CHECK
            return self._blame_host("down", is_patient=True)
        # It answers by the other route; or a short time-out may be all that is wrong.
        if self._has_answered or not (failure.telling or self._is_same_route):
            return Verdict.COUNT
        return self._blame_host("down", is_patient=False)

    def judge_refusal(self) -> Verdict:
        """Judge an attempt that got a 429 or a 503."""
        failure, health = self._failure, self._health
        if self._check == "passed":
            health.note_good_answers(_ANSWERS_WEIGHED, self.now)
            return Verdict.COUNT
        has_credit = self._spend_credit()
        # With no other task's answer to compare it to, ask for a URL that worked.
        is_in_doubt = failure.was_turned_away or failure.is_last or health.run >= _RUN
        has_just_failed = (
            health.refuses_most and self.now - health.check_failed_at < _CHECK_AGAIN_MS
        )
        if is_in_doubt and self.witness and not (has_credit or self._check or has_just_failed):
            return Verdict.CHECK
        self._count_refusal(has_credit=has_credit)
        verdict = Verdict.EXCUSE if has_credit else Verdict.COUNT
        if not health.refuses_most:
            return verdict
        health.http_code = failure.http_code
        if health.refusals >= _SLOWED_REFUSALS:
            # Requests that left before the last slowing say nothing of whether it was enough.
            if self._began >= health.slowed_at or not health.interval:
                doubled = max(health.interval * 2, _FIRST_INTERVAL)
                health.interval, health.slowed_at = min(doubled, _LONGEST_INTERVAL), self.now
            verdict = self._blame_host("slowed", is_patient=True)
        if failure.retry_after_ms is not None:
            self._obey_retry_after(failure.retry_after_ms)
        return verdict

    def _count_refusal(self, *, has_credit: bool) -> None:
        failure, health = self._failure, self._health
        if self._check:
            health.check_failed_at = self.now
        if self._check or (health.state == "down" and health.patient):
            health.share, health.refusals = 1, max(health.refusals, _SLOWED_REFUSALS)
        elif has_credit:
            health.weigh_answer(is_refusal=True)
        elif not failure.was_turned_away and failure.url != health.last_refused:
            health.refusals, health.last_refused = health.refusals + 1, failure.url
            health.weigh_answer(is_refusal=True)

    def _obey_retry_after(self, asked: float) -> None:
        health, hold = self._health, asked
        # It holds in full once a task from elsewhere in the backlog has been told the same.
        if not self._failure.probe:
            hold = min(hold, _NEIGHBOURS_HOLD_MS if health.refusals > 1 else _ONE_URL_HOLD_MS)
        health.paused_until = max(health.paused_until, self.now + hold)
        if health.interval and hold < asked:
            health.interval = max(health.interval, 1000)

    def _blame_host(self, state: str, *, is_patient: bool) -> Verdict:
        failure, health = self._failure, self._health
        if not health.state:
            health.since = self._began
        if health.give_up_at is None:
            health.patient = is_patient and self._patience > 0
            gets_full_patience = health.patient or failure.is_route_in_doubt
            health.give_up_at = self._began + (self._patience if gets_full_patience else _DEAD_MS)
        health.state, health.proxied, health.witness = state, failure.proxied, self.witness
        health.reason, health.detail = failure.reason, failure.detail
        health.http_code = failure.http_code
        health.failures += failure.probe
        self._is_same_route = True
        if health.patient:
            is_over = self._began >= health.give_up_at
        else:
            is_silent = failure.unsent and self.now - health.since >= _SILENT_MS
            has_had_its_chances = is_silent or health.failures >= _DEAD_FAILURES
            is_over = has_had_its_chances and self.now >= health.give_up_at
        if is_over:
            self._give_up()
        if self._is_given_up():
            return Verdict.GIVE_UP
        return Verdict.WAIT if health.patient else Verdict.COUNT

    def _give_up(self) -> None:
        health, self.has_given_up = self._health, True
        health.dead_before, health.dead_until = self._began, self.now + _GIVEN_UP_MS
        health.patient, health.witness, health.failures = False, None, 0
        health.give_up_at = health.next_turn = self.now

    def _is_given_up(self) -> bool:
        return self._is_same_route and self._failure.queued < self._health.dead_before

    def _spend_credit(self) -> bool:
        """Excuse a refusal, if tasks that were turned away have later been answered."""
        has_credit = self._failure.was_turned_away and self._health.credit > 0
        self._health.credit -= has_credit
        return has_credit
