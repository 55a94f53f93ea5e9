"""`picspider serve`: the gateway, supervised workers and, if need be, Redis."""

import asyncio
import json
import logging
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
import uvicorn
import uvloop
from redis.exceptions import RedisError

from picspider.broker import connection, diagnosis
from picspider.broker.client import QueueClient
from picspider.cancelling import cancel_all
from picspider.cli import options
from picspider.config import Config, ConfigError, as_list
from picspider.contract.records import server_host
from picspider.contract.tasks import TASK_TYPES, PictureTask
from picspider.gateway.access import check_exposure
from picspider.gateway.app import create_app
from picspider.supervision import redis_server
from picspider.supervision.supervisor import Supervisor, core_count, on_stop_signals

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
    with _listen(host, port) as listener:
        overrides["PICSPIDER_PUBLIC_URL"] = config.public_url or _address(host, listener)
        uvloop.run(_serve(options.load_config(overrides), overrides, counts, host, listener))


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again on its way out, before the children are stopped."""
        yield


async def _serve(
    config: Config,
    overrides: Mapping[str, str],
    counts: Mapping[str, int],
    host: str,
    listener: socket.socket,
) -> None:
    server = _Server(
        uvicorn.Config(
            create_app(config, host=host, spiders=list(counts)),
            log_config=None,
            log_level="warning",
            access_log=False,
            # Trust goes by the caller's real address, which no header can change.
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_CALLERS_GRACE_SECONDS,
        )
    )
    on_stop_signals(lambda number: server.handle_exit(number, None))
    supervisor = Supervisor()
    async with connection.connect(config) as redis:
        client = QueueClient(redis, config)
        try:
            await _prepare_redis(client, supervisor, warn=not counts)
            for spider, count in counts.items():
                supervisor.add_workers(spider, count, overrides)
            watch = asyncio.create_task(supervisor.watch(client))
            typer.echo(_banner(config, counts, own_redis=supervisor.redis is not None))
            await server.serve([listener])
            await cancel_all([watch])
        finally:
            await supervisor.stop()


async def _prepare_redis(client: QueueClient, supervisor: Supervisor, *, warn: bool) -> None:
    config = client.config
    if redis_server.needs_starting(config):
        supervisor.redis = redis_server.start_durable(config)
        await redis_server.wait_until_ready(
            supervisor.redis, client.redis, Path(config.output, "redis")
        )
    try:
        warnings = await diagnosis.durability_warnings(client.redis)
    except RedisError as error:
        warnings = [diagnosis.unreachable(config, error)]
    # Workers give the same warnings.
    for warning in warnings if warn else ():
        logger.warning(warning)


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
