"""Reading records back from their store."""

import logging
from collections.abc import AsyncIterator, Sequence

from pydantic_core import from_json

from picspider.contract.records import Record
from picspider.storage.store import Store

logger = logging.getLogger(__name__)

_READ_AT_ONCE = 32


class RecordReader:
    def __init__(self, results: Store) -> None:
        self._results = results
        self.unreadable = 0

    async def below(self, folder: str = "") -> AsyncIterator[Record]:
        async for names in self._results.walk(folder):
            async for _, record in self.named(names):
                yield record

    async def named(self, names: Sequence[str]) -> AsyncIterator[tuple[str, Record]]:
        """Passes over what is missing, and warns of what is no record."""
        names = [name for name in names if name.endswith(".json")]
        for start in range(0, len(names), _READ_AT_ONCE):
            batch = names[start : start + _READ_AT_ONCE]
            files = await self._results.get_all(batch)
            for name, file in zip(batch, files, strict=True):
                if file and (record := self._parse(name, file.data)):
                    yield name, record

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
