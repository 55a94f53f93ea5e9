"""Finding the records that the cluster lacks: by looking through the store, or as tasks finish."""

import asyncio
import logging
import re
from collections.abc import Sequence

from redis.asyncio import Redis

from picspider.archive.records import RecordReader
from picspider.broker.connection import patiently
from picspider.broker.finished import FinishedTasks
from picspider.shipping.cluster import Outage
from picspider.shipping.indices import Indices
from picspider.storage.store import Store

logger = logging.getLogger(__name__)

_RECORD_NAME = re.compile(r"[^/]+/(2\d\d\d-\d\d-\d\d)/[\w-]+\.json")
_READ_AT_ONCE = 500
_IDLE_SECONDS = 0.5


class Shipper:
    def __init__(self, results: Store, indices: Indices, *, since: str) -> None:
        self._results = results
        self._indices = indices
        self._since = since
        self.reader = RecordReader(results)

    async def catch_up(self) -> None:
        for bucket in await self._results.folders():
            # Every day, since a task that finished just now may have been accepted long ago.
            for date in await self._results.folders(bucket):
                if date >= self._since:
                    async for names in self._results.walk(f"{bucket}/{date}"):
                        await self._ship(await self._indices.lacking(self._wanted(names)))

    async def follow(self, redis: Redis, bookmark: str) -> None:
        """Runs until cancelled. Redis keeps its place under `bookmark`, for the next run."""
        finished = FinishedTasks(redis)
        await patiently(lambda: finished.resume(bookmark))
        outage = Outage(float("inf"))
        while True:
            try:
                await self._follow_once(finished, bookmark)
                outage = Outage(float("inf"))
            except OSError as error:
                await outage.wait(f"{self._results.location} can't be read ({error})")

    async def _follow_once(self, finished: FinishedTasks, bookmark: str) -> None:
        names = await patiently(finished.peek)
        # Asked after the names are read, so that a trim in between is noticed too.
        if await patiently(finished.has_lost_its_place):
            logger.info("Looking through %s for what is not indexed.", self._results.location)
            await patiently(finished.peek_to_the_end)
            await self.catch_up()
            logger.info("Caught up; following new records.")
        elif names:
            await self._ship(self._wanted(names))
        else:
            await asyncio.sleep(_IDLE_SECONDS)
            return
        finished.advance()
        await patiently(lambda: finished.save(bookmark))

    def _wanted(self, names: Sequence[str]) -> list[str]:
        found = filter(None, map(_RECORD_NAME.fullmatch, names))
        return [name[0] for name in found if name[1] >= self._since]

    async def _ship(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _READ_AT_ONCE):
            records = []
            async for name, record in self.reader.named(names[start : start + _READ_AT_ONCE]):
                # A body may be 64 MiB. The document's `record` says where to find it.
                record["data"].pop("responseBody", None)
                records.append((name, record))
            await self._indices.add(records)
