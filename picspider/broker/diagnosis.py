"""Says what is wrong with a Redis server, or could go wrong."""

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
from picspider.config.parsers import is_loopback
from picspider.config.sentinel_url import SentinelUrl, names_sentinels
from picspider.contract.tasks import TASK_TYPES
from picspider.contract.urls import without_password

_OLDEST_VERSION = 7
# redis-py starts what each Sentinel said with 700 characters about its own client.
_CLIENT_DUMP = re.compile(r"<redis\..*?\)> - (?:\w+:\w+: )?")


def describe(config: Config) -> str:
    """Return Redis's address as a message may show it, with no password or options."""
    return without_password(config.redis_url.partition("?")[0])


def is_on_this_machine(config: Config) -> bool:
    """Return whether Redis, or its first Sentinel, is at a loopback address."""
    if names_sentinels(config.redis_url):
        hostname = SentinelUrl.parse(config.redis_url).sentinels[0][0]
    else:
        hostname = urlsplit(config.redis_url).hostname or "localhost"
    return is_loopback(hostname)


def unreachable(config: Config, error: Exception) -> str:
    """Return a message that says what is wrong with Redis, and what to do about it."""
    cause = _CLIENT_DUMP.sub("", str(error)).rstrip(".")
    return f"Redis at {describe(config)} is not usable ({cause}). {_advice(config, error)}"


def _advice(config: Config, error: Exception) -> str:
    match error:
        case AuthenticationError() if config.has_loopback_redis:
            return (
                "If `serve` started it, its password is that service's PICSPIDER_TOKEN. Otherwise "
                "check the user and the password in REDIS_URL."
            )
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
        case _ if _nothing_listens(error) and config.redis_port_file.exists():
            return (
                f"Run `picspider serve`, which starts it on the port in {config.redis_port_file}; "
                "REDIS_URL names another."
            )
        case _ if _nothing_listens(error):
            return (
                "Start one with `redis-server --appendonly yes --appendfsync always`, or run "
                "`picspider serve`, which starts its own; REDIS_URL names another."
            )
    return "Check REDIS_URL, and the server's log."


def _nothing_listens(error: BaseException | None) -> bool:
    while error and not isinstance(error, OSError):
        error = error.__context__
    # A name with several addresses gives one error that only quotes the others.
    numbers = (errno.ECONNREFUSED, errno.ENOENT)
    return error is not None and any(f"[Errno {number}]" in str(error) for number in numbers)


async def durability_warnings(redis: Redis) -> list[str]:
    """Say how this server could lose queued tasks. Raise ConfigError if it is too old to use."""
    info = await _server_info(redis)
    version = str(info.get("redis_version", _OLDEST_VERSION))
    if int(version.partition(".")[0]) < _OLDEST_VERSION:
        raise ConfigError(
            f"REDIS_URL is Redis {version}; picspider needs {_OLDEST_VERSION} or later."
        )
    return _ways_to_lose_tasks(info)


async def loss_warnings(redis: Redis) -> list[str]:
    """Say how this server could lose queued tasks, whatever its version."""
    return _ways_to_lose_tasks(await _server_info(redis))


async def is_foreign_and_volatile(redis: Redis, config: Config) -> bool:
    """Return whether this server could lose tasks, and holds nothing of picspider's yet."""
    if not await loss_warnings(redis):
        return False
    if await redis.exists(*map(config.start_key, TASK_TYPES)):
        return False
    async for key in redis.scan_iter(match="picspider:*", count=10_000):
        if not key.endswith(b":moved"):  # Even `status` leaves that mark.
            return False
    return True


async def _server_info(redis: Redis) -> dict[str, Any]:
    # Hosted servers often forbid CONFIG, and some INFO too.
    with suppress(ResponseError):
        info: dict[str, Any] = await redis.info()
        return info
    return {}


def _ways_to_lose_tasks(info: dict[str, Any]) -> list[str]:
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
