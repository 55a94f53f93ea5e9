"""Lists, retries and dismisses the failed tasks that Redis keeps."""

from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, NamedTuple

from redis.asyncio import Redis

from picspider.broker import audit
from picspider.broker.client import new_ticket
from picspider.broker.scripts import QueueScripts
from picspider.contract.outcomes import Reason, Result
from picspider.contract.placement import placement_of
from picspider.contract.teams import unscoped

# Each entry holds a whole message, which may be a megabyte.
_PAGE = 100
_INVALID = {
    reason.value
    for reason in Reason
    if reason.result in (Result.URL_UNIDENTIFIED, Result.PARAMETER_ERROR)
}


class KeptFailure(NamedTuple):
    """Holds one failure from a queue's stream. Format 1 had no `code`, `record` or `batch`."""

    entry: str
    fields: dict[bytes, bytes]

    def text(self, name: str) -> str:
        """Return one of its fields as text, or "" if it lacks that field."""
        return self.fields.get(name.encode(), b"").decode()

    @property
    def objection(self) -> str:
        """Return why it must not be retried, `delivered` or `invalid`, or else ""."""
        return objection_to(self.text("reason"), is_repeatable=self.fields[b"repeatable"] != b"0")


def objection_to(reason: str, *, is_repeatable: bool) -> str:
    """Return why a failure must not be retried, `delivered` or `invalid`, or else ""."""
    if not is_repeatable:
        return "delivered"
    return "invalid" if reason in _INVALID else ""


@dataclass(frozen=True, kw_only=True)
class FailureFilter:
    """Says which kept failures are meant. None matches anything."""

    bucket: str | None = None
    reason: str | None = None
    host: str | None = None
    code: str | None = None  # the HTTP status
    batch: str | None = None  # as Redis knows it
    team: str | None = None

    def matches(self, failure: dict[bytes, bytes]) -> bool:
        """Return whether a kept failure meets every condition that is set."""
        if self.team and unscoped(failure.get(b"batch", b"").decode())[0] != self.team:
            return False
        return all(
            wanted is None or failure.get(name.encode(), b"") == wanted.encode(errors="replace")
            for name, wanted in vars(self).items()
            if name != "team"
        )


def new_attempt(scripts: QueueScripts, message: bytes, host: str, failed_id: str) -> dict[str, Any]:
    """Return what retry.lua makes a task of. The batch is for a failure whose own is gone."""
    ticket = new_ticket(b"", host, batch=placement_of(scripts.task_type, message).batch)
    ticket.state["retry_of"] = failed_id
    return {"id": ticket.task_id, "state": ticket.state}


async def newest_failure(scripts: QueueScripts) -> str | None:
    """Return the stream id of the queue's latest failure, or None if it keeps none."""
    newest: Any = await scripts.redis.xrevrange(scripts.keys.failed, count=1)
    return newest[0][0].decode() if newest else None


async def kept_failures(
    scripts: QueueScripts, selection: FailureFilter, *, after: str = ""
) -> AsyncGenerator[list[KeptFailure]]:
    """Yield pages of the selected failures, oldest first."""
    # It ends at the newest as of now, or a retry might never end.
    redis: Any = scripts.redis
    start, newest = f"({after}" if after else "-", await newest_failure(scripts)
    while newest and (page := await redis.xrange(scripts.keys.failed, start, newest, count=_PAGE)):
        if found := [KeptFailure(at.decode(), one) for at, one in page if selection.matches(one)]:
            yield found
        start = f"({page[-1][0].decode()}"


async def retry_failures(scripts: QueueScripts, selection: FailureFilter) -> Counter[str]:
    """Queue the selected failures again, and count them as `retried`, `invalid` or `delivered`."""
    counts = Counter[str]()
    async for failures in kept_failures(scripts, selection):
        counts.update(one.objection for one in failures if one.objection)
        tasks = [
            {
                "entry": one.entry,
                **new_attempt(scripts, one.fields[b"message"], one.text("host"), one.text("id")),
            }
            for one in failures
            if not one.objection
        ]
        if tasks:
            counts["retried"] += await scripts.run("retry", tasks=tasks, batch=selection.batch)
    return counts


async def dismiss_failures(scripts: QueueScripts, selection: FailureFilter) -> int:
    """Forget the selected failures, and return how many. Their records and batches' counts stay."""
    count = 0
    async for failures in kept_failures(scripts, selection):
        group = {"entries": [one.entry for one in failures]}
        count += await scripts.run("forget_failures", groups=[group])
    return count


async def note_in_audit(redis: Redis, action: str, selection: FailureFilter, count: int) -> None:
    """Note that some failures have been retried or dismissed."""
    chosen = {name: value for name, value in vars(selection).items() if value is not None}
    if selection.batch:
        chosen["batch"] = unscoped(selection.batch)[1]
    await audit.note(redis, action, f"{count:,} failures", chosen)
