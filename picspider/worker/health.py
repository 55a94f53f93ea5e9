"""Stores that are watched, so that a broken disk pauses the queue instead of failing all of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from picspider.storage.store import Store

logger = logging.getLogger(__name__)

_FAILURES_BEFORE_PAUSE = 5
_PROBE_SECONDS = 1
_SWEEP_SECONDS = 10

T = TypeVar("T")


class WatchedStore:
    def __init__(self, store: Store, setting: str, on_recovery: Callable[[], None]) -> None:
        self.store = store
        self.setting = setting
        self._on_recovery = on_recovery
        self._failures = 0

    @property
    def is_down(self) -> bool:
        return self._failures >= _FAILURES_BEFORE_PAUSE

    async def watch(self, write: Awaitable[T]) -> T:
        try:
            result = await write
        except OSError as error:
            self._failures += 1
            if self._failures == _FAILURES_BEFORE_PAUSE:
                logger.error("%s Intake is paused until a write succeeds.", self.complaint(error))
            raise
        # A small file that still fits on a full disk must not end the pause.
        if not self.is_down:
            self._failures = 0
        return result

    def complaint(self, error: OSError) -> str:
        return (
            f"{self.store.location} could not be written ({error.strerror or error}); "
            f"check its space and permissions, or change {self.setting}."
        )

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        next_sweep = loop.time()
        while True:
            with suppress(OSError):
                if self.is_down:
                    await self.store.probe()
                    self._failures = 0
                    logger.info("%s can be written again.", self.store.location)
                    self._on_recovery()
                if loop.time() >= next_sweep:
                    next_sweep = loop.time() + _SWEEP_SECONDS
                    await self.store.sweep()
            await asyncio.sleep(_PROBE_SECONDS)
