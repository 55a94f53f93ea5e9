"""Reads records back from their store."""

import logging
from collections.abc import AsyncIterator, Sequence

from pydantic_core import from_json

from picspider.contract.records import Record
from picspider.storage.store import Store

logger = logging.getLogger(__name__)

_READ_AT_ONCE = 32


class RecordReader:
    """Reads records from their store, and counts those that are missing or damaged."""

    def __init__(self, results: Store) -> None:
        self._results = results
        self.unreadable = 0
        self.missing = 0

    async def names_below(
        self, bucket_folder: str = "", since: str = ""
    ) -> AsyncIterator[list[str]]:
        """Yield records' names, some at a time, from the day `since` on."""
        for bucket in [bucket_folder] if bucket_folder else await self._results.folders():
            for date in await self._results.folders(bucket) if bucket != "lost+found" else ():
                if date >= since:
                    async for names in self._results.walk(f"{bucket}/{date}"):
                        yield names

    async def below(self, bucket_folder: str = "", since: str = "") -> AsyncIterator[Record]:
        """Yield the records of one bucket, or of all, from the day `since` on."""
        async for names in self.names_below(bucket_folder, since):
            async for _, record in self.named(names):
                yield record

    async def named(
        self, names: Sequence[str], *, may_be_missing: bool = False
    ) -> AsyncIterator[tuple[str, Record]]:
        """Yield the records with these names, and warn of any that is missing or is no record."""
        names = [name for name in names if name.endswith(".json")]
        for start in range(0, len(names), _READ_AT_ONCE):
            group = names[start : start + _READ_AT_ONCE]
            files = await self._results.get_all(group)
            for name, file in zip(group, files, strict=True):
                if not (file or may_be_missing):
                    self._miss(name)
                elif file and (record := self._parse(name, file.data)):
                    yield name, record

    def _miss(self, name: str) -> None:
        self.missing += 1
        if self.missing.bit_count() == 1:  # Ever more rarely, since all the rest may be too.
            logger.warning(
                "%s is not in %s (missing so far: %d). Do all workers have this PICSPIDER_RESULTS?",
                name,
                self._results.location,
                self.missing,
            )

    def _parse(self, name: str, data: bytes) -> Record | None:
        try:
            record = from_json(data)
        except ValueError:
            record = None
        if isinstance(record, dict) and {"task_id", "data", "parames"} <= record.keys():
            return record
        self.unreadable += 1
        logger.warning("%s/%s is not a whole record.", self._results.location, name)
        return None
