"""The last step of every task: its record."""

from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from picspider.contract.records import Record
from picspider.worker.outcomes import Done
from picspider.worker.recording import write_record
from picspider.worker.worker import Worker


class JsonExportPipeline:
    """Writes the record, and passes it on in place of the item, so that `-o` gets records."""

    def __init__(self, crawler: Crawler) -> None:
        self._worker = Worker.of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Record | None:
        return await self.record(ItemAdapter(item))

    async def record(self, fields: ItemAdapter) -> Record | None:
        """None if it could not be written, in which case the task is put off."""
        delivery = fields["job"]
        outcome = delivery.outcome = delivery.outcome or await write_record(self._worker, fields)
        return outcome.receipt.record if isinstance(outcome, Done) else None
