"""Connecting to Redis, and judging whether a server is fit to hold the queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError, ResponseError

from picspider.config import Config, ConfigError
from picspider.contract.urls import without_password

RECONNECT_SECONDS = 0.25

_OLDEST_VERSION = 7

T = TypeVar("T")


def connect(config: Config) -> Redis:
    """A client that connects on first use."""
    # redis-py's debug lines describe a failed connection. Under uvloop, describing one that was
    # reset as it opened raises ValueError, in place of the RedisError that callers wait out.
    logging.getLogger("redis").setLevel(logging.INFO)
    options: dict[str, Any] = {
        "socket_timeout": 10,
        "socket_connect_timeout": 3,
        **({} if config.redis_url.startswith("unix:") else {"socket_keepalive": True}),
        # One more try hides a pooled connection that a restart closed. Steps are safe to repeat.
        "retry": Retry(NoBackoff(), 1, supported_errors=(RedisConnectionError,)),
        **config.redis_params,
        "protocol": 2,
        "decode_responses": False,
    }
    # REDIS_PARAMS is written for scrapy-redis's blocking client.
    options.pop("redis_cls", None)
    if options.pop("ssl", False):
        options["connection_class"] = SSLConnection
    pool = BlockingConnectionPool.from_url(config.redis_url, max_connections=64, **options)
    return Redis.from_pool(pool)


async def patiently(
    call: Callable[[], Awaitable[T]], *, unless: Callable[[], bool] = lambda: False
) -> T:
    """Repeat a call until Redis answers it."""
    while True:
        try:
            return await call()
        except RedisError:
            if unless():
                raise
            await asyncio.sleep(RECONNECT_SECONDS)


def describe(config: Config) -> str:
    return without_password(config.redis_url.partition("?")[0])


def is_on_this_machine(config: Config) -> bool:
    url = urlsplit(config.redis_url)
    hostname = url.hostname or "localhost"
    return url.scheme == "unix" or hostname in ("localhost", "::1") or hostname.startswith("127.")


def unreachable(config: Config, error: Exception) -> str:
    return (
        f"Redis at {describe(config)} is not usable ({str(error).rstrip('.')}). Start one with "
        "`redis-server --appendonly yes`, or run `picspider serve`, which starts its own; "
        "REDIS_URL names another."
    )


async def durability_warnings(redis: Redis) -> list[str]:
    """How this server could lose queued tasks. Raises ConfigError if it is too old to use."""
    info: dict[str, Any] = {}
    # Hosted servers often forbid CONFIG, and some INFO too.
    with suppress(ResponseError):
        info = await redis.info()
    version = str(info.get("redis_version", _OLDEST_VERSION))
    if int(version.partition(".")[0]) < _OLDEST_VERSION:
        raise ConfigError(
            f"REDIS_URL is Redis {version}; picspider needs {_OLDEST_VERSION} or later."
        )
    warnings = []
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        warnings.append(
            f"Redis may evict queued tasks when it is full (policy {info['maxmemory_policy']}); "
            "set `maxmemory-policy noeviction`."
        )
    if info.get("aof_enabled") == 0:
        warnings.append(
            "Redis would not persist the queue through a crash; "
            "set `appendonly yes` and `appendfsync always`."
        )
    return warnings
