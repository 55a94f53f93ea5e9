"""Feeding a list's rows to the queue, and sealing the samples that come of them in shards."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import suppress
from typing import Any

from picspider.broker.batches import Batches
from picspider.broker.client import QueueClient
from picspider.broker.connection import until_answered
from picspider.broker.datasets import DatasetQueue
from picspider.bulk.dataset_ledger import DatasetLedger
from picspider.bulk.feeder import ListFeeder
from picspider.bulk.ledger import LedgerEntry
from picspider.bulk.outcomes import RowResult
from picspider.config import ConfigError
from picspider.contract.tasks import PictureTask
from picspider.datasets.destination import Destination, next_number
from picspider.datasets.spool import SamplePlace, SampleSpool
from picspider.lists.entries import ListEntry
from picspider.storage.locations import open_store

logger = logging.getLogger(__name__)

BATCH = "dataset"

_COLLECT_AT_ONCE = 1000
# Fetching pauses while more than this many samples, or a shard's, wait behind the one being sealed.
_LEAST_ALLOWED_TO_WAIT = 1000
_LOOK_SECONDS, _AGAIN_SECONDS = 0.05, 2


class DatasetFeeder(ListFeeder):
    """The packer of a `download`. Every task must be of the batch `BATCH`."""

    keeps_files = False
    _ledger: DatasetLedger

    def __init__(
        self,
        client: QueueClient,
        ledger: DatasetLedger,
        destination: Destination,
        *,
        retry_failed: bool,
    ) -> None:
        super().__init__(client, ledger, retry_failed=retry_failed)
        self._destination = destination
        self._shard_size = destination.spec.shaping.shard_size
        self._spool = SampleSpool(open_store(str(ledger.folder)))
        self._queue = DatasetQueue(client.queues[PictureTask.spider], destination.spec.id)
        self._batches = Batches(client, destination.store)
        self._spooled = self._next_shard = 0
        self._is_fed = self._is_paused = False
        self._is_recovered, self._is_sealed = asyncio.Event(), asyncio.Event()

    def background_loops(self) -> list[Coroutine[Any, Any, None]]:
        return [*super().background_loops(), self._keep_sealing()]

    async def feed(self, entries: Iterator[ListEntry]) -> None:
        """Returns once every row has failed or is in a sealed shard."""
        await self._recover()
        name, spec = self._ledger.folder.name, self._destination.spec
        await until_answered(lambda: self._queue.attach(BATCH, name, spec, next_shard=None))
        await super().feed(entries)
        self._is_fed = True
        await self._is_sealed.wait()
        await self._spool.remove(await self._spool.segments())

    async def collect_once(self) -> None:
        async with self._turn:
            while (found := await self._queue.peek("records", _COLLECT_AT_ONCE))[1]:
                ours = [entry for entry in found[1] if entry.record_name in self._pending]
                outcomes = {
                    entry.record_name: RowResult.of_record("", entry.record)._replace(record=None)
                    for entry in ours
                    if entry.record
                }
                places = [SamplePlace(*entry.place) for entry in ours if entry.place]
                self._ledger.settle_spooled(self._take_in(outcomes), places)
                self._spooled += len(places)
                await self._queue.drop_records(found[0], len(found[1]))
        # A slow destination would otherwise have the whole list pile up on this disk.
        is_behind = self._spooled > self._shard_size + max(self._shard_size, _LEAST_ALLOWED_TO_WAIT)
        if is_behind != self._is_paused:
            await self._batches.act(BATCH, "pause" if is_behind else "resume")
            self._is_paused = is_behind

    async def _recover(self) -> None:
        shards, ledger = await self._destination.recover(), self._ledger
        if ledger.shards() - {shard.number for shard in shards}:
            logger.warning("Some shards are gone, so their rows are fetched again.")
            ledger.forget_shards()
        known = ledger.shards()
        for shard in shards:
            if shard.number not in known:
                ledger.add_shard(shard.number, await self._destination.rows_of(shard))
        present = set(await self._spool.segments())
        await self._spool.remove(list(present - ledger.keep_only_segments(present)))
        self._spooled, self._next_shard = ledger.count_spooled(), next_number(shards)
        self._is_recovered.set()

    async def _keep_sealing(self) -> None:
        await self._is_recovered.wait()
        while True:
            if self._spooled >= (1 if self._is_fed else self._shard_size):
                await self._seal_with_retries(self._ledger.oldest_spooled(self._shard_size))
                continue
            if self._is_fed and not self._is_sealed.is_set():
                await self._destination.update_card()
                self._is_sealed.set()
            await asyncio.sleep(_LOOK_SECONDS)

    async def _seal_with_retries(self, places: list[SamplePlace]) -> None:
        location, began = self._destination.store.location, None
        # S3 comes back by itself, and a full disk does not.
        patience = self._client.config.host_patience_seconds * location.startswith("s3://")
        while True:
            try:
                return await self._seal(places)
            except OSError as error:
                trouble = f"{location} can't be written ({error.strerror or error})."
            if time.monotonic() - (began or time.monotonic()) >= patience:
                raise ConfigError(trouble)
            if not began:
                began = time.monotonic()
                logger.warning("%s Waiting for it.", trouble)
            await asyncio.sleep(_AGAIN_SECONDS)

    async def _seal(self, places: list[SamplePlace]) -> None:
        shard, rows = await self._destination.seal(self._next_shard, places, self._spool)
        if {row.row for row in rows} != {place.row for place in places}:
            raise ConfigError(
                f"Another run is writing {self._destination.store.location}; give each a --part."
            )
        self._ledger.add_shard(shard.number, rows)
        self._spooled, self._next_shard = self._ledger.count_spooled(), shard.number + 1
        with suppress(OSError):  # The next run removes them.
            await self._spool.release(places)

    def _identity(self, entry: ListEntry) -> bytes:
        return entry.row_id if entry.message else b""

    async def _is_still_valid(self, outcome: RowResult, task: LedgerEntry) -> bool:
        if outcome.reason:
            return await super()._is_still_valid(outcome, task)
        if task.is_from_this_run or not (outcome.file and self._destination.spec.shaping.name):
            return True
        with suppress(OSError):
            return bool(await self._destination.store.modified_at(outcome.file))
        return False

    async def _outcomes(self, names: Sequence[str]) -> dict[str, RowResult]:
        """There are no records to look in."""
        return {}
