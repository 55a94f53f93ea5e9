"""The gateway, put together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from redis.exceptions import RedisError
from starlette.requests import ClientDisconnect

from picspider import __version__
from picspider.cancelling import cancel_all
from picspider.config import Config
from picspider.gateway import act, dashboard, health, lookups, metrics, pages, pictures
from picspider.gateway.access import AccessControl
from picspider.gateway.limits import BodyLimits, BodyRefused
from picspider.gateway.services import Services, problem

logger = logging.getLogger(__name__)


def create_app(config: Config, *, host: str = "127.0.0.1", spiders: Sequence[str] = ()) -> FastAPI:
    """`host` is the listening address, and `spiders` are those that /healthz expects workers of."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.services = services = Services(config, spiders)
        listener = asyncio.create_task(services.client.listen())
        yield
        await cancel_all([listener])
        await services.client.redis.aclose()

    app = FastAPI(
        title="picspider", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    for module in (pictures, act, lookups, health, metrics, dashboard, pages):
        app.include_router(module.router)
    app.add_middleware(BodyLimits, seconds=config.body_seconds)
    app.add_middleware(AccessControl, config=config, host=host)
    app.add_middleware(act.SenecaHeaders)
    app.add_exception_handler(BodyRefused, _body_refused)
    app.add_exception_handler(RedisError, _redis_failed)
    app.add_exception_handler(OSError, _store_failed)
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))
    return app


async def _body_refused(request: Request, error: Exception) -> Response:
    assert isinstance(error, BodyRefused)
    response = problem(error.status_code, error.reason, error.detail)
    response.headers.update(error.headers or {})
    return response


async def _redis_failed(request: Request, error: Exception) -> Response:
    response = problem(503, "redis", "Redis is down or full; try again shortly.")
    response.headers["Retry-After"] = "1"
    return response


async def _store_failed(request: Request, error: Exception) -> Response:
    logger.warning("A store could not be read: %s", error)
    return problem(503, "store", "The store can't be read; the gateway's log says why.")
