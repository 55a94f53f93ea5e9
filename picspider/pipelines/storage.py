"""The two copies of a picture. Each is attempted whatever became of the other."""

from contextlib import suppress
from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from picspider.batching import Convoy
from picspider.contract.outcomes import Reason, TaskError
from picspider.worker.health import WatchedStore
from picspider.worker.worker import Worker

_CONVOY_PICTURES, _CONVOY_SECONDS = 96, 0.25


class ImageStoragePipeline:
    def __init__(self, worker: Worker) -> None:
        self._target = worker.watched("PICSPIDER_STORE", worker.config.store)
        self._load = worker.intake.load
        self._convoy = Convoy(_CONVOY_PICTURES, _CONVOY_SECONDS)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(Worker.of(crawler, for_pictures=True))

    async def process_item(self, item: Any) -> Any:
        fields = ItemAdapter(item)
        # The group stays together through the backup, the Bloom mark and the record.
        if self._load.is_busy and not fields["job"].is_awaited:
            await self._convoy.join()
        if not (fields["error"] or fields["duplicate"]):
            await _write(self._target, fields, Reason.STORE)
        return item


class LocalBackupPipeline:
    def __init__(self, target: WatchedStore) -> None:
        self._target = target

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        worker = Worker.of(crawler, for_pictures=True)
        if not worker.config.backup:
            raise NotConfigured
        return cls(worker.watched("PICSPIDER_BACKUP", worker.config.backup))

    async def process_item(self, item: Any) -> Any:
        fields = ItemAdapter(item)
        if fields["error"] and fields["error"].reason is not Reason.STORE:
            return item
        if not (fields["duplicate"] and await self._has_copy(fields)):
            await _write(self._target, fields, Reason.BACKUP)
        return item

    async def _has_copy(self, fields: ItemAdapter) -> bool:
        with suppress(OSError):
            found = await self._target.store.find(fields["stem"])
            return found == (fields["name"], len(fields["body"]))
        return False


async def _write(target: WatchedStore, fields: ItemAdapter, reason: Reason) -> None:
    # Where a redirect led is the one fact of a record that the bytes can't give a duplicate.
    final_url, store = fields["final_url"], target.store
    note = "" if final_url == fields["job"].task.target.href else final_url
    try:
        await target.watch(store.put(fields["name"], fields["body"], note=note))
        if fields["replaces"] not in ("", fields["name"]):
            await store.delete(fields["replaces"])
    except OSError as error:
        fields["error"] = fields["error"] or TaskError(reason, target.complaint(error))
