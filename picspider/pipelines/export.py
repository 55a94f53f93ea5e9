"""The last step of every task: write its record, and only then acknowledge it."""

import asyncio
import logging
from typing import Any, Self

from itemadapter import ItemAdapter
from pydantic_core import from_json
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from twisted.python.failure import Failure

from picspider.broker.receipts import Receipt
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import Record, build_record, encode
from picspider.storage.layout import picture_url
from picspider.worker.job import PutOff
from picspider.worker.worker import Worker

logger = logging.getLogger(__name__)

_WRITE_AGAIN_SECONDS = 1


class JsonExportPipeline:
    """Passes the record on in place of the item, so that `-o items.jsonl` gets records."""

    def __init__(self, crawler: Crawler) -> None:
        self._worker = Worker.of(crawler)
        self._results = self._worker.results
        self._stats = crawler.stats
        crawler.signals.connect(self._dropped, signals.item_dropped)
        crawler.signals.connect(self._failed, signals.item_error)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: Any) -> Record:
        if record := await self.record(ItemAdapter(item)):
            return record
        raise DropItem("The record could not be written, so the task was handed back.")

    async def _dropped(self, item: Any, exception: DropItem) -> None:
        await self._rescue(item, TaskError(Reason.DROPPED, f"A pipeline dropped it: {exception}"))

    async def _failed(self, item: Any, failure: Failure) -> None:
        name = type(failure.value).__name__
        detail = f"A pipeline raised {name}; the worker's log has the traceback."
        await self._rescue(item, TaskError(Reason.PIPELINE, detail))

    async def _rescue(self, item: Any, error: TaskError) -> None:
        """An item that a user's pipeline stopped still ends in a record."""
        fields = ItemAdapter(item)
        if "job" in fields and not fields["job"].settled:
            fields["error"] = fields["error"] or error
            # Whatever that pipeline left in these might be what can't be written.
            fields["data"], fields["reply"], fields["meta"] = {}, {}, fields["job"].echo.meta
            await self.record(fields)

    async def record(self, fields: ItemAdapter) -> Record | None:
        """Write the record and acknowledge the task. None if it was handed back instead."""
        job, error = fields["job"], fields["error"]
        data = fields["data"]
        if fields["picture"] and not error:
            data = self._picture_data(fields) | data
        elif fields["picture"] and error.reason in (Reason.STORE, Reason.BACKUP):
            # The other copy may be whole, and `picspider verify` needs the hash to tell.
            data = fields["picture"]._asdict() | data
        record = build_record(
            self._worker.task_type,
            job.echo._replace(meta=fields["meta"]),
            job.history,
            http_code=fields["http_code"],
            data=data,
            error=error,
        )
        if not (stored := await self._write(job.record_name, record, patient=job.was_sent)):
            job.ticket.state["redelivered"] = True
            await self._worker.put_off(job, PutOff(delay=_WRITE_AGAIN_SECONDS, free=True))
            return None
        reply = b""
        if job.is_awaited:
            reply = encode(record | {"data": data | fields["reply"]} if fields["reply"] else stored)
        receipt = Receipt(
            stored,
            job.record_name,
            host=job.ticket.state["host"],
            size=0 if fields["duplicate"] else len(fields["body"]),
            picture_name="" if fields["duplicate"] else fields["name"],
            reply=reply,
            repeatable=not job.was_sent,
        )
        await self._worker.finish(job, receipt)
        self._stats.inc_value("tasks/finished")
        if error:
            self._stats.inc_value(f"tasks/failed/{error.reason}")
        return stored

    def _picture_data(self, fields: ItemAdapter) -> dict[str, Any]:
        return {
            "src": picture_url(self._worker.config.base_url, fields["name"]),
            **fields["picture"]._asdict(),
            "final_url": fields["final_url"],
            "duplicate": fields["duplicate"],
        }

    async def _write(self, name: str, record: Record, *, patient: bool) -> Record | None:
        """Return the record that stands: ours, or an earlier delivery's.

        `patient` is for a call that can't be repeated, whose answer exists only here.
        """
        store, line = self._results.store, encode(record) + b"\n"
        while True:
            try:
                if await self._results.watch(store.create(name, line)):
                    return record
                earlier = await store.get(name)
                return from_json(earlier.data) if earlier else None
            except OSError as error:
                logger.debug("Record %s: %s", name, self._results.complaint(error))
                if not patient or self._worker.stopping:
                    return None
                await asyncio.sleep(_WRITE_AGAIN_SECONDS)
