"""Watches a store, so that a broken disk pauses the queue instead of failing all of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from picspider.concurrency.grouping import Grouper
from picspider.storage.store import Store

logger = logging.getLogger(__name__)

_PROBE_SECONDS = 1
_SWEEP_SECONDS = 10

T = TypeVar("T")


class WriteError(OSError):
    """A store could not be written. `detail` is a sentence for a record or a log."""

    def __init__(self, cause: OSError, store: "WatchedStore") -> None:
        super().__init__(cause.errno, cause.strerror or str(cause))
        self.detail = store.complaint(cause)
        self.store_is_down = store.check()


class WatchedStore:
    """Knows whether a store can be written. Only a probe tells a bad store from a bad name."""

    def __init__(self, store: Store, setting: str, on_recovery: Callable[[], None]) -> None:
        self.store = store
        self.setting = setting
        self.cause = ""  # why it is down
        self._on_change = on_recovery
        self._probes = Grouper(self._probe)

    @property
    def is_down(self) -> bool:
        return bool(self.cause)

    async def watch(self, write: Awaitable[T]) -> T:
        """Await a write, and raise WriteError if it fails."""
        try:
            return await write
        except OSError as error:
            raise WriteError(error, self) from None

    def check(self) -> asyncio.Future[bool]:
        """Start a probe, or join the next. True if the store is down."""
        return self._probes.submit(None)

    def complaint(self, error: OSError) -> str:
        """Return the sentence that tells a user of a failed write, and what to check."""
        return (
            f"{self.store.location} could not be written ({error.strerror or error}); "
            f"check its space and permissions, or change {self.setting}."
        )

    async def run(self) -> None:
        """Probe the store while it is down, and sweep its temporary files, until cancelled."""
        loop = asyncio.get_running_loop()
        next_sweep = loop.time()
        while True:
            if self.is_down:
                await self._probe_once()
            if loop.time() >= next_sweep:
                next_sweep = loop.time() + _SWEEP_SECONDS
                with suppress(OSError):
                    await self.store.sweep()
            await asyncio.sleep(_PROBE_SECONDS)

    async def _probe(self, askers: list[None]) -> list[bool]:
        # While it is down, `run` does the probing, at a pace that a failing server can bear.
        if not self.is_down:
            await self._probe_once()
        return [self.is_down] * len(askers)

    async def _probe_once(self) -> None:
        was_down = self.is_down
        try:
            await self.store.probe()
        except OSError as error:
            self.cause = error.strerror or type(error).__name__
            if not was_down:
                logger.error("%s Intake is paused until a write succeeds.", self.complaint(error))
                self._on_change()
        else:
            self.cause = ""
            if was_down:
                logger.info("%s can be written again.", self.store.location)
                self._on_change()
