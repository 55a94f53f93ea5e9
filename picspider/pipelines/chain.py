"""Scrapy's ITEM_PROCESSOR."""

import inspect
from typing import Any

from scrapy.pipelines import ItemPipelineManager
from scrapy.utils.defer import ensure_awaitable

from picspider.items import delivery_in
from picspider.worker.outcomes import PutOff
from picspider.worker.worker import Worker


class PipelineChain(ItemPipelineManager):
    """Runs the pipelines until one puts its task off, and closes them after the last task."""

    async def process_item_async(self, item: Any) -> Any:
        delivery = delivery_in(item)
        for method in self.methods["process_item"]:
            assert method
            wants_spider = method in self._mw_methods_requiring_spider
            item = method(item, self._spider) if wants_spider else method(item)
            if inspect.isawaitable(item):
                item = await ensure_awaitable(item)
            if delivery and isinstance(delivery.outcome, PutOff):
                break
        return item

    async def close_spider_async(self) -> None:
        if isinstance(worker := getattr(self._spider, "worker", None), Worker):
            await worker.drain()
        await super().close_spider_async()
