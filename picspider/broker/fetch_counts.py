"""Counts how often the fleet has fetched a page, for the older services' `crawlerCount`."""

import hashlib

from redis.asyncio import Redis

from picspider.broker import keys
from picspider.broker.assembly import read_lua
from picspider.contract.urls import Url

_BYTES_A_URL = 96
_IDLE_DAYS = 30


async def count_fetch(redis: Redis, url: Url, *, max_bytes: int) -> int:
    """Count one more, and return the total."""
    digest = hashlib.sha256(url.href.encode()).hexdigest()[:24]
    count: int = await redis.register_script(read_lua("count_fetch"))(
        [keys.FETCHES, keys.OLDER_FETCHES, keys.FORMAT_1_FETCHES + digest],
        [digest, max_bytes // _BYTES_A_URL // 2, _IDLE_DAYS],
    )
    return count
