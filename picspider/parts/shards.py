"""Fills a part's open shard, and commits its full ones."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from picspider.concurrency.grouping import Grouper
from picspider.datasets.blocks import is_blocked
from picspider.datasets.columns import ColumnTyper
from picspider.datasets.dataset import Dataset
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.publishing import publish, publish_beside
from picspider.datasets.samples import Sample

logger = logging.getLogger(__name__)

# Fetching pauses while a second shard's worth, or this many if that is more, waits behind the one
# that is being committed. A slow destination would otherwise have the list pile up on this disk.
_LEAST_ALLOWED_TO_WAIT = 1000
_AGAIN_SECONDS = 2


class _FullShard(NamedTuple):
    tar: Path
    samples: int


class PartShards:
    """Appends samples to an open shard, and commits each that is full."""

    def __init__(
        self, dataset: Dataset, folder: Path, patience: float, *, writes_card: bool
    ) -> None:
        self._publish = publish if writes_card else publish_beside
        self._dataset = dataset
        self._spec = dataset.spec
        self._blocks = dataset.catalog.blocks
        self._folder = folder
        self._typer = ColumnTyper(dataset.catalog.columns)
        # S3 comes back by itself, and a full disk does not.
        self._patience = 0 if dataset.store.is_local else patience
        self._open = OpenShard(folder, self._spec)
        self._full: deque[_FullShard] = deque()
        self._has_full = asyncio.Event()
        self._appends = Grouper(self._append_all)

    @property
    def is_busy(self) -> bool:
        """Return whether a full shard is yet to be committed."""
        return bool(self._full)

    @property
    def is_behind(self) -> bool:
        """Return whether so much awaits its commit that no more should be fetched."""
        size = self._spec.shaping.shard_size
        return (len(self._full) - 1) * size >= max(size, _LEAST_ALLOWED_TO_WAIT)

    async def add(self, sample: Sample) -> None:
        """Return once a sample is on the disk, with the others that were ready beside it."""
        if not (self._blocks and is_blocked(sample.info, self._blocks)):
            await self._appends.submit(sample)

    async def keep_committing(self) -> None:
        """Commit full shards until cancelled. Raises OSError."""
        while await self._has_full.wait():
            while self._full:
                await self._commit_patiently(self._full[0])
                self._full.popleft()
            self._has_full.clear()

    async def _append_all(self, samples: list[Sample]) -> list[None]:
        if full := await asyncio.to_thread(self._append, samples):
            self._full.extend(full)
            self._has_full.set()
        return [None] * len(samples)

    def _append(self, samples: list[Sample]) -> list[_FullShard]:
        """Append and flush samples, and return the shards that they have filled."""
        full: list[_FullShard] = []
        rest: Iterator[Sample] = map(self._typer, samples)
        while True:
            left_over = self._open.append(rest)
            self._open.flush()
            if left_over or self._open.is_full:
                full.append(_FullShard(self._open.tar, len(self._open.infos)))
                self._open = OpenShard(self._folder, self._spec)
            if not left_over:
                return full
            rest = itertools.chain([left_over], rest)

    async def _commit_patiently(self, full: _FullShard) -> None:
        deadline = None
        while True:
            try:
                return await asyncio.to_thread(self._commit, full)
            except OSError as error:
                if not self._patience or (deadline and time.monotonic() >= deadline):
                    raise
                if not deadline:
                    deadline = time.monotonic() + self._patience
                    location = self._dataset.store.location
                    logger.warning(
                        "%s can't be written (%s). Waiting for it.", location, error.strerror
                    )
            await asyncio.sleep(_AGAIN_SECONDS)

    def _commit(self, full: _FullShard) -> None:
        # Read back, so that nothing which has happened to its files since gets into the dataset.
        shard = OpenShard.recover(full.tar, self._spec)
        # What is left of a damaged one is joined with the short ones, at the end.
        if len(shard.infos) == full.samples:
            stems = self._dataset.add(shard)
            shard.remove()
            self._publish(self._dataset, stems)
            self._typer = ColumnTyper(self._dataset.catalog.columns)
