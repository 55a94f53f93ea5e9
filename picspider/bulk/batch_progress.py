"""Waits for a batch, and shows how far it has come."""

import asyncio
from functools import partial
from typing import Self

from picspider.broker.batches import Batches
from picspider.broker.connection import until_answered
from picspider.broker.scripts import QueueScripts
from picspider.broker.stats import queue_stats
from picspider.bulk.progress import TICK_SECONDS, ProgressDisplay
from picspider.config import ConfigError
from picspider.contract.batches import Batch


class BatchRound:
    """Counts what a batch does from one push on, without the pushes that went before."""

    def __init__(self, batches: Batches, before: Batch, last_cancelled: object) -> None:
        self._batches = batches
        self._before = before
        self._last_cancelled = last_cancelled

    @classmethod
    async def begin(cls, batches: Batches, batch: Batch) -> Self:
        """Start following a batch from its present counts."""
        return cls(batches, batch, await batches.last_cancelled(batch.kept_name))

    async def wait_until_done(self, queue: QueueScripts) -> Batch:
        """Show the batch's progress until it is done, and return the counts of this round."""
        name = self._before.kept_name
        with ProgressDisplay("tasks") as display:
            while batch := await until_answered(partial(self._batches.get, name)):
                own = await until_answered(partial(self._own_counts, batch))
                # Another caller may have opened it again, and may never close it.
                if batch.state == "done" or (batch.state == "open" and not batch.pending):
                    return own
                stats = await until_answered(partial(queue_stats, queue))
                causes = ["it to be resumed"] if batch.state == "paused" else []
                causes += [] if stats.workers else [f"a {queue.spider} worker"]
                causes += [str(host) for host in stats.waiting_hosts if name in host.batches][:3]
                display.show(own.total - own.pending, own.total, own.failed, waited_for=causes)
                await asyncio.sleep(TICK_SECONDS)
        raise ConfigError(f"Redis no longer has the batch {name!r}.")

    async def _own_counts(self, batch: Batch) -> Batch:
        before, counts = self._before, {"succeeded": batch.succeeded, "failed": batch.failed}
        # Pushes to a batch that is still open are parts of one job.
        if before.state in ("closed", "done"):
            counts = {name: max(count - getattr(before, name), 0) for name, count in counts.items()}
        was_cancelled = await self._batches.last_cancelled(batch.kept_name) != self._last_cancelled
        counts["cancelled"] = batch.cancelled - before.cancelled if was_cancelled else 0
        return batch.model_copy(update=counts | {"total": sum(counts.values()) + batch.pending})
