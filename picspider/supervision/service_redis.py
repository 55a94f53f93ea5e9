"""Chooses the Redis that `serve` uses, and starts one of its own where none would do."""

import asyncio
import fcntl
import logging
import os
import random
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from redis.exceptions import AuthenticationError, RedisError

from picspider.broker import connection, diagnosis
from picspider.config import DEFAULT_REDIS_URL, Config, ConfigError
from picspider.supervision import redis_server
from picspider.supervision.child import ChildProcess

logger = logging.getLogger(__name__)

# Below the ports that the kernel gives to connections, so that it is still free at a restart.
_OWN_PORTS = range(20_000, 32_768)
# For the Redis of a `serve` that was killed to exit, or that of one that is starting to listen.
_LOCK_SECONDS = 5


async def provide_redis(
    config: Config, cleanup: ExitStack, *, is_named: bool
) -> tuple[Config, ChildProcess | None]:
    """Return the settings for the service's Redis, and its process if this call started it.

    Until `cleanup` closes, no other `serve` starts a Redis on the same data.
    """
    if not config.has_loopback_redis or (is_named and _is_listening(config)):
        return config, None
    folder = config.redis_folder
    if not is_named and _is_listening(config) and not await _reason_to_avoid(config):
        if folder.is_dir() and not await _is_folders_own(config):
            logger.warning(
                "The queue in %s is not in use, since another Redis is at %s. To run its tasks, "
                "name a free port in REDIS_URL.",
                folder,
                diagnosis.describe(config),
            )
        return config, None
    redis_server.make_private_folder(folder)
    lock = os.open(folder, os.O_RDONLY)
    cleanup.callback(os.close, lock)
    deadline = time.monotonic() + _LOCK_SECONDS
    while not _try_lock(lock):
        # Another gateway on this folder has started the Redis, or is about to.
        await asyncio.sleep(0.2)
        config = config if is_named else config.with_recorded_redis()
        if _is_listening(config) and (is_named or await _is_folders_own(config)):
            return config, None
        if time.monotonic() > deadline:
            raise ConfigError(
                f"Another `picspider serve` keeps its Redis in {folder}. Give this one the same "
                "REDIS_URL, or another PICSPIDER_OUTPUT."
            )
    if not is_named and _is_listening(config):
        config = await _move_to_free_port(config)
    return config, redis_server.start_durable(config, lock=lock)


async def _reason_to_avoid(config: Config) -> str | None:
    """Say why what listens at an address that nobody named should not hold the queue."""
    if config.redis_url != DEFAULT_REDIS_URL:
        return "is not this folder's"  # Unless it holds the folder's lock.
    async with connection.connect(config) as redis:
        try:
            if await diagnosis.is_foreign_and_volatile(redis, config):
                return "would not keep tasks"
        except AuthenticationError:
            return "wants another password"
        except RedisError:
            pass  # It may be loading our tasks, so the service waits for it.
    return None


async def _is_folders_own(config: Config) -> bool:
    """Return whether the address is where the process that holds the folder's lock listens."""
    async with connection.connect(config) as redis:
        try:
            folder = (await redis.config_get("dir"))["dir"]
        except AuthenticationError as error:
            raise ConfigError(diagnosis.unreachable(config, error)) from None
        except RedisError:
            return False
    return Path(str(folder)) == config.redis_folder.resolve()


async def _move_to_free_port(config: Config) -> Config:
    reason, port = await _reason_to_avoid(config), _free_port()
    unfinished = config.redis_port_file.with_suffix(".tmp")
    with unfinished.open("w") as file:
        print(port, file=file, flush=True)
        os.fsync(file.fileno())
    unfinished.replace(config.redis_port_file)
    logger.warning(
        "The Redis at %s %s, so picspider starts its own on port %d. Its other commands find "
        "that from %s; give the port to your own programs. REDIS_URL names another.",
        diagnosis.describe(config),
        reason or "is not this folder's",
        port,
        config.output,
    )
    return config.with_recorded_redis()


def _free_port() -> int:
    # At random, or a stopped service's port would go to the next, along with what is pushed to it.
    for port in random.sample(_OWN_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise ConfigError("No free port was found for Redis; name one in REDIS_URL.")


def _is_listening(config: Config) -> bool:
    url = urlsplit(config.redis_url)
    with suppress(OSError), socket.create_connection((url.hostname, url.port or 6379), timeout=2):
        return True
    return False


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
