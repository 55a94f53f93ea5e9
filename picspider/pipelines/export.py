"""Writes a task's record, which is the last step of every task."""

from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from picspider.contract.records import Record
from picspider.worker.outcomes import GivenBack, PutOff
from picspider.worker.recording import write_record
from picspider.worker.worker import Worker


class JsonExportPipeline:
    """Writes the record, and passes it on in place of the item, so that `-o` gets records."""

    def __init__(self, crawler: Crawler) -> None:
        self._worker = Worker.of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Record:
        """Write the task's record, and pass that on in the place of the item."""
        fields = ItemAdapter(item)
        delivery = fields["delivery"]
        if isinstance(fields["error"], GivenBack):
            raise fields["error"]
        if not delivery.receipt:
            outcome = await write_record(self._worker, fields)
            if isinstance(outcome, PutOff):
                raise GivenBack(outcome)
            # Kept there, since a later pipeline may still drop the record or raise.
            delivery.receipt = outcome.receipt
        record: Record = delivery.receipt.record
        return record
