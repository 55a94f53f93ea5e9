"""Answers the dashboard about the kept failures. These routes may change with that page."""

from collections import Counter, defaultdict
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel

from picspider.broker.failures import (
    FailureFilter,
    KeptFailure,
    dismiss_failures,
    kept_failures,
    note_in_audit,
    retry_failures,
)
from picspider.broker.scripts import QueueScripts
from picspider.contract.records import EchoedFields
from picspider.contract.tasks import TASK_TYPES
from picspider.contract.teams import unscoped
from picspider.gateway.callers import Caller, for_teams
from picspider.gateway.services import Refusal, Services, as_json

router = APIRouter(prefix="/dashboard/failures", include_in_schema=False)

_HOSTS_SHOWN, _TASKS_SHOWN = 200, 20


class Choice(BaseModel):
    """Selects the failures of one cause, and perhaps of one batch or one host."""

    spider: str
    reason: str
    code: str = ""
    host: str | None = None
    batch: str | None = None

    def queue_in(self, request: Request) -> QueueScripts:
        """Return the queue that has them."""
        if not (queue := Services.of(request).client.queues.get(self.spider)):
            raise Refusal(404, "not_found", "No such spider.")
        return queue

    def filter_for(self, caller: Caller) -> FailureFilter:
        """Return what matches those of them that are a caller's."""
        return FailureFilter(
            reason=self.reason,
            code=self.code or None,
            host=self.host,
            batch=self.batch and caller.batch(self.batch),
            team=caller.acts_for,
        )


@router.get("")
@for_teams
async def causes(request: Request, batch: str = "") -> Response:
    """Give the causes of the failures, each with its own hosts and their counts."""
    caller = Caller.of(request)
    hosts: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    retryable = set()
    for group, count in (await Services.of(request).failures.read()).items():
        is_wanted = not batch or group.batch == caller.batch(batch)
        if is_wanted and caller.acts_for in (None, unscoped(group.batch)[0]):
            cause = group.spider, group.reason, group.code
            hosts[cause][group.host] += count
            retryable |= {cause} if group.may_be_retried else set()
    return as_json(
        [
            dict(zip(("spider", "reason", "code"), cause, strict=True))
            | {"count": counts.total(), "hosts": counts.most_common(_HOSTS_SHOWN)}
            | {"host_count": len(counts), "may_be_retried": cause in retryable}
            for cause, counts in sorted(hosts.items(), key=lambda one: (-one[1].total(), one[0]))
        ]
    )


@router.get("/tasks")
@for_teams
async def tasks(
    request: Request,
    choice: Annotated[Choice, Depends()],
    after: Annotated[str, Query(pattern=r"^(\d+-\d+)?$")] = "",
) -> Response:
    """Give a page of the chosen tasks, oldest first."""
    found: list[KeptFailure] = []
    pages = kept_failures(
        choice.queue_in(request), choice.filter_for(Caller.of(request)), after=after
    )
    async with aclosing(pages):
        while len(found) <= _TASKS_SHOWN and (page := await anext(pages, None)):
            found += page
    return as_json(
        {
            "tasks": [_described(choice.spider, one) for one in found[:_TASKS_SHOWN]],
            "following": found[_TASKS_SHOWN - 1].entry if found[_TASKS_SHOWN:] else None,
        }
    )


@router.post("/retry")
@for_teams
async def retry(request: Request, choice: Choice) -> Response:
    """Queue the chosen tasks again."""
    services, selection = Services.of(request), choice.filter_for(Caller.of(request))
    if (team := Caller.of(request).team) and team.max_pending:
        pages = kept_failures(choice.queue_in(request), selection)
        await services.refuse_if_full(team, sum([len(page) async for page in pages]))
    counts = await retry_failures(choice.queue_in(request), selection)
    services.failures.outdate()
    await note_in_audit(services.client.redis, "retry", selection, counts["retried"])
    return as_json(counts)


@router.post("/dismiss")
@for_teams
async def dismiss(request: Request, choice: Choice) -> Response:
    """Forget the chosen tasks, so that they can't be retried. Their records stay."""
    services, selection = Services.of(request), choice.filter_for(Caller.of(request))
    count = await dismiss_failures(choice.queue_in(request), selection)
    services.failures.outdate()
    await note_in_audit(services.client.redis, "dismiss", selection, count)
    return as_json({"dismissed": count})


def _described(spider: str, failure: KeptFailure) -> dict[str, Any]:
    echo = EchoedFields.salvage(TASK_TYPES[spider], failure.fields[b"message"])
    return {"task_id": failure.text("id"), "url": echo.url, "key": echo.key, "bucket": echo.bucket}
