"""Ends a run that can't go on, where a service would wait for an operator."""

import asyncio
from collections import Counter
from contextlib import suppress

from redis.exceptions import RedisError

from picspider.broker.steps import Steps
from picspider.broker.survey import survey
from picspider.bulk.run import Run
from picspider.config import ConfigError
from picspider.supervision.supervisor import Supervisor

_FAILED_STARTS = 3
_PATIENCE_SECONDS = 15


async def guard(run: Run, supervisor: Supervisor, steps: Steps) -> None:
    """Raises ConfigError, or runs until cancelled."""
    seconds_seen: Counter[str] = Counter()
    while True:
        await asyncio.sleep(1)
        if supervisor.failed_starts >= _FAILED_STARTS:
            raise ConfigError("A worker or Redis keeps failing to start; its log is above.")
        with suppress(RedisError):
            trouble = await _trouble(run, steps)
            seconds_seen = Counter({trouble: seconds_seen[trouble] + 1})
            if trouble and seconds_seen[trouble] >= _PATIENCE_SECONDS:
                raise ConfigError(trouble)


async def _trouble(run: Run, steps: Steps) -> str:
    queue = await survey(steps)
    if run.unfinished and not (queue.backlog or queue.in_flight):
        return "The private Redis lost its tasks."
    paused = [worker.get("paused_by") for worker in queue.workers]
    if paused and all(paused):
        return "The output can't be written; free some space, or check its permissions."
    return ""
