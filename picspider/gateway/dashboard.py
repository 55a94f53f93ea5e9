"""Answers the dashboard about the fleet and batches. These routes may change with that page."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from picspider.broker.diagnosis import loss_warnings
from picspider.broker.holds import Holds
from picspider.broker.pending import find_pending
from picspider.broker.receipts import PACE_SLOTS
from picspider.broker.stats import all_queue_stats
from picspider.contract.batches import Batch, BatchAction, BatchChanges
from picspider.contract.fields import ShortName
from picspider.contract.sites import SiteRule, site_pattern
from picspider.contract.teams import unscoped
from picspider.gateway.batches import existing, steer
from picspider.gateway.callers import Caller, for_teams
from picspider.gateway.services import Refusal, Services, as_json

router = APIRouter(prefix="/dashboard", include_in_schema=False)

# Less than the page waits, so that it is Redis that gets the blame.
_REDIS_SECONDS = 4
_BATCHES_SHOWN = 20


class BatchRequest(BaseModel):
    """Says what to do with a batch. Its name is in the body, since a proxy may unescape a path."""

    name: ShortName
    action: BatchAction | None = None
    changes: BatchChanges = BatchChanges()


class SiteEdit(BaseModel):
    """Holds a rule's fields from its form. Its headers are added to those that the rule has."""

    pattern: str
    rule: SiteRule
    removed_headers: list[str] = []


@router.get("/status")
@for_teams
async def status(request: Request) -> Response:
    """Say who is signed in, and give the notices that every view shows."""
    services, team = Services.of(request), Caller.of(request).team
    async with _blaming_redis():
        queues = await all_queue_stats(services.client.queues)
        notices = [] if team else await loss_warnings(services.client.redis)
    notices += [
        f"No {spider} worker is running."
        for spider, queue in queues.items()
        if not queue.workers and (spider in services.spiders or queue.backlog)
    ]
    workers = [one["id"] for queue in queues.values() for one in queue.workers if not team]
    return as_json(
        {
            "team": team and {"name": team.name, "buckets": team.buckets},
            "has_token": bool(services.config.token),
            "notices": notices,
            "workers": workers,
        }
    )


@router.get("/fleet")
async def fleet(request: Request) -> Response:
    """Give the queues, their workers, what they wait for, and the teams."""
    services = Services.of(request)
    async with _blaming_redis():
        queues = await all_queue_stats(services.client.queues, pace_slots=PACE_SLOTS)
        holds, teams = await Holds.read(services.client), await services.teams.described()
    pauses = [pause._asdict() for pause in holds.pauses]
    return as_json(
        {"queues": queues, "pauses": pauses, "oldest": holds.oldest_seconds, "teams": teams}
    )


@router.get("/batches")
@for_teams
async def batches(
    request: Request, search: str = "", page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    """Give a page of the batches whose names hold a text, the running ones first."""
    services = Services.of(request)
    async with _blaming_redis():
        names = await services.batches.names(Caller.of(request).acts_for, running_first=True)
        found = [name for name, _ in names if search.strip().casefold() in name.casefold()]
        shown = await _described(services, found[(page - 1) * _BATCHES_SHOWN :][:_BATCHES_SHOWN])
    return as_json({"batches": shown, "count": len(found), "page_size": _BATCHES_SHOWN})


@router.get("/batch")
@for_teams
async def batch(request: Request, name: ShortName) -> Response:
    """Give one batch."""
    async with _blaming_redis():
        found = await _described(Services.of(request), [Caller.of(request).batch(name)])
    return as_json(existing(next(iter(found), None)))


@router.post("/batch")
@for_teams
async def change_batch(request: Request, asked: BatchRequest) -> Response:
    """Steer a batch, or set its priority."""
    caller = Caller.of(request)
    if asked.action:
        return await steer(request, caller.batch(asked.name), asked.action)
    caller.check_priority(asked.changes.priority)
    return as_json(
        await Services.of(request).batches.change(caller.batch(asked.name), asked.changes)
    )


@router.post("/site")
async def edit_site(request: Request, edit: SiteEdit) -> Response:
    """Change a site's rule, and keep the headers whose values the page can't know."""
    try:
        pattern = site_pattern(edit.pattern)
        rule = await Services.of(request).sites.edit(pattern, edit.rule, edit.removed_headers)
    except ValueError as error:
        raise Refusal(400, "bad_field", f"{error}.") from None
    return as_json(rule.shown(pattern))


@router.get("/pending")
@for_teams
async def pending(
    request: Request, text: Annotated[str, Query(min_length=1)], bucket: str = ""
) -> Response:
    """Give the unfinished tasks that have a key, a URL or an id, and why they wait."""
    client, caller = Services.of(request).client, Caller.of(request)
    found, is_partial = await find_pending(client.queues, text, bucket, caller.acts_for)
    holds = await Holds.read(client, list({task.batch for task in found}))
    queues, tasks = await all_queue_stats(client.queues), []
    for task in found:
        team, name = unscoped(task.batch)
        reasons = holds.reasons_for(task.batch, queues)
        if not (reasons or queues[task.spider].workers):
            reasons = [f"No {task.spider} worker is running."]
        tasks.append(task._asdict() | {"batch": name, "team": team, "reasons": reasons})
    return as_json({"tasks": tasks, "is_partial": is_partial})


async def _described(services: Services, names: list[str]) -> list[dict[str, Any]]:
    """Return batches with why each waits, whether it was cancelled, and what a retry would take."""
    holds = await Holds.read(services.client, names)
    found: list[Batch] = list(holds.batches.values())
    queues = await all_queue_stats(services.client.queues) if any(b.pending for b in found) else {}
    groups = await services.failures.read() if any(one.failed for one in found) else {}
    retryable = {group.batch for group in groups if group.may_be_retried}
    return [
        batch.model_dump()
        | {
            "reasons": holds.reasons_for(batch.kept_name, queues),
            "is_cancelled": is_cancelled,
            "may_be_retried": batch.kept_name in retryable or has_spills,
        }
        for batch, (is_cancelled, has_spills) in zip(
            found, await services.batches.remarks([one.kept_name for one in found]), strict=True
        )
    ]


@asynccontextmanager
async def _blaming_redis() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_REDIS_SECONDS):
            yield
    except TimeoutError:
        raise Refusal(503, "redis", "Redis does not answer.") from None
