"""Runs an item through the pipelines, as Scrapy's ITEM_PROCESSOR."""

import asyncio
import inspect
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from itemadapter import ItemAdapter
from scrapy.pipelines.media import MediaPipeline
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import load_object

from picspider.contract.parsed_tasks import ParsedTask
from picspider.pipelines.dedup import BloomDedupPipeline
from picspider.pipelines.storage import ImageStoragePipeline, LocalBackupPipeline
from picspider.transport.scrapy_adapter import PipelineManager
from picspider.worker.items import delivery_in
from picspider.worker.worker import Worker

# Each waits for a flush, and none needs another's result. A subclass may, so it is not one of them.
_WRITERS = (ImageStoragePipeline, LocalBackupPipeline, BloomDedupPipeline)


class PipelineChain(PipelineManager):
    """Runs the pipelines that are meant for each item, and closes them after the last task."""

    async def process_item_async(self, item: Any) -> Any:
        """Pass an item through the pipelines for its kind, and return what they make of it."""
        delivery = delivery_in(item)
        if not delivery:
            methods = self._for_other_items
        else:
            methods = self._for_awaited_tasks if delivery.is_awaited else self._for_tasks
        for method in methods:
            item = self.call(method, item)
            if inspect.isawaitable(item):
                item = await ensure_awaitable(item)
        return item

    @cached_property
    def _for_tasks(self) -> list[Any]:
        return [one for one in self.item_methods if one not in (self._spiders_own or ())]

    @cached_property
    def _for_awaited_tasks(self) -> list[Any]:
        """Return the pipelines' steps for a task whose caller is waiting."""
        # Writers that are next to each other run at once, so that a caller waits for one flush.
        methods: list[Any] = []
        for are_writers, group in groupby(self._for_tasks, _is_writer):
            some = list(group)
            methods += [partial(_write_together, some)] if are_writers else some
        return methods

    @cached_property
    def _for_other_items(self) -> list[Any]:
        return self._for_tasks if self._spiders_own is None else self._spiders_own

    @cached_property
    def _spiders_own(self) -> list[Any] | None:
        """Return the pipelines that get what the spider yields, or None if it has no `parse`."""
        spider: Any = self.spider
        if not issubclass(getattr(spider, "task_type", object), ParsedTask):
            return None
        named = (spider.custom_settings or {}).get("ITEM_PIPELINES", {})
        kinds = tuple(load_object(one) for one, order in named.items() if order is not None)
        # These could make nothing of a whole task, wherever they are named.
        kinds += (MediaPipeline,)
        own = [
            one.process_item
            for one in self.pipelines
            if isinstance(one, kinds) and hasattr(one, "process_item")
        ]
        return [one for one in self.item_methods if one in own]

    async def close_spider_async(self) -> None:
        """Wait for the worker's last tasks, and then close the pipelines."""
        if isinstance(worker := getattr(self.spider, "worker", None), Worker):
            await worker.drain()
        await super().close_spider_async()


def _is_writer(method: Any) -> bool:
    return type(getattr(method, "__self__", None)) in _WRITERS


async def _write_together(writers: list[Any], item: Any) -> Any:
    fields = ItemAdapter(item)
    checked = fields["delivery"].checked
    if checked and fields["body"] is checked.body:
        await asyncio.gather(*(write(item) for write in writers))
    else:  # The first has yet to check a body that an added pipeline has replaced.
        for write in writers:
            await write(item)
    return item
