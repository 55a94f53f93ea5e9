"""Holds all that picspider uses of Scrapy's private or undocumented parts, and of pydispatch's."""

from collections.abc import Callable, Coroutine
from typing import Any

from pydispatch import dispatcher
from scrapy import Request, Spider
from scrapy.core.downloader import Downloader
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.pipelines import ItemPipelineManager
from scrapy.spiders import SitemapSpider
from twisted.python.failure import Failure

SpiderCall = Callable[[Response | Failure, Request], Coroutine[Any, Any, list[Any]]]


class SlotlessDownloader(Downloader):
    """Scrapy's downloader, with `download_now` in the place of its per-host waiting lines."""

    async def download_now(self, request: Request) -> Response:
        """Download a request of the engine's that has passed the downloader middlewares."""
        raise NotImplementedError

    def call_middlewares(
        self, request: Request, download: Callable[[Request], Coroutine[Any, Any, Response]]
    ) -> Coroutine[Any, Any, Response | Request]:
        """Pass a request through the downloader middlewares, which wrap `download`."""
        return self.middleware.download_async(download, request)

    def needs_backout(self) -> bool:
        """Return False, since the queue already limits how much is downloaded at once."""
        return False

    async def _enqueue_request(self, request: Request) -> Response:
        return await self.download_now(request)


class PipelineManager(ItemPipelineManager):
    """Scrapy's manager of pipelines, for a subclass that chooses which of them an item meets."""

    @property
    def spider(self) -> Spider:
        return self._spider

    @property
    def pipelines(self) -> tuple[Any, ...]:
        return self.middlewares

    @property
    def item_methods(self) -> list[Any]:
        """Return each pipeline's `process_item`, in order."""
        return list(self.methods["process_item"])

    def call(self, method: Callable[..., Any], item: Any) -> Any:
        """Call a `process_item`, with the spider too if it has Scrapy's older signature."""
        wants_spider = method in self._mw_methods_requiring_spider
        return method(item, self._spider) if wants_spider else method(item)


def downloader_of(crawler: Crawler) -> Downloader:
    """Return the instance of the DOWNLOADER setting's class."""
    return crawler.engine.downloader


def call_handler(crawler: Crawler, request: Request) -> Coroutine[Any, Any, Response]:
    """Give a request to the download handler for its scheme, past all middlewares."""
    return crawler.engine.downloader.handlers.download_request_async(request)


async def call_spider_middlewares(
    crawler: Crawler, call_spider: SpiderCall, response: Response, request: Request
) -> list[Any]:
    """Return what the spider middlewares, which wrap `call_spider`, make of a response."""
    manager = crawler.engine.scraper.spidermw
    if not manager.middlewares:
        return await call_spider(response, request)
    return [
        one async for one in await manager.scrape_response_async(call_spider, response, request)
    ]


def call_pipelines(crawler: Crawler, item: Any) -> Coroutine[Any, Any, Any]:
    """Pass an item through the item pipelines."""
    return crawler.engine.scraper.itemproc.process_item_async(item)


def report_spider_error(crawler: Crawler, request: Request, result: Response | Failure) -> None:
    """Log, count and signal the exception that is being handled. CloseSpider closes the spider."""
    crawler.engine.scraper.handle_spider_error(Failure(), request, result)  # type: ignore[no-untyped-call]


def default_callback(spider: Spider) -> Callable[..., Any]:
    """Return the callback of a request that names none: `parse`, or a CrawlSpider's rules."""
    return spider._parse


def sitemap_callback(spider: Spider) -> Callable[..., Any] | None:
    """Return the method that reads a sitemap, if the spider is a SitemapSpider."""
    return spider._parse_sitemap if isinstance(spider, SitemapSpider) else None


def has_receivers(crawler: Crawler, signal: object) -> bool:
    """Return whether anything listens to one of the crawler's signals."""
    # pydispatch's own look-up, eight times for each task, took 2% of a worker's time.
    own = dispatcher.connections.get(id(crawler.signals.sender), ())
    return signal in own or dispatcher.Any in own or id(dispatcher.Any) in dispatcher.connections
