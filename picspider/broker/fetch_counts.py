"""How often the fleet has fetched a page: the older services' `crawlerCount`."""

import hashlib

from redis.asyncio import Redis
from redis.exceptions import OutOfMemoryError

from picspider.contract.urls import Url

_IDLE_SECONDS = 30 * 24 * 3600


async def count_fetch(redis: Redis, url: Url) -> int:
    """Count one more, and return the total."""
    key = f"picspider:fetches:{hashlib.sha256(url.href.encode()).hexdigest()[:24]}"
    try:
        async with redis.pipeline() as transaction:
            transaction.incr(key)
            transaction.expire(key, _IDLE_SECONDS)
            count, _ = await transaction.execute()
    except OutOfMemoryError:
        # Only finishing tasks can free a full Redis, so a counter must not hold them up.
        return int(await redis.get(key) or 0) + 1
    return int(count)
