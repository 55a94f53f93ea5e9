"""/batches."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask
from starlette.types import ASGIApp, Receive, Scope, Send

from picspider.broker.batches import Batches
from picspider.contract.batches import Batch, BatchAction, BatchChanges
from picspider.contract.fields import within_name_limit
from picspider.gateway import schemas
from picspider.gateway.bodies import documented, read_model
from picspider.gateway.services import Refusal, Services, as_json, as_json_lines

router = APIRouter(prefix="/batches")


class EscapedBatchNames:
    """ASGI middleware. It leaves these paths escaped, since a name may hold a `/` as `%2F`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith(f"{router.prefix}/"):
            scope["path"] = scope["raw_path"].decode(errors="replace")
        await self._app(scope, receive, send)


async def _batch_name(name: str) -> str:
    try:
        return within_name_limit(unquote(name, errors="strict"))
    except ValueError:
        raise Refusal(400, "bad_field", "A batch's name is 1 to 1,000 bytes of UTF-8.") from None


Name = Annotated[str, Depends(_batch_name)]


@router.get("", responses=schemas.answers(ok=schemas.BatchPage))
async def list_batches(
    request: Request,
    after: Annotated[int | None, Query(ge=0, lt=2**53)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Response:
    """A page of batches, newest first. `next` is the following page."""
    services = Services.of(request)
    batches, following = await services.batches.page(after=after, limit=limit)
    address = following and f"{services.config.base_url}/batches?after={following}&limit={limit}"
    return as_json({"batches": batches, "next": address})


@router.get("/{name}", responses=schemas.answers(404, ok=Batch))
async def get_batch(request: Request, name: Name) -> Response:
    """A batch's state and counts."""
    return as_json(_existing(await Services.of(request).batches.get(name)))


@router.put(
    "/{name}", openapi_extra=documented(BatchChanges), responses=schemas.answers(400, ok=Batch)
)
async def put_batch(request: Request, name: Name) -> Response:
    """Make a batch, or change its priority or callback."""
    changes = await read_model(request, BatchChanges)
    return as_json(await Services.of(request).batches.change(name, changes))


@router.get("/{name}/records", response_class=StreamingResponse, responses=schemas.json_lines(404))
async def batch_records(request: Request, name: Name, failed: bool = False) -> Response:
    """Each finished task's latest record, as JSON Lines. `failed=1` gives failures only."""
    services = Services.of(request)
    catalog = await services.complete_catalog()
    if not await catalog.has_batch(name):
        _existing(await services.batches.get(name))
    lines = catalog.lines_of_batch(name, failed=failed)
    return as_json_lines(request, lines)


@router.post("/{name}/{action}", responses=schemas.answers(404, ok=Batch))
async def steer_batch(request: Request, name: Name, action: BatchAction) -> Response:
    """`close` says that no more tasks are coming, and `cancel` also ends those not yet begun.

    `pause` and `resume` hold and release its tasks. `retry` makes its failures pending again.
    """
    return await steer(Services.of(request).batches, name, action)


async def steer(batches: Batches, name: str, action: BatchAction) -> Response:
    """What a `close` or a `cancel` found in the start keys is sorted after the answer."""
    response = as_json(_existing(await batches.act(name, action)))
    response.background = BackgroundTask(batches.sort_sealed)
    return response


def _existing(batch: Batch | None) -> Batch:
    if not batch:
        raise Refusal(404, "not_found", "No such batch, or it has been idle for long.")
    return batch
