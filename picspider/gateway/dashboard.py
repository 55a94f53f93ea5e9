"""What the dashboard asks for. These routes serve that page alone, and may change with it."""

import asyncio
from contextlib import aclosing
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from picspider.broker.diagnosis import loss_warnings
from picspider.broker.failures import (
    FailureFilter,
    KeptFailure,
    dismiss_failures,
    kept_failures,
    retry_failures,
)
from picspider.broker.pending import find_pending
from picspider.broker.receipts import PACE_SLOTS
from picspider.broker.scripts import QueueScripts
from picspider.broker.stats import all_queue_stats
from picspider.contract.batches import BatchAction, BatchChanges
from picspider.contract.fields import ShortName
from picspider.contract.records import EchoedFields
from picspider.contract.tasks import TASK_TYPES
from picspider.gateway.batches import steer
from picspider.gateway.services import Refusal, Services, as_json

router = APIRouter(prefix="/dashboard", include_in_schema=False)

# Less than the page waits, so that it is Redis that gets the blame.
_REDIS_SECONDS = 4
_BATCHES_SHOWN, _FAILURES_SHOWN = 10, 20


class RetryRequest(BaseModel):
    """A group of failures."""

    spider: str
    reason: str
    host: str | None = None
    code: str | None = None

    def queue_in(self, request: Request) -> QueueScripts:
        if not (queue := Services.of(request).client.queues.get(self.spider)):
            raise Refusal(404, "not_found", "No such spider.")
        return queue

    @property
    def selection(self) -> FailureFilter:
        return FailureFilter(reason=self.reason, host=self.host, code=self.code)


class BatchRequest(BaseModel):
    """What to do with a batch. Its name is in the body, since a proxy may unescape a path."""

    name: ShortName
    action: BatchAction | None = None
    changes: BatchChanges = BatchChanges()


@router.get("/overview")
async def overview(request: Request, batches_after: int | None = None) -> Response:
    services = Services.of(request)
    try:
        async with asyncio.timeout(_REDIS_SECONDS):
            queues = await all_queue_stats(services.client.queues, pace_slots=PACE_SLOTS)
            page = await services.batches.page(after=batches_after, limit=_BATCHES_SHOWN)
            rules = await services.sites.all()
            warnings = await loss_warnings(services.client.redis)
    except TimeoutError:
        raise Refusal(503, "redis", "Redis does not answer.") from None
    sites = [rule.shown(pattern) for pattern, rule in rules.items()]
    return as_json({"queues": queues, **page._asdict(), "sites": sites, "warnings": warnings})


@router.post("/batch")
async def batch(request: Request, asked: BatchRequest) -> Response:
    batches = Services.of(request).batches
    if not asked.action:
        return as_json(await batches.change(asked.name, asked.changes))
    return await steer(batches, asked.name, asked.action)


@router.post("/retry")
async def retry(request: Request, group: RetryRequest) -> Response:
    return as_json(await retry_failures(group.queue_in(request), group.selection))


@router.post("/dismiss")
async def dismiss(request: Request, group: RetryRequest) -> Response:
    return as_json({"dismissed": await dismiss_failures(group.queue_in(request), group.selection)})


@router.post("/failures")
async def failures(
    request: Request,
    group: RetryRequest,
    after: Annotated[str, Query(pattern=r"^(\d+-\d+)?$")] = "",
) -> Response:
    """A page of a group's tasks, oldest first."""
    found: list[KeptFailure] = []
    pages = kept_failures(group.queue_in(request), group.selection, after=after)
    async with aclosing(pages):
        while len(found) <= _FAILURES_SHOWN and (page := await anext(pages, None)):
            found += page
    return as_json(
        {
            "tasks": [_described(group.spider, one) for one in found[:_FAILURES_SHOWN]],
            "following": found[_FAILURES_SHOWN - 1].entry if found[_FAILURES_SHOWN:] else None,
        }
    )


@router.get("/pending")
async def pending(
    request: Request, key: Annotated[str, Query(min_length=1)], bucket: str = ""
) -> Response:
    found, is_partial = await find_pending(Services.of(request).client.queues, key, bucket)
    return as_json({"tasks": [one._asdict() for one in found], "is_partial": is_partial})


def _described(spider: str, failure: KeptFailure) -> dict[str, Any]:
    echo = EchoedFields.salvage(TASK_TYPES[spider], failure.fields[b"message"])
    record = failure.text("record")
    return {
        "url": echo.url,
        "key": echo.key,
        "bucket": echo.bucket,
        "record": f"results/{quote(record)}" if record else f"records?task_id={failure.text('id')}",
    }
