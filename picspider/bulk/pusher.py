"""Feeds a list to a running service, no faster than it drains."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

from picspider.broker.batches import Batches
from picspider.broker.client import QueueClient, new_ticket
from picspider.broker.stats import queue_stats
from picspider.config import ConfigError
from picspider.lists.entries import ListEntry, in_groups
from picspider.lists.source import ListSource

_LOOK_AGAIN_SECONDS = 0.25

T = TypeVar("T")


class ListPusher:
    """Queues a list's tasks. Those of a named `batch` wait behind no other batch's backlog."""

    def __init__(
        self,
        client: QueueClient,
        batches: Batches,
        *,
        spider: str,
        batch: str | None,
        max_backlog: int,
        rate: float | None,
        say: Callable[[str], None],
    ) -> None:
        self.queued = self.refused = self.last_row = 0
        self.last_cancelled: Any = None
        self._client = client
        self._batches = batches
        self._spider = spider
        self._batch = batch
        self._max_backlog = max_backlog
        self._rate = rate
        self._say = say
        self._said: set[str] = set()

    async def begin(self) -> None:
        """Note how the batch stands, so that a cancel from now on stops the push."""
        self.last_cancelled = self._batch and await self._batches.last_cancelled(self._batch)

    async def push(self, source: ListSource, entries: Iterator[ListEntry]) -> None:
        """Queue each entry that is a task."""
        for some in in_groups(entries):
            source.refuse_if_changed()
            for entry in some:
                if entry.error:
                    self.refuse(entry.number, entry.error.detail, entry.gap)
            await self.feed([entry for entry in some if entry.message], self._queue)

    def refuse(self, number: int, detail: str, address: str = "") -> None:
        """Tell the user of a row that is no task, or of a further list that could not be read."""
        self.refused += 1
        self._say(f"{address or f'row {number}'}: {detail}")

    async def feed(
        self, tasks: Sequence[T], queue: Callable[[Sequence[T]], Awaitable[int]]
    ) -> None:
        """Hand tasks to `queue` as there is room. It returns the number of the last one's row."""
        while tasks:
            if (room := await self._room()) > 0:
                if self._rate:
                    room = min(room, math.ceil(self._rate * _LOOK_AGAIN_SECONDS))
                some, tasks = tasks[:room], tasks[room:]
                self.last_row = await queue(some)
                self.queued += len(some)
                await asyncio.sleep(len(some) / self._rate if self._rate else 0)
            else:
                self._say_once(f"The backlog is at {self._max_backlog:,}; feeding it as it drains.")
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            if (
                self._batch
                and await self._batches.last_cancelled(self._batch) != self.last_cancelled
            ):
                # The latest tasks may have come just after, and opened it again.
                await self._batches.act(self._batch, "cancel")
                raise ConfigError(f"The batch {self._batch!r} has been cancelled.")

    async def _room(self) -> int:
        queue = await queue_stats(self._client.queues[self._spider])
        if not queue.workers:
            self._say_once(f"No {self._spider} worker is running; `picspider serve` starts one.")
        if not self._batch:
            return self._max_backlog - queue.backlog
        batch = await self._batches.get(self._batch)
        return self._max_backlog - (batch.pending if batch else 0)

    async def _queue(self, entries: Sequence[ListEntry]) -> int:
        if self._batch:
            tickets = [new_ticket(one.message, one.host, batch=one.batch) for one in entries]
            await self._client.submit(self._spider, tickets)
        else:
            await self._client.push(self._spider, [entry.message for entry in entries])
        return entries[-1].number

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)
