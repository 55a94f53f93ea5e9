"""Marks stored pictures in the fleet's Bloom filter, which spares a new picture the look-up."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, Self

from itemadapter import ItemAdapter
from redis.exceptions import RedisError, ResponseError
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from picspider.broker.bloom import SharedBloom
from picspider.concurrency.grouping import Grouper
from picspider.contract.outcomes import Reason
from picspider.worker.fleet import FleetMember
from picspider.worker.items import error_of
from picspider.worker.worker import Worker

logger = logging.getLogger(__name__)

_STORE_CHECK_SECONDS = 3


class BloomDedupPipeline:
    """Marks a picture in the filter, and only once it is stored: a mark can't be taken back."""

    def __init__(self, worker: Worker) -> None:
        config = worker.config
        self._queue = worker.fleet.queue
        self._store = worker.watched("PICSPIDER_STORE", config.store).store
        self._filter = SharedBloom(worker.fleet.redis, config.store, config.bloom_capacity)
        self._questions = Grouper(self._ask)
        self._marks = Grouper(self._mark)
        worker.on_connect.append(self._adopt_empty_store)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        worker = Worker.of(crawler, for_pictures=True)
        if not isinstance(worker.role, FleetMember):  # A list's worker looks in the store itself.
            raise NotConfigured
        return cls(worker)

    def might_be_stored(self, stem: str) -> asyncio.Future[bool]:
        """Return a future of whether a picture may be in the store. False is certain."""
        return self._questions.submit(stem)

    async def process_item(self, item: Any) -> Any:
        """Add the picture's stem to the Bloom filter, if it may have been written."""
        fields = ItemAdapter(item)
        error = error_of(fields)
        if fields["delivery"].sink:
            return item
        # A write that failed may have landed all the same, or be repaired from the backup later.
        if error is None or error.reason in (Reason.BACKUP, Reason.STORE):
            await self._marks.submit(fields["stem"])
        return item

    async def _ask(self, stems: list[str]) -> list[bool]:
        try:
            return await self._filter.might_hold(stems)
        except RedisError:
            return [True] * len(stems)

    async def _mark(self, stems: list[str]) -> list[None]:
        # Redis is given up on only while stopping, and then the task is not acknowledged either.
        with suppress(RedisError):
            await self._queue.until_answered(lambda: self._add_or_clear(stems))
        return [None] * len(stems)

    async def _add_or_clear(self, stems: list[str]) -> None:
        try:
            await self._filter.add(stems)
        except ResponseError:
            # Redis is full. No filter is better than one that has missed a picture.
            await self._filter.clear()

    async def _adopt_empty_store(self) -> None:
        if await self._filter.is_complete():
            return
        with suppress(OSError, ResponseError):
            async with asyncio.timeout(_STORE_CHECK_SECONDS):
                if await self._store.is_empty():
                    await self._filter.fill(self._store.stems())
        if not await self._filter.is_complete():
            logger.info(
                "The Bloom filter does not cover %s, so every picture costs a look-up; "
                "`picspider verify --repair` rebuilds it.",
                self._store.location,
            )
