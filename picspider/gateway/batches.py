"""Serves the routes that list batches, steer them and give their records."""

from typing import Annotated, TypeVar
from urllib.parse import unquote, urlencode

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask
from starlette.types import ASGIApp, Receive, Scope, Send

from picspider.archive.finder import RecordFinder
from picspider.contract.batches import Batch, BatchAction, BatchChanges
from picspider.contract.fields import within_name_limit
from picspider.gateway import schemas
from picspider.gateway.bodies import documented, read_model
from picspider.gateway.callers import Caller, for_teams
from picspider.gateway.services import Refusal, Services, as_json, as_json_lines

T = TypeVar("T")

router = APIRouter(prefix="/batches")


class EscapedBatchNames:
    """Leaves these paths escaped, since a batch's name may hold a `/` as `%2F`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith(f"{router.prefix}/"):
            scope["path"] = scope["raw_path"].decode(errors="replace")
        await self._app(scope, receive, send)


async def _batch_name(
    request: Request,
    name: str,
    team: Annotated[str, Query(description="For the operator: whose batch it is.")] = "",
) -> str:
    """Return the name that Redis knows the batch in a path by."""
    try:
        return Caller.of(request).batch(within_name_limit(unquote(name, errors="strict")))
    except ValueError:
        raise Refusal(400, "bad_field", "A batch's name is 1 to 1,000 bytes of UTF-8.") from None


Name = Annotated[str, Depends(_batch_name)]


@router.get("", responses=schemas.answers(ok=schemas.BatchPage))
@for_teams
async def list_batches(
    request: Request,
    after: Annotated[int | None, Query(ge=0, lt=2**53)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Response:
    """List a page of batches, newest first. `next` is the following page."""
    services = Services.of(request)
    team = Caller.of(request).acts_for
    batches, following = await services.batches.page(after=after, limit=limit, team=team)
    query = urlencode({"after": following, "limit": limit} | ({"team": team} if team else {}))
    address = following and f"{services.config.base_url}/batches?{query}"
    return as_json({"batches": batches, "next": address})


@router.get("/{name}", responses=schemas.answers(404, ok=Batch))
@for_teams
async def get_batch(request: Request, name: Name) -> Response:
    """Give a batch's state and counts."""
    return as_json(existing(await Services.of(request).batches.get(name)))


@router.put(
    "/{name}", openapi_extra=documented(BatchChanges), responses=schemas.answers(400, ok=Batch)
)
@for_teams
async def put_batch(request: Request, name: Name) -> Response:
    """Make a batch, or change its priority or callback."""
    changes = await read_model(request, BatchChanges)
    Caller.of(request).check_priority(changes.priority)
    return as_json(await Services.of(request).batches.change(name, changes))


@router.get("/{name}/records", response_class=StreamingResponse, responses=schemas.json_lines(404))
@for_teams
async def batch_records(request: Request, name: Name, failed: bool = False) -> Response:
    """Give each finished task's latest record, as JSON Lines. `failed=1` gives failures only."""
    finder = await known_finder(Services.of(request), name)
    lines = finder.lines_of_batch(name, failed=failed)
    return as_json_lines(request, lines)


@router.post("/{name}/{action}", responses=schemas.answers(404, ok=Batch))
@for_teams
async def steer_batch(request: Request, name: Name, action: BatchAction) -> Response:
    """Close, cancel, pause, resume or retry a batch.

    `close` says that no more tasks are coming, and `cancel` also ends those not yet begun.
    `pause` and `resume` hold and release its tasks. `retry` makes its failures pending again.
    """
    return await steer(request, name, action)


async def steer(request: Request, name: str, action: BatchAction) -> Response:
    """Act on a batch. What a `close` or a `cancel` finds unsorted is sorted after the answer."""
    services = Services.of(request)
    if action == "retry" and (team := Caller.of(request).team):
        await services.refuse_if_full(team, existing(await services.batches.get(name)).failed)
    response = as_json(existing(await services.batches.act(name, action)))
    services.failures.outdate()
    response.background = BackgroundTask(services.batches.sort_sealed)
    return response


async def known_finder(services: Services, batch: str) -> RecordFinder:
    """Return the index of records, or refuse a batch that neither it nor Redis knows."""
    finder = await services.complete_finder()
    if not await finder.has_batch(batch):
        existing(await services.batches.get(batch))
    return finder


def existing(batch: T | None) -> T:
    """Return a batch, or refuse the request if there is none."""
    if not batch:
        raise Refusal(404, "not_found", "No such batch, or it has been idle for long.")
    return batch
