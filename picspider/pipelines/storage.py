"""Writes a picture to the store and to the backup."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from picspider.concurrency.grouping import GroupGate
from picspider.contract.outcomes import Reason
from picspider.pipelines.check import describe_body
from picspider.storage.task_files import TaskFiles
from picspider.storage.watched import WatchedStore, WriteError
from picspider.worker.items import error_of
from picspider.worker.worker import Worker
from picspider.worker.write_failures import put_off_or_fail

_GROUP_PICTURES, _GROUP_SECONDS = 96, 0.25

# The backup wants the same text as the store, a few groups later.
_as_text = lru_cache(maxsize=4 * _GROUP_PICTURES)(str)


class ImageStoragePipeline:
    """Stores a picture, unless a sink is to take it with its record."""

    def __init__(self, worker: Worker) -> None:
        self._files = worker.files
        self._inspector = worker.inspector
        self._load = worker.intake.load
        self._gate = GroupGate(_GROUP_PICTURES, _GROUP_SECONDS)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(Worker.of(crawler, for_pictures=True))

    async def process_item(self, item: Any) -> Any:
        """Write the picture to the store, unless it is there already or a sink takes it."""
        fields = ItemAdapter(item)
        # Again, since an added pipeline may have replaced the body.
        is_whole = await describe_body(fields, self._inspector)
        # The group stays together through the backup, the Bloom mark and the record.
        if self._load.is_busy and not fields["delivery"].is_awaited:
            await self._gate.join()
        if is_whole and not (fields["duplicate"] or fields["delivery"].sink):
            await _write(self._files, fields, Reason.STORE)
        return item


class LocalBackupPipeline:
    """Keeps a second copy, even of a picture that the store has failed."""

    def __init__(self, target: WatchedStore) -> None:
        self._backup = TaskFiles(target, target)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        worker = Worker.of(crawler, for_pictures=True)
        if not worker.config.backup:
            raise NotConfigured
        return cls(worker.watched("PICSPIDER_BACKUP", worker.config.backup))

    async def process_item(self, item: Any) -> Any:
        """Write the picture to the backup, unless it is there already or a sink takes it."""
        fields = ItemAdapter(item)
        error = error_of(fields)
        is_kept = fields["delivery"].checked and not fields["delivery"].sink
        if not is_kept or (error and error.reason is not Reason.STORE):
            return item
        if not (fields["duplicate"] and await self._has_copy(fields)):
            await _write(self._backup, fields, Reason.BACKUP)
        return item

    async def _has_copy(self, fields: ItemAdapter) -> bool:
        with suppress(OSError):
            found = await self._backup.find_picture(fields["stem"])
            return found == (fields["name"], fields["delivery"].checked.picture.size)
        return False


async def _write(files: TaskFiles, fields: ItemAdapter, reason: Reason) -> None:
    delivery, final_url = fields["delivery"], fields["final_url"]
    is_redirected = final_url != delivery.task.target.href
    note = _as_text(delivery.entry.note._replace(final_url=final_url if is_redirected else ""))
    try:
        await files.add_picture(
            fields["name"], delivery.checked.body, note=note, replaces=fields["replaces"]
        )
    except WriteError as failure:
        await put_off_or_fail(fields, failure, reason)
