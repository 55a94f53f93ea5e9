"""Finds the records that the cluster lacks: by looking through the store, or as tasks finish."""

import asyncio
import logging
import math
import re
from collections.abc import Sequence

from redis.exceptions import RedisError

from picspider.archive.records import RecordReader
from picspider.broker.finished import FinishedTasks
from picspider.shipping.cluster import Backoff
from picspider.shipping.indices import DailyIndices
from picspider.storage.store import Store

logger = logging.getLogger(__name__)

_RECORD_NAME = re.compile(r"[^/]+/(2\d\d\d-\d\d-\d\d)/[\w-]+\.json")
_READ_AT_ONCE = 500
_IDLE_SECONDS = 0.5


class Shipper:
    """Finds the records that are not indexed, and sends them."""

    def __init__(self, results: Store, indices: DailyIndices, *, since: str) -> None:
        self._results = results
        self._indices = indices
        self._since = since
        self.reader = RecordReader(results)

    async def catch_up(self) -> None:
        """Ship the wanted records that the cluster lacks, from the first wanted day on."""
        # Every day, since a task that finished just now may have been accepted long ago.
        async for names in self.reader.names_below(since=self._since):
            await self._ship(await self._indices.lacking(self._wanted(names)))

    async def follow(self, finished: FinishedTasks) -> None:
        """Ship each record as its task finishes, until cancelled."""
        backoff = Backoff(math.inf)
        while True:
            try:
                await self._follow_once(finished)
                backoff = Backoff(math.inf)
            except OSError as error:
                await backoff.wait(f"The records can't be read ({error})")
            except RedisError as error:
                await backoff.wait(f"The Redis of REDIS_URL is not usable ({error})")

    async def _follow_once(self, finished: FinishedTasks) -> None:
        names = await finished.peek()
        # Asked after the names are read, so that a trim in between is noticed too.
        if await finished.has_lost_its_place():
            await finished.peek_to_the_end()
            logger.info("Looking through %s for what is not indexed.", self._results.location)
            await self.catch_up()
            logger.info("Caught up; following new records.")
        elif names:
            await self._ship(self._wanted(names))
        else:
            await asyncio.sleep(_IDLE_SECONDS)
            return
        finished.advance()
        await finished.save()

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
