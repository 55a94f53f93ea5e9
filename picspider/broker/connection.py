"""Connects to Redis, and connects again after an outage."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from redis.asyncio import BlockingConnectionPool, Redis, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import (
    NoPermissionError,
    ReadOnlyError,
    RedisError,
)

from picspider.broker.replication import ReplicatedRedis
from picspider.broker.sentinel import SentinelRedis
from picspider.config import Config
from picspider.config.sentinel_url import SentinelUrl, names_sentinels

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 0.25

_CONNECTIONS = 64
_POLL_SECONDS = 0.05

T = TypeVar("T")


class _PrimaryRedis(ReplicatedRedis):
    """Connects anew when its server has become a replica, as the name may lead elsewhere now."""

    async def execute_command(self, *words: Any, **options: Any) -> Any:
        try:
            return await super().execute_command(*words, **options)
        except ReadOnlyError:
            await self.connection_pool.disconnect(inuse_connections=False)
            raise


def connect(config: Config) -> Redis:
    """Return a client of the configured Redis, which connects on first use."""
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
    """Repeat a call until Redis answers it. tenacity would cost as much as the call."""
    while True:
        try:
            return await call()
        except RedisError:
            if unless():
                raise
        await asyncio.sleep(RECONNECT_SECONDS)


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
