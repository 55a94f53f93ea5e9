"""Tells an operator what a queue waits for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

from picspider.contract.outcomes import Reason


@dataclass(frozen=True, kw_only=True)
class WaitingHost:
    """Describes a host whose tasks are held back."""

    host: str
    state: str  # `down`, `slowed`, or `unreachable` for one that is not waited for any longer
    reason: str
    why: str
    tasks: int
    seconds: int  # since its trouble began
    seconds_left: int | None  # until its tasks fail; None while some of them succeed
    batches: list[str]  # those that its tasks are in

    def __str__(self) -> str:
        left = f"; giving up in {self.seconds_left:,} s" if self.seconds_left else ""
        return f"{self.host}: {self.why} for {self.seconds:,} s, {self.tasks:,} tasks{left}"

    @classmethod
    def of(
        cls,
        host: str,
        tasks: int,
        health: Mapping[str, Any],
        now_ms: float,
        batches: Iterable[bytes] = (),
    ) -> Self:
        """Describe a host from the fields of its health."""
        state = health["state"] if health["patient"] else "unreachable"
        if health["reason"] == Reason.STATUS:
            why = f"answering {health['http_code']}"
        else:
            why = f"no answer ({health['reason']})"
        deadline = health.get("give_up_at") if health["patient"] else None
        return cls(
            host=host,
            state=state,
            reason=health["reason"],
            why=f"slowed, {why}" if state == "slowed" else why,
            tasks=tasks,
            seconds=round((now_ms - health["since"]) / 1000),
            seconds_left=deadline and max(round((deadline - now_ms) / 1000), 0),
            batches=sorted({name.decode() for name in batches}),
        )


def waited_for(
    reports: Iterable[Mapping[str, Any]], hosts: Sequence[WaitingHost], host_count: int, most: int
) -> list[str]:
    """Return a line for each outage in the workers' reports, and for the first few hosts."""
    outages = [report["offline"] for report in reports if report.get("offline")]
    longest = {one["part"]: one["seconds"] for one in sorted(outages, key=itemgetter("seconds"))}
    more = host_count - most if len(hosts) >= most else 0
    return [
        *(f"the {part}: down for {seconds:,} s" for part, seconds in longest.items()),
        *map(str, hosts[:most]),
        *([f"{more:,} more hosts"] if more > 0 else []),
    ]
