"""`picspider serve` runs the gateway, supervised workers and, if need be, Redis."""

import asyncio
import json
import logging
import socket
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Annotated, Any

import typer
import uvicorn
import uvloop
from redis.exceptions import RedisError

from picspider.broker import connection, diagnosis
from picspider.broker.client import QueueClient
from picspider.broker.presence import Presence
from picspider.cli import options
from picspider.concurrency.cancelling import cancel_all
from picspider.config import Config, ConfigError, names_redis
from picspider.config.parsers import as_list
from picspider.contract.records import server_host
from picspider.contract.tasks import TASK_TYPES, PictureTask
from picspider.gateway.access import check_exposure
from picspider.gateway.app import create_app
from picspider.supervision.cores import core_count
from picspider.supervision.redis_server import wait_until_ready
from picspider.supervision.service_redis import provide_redis
from picspider.supervision.supervisor import Supervisor, on_stop_signals

logger = logging.getLogger(__name__)

_CALLERS_GRACE_SECONDS = 5
_EXAMPLE = {
    "key": "logo",
    "bucket": "demo",
    "url": "https://www.python.org/static/img/python-logo.png",
    "real": 1,
}


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 9001,
    workers: Annotated[
        int | None,
        typer.Option(min=0, help="Picture workers; 0 is the gateway alone.", show_default="cores"),
    ] = None,
    spiders: Annotated[str, typer.Option(help="The spiders to run.", show_default="all")] = "",
    allow_network: options.AllowedNetworks = None,
    setting: options.SettingOptions = None,
) -> None:
    """Run the gateway and its workers until Ctrl-C."""
    overrides = options.parse_overrides(setting)
    options.allow_networks(overrides, allow_network)
    config = options.load_config(overrides)
    check_exposure(config, host)
    counts = {options.known_spider(name): 1 for name in as_list(spiders) or TASK_TYPES}
    if workers == 0:
        counts = {}
    elif PictureTask.spider in counts:
        counts[PictureTask.spider] = workers or core_count()
    is_named = names_redis(options.load_settings(overrides))
    with _listen(host, port) as listener:
        overrides["PICSPIDER_PUBLIC_URL"] = config.public_url or _address(host, listener)
        config = options.load_config(overrides)
        uvloop.run(
            _serve(
                config=config,
                overrides=overrides,
                counts=counts,
                host=host,
                listener=listener,
                redis_is_named=is_named,
            )
        )


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave the handling of signals to the supervisor."""
        # uvicorn would raise the signal again on its way out, before the children are stopped.
        yield


async def _serve(
    config: Config,
    overrides: Mapping[str, str],
    counts: Mapping[str, int],
    host: str,
    listener: socket.socket,
    *,
    redis_is_named: bool,
) -> None:
    supervisor = Supervisor()
    with ExitStack() as cleanup:
        config, supervisor.redis = await provide_redis(config, cleanup, is_named=redis_is_named)
        try:
            server = _gateway_server(config, host, list(counts))
            on_stop_signals(lambda number: server.handle_exit(number, None))
            async with connection.connect(config) as redis:
                client, presence = QueueClient(redis, config), Presence(redis, config)
                if supervisor.redis:
                    await wait_until_ready(supervisor.redis, redis, config.redis_folder)
                try:
                    await _prepare_redis(client, presence, warn=not counts)
                    is_prepared = True
                except RedisError as error:
                    logger.warning("%s Waiting for it.", diagnosis.unreachable(config, error))
                    is_prepared = False

                async def run_workers() -> None:
                    if not is_prepared:
                        prepare = partial(_prepare_redis, client, presence, warn=not counts)
                        await connection.until_answered(prepare)
                    for spider, count in counts.items():
                        supervisor.add_workers(spider, count, overrides)
                    await supervisor.watch(client)

                typer.echo(_banner(config, counts, own_redis=supervisor.redis is not None))
                await _serve_beside(server, listener, [run_workers(), presence.keep_announcing()])
        finally:
            await supervisor.stop()


def _gateway_server(config: Config, host: str, spiders: Sequence[str]) -> _Server:
    return _Server(
        uvicorn.Config(
            create_app(config, host=host, spiders=spiders),
            log_config=None,
            log_level="warning",
            access_log=False,
            # Trust goes by the caller's real address, which no header can change.
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_CALLERS_GRACE_SECONDS,
        )
    )


async def _prepare_redis(client: QueueClient, presence: Presence, *, warn: bool) -> None:
    """Check that this service may use the Redis, and bring what it holds up to date."""
    warnings = await diagnosis.durability_warnings(client.redis)
    await presence.announce()
    await client.migrate()
    # Workers give the same warnings.
    for warning in warnings if warn else ():
        logger.warning(warning)


async def _serve_beside(
    server: _Server, listener: socket.socket, loops: Sequence[Coroutine[Any, Any, None]]
) -> None:
    """Run the gateway until it is stopped, or until one of the loops raises."""
    running = [asyncio.create_task(loop) for loop in loops]
    serving = asyncio.create_task(server.serve([listener]))
    await asyncio.wait([serving, *running], return_when=asyncio.FIRST_COMPLETED)
    ended = [serving, *(task for task in running if task.done())]
    server.should_exit = True
    await asyncio.wait([serving])
    await cancel_all(running)
    for task in ended:
        task.result()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        raise ConfigError(
            f"Can't listen: {error.strerror}. Choose another --port or --host."
        ) from None


def _address(host: str, listener: socket.socket) -> str:
    name = server_host() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{name}:{listener.getsockname()[1]}"


def _banner(config: Config, counts: Mapping[str, int], *, own_redis: bool) -> str:
    url = config.base_url
    token = ' -H "Authorization: Bearer $PICSPIDER_TOKEN"' if config.token else ""
    redis = diagnosis.describe(config) + (" (started by picspider)" if own_redis else "")
    workers = ", ".join(f"{count} {spider}" for spider, count in counts.items())
    return (
        f"picspider is at {url} (dashboard) and {url}/docs (API)\n"
        f"  pictures  {config.store}\n"
        f"  backup    {config.backup or 'off'}\n"
        f"  records   {config.results}\n"
        f"  queue     {redis}\n"
        f"  workers   {workers or 'none'}\n"
        f"Try it:\n  curl{token} {url}/picture_download -d '{json.dumps(_EXAMPLE)}'\n"
    )
