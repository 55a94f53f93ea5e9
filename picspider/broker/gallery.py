"""Reads the names of the latest pictures, which finish.lua keeps for a few buckets."""

from typing import Any

from redis.asyncio import Redis

from picspider.broker import keys


async def latest_pictures(redis: Redis) -> dict[str, list[str]]:
    """Return the names of each bucket's latest pictures, newest first."""
    buckets: list[Any] = await redis.zrange(keys.GALLERIES, 0, -1, desc=True)
    async with redis.pipeline(transaction=False) as pipeline:
        for bucket in buckets:
            pipeline.lrange(keys.GALLERY.encode() + bucket, 0, -1)
        galleries = await pipeline.execute()
    return {
        bucket.decode(): [name.decode() for name in dict.fromkeys(names)]
        for bucket, names in zip(buckets, galleries, strict=True)
    }
