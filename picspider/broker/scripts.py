"""Runs the Lua scripts of one spider's queue."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cachetools import TTLCache
from pydantic_core import to_json
from redis.asyncio import Redis
from redis.commands.core import AsyncScript
from redis.exceptions import OutOfMemoryError, ReadOnlyError, RedisError, ResponseError

from picspider.broker.assembly import assemble
from picspider.broker.former_keys import former_keys
from picspider.broker.keys import QueueKeys, former_prefix, queue_prefix
from picspider.config import Config
from picspider.contract.batches import IDLE_BATCH_SECONDS
from picspider.contract.tasks import TASK_TYPES, Task

logger = logging.getLogger(__name__)

# Redis serves nobody else during a script, so one adds only a few milliseconds' worth of tasks.
ADD_AT_ONCE = 200
# A full Redis refuses new tasks, but the scripts that empty it must go on.
_ADDS_TASKS = ("submit", "retry")
_LOG_AGAIN_SECONDS = 60


class QueueScripts:
    """Runs the atomic steps of one spider's queue, on that queue's keys."""

    def __init__(
        self,
        redis: Redis,
        config: Config,
        spider: str,
        start_key: str = "",
        task_type: type[Task] | None = None,
    ) -> None:
        self.redis = redis
        self.config = config
        self.spider = spider
        self.task_type = task_type or TASK_TYPES[spider]
        self.start_key = start_key or config.start_key(spider)
        self.keys = QueueKeys.for_start_key(self.start_key)
        self._is_migrated = self.keys.lanes == former_prefix(self.start_key)
        # What scripts that keep batches and failures need to know.
        self._settings = {
            "batches_kept": config.batches_kept,
            "batch_ms": IDLE_BATCH_SECONDS * 1000,
            "failures_kept": config.failures_kept,
            "failure_bytes": config.failure_bytes,
        }
        self._loaded: dict[tuple[str, bool], tuple[AsyncScript, list[str]]] = {}
        self._logged: TTLCache[str, bool] = TTLCache(64, _LOG_AGAIN_SECONDS)

    async def run(
        self,
        step: str,
        payloads: Sequence[bytes] = (),
        /,
        *,
        needs_memory: bool = False,
        **arguments: Any,
    ) -> Any:
        """Run a script. `arguments` become its `args`, and `payloads` the rest of its ARGV."""
        if not self._is_migrated and step != "move_queue":
            await self.migrate()
        variant = (step, needs_memory or step in _ADDS_TASKS)
        if variant not in self._loaded:
            source, names = assemble(step, needs_memory=variant[1])
            keys = [self.keys.named(name) for name in names]
            self._loaded[variant] = self.redis.register_script(source), keys
        script, keys = self._loaded[variant]
        # JSON's null would be a true value in Lua, so None is sent by leaving it out.
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            return await script(keys, [to_json(self._settings | given), *payloads])
        except (OutOfMemoryError, ReadOnlyError):
            raise
        except ResponseError as error:
            await self._report(step, error)
            raise

    async def migrate(self) -> None:
        """Move the queue from where formats 1 and 2 kept it, if its prefix has changed."""
        if not (self._is_migrated or await self.redis.exists(self.keys.moved)):
            former = former_prefix(self.start_key)
            # The start keys `shop` and `shop:start_urls` had one prefix, which the second keeps.
            is_anothers = former in (queue_prefix(self.config.start_key(s)) for s in TASK_TYPES)
            found = [] if is_anothers else await former_keys(self.redis, self.keys)
            await self.run("move_queue", found, former=former)
        self._is_migrated = True

    async def errors(self) -> dict[str, int]:
        """Return how often each script has failed, in the whole fleet, without running one."""
        counts: Any = await self.redis.hgetall(self.keys.script_errors)
        return {name.decode(): int(count) for name, count in counts.items()}

    async def _report(self, step: str, error: ResponseError) -> None:
        if step not in self._logged:
            self._logged[step] = True
            logger.error("The queue script `%s` of %s failed: %s", step, self.spider, error)
        with suppress(RedisError):
            await self.redis.hincrby(self.keys.script_errors, step)
