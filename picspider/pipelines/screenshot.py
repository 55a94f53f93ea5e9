"""Stores a page's screenshot among its bucket's pictures."""

from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from picspider.contract.outcomes import Reason
from picspider.contract.tasks import HtmlTask
from picspider.storage.layout import picture_stem, picture_url
from picspider.storage.watched import WriteError
from picspider.worker.items import delivery_in, error_of
from picspider.worker.worker import Worker
from picspider.worker.write_failures import put_off_or_fail


class ScreenshotPipeline:
    """Writes it to the store and the backup, and puts its address in the record."""

    def __init__(self, worker: Worker) -> None:
        config = self._config = worker.config
        self._copies = {Reason.STORE: worker.watched("PICSPIDER_STORE", config.store)}
        if config.backup:
            self._copies[Reason.BACKUP] = worker.watched("PICSPIDER_BACKUP", config.backup)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        worker = Worker.of(crawler)
        if not issubclass(worker.task_type, HtmlTask):
            raise NotConfigured
        return cls(worker)

    async def process_item(self, item: Any) -> Any:
        """Store the page's screenshot, if it has one, and put its URL in the record."""
        fields, delivery = ItemAdapter(item), delivery_in(item)
        if not (delivery and delivery.screenshot):
            return item
        if (error := error_of(fields)) and error.reason is not Reason.STATUS:
            return item
        task = delivery.task
        assert task
        # Each task has its own, since a page looks different each time.
        address = task.target._replace(href=f"{task.target.href}#{delivery.task_id}")
        name = f"{picture_stem(task.bucket, task.folder_key, address)}.png"
        for reason, copy in self._copies.items():
            try:
                await copy.watch(copy.store.put(name, delivery.screenshot))
            except WriteError as failure:
                await put_off_or_fail(fields, failure, reason)
                break
            fields["data"]["screenshot"] = picture_url(self._config.base_url, name)
        return item
