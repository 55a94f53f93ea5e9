"""A Redis whose primary is found, and replaced, by Sentinel."""

import time
from contextlib import suppress
from typing import Any

import redis.sentinel
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from picspider.sentinel_url import SentinelUrl

# The commands by which a task is accepted, handed out or changed.
_MUST_SURVIVE = ("EVALSHA", "RPUSH", "SADD", "ZADD")
_REPLICA_WAIT_MS = 2000
_ASK_AGAIN_SECONDS = 1
_SENTINEL_SECONDS = 1


class UnconfirmedWrite(RedisConnectionError):
    """The primary has made a write that no replica has yet, so a failover could undo it."""


class _Pool(SentinelConnectionPool, BlockingConnectionPool):  # type: ignore[misc]
    """Waits for a free connection, where Sentinel's own pool would raise."""


class SentinelRedis(Redis):
    """Returns from a write only once a replica has it, so that a failover can't undo it."""

    _has_replica = False
    _asked_at = float("-inf")

    @classmethod
    def at(cls, url: SentinelUrl, **options: Any) -> "SentinelRedis":
        sentinel = Sentinel(url.sentinels, sentinel_kwargs=_sentinel_options(url))
        primary: SentinelRedis = sentinel.master_for(
            url.service, cls, _Pool, **options | url.primary_options
        )
        return primary

    async def execute_command(self, *words: Any, **options: Any) -> Any:
        if words[0] not in _MUST_SURVIVE or not await self._expects_replica():
            return await super().execute_command(*words, **options)  # type: ignore[no-untyped-call]
        async with self.pipeline(transaction=False) as pipeline:
            pipeline.execute_command(*words, **options)
            pipeline.wait(1, _REPLICA_WAIT_MS)
            answer, replicas = await pipeline.execute(raise_on_error=False)
        for error in (answer, replicas):
            if isinstance(error, Exception):
                raise error
        if not replicas:
            raise UnconfirmedWrite("No replica confirmed a write")
        return answer

    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        await super().aclose(close_connection_pool)
        await self._pool.sentinel_manager.aclose()

    @property
    def _pool(self) -> Any:
        return self.connection_pool

    async def _expects_replica(self) -> bool:
        """By Sentinel's word, since a primary that is being replaced has lost its replicas."""
        if time.monotonic() - self._asked_at > _ASK_AGAIN_SECONDS:
            # With no Sentinel to ask there is no failover either, so work can go on.
            with suppress(RedisError):
                await self._pool.get_master_address()  # Drops connections to a former primary.
                # The Sentinel that has just answered is the first.
                sentinel = self._pool.sentinel_manager.sentinels[0]
                self._has_replica = any(
                    replica["master-link-status"] == "ok" and not replica["is_sdown"]
                    for replica in await sentinel.sentinel_slaves(self._pool.service_name)
                )
            self._asked_at = time.monotonic()
        return self._has_replica


class BlockingSentinelClient:
    """scrapy-redis's `redis_cls`, so that a spider's `server` works with a Sentinel URL too."""

    @staticmethod
    def from_url(url: str, **options: Any) -> Any:
        parsed = SentinelUrl.parse(url)
        sentinel = redis.sentinel.Sentinel(
            parsed.sentinels, sentinel_kwargs=_sentinel_options(parsed)
        )
        return sentinel.master_for(parsed.service, **options | parsed.primary_options)


def _sentinel_options(url: SentinelUrl) -> dict[str, Any]:
    timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_SECONDS)
    return {**timeouts, "protocol": 2, **url.sentinel_options}
