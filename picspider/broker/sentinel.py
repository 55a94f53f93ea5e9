"""Connects to a Redis whose primary is found, and replaced, by Sentinel."""

from typing import Any

import redis.sentinel
from redis.asyncio import BlockingConnectionPool
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool

from picspider.broker.replication import ReplicatedRedis
from picspider.config.sentinel_url import SentinelUrl

_SENTINEL_SECONDS = 1


class _Pool(SentinelConnectionPool, BlockingConnectionPool):  # type: ignore[misc]
    """Waits for a free connection, where Sentinel's own pool would raise."""


class SentinelRedis(ReplicatedRedis):
    """Asks the Sentinels for its primary, and sends its commands there."""

    @classmethod
    def at(cls, url: SentinelUrl, **options: Any) -> "SentinelRedis":
        """Return a client of whichever server the Sentinels name as the primary."""
        sentinel = Sentinel(url.sentinels, sentinel_kwargs=_sentinel_options(url))
        primary: SentinelRedis = sentinel.master_for(
            url.service, cls, _Pool, **options | url.primary_options
        )
        return primary

    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        """Close the connections to the primary and to the Sentinels."""
        await super().aclose(close_connection_pool)
        await self._pool.sentinel_manager.aclose()

    @property
    def _pool(self) -> Any:
        return self.connection_pool

    async def has_replica_in_step(self) -> bool:
        """Ask a Sentinel, since a primary that is being replaced has lost its replicas."""
        await self._pool.get_master_address()  # Drops connections to a former primary.
        # The Sentinel that has just answered is the first.
        sentinel = self._pool.sentinel_manager.sentinels[0]
        return any(
            replica["master-link-status"] == "ok" and not replica["is_sdown"]
            for replica in await sentinel.sentinel_slaves(self._pool.service_name)
        )


class BlockingSentinelClient:
    """scrapy-redis's `redis_cls`, so that a spider's `server` works with a Sentinel URL too."""

    @staticmethod
    def from_url(url: str, **options: Any) -> Any:
        """Return a blocking client of the primary that a Sentinel URL leads to."""
        parsed = SentinelUrl.parse(url)
        sentinel = redis.sentinel.Sentinel(
            parsed.sentinels, sentinel_kwargs=_sentinel_options(parsed)
        )
        return sentinel.master_for(parsed.service, **options | parsed.primary_options)


def _sentinel_options(url: SentinelUrl) -> dict[str, Any]:
    timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_SECONDS)
    return {**timeouts, "protocol": 2, **url.sentinel_options}
