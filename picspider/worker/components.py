"""Calls Scrapy's three chains of components, with the signals that its engine would send.

The engine forgets a request whose item is dropped, so it can't be trusted to end a task.
"""

import logging
from collections.abc import Callable, Coroutine
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.http import Response
from scrapy.logformatter import LogFormatterResult
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.log import logformatter_adapter
from twisted.python.failure import Failure

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.parsed_tasks import ParsedTask
from picspider.transport.downloader import DirectDownloader
from picspider.transport.scrapy_adapter import (
    SpiderCall,
    call_pipelines,
    call_spider_middlewares,
    downloader_of,
    has_receivers,
    report_spider_error,
)
from picspider.transport.signals import send_signal
from picspider.transport.stats import UsualCounts
from picspider.worker.items import delivery_in
from picspider.worker.outcomes import GivenBack

logger = logging.getLogger(__name__)

_FOR_ITEMS = " (it got the whole task; name it in the spider's custom_settings to get each item)"


class ScrapyComponents:
    """Calls a crawler's downloader middlewares, spider middlewares and item pipelines."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._counts = UsualCounts(crawler)

    async def download(
        self, request: Request, before_transfer: Callable[[Request], None]
    ) -> Response | Request:
        """Pass a task's request through the middlewares, and call `before_transfer` after them."""
        crawler, downloader = self._crawler, downloader_of(self._crawler)
        crawler.stats.inc_value("scheduler/dequeued")
        for _, answer in send_signal(
            crawler, signals.request_scheduled, request=request, dont_log=IgnoreRequest
        ):
            if isinstance(answer, Failure) and isinstance(answer.value, IgnoreRequest):
                raise TaskError(Reason.DROPPED, f"A signal's handler dropped it: {answer.value}")
        if type(downloader) is DirectDownloader:  # Spares two trips through Twisted.

            def transfer(request: Request) -> Coroutine[Any, Any, Response]:
                before_transfer(request)
                return downloader.transfer(request)

            result = await downloader.call_middlewares(request, transfer)
        else:
            result = await maybe_deferred_to_future(downloader.fetch(request))
        if isinstance(result, Response):
            result.request = result.request or request
            assert crawler.spider
            _log(crawler.logformatter.crawled(request, result, crawler.spider))
            self._counts.core("response_received_count")
            send_signal(crawler, signals.response_received, response=result, request=request)
        return result

    async def scrape(
        self, call_spider: SpiderCall, response: Response, request: Request
    ) -> list[Any]:
        """Return what the spider and its middlewares make of a response, and report any error."""
        try:
            return await call_spider_middlewares(self._crawler, call_spider, response, request)
        except Exception:
            report_spider_error(self._crawler, request, response)
            raise

    async def run_pipelines(self, item: Any, response: Response | None) -> TaskError | None:
        """Return what stopped the pipelines before their end, which may be a GivenBack."""
        try:
            await self.process_item(item, response)
        except TaskError as error:
            return error.detached()
        return None

    async def process_item(self, item: Any, response: Response | None) -> Any:
        """Return what the pipelines make of an item. Raises TaskError."""
        crawler, delivery = self._crawler, delivery_in(item)
        formatter, spider = crawler.logformatter, crawler.spider
        assert spider
        about = {"item": item, "response": response, "spider": spider}
        send = crawler.signals.send_catch_log_async
        # To Scrapy, the items of a spider that parses are those that it yields.
        is_parsed = bool(delivery and isinstance(delivery.task, ParsedTask))
        advice = _FOR_ITEMS if is_parsed else ""
        try:
            output = await call_pipelines(crawler, item)
        except GivenBack:
            raise
        except DropItem as drop:
            _log(formatter.dropped(item, drop, response, spider))
            self._counts.core(
                "item_dropped_count", f"item_dropped_reasons_count/{type(drop).__name__}"
            )
            await send(signals.item_dropped, exception=drop, **about)
            raise TaskError(Reason.DROPPED, f"A pipeline dropped it: {drop}{advice}") from None
        except Exception as error:
            _log(formatter.item_error(item, error, response, spider), exc_info=error)
            await send(signals.item_error, failure=Failure(), **about)  # type: ignore[no-untyped-call]
            detail = f"A pipeline raised {type(error).__name__}; the worker's log has the traceback"
            raise TaskError(Reason.PIPELINE, f"{detail}{advice}.") from None
        if not delivery or (delivery.receipt and not is_parsed):
            _log(formatter.scraped(output, response, spider))
            self._counts.core("item_scraped_count")
            if has_receivers(crawler, signals.item_scraped):
                await send(signals.item_scraped, **about | {"item": output})
        return output


def _log(entry: LogFormatterResult | None, exc_info: BaseException | None = None) -> None:
    if entry:
        logger.log(*logformatter_adapter(entry), exc_info=exc_info)
