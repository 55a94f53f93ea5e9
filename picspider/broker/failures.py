"""Queueing failed tasks again."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from picspider.broker.client import new_ticket
from picspider.broker.scripts import QueueScripts
from picspider.contract.outcomes import Reason, Result

# Each entry holds a whole message, which may be a megabyte.
_PAGE = 100
_INVALID = {
    reason.value
    for reason in Reason
    if reason.result in (Result.URL_UNIDENTIFIED, Result.PARAMETER_ERROR)
}


@dataclass(frozen=True, kw_only=True)
class FailureFilter:
    """Which kept failures are meant. None matches anything."""

    bucket: str | None = None
    reason: str | None = None
    host: str | None = None

    def matches(self, failure: dict[bytes, bytes]) -> bool:
        return all(
            wanted is None or failure[name.encode()] == wanted.encode(errors="replace")
            for name, wanted in vars(self).items()
        )


async def retry_failures(scripts: QueueScripts, selection: FailureFilter) -> Counter[str]:
    """Counts the selected tasks that were `retried`, and those left as `invalid` or `delivered`."""
    redis: Any = scripts.redis
    key, counts = scripts.keys.failed, Counter[str]()
    # Up to the newest entry as of now, or a task that fails again would go round for ever.
    newest = await redis.xrevrange(key, count=1)
    start = b"-"
    while newest and (page := await redis.xrange(key, start, newest[0][0], count=_PAGE)):
        tasks = []
        for entry, failure in page:
            if not selection.matches(failure):
                continue
            if failure[b"repeatable"] == b"0":
                counts["delivered"] += 1
            elif failure[b"reason"].decode() in _INVALID:
                counts["invalid"] += 1
            else:
                ticket = new_ticket(b"", failure[b"host"].decode())
                ticket.state["retry_of"] = failure[b"id"].decode()
                tasks.append({"entry": entry.decode(), "id": ticket.task_id, "state": ticket.state})
        if tasks:
            counts["retried"] += await scripts.run("retry", tasks=tasks)
        start = b"(" + page[-1][0]
    return counts
