"""Puts the gateway together from its routes and middlewares."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request, Response
from fastapi.encoders import jsonable_encoder
from fastapi.exceptions import RequestValidationError
from redis.exceptions import RedisError
from starlette.requests import ClientDisconnect

from picspider.broker.client import TeamIsFull
from picspider.concurrency.cancelling import cancel_all
from picspider.config import Config
from picspider.contract.tasks import PictureTask
from picspider.gateway import (
    act,
    batch_files,
    batches,
    dashboard,
    failures,
    gallery,
    health,
    links,
    lookups,
    metrics,
    pages,
    pictures,
    queues,
    records,
    sign_in,
    sites,
)
from picspider.gateway.access import AccessControl
from picspider.gateway.callers import admit_to_route
from picspider.gateway.limits import BodyLimits, BodyRefused
from picspider.gateway.schemas import complete_openapi
from picspider.gateway.services import Refusal, Services, as_json, problem, redis_failed
from picspider.version import __version__
from picspider.worker.callbacks import CallbackSender

logger = logging.getLogger(__name__)

_ROUTES = (
    pictures,
    act,
    queues,
    batch_files,
    batches,
    records,
    lookups,
    links,
    sites,
    health,
    metrics,
    sign_in,
    dashboard,
    failures,
    gallery,
    pages,
)


def create_app(config: Config, *, host: str, spiders: Sequence[str]) -> FastAPI:
    """Make the gateway. It listens on `host`, and /healthz expects workers for `spiders`."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.services = services = Services(config, spiders)
        # A batch may become done as it is closed, when no worker is running.
        callbacks = CallbackSender(services.client.queues[PictureTask.spider], services.results)
        loops = [services.client.listen(), callbacks.run()]
        loops += [services.finder.keep_up()] if services.finder else []
        running = [asyncio.create_task(one) for one in loops]
        yield
        await cancel_all(running)
        await callbacks.close()
        if services.finder:
            await services.finder.close()
        await services.client.redis.aclose()

    app = FastAPI(
        title="picspider",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(admit_to_route)],
    )
    for module in _ROUTES:
        app.include_router(module.router)
    complete_openapi(app)
    app.add_middleware(batches.EscapedBatchNames)
    app.add_middleware(BodyLimits, seconds=config.body_seconds)
    app.add_middleware(AccessControl, config=config, host=host)
    app.add_middleware(act.SenecaHeaders)
    app.add_exception_handler(BodyRefused, _body_refused)
    app.add_exception_handler(Refusal, _refused)
    app.add_exception_handler(RequestValidationError, _bad_parameter)
    app.add_exception_handler(RedisError, _redis_failed)
    app.add_exception_handler(TeamIsFull, _team_is_full)
    app.add_exception_handler(OSError, _store_failed)
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))
    return app


async def _body_refused(request: Request, error: Exception) -> Response:
    assert isinstance(error, BodyRefused)
    response = problem(error.status_code, error.reason, error.detail)
    response.headers.update(error.headers or {})
    return response


async def _refused(request: Request, error: Exception) -> Response:
    assert isinstance(error, Refusal)
    return error.response


async def _bad_parameter(request: Request, error: Exception) -> Response:
    """Answer a bad parameter as FastAPI does, and add an `error` as all other refusals have."""
    assert isinstance(error, RequestValidationError)
    found = jsonable_encoder(error.errors())
    words = " ".join(f"`{one['loc'][-1]}`: {one['msg']}." for one in found)
    return as_json({"error": {"reason": "bad_field", "detail": words}, "detail": found}, 422)


async def _redis_failed(request: Request, error: Exception) -> Response:
    return redis_failed()


async def _team_is_full(request: Request, error: Exception) -> Response:
    return Refusal(429, "too_many_pending", str(error)).response


async def _store_failed(request: Request, error: Exception) -> Response:
    logger.warning("A store could not be read: %s", error)
    return problem(503, "store", "The store can't be read; the gateway's log says why.")
