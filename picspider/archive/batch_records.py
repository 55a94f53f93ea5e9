"""Goes through a batch's records from a process that has no gateway's services."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_core import from_json

from picspider.archive.finder import RecordFinder
from picspider.broker.connection import connect
from picspider.config import Config
from picspider.contract.records import Record
from picspider.contract.secrets import masked
from picspider.lists.rows import OWN_PREFIX
from picspider.storage.results import open_results


@asynccontextmanager
async def opened_finder(config: Config) -> AsyncIterator[RecordFinder]:
    """Open the index of records as it stands."""
    async with connect(config) as redis:
        finder = RecordFinder(config.index, open_results(config.results), redis)
        try:
            yield finder
        finally:
            await finder.close()


async def records_of(finder: RecordFinder, batch: str, *, failed: bool) -> AsyncIterator[Record]:
    """Yield each finished task's latest record."""
    async for lines in finder.lines_of_batch(batch, failed=failed):
        for line in lines.splitlines():
            yield from_json(line)


def shown_cells_of(record: Record) -> dict[str, Any]:
    """Return the columns of a record's row, without secrets and without picspider's own notes."""
    cells = masked(record["meta"] or {})
    return {name: cell for name, cell in cells.items() if not name.startswith(OWN_PREFIX)}


def cause_of(record: Record, error: dict[str, str]) -> str:
    """Return why a record's row has no picture: the error's reason, with any HTTP status."""
    return f"status {record['http_code']}" if error["reason"] == "status" else error["reason"]
