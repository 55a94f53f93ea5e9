"""Shares the health of hosts across the fleet. lua/judge.lua has the rules."""

from typing import Any

from picspider.broker.scripts import QueueScripts
from picspider.queues.verdicts import (
    LATELY_SECONDS,
    MEMORY_SECONDS,
    FailedAttempt,
    Judgement,
    Verdict,
)


class SharedHealth:
    """Sends one worker's reports on hosts. Good answers wait here for its next call to Redis.

    It implements `queues.verdicts.HostJudge`, which describes its methods.
    """

    def __init__(self, scripts: QueueScripts) -> None:
        self._scripts = scripts
        self._answers: dict[str, dict[str, Any]] = {}

    def note_answer(self, host: str, url: str, *, proxied: bool, recovered: bool) -> None:
        """Note that a host has answered. `recovered` says that it had refused this task before."""
        answers = self._answers.setdefault(host, {"count": 0, "recovered": 0})
        answers["witness"] = f"{'proxy' if proxied else 'direct'} {url}"
        answers["count"] += 1
        answers["recovered"] += recovered

    def take_answers(self) -> dict[str, Any]:
        """Return and forget the answers so far, as health.lua's `note_answers` takes them."""
        answers, self._answers = self._answers, {}
        return {"answers": answers, "lately_ms": LATELY_SECONDS * 1000}

    async def judge(self, failure: FailedAttempt) -> Judgement:
        config = self._scripts.config
        fields = {name: getattr(failure, name) for name in failure.__dataclass_fields__}
        verdict, host, witness, is_run = await self._scripts.run(
            "judge",
            failure={name: value for name, value in fields.items() if value is not None},
            patience_ms=config.host_patience_seconds * 1000,
            memory_ms=(MEMORY_SECONDS + config.timeout) * 1000,
            **self.take_answers(),
        )
        return Judgement(Verdict(verdict.decode()), host.decode(), witness.decode(), bool(is_run))
