"""Keeps Scrapy's usual stats. Its own components took a tenth of a picture worker's time."""

from typing import Self

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.stats import DownloaderStats
from scrapy.extensions.corestats import CoreStats
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.statscollectors import MemoryStatsCollector
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name


class FastStatsCollector(MemoryStatsCollector):
    """Collects stats as Scrapy does, but checks no call for a deprecated argument."""

    __getattribute__ = object.__getattribute__


class RunStats(CoreStats):
    """Notes a run's times and its finish reason. UsualCounts has the rest."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        stats = cls(crawler.stats)
        crawler.signals.connect(stats.spider_opened, signals.spider_opened)
        crawler.signals.connect(stats.spider_closed, signals.spider_closed)
        return stats


class UsualCounts:
    """Counts what CoreStats and DownloaderStats count, unless the user has added those."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, settings = crawler, crawler.settings
        self._counts_core = not _is_added(CoreStats, settings.getwithbase("EXTENSIONS"))
        self._counts_downloads = settings.getbool("DOWNLOADER_STATS") and not _is_added(
            DownloaderStats, settings.getwithbase("DOWNLOADER_MIDDLEWARES")
        )

    def core(self, *names: str) -> None:
        """Add one to some of CoreStats's counts, unless that extension is on."""
        for name in names if self._counts_core else ():
            self._crawler.stats.inc_value(name)

    def download(self, request: Request, result: Response | Exception) -> None:
        """Count a request and its result as DownloaderStats would, unless that is on."""
        if not self._counts_downloads:
            return
        count = self._crawler.stats.inc_value
        count("downloader/request_count")
        count(f"downloader/request_method_count/{request.method}")
        count("downloader/request_bytes", len(request.url) + len(request.body))
        if isinstance(result, Response):
            count("downloader/response_count")
            count(f"downloader/response_status_count/{result.status}")
            count("downloader/response_bytes", len(result.body))
        else:
            count("downloader/exception_count")
            count(f"downloader/exception_type_count/{global_object_name(type(result))}")


def _is_added(kind: type, components: BaseSettings) -> bool:
    added = (load_object(one) for one, order in components.items() if order is not None)
    return any(
        isinstance(one, type) and issubclass(one, kind) and one is not RunStats for one in added
    )
