"""Feeding a list to a running service, no faster than it drains."""

import asyncio
import math
from collections.abc import Callable, Iterator

from picspider.broker.batches import Batches
from picspider.broker.client import QueueClient, new_ticket
from picspider.broker.stats import queue_stats
from picspider.bulk.fleet_dataset import FleetDataset
from picspider.config import ConfigError
from picspider.lists.entries import ListEntry, in_batches

_LOOK_AGAIN_SECONDS = 0.25


class ListPusher:
    """Queues a list's tasks. Those of a named `batch` wait behind no other batch's backlog."""

    def __init__(
        self,
        spider: str,
        batch: str | None,
        max_backlog: int,
        say: Callable[[str], None],
        *,
        dataset: FleetDataset | None = None,
        rate: float | None = None,
    ) -> None:
        self._dataset = dataset
        self._rate = rate
        self._spider = spider
        self._batch = batch
        self._max_backlog = max_backlog
        self._say = say
        self._said: set[str] = set()
        self.queued = self.refused = self.last_row = 0
        self.known = 0  # rows that the dataset has, or is about to have

    async def push(
        self, client: QueueClient, batches: Batches, entries: Iterator[ListEntry]
    ) -> None:
        last_cancelled = self._batch and await batches.last_cancelled(self._batch)
        for some in in_batches(entries):
            for entry in some:
                if entry.error:
                    self.refused += 1
                    self._say(f"row {entry.number}: {entry.error.detail}")
            tasks = [entry for entry in some if entry.message]
            while tasks:
                if (room := await self._room(client, batches)) > 0:
                    if self._rate:
                        room = min(room, math.ceil(self._rate * _LOOK_AGAIN_SECONDS))
                    queued, tasks = await self._queue(client, tasks[:room]), tasks[room:]
                    await asyncio.sleep(queued / self._rate if self._rate else 0)
                else:
                    self._say_once(
                        f"The backlog is at {self._max_backlog:,}; feeding it as it drains."
                    )
                    await asyncio.sleep(_LOOK_AGAIN_SECONDS)
                if self._batch and await batches.last_cancelled(self._batch) != last_cancelled:
                    # The latest tasks may have come just after, and opened it again.
                    await batches.act(self._batch, "cancel")
                    raise ConfigError(f"The batch {self._batch!r} has been cancelled.")

    async def _room(self, client: QueueClient, batches: Batches) -> int:
        queue = await queue_stats(client.queues[self._spider])
        if not queue.workers:
            self._say_once(f"No {self._spider} worker is running; `picspider serve` starts one.")
        if not self._batch:
            return self._max_backlog - queue.backlog
        batch = await batches.get(self._batch)
        return self._max_backlog - (batch.pending if batch else 0)

    async def _queue(self, client: QueueClient, entries: list[ListEntry]) -> int:
        queued = len(entries)
        if self._dataset:
            tickets = self._dataset.tickets_for(entries)
            queued = len(tickets) - await client.submit(self._spider, tickets)
        elif self._batch:
            tickets = [new_ticket(one.message, one.host, batch=one.batch) for one in entries]
            await client.submit(self._spider, tickets)
        else:
            await client.push(self._spider, [entry.message for entry in entries])
        self.queued, self.last_row = self.queued + queued, entries[-1].number
        self.known += len(entries) - queued
        return queued

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)
