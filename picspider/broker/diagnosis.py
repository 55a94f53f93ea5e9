"""Saying what is wrong with a Redis server, or could go wrong."""

import errno
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    OutOfMemoryError,
    ReadOnlyError,
    ResponseError,
)
from redis.exceptions import TimeoutError as RedisTimeoutError

from picspider.config import Config, ConfigError
from picspider.contract.urls import without_password
from picspider.sentinel_url import SentinelUrl, names_sentinels

_OLDEST_VERSION = 7
# redis-py starts what each Sentinel said with 700 characters about its own client.
_CLIENT_DUMP = re.compile(r"<redis\..*?\)> - (?:\w+:\w+: )?")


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
    cause = _CLIENT_DUMP.sub("", str(error)).rstrip(".")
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
