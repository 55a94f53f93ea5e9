"""Keeps two services on one machine from sharing a queue while they write to different stores.

Each would take some of the other's tasks, and report success for files that its callers can't find.
Other machines are not compared, since the same path may be another disk there, and the reverse.
"""

import asyncio
import hashlib
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel
from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.exceptions import RedisError, ResponseError

from picspider.broker import diagnosis, keys
from picspider.config import Config, ConfigError

# Set for the workers of `serve` and `download`. Their supervisor is the service, so once it has
# been killed they don't keep its successor out while they finish their downloads.
SUPERVISED_VARIABLE = "PICSPIDER_WORKER_SUPERVISED"

_ANNOUNCE_SECONDS = 10
_KEPT_SECONDS = 3600


class _Service(BaseModel):
    """Describes a `serve`, or a worker that was started by itself."""

    pid: int
    started: float  # seconds since boot, which tell it from a later process with the same pid
    places: dict[str, str]  # by the name of the setting

    def is_running(self) -> bool:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            is_same = abs(_started(process) - self.started) < 2
            return is_same and process.status() != psutil.STATUS_ZOMBIE
        return False


class Presence:
    """This process's entry among the services of its machine that use one Redis."""

    def __init__(self, redis: Redis, config: Config) -> None:
        self._redis = redis
        self._config = config
        self._key = keys.SERVICES + _machine_id()
        places = {"PICSPIDER_STORE": config.store, "PICSPIDER_RESULTS": config.results}
        self._own = _Service(
            pid=os.getpid(),
            started=_started(psutil.Process()),
            places={setting: _canonical(place) for setting, place in places.items()},
        )
        self._is_accepted = False
        self._next_announcement = 0.0

    async def announce(self) -> None:
        """Write or renew the entry. At first, raise ConfigError if another store is in use."""
        if SUPERVISED_VARIABLE in os.environ or time.monotonic() < self._next_announcement:
            return
        # A full Redis refuses the entry, and needs its workers all the more.
        with suppress(ResponseError):
            await self._redis.transaction(self._enter, self._key)
        self._is_accepted = True
        self._next_announcement = time.monotonic() + _ANNOUNCE_SECONDS

    async def keep_announcing(self) -> None:
        """Renew the entry until cancelled."""
        while True:
            await asyncio.sleep(_ANNOUNCE_SECONDS)
            with suppress(RedisError):
                await self.announce()

    async def _enter(self, transaction: Pipeline) -> None:
        entries: Any = await transaction.hvals(self._key)
        transaction.multi()  # type: ignore[no-untyped-call]
        for other in map(_Service.model_validate_json, entries):
            if not other.is_running():
                transaction.hdel(self._key, str(other.pid))
            elif other.pid != self._own.pid and not self._is_accepted:
                self._check_places(other)
        transaction.hset(self._key, str(self._own.pid), self._own.model_dump_json())
        transaction.expire(self._key, _KEPT_SECONDS)

    def _check_places(self, other: _Service) -> None:
        for setting, ours in self._own.places.items():
            if not _is_same_place(ours, theirs := other.places[setting]):
                raise ConfigError(
                    f"Another picspider on this machine (pid {other.pid}) uses the Redis at "
                    f"{diagnosis.describe(self._config)} with another store: its {setting} is "
                    f"{theirs}, and this one's is {ours}. Each would take the other's tasks. Give "
                    "both the same PICSPIDER_OUTPUT, or give this one its own REDIS_URL; `serve` "
                    "starts a Redis on any free loopback port that it names."
                )


def _started(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _machine_id() -> str:
    """Return an id that processes share only if a pid means the same process to all of them."""
    parts = [socket.gethostname()]
    # Cloned machines, and containers on the host's network, have the same name.
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


def _canonical(location: str) -> str:
    return location if "://" in location else os.path.realpath(location)


def _is_same_place(ours: str, theirs: str) -> bool:
    # A bind mount, or a disk that ignores case, gives one folder two real paths.
    with suppress(OSError):
        return Path(ours).samefile(theirs)
    return ours == theirs
