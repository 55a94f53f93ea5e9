"""Waiting for a batch, and showing how far it has come."""

import asyncio
from functools import partial

from picspider.broker.batches import Batches
from picspider.broker.connection import until_answered
from picspider.broker.scripts import QueueScripts
from picspider.broker.stats import queue_stats
from picspider.bulk.progress import TICK_SECONDS, ProgressDisplay
from picspider.config import ConfigError
from picspider.contract.batches import Batch


async def wait_until_done(batches: Batches, name: str, queue: QueueScripts) -> Batch:
    with ProgressDisplay("tasks") as display:
        while batch := await until_answered(partial(batches.get, name)):
            # Another caller may have opened it again, and may never close it.
            if batch.state == "done" or (batch.state == "open" and not batch.pending):
                return batch
            stats = await until_answered(partial(queue_stats, queue))
            causes = ["it to be resumed"] if batch.state == "paused" else []
            causes += [] if stats.workers else [f"a {queue.spider} worker"]
            causes += [str(host) for host in stats.waiting_hosts if name in host.batches][:3]
            display.show(batch.total - batch.pending, batch.total, batch.failed, waited_for=causes)
            await asyncio.sleep(TICK_SECONDS)
    raise ConfigError(f"Redis no longer has the batch {name!r}.")
