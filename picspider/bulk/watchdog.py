"""Ends a run that can't go on, where a service would wait for an operator."""

import asyncio
from collections import Counter
from contextlib import suppress

from redis.exceptions import RedisError

from picspider.broker.scripts import QueueScripts
from picspider.broker.stats import queue_stats
from picspider.bulk.feeder import ListFeeder
from picspider.config import ConfigError
from picspider.supervision.supervisor import Supervisor

_FAILED_STARTS = 3
_PATIENCE_SECONDS = 15
_S3_IS_DOWN = "S3 can't be written; the log above says why."


async def guard(feeder: ListFeeder, supervisor: Supervisor, scripts: QueueScripts) -> None:
    """Raises ConfigError, or runs until cancelled."""
    seconds_seen: Counter[str] = Counter()
    while True:
        await asyncio.sleep(1)
        if supervisor.failed_starts >= _FAILED_STARTS:
            raise ConfigError("A worker or Redis keeps failing to start; its log is above.")
        with suppress(RedisError):
            trouble = await _trouble(feeder, scripts)
            seconds_seen = Counter({trouble: seconds_seen[trouble] + 1})
            # S3 comes back by itself, and a full disk does not.
            patience = scripts.config.host_patience_seconds if trouble == _S3_IS_DOWN else 0
            if trouble and seconds_seen[trouble] >= max(patience, _PATIENCE_SECONDS):
                raise ConfigError(trouble)


async def _trouble(feeder: ListFeeder, scripts: QueueScripts) -> str:
    queue = await queue_stats(scripts)
    if feeder.unfinished and not (queue.backlog or queue.in_flight):
        return "The private Redis lost its tasks."
    paused = [worker.get("paused_by") for worker in queue.workers]
    if paused and all(paused):
        places = {
            "PICSPIDER_STORE": scripts.config.store,
            "PICSPIDER_RESULTS": scripts.config.results,
        }
        if all(places.get(setting, "").startswith("s3://") for setting in paused[0] or ()):
            return _S3_IS_DOWN
        return "The output can't be written; free some space, or check its permissions."
    return ""
