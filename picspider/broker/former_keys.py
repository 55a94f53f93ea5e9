"""Moves a queue from the keys that formats 1 and 2 gave it, where those could be another's."""

import re

from redis.asyncio import Redis

from picspider.broker.keys import QueueKeys, former_prefix

# With none of these, there is no queue to move, and no need to scan Redis for its other keys.
_SIGNS_OF_A_QUEUE = ("states", "seals", "counts", "workers", "failed")


async def former_keys(redis: Redis, keys: QueueKeys) -> list[bytes]:
    """Return the keys under a queue's former prefix that have the name of one of a queue's keys."""
    prefix = former_prefix(keys.start)
    if not await redis.exists(*(prefix + name for name in _SIGNS_OF_A_QUEUE)):
        return []
    pattern = re.sub(r"[*?\[\]\\]", r"\\\g<0>", prefix) + "*"
    return [
        key
        async for key in redis.scan_iter(match=pattern, count=10_000)
        if QueueKeys.has_key(key.decode(errors="replace").removeprefix(prefix))
    ]
