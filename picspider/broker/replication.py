"""Waits for a replica, so that a failover can't undo a write."""

import time
from contextlib import suppress
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoPermissionError, RedisError, ResponseError

# The commands by which a task is accepted, handed out or changed.
_MUST_SURVIVE = ("EVALSHA", "RPUSH", "SADD", "ZADD")
_REPLICA_WAIT_MS = 2000
_ASK_AGAIN_SECONDS = 1
# A replica reports every second. One that has been silent for longer than this is not waited for.
_SILENT_SECONDS = 5


class UnconfirmedWrite(RedisConnectionError):
    """The primary has made a write that no replica has yet, so a failover could undo it."""


class ReplicatedRedis(Redis):
    """Returns from a write only once a replica has it, if there is one in step."""

    _has_replica = False
    _asked_at = float("-inf")

    async def execute_command(self, *words: Any, **options: Any) -> Any:
        """Run a command. If it must survive a failover, wait until a replica has it."""
        if words[0] not in _MUST_SURVIVE or not await self._expects_replica():
            return await super().execute_command(*words, **options)  # type: ignore[no-untyped-call]
        async with self.pipeline(transaction=False) as pipeline:
            pipeline.execute_command(*words, **options)
            pipeline.wait(1, _REPLICA_WAIT_MS)
            answer, replicas = await pipeline.execute(raise_on_error=False)
        if isinstance(answer, Exception):
            raise answer
        # Some hosted servers, and some ACLs, forbid WAIT. Any other error means a failover.
        if isinstance(replicas, Exception) and not _is_forbidden(replicas):
            raise replicas
        if not replicas:
            raise UnconfirmedWrite("No replica confirmed a write")
        return answer

    async def has_replica_in_step(self) -> bool:
        """Ask the primary whether a replica is following it."""
        info = await self.info("replication")
        replicas = (info.get(f"slave{index}") for index in range(info.get("connected_slaves", 0)))
        return any(
            one and one.get("state") == "online" and one.get("lag", 0) <= _SILENT_SECONDS
            for one in replicas
        )

    async def _expects_replica(self) -> bool:
        if time.monotonic() - self._asked_at > _ASK_AGAIN_SECONDS:
            with suppress(RedisError):  # The last answer stands, so that work can go on.
                self._has_replica = await self.has_replica_in_step()
            self._asked_at = time.monotonic()
        return self._has_replica


def _is_forbidden(error: Exception) -> bool:
    is_unknown = isinstance(error, ResponseError) and "unknown command" in str(error)
    return is_unknown or isinstance(error, NoPermissionError)
