"""Connecting to Redis, and judging whether a server is fit to hold the queue."""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

import tenacity
from redis.asyncio import BlockingConnectionPool, Redis, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisError,
    ResponseError,
)
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import TimeoutError as RedisTimeoutError

from picspider.broker.sentinel import SentinelRedis
from picspider.config import Config, ConfigError
from picspider.contract.urls import without_password
from picspider.sentinel_url import SentinelUrl, names_sentinels

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 0.25

_OLDEST_VERSION = 7
_CONNECTIONS = 64
_POLL_SECONDS = 0.05

T = TypeVar("T")


class _PrimaryRedis(Redis):
    """Connects anew when its server has become a replica, as the name may lead elsewhere now."""

    async def execute_command(self, *words: Any, **options: Any) -> Any:
        try:
            return await super().execute_command(*words, **options)  # type: ignore[no-untyped-call]
        except ReadOnlyError:
            await self.connection_pool.disconnect(inuse_connections=False)
            raise


def connect(config: Config) -> Redis:
    """A client that connects on first use."""
    # redis-py's debug lines describe a failed connection. Under uvloop, describing one that was
    # reset as it opened raises ValueError, in place of the RedisError that callers wait out.
    logging.getLogger("redis").setLevel(logging.INFO)
    options: dict[str, Any] = {
        "max_connections": _CONNECTIONS,
        "socket_timeout": 10,
        "socket_connect_timeout": 3,
        **({} if config.redis_url.startswith("unix:") else {"socket_keepalive": True}),
        # One more try hides a pooled connection that a restart closed. Scripts are safe to repeat.
        "retry": Retry(NoBackoff(), 1, supported_errors=(RedisConnectionError,)),
        **config.redis_params,
        "protocol": 2,
        "decode_responses": False,
    }
    # REDIS_PARAMS is written for scrapy-redis's blocking client.
    options.pop("redis_cls", None)
    if names_sentinels(config.redis_url):
        return SentinelRedis.at(SentinelUrl.parse(config.redis_url), **options)
    if options.pop("ssl", False):
        options["connection_class"] = SSLConnection
    return _PrimaryRedis.from_pool(BlockingConnectionPool.from_url(config.redis_url, **options))


async def until_answered(
    call: Callable[[], Awaitable[T]], *, unless: Callable[[], bool] = lambda: False
) -> T:
    """Repeat a call until Redis answers it."""
    repeating = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(RedisError),
        wait=tenacity.wait_fixed(RECONNECT_SECONDS),
        stop=lambda _: unless(),
        reraise=True,
    )

    async def attempt() -> T:
        return await call()

    return await repeating(attempt)


async def listen(redis: Redis, channel: str, hear: Callable[[bytes | None], object]) -> NoReturn:
    """Call `hear` with each message, and with None whenever some may have been missed."""

    async def subscribe() -> None:
        with suppress(NoPermissionError):
            async with redis.pubsub() as subscription:
                await subscription.subscribe(channel)
                while True:
                    if message := await subscription.get_message(timeout=1):
                        hear(message["data"] if message["type"] == "message" else None)

    await until_answered(subscribe)
    logger.warning(
        "The Redis user may not use the channel %s, so it is polled for, which is slower; "
        "grant `&picspider:*`.",
        channel,
    )
    while True:
        hear(None)
        await asyncio.sleep(_POLL_SECONDS)


def describe(config: Config) -> str:
    return without_password(config.redis_url.partition("?")[0])


def is_on_this_machine(config: Config) -> bool:
    if names_sentinels(config.redis_url):
        hostname = SentinelUrl.parse(config.redis_url).sentinels[0][0]
    else:
        hostname = urlsplit(config.redis_url).hostname or "localhost"
    return hostname in ("localhost", "::1") or hostname.startswith("127.")


def unreachable(config: Config, error: Exception) -> str:
    """What is wrong with Redis, and what to do about it."""
    cause = str(error).rstrip(".")
    return f"Redis at {describe(config)} is not usable ({cause}). {_advice(config, error)}"


def _advice(config: Config, error: Exception) -> str:
    match error:
        case AuthenticationError():
            return "Check the user and the password in REDIS_URL."
        case NoPermissionError():
            return "Its user needs `~picspider:*`, the start keys, and the scripting commands."
        case ReadOnlyError():
            return "It is a replica; REDIS_URL must lead to the primary, or name its Sentinels."
        case OutOfMemoryError():
            return "It is full; let the backlog drain, or raise its `maxmemory`."
        case ResponseError() if "unexpected symbol near '#'" in str(error):
            return f"picspider needs Redis {_OLDEST_VERSION} or later."
        case ResponseError():
            return "Check that nothing else writes to picspider's keys."
        case _ if names_sentinels(config.redis_url):
            return "Unless a failover is under way, check the Sentinels and the service's name."
        case RedisTimeoutError():
            return "Check its load, and the network on the way to it."
        case _ if _nothing_listens(error):
            return (
                "Start one with `redis-server --appendonly yes`, or run `picspider serve`, which "
                "starts its own; REDIS_URL names another."
            )
    return "Check REDIS_URL, and the server's log."


def _nothing_listens(error: BaseException | None) -> bool:
    while error and not isinstance(error, OSError):
        error = error.__context__
    # A name with several addresses gives one error that only quotes the others.
    numbers = (errno.ECONNREFUSED, errno.ENOENT)
    return error is not None and any(f"[Errno {number}]" in str(error) for number in numbers)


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
