"""Sends `spider_idle`, which Scrapy's engine never would, since a worker's `start` lasts."""

import time

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DontCloseSpider
from scrapy.utils.defer import deferred_from_coro
from twisted.python.failure import Failure

from picspider.transport.signals import send_signal

_AGAIN_SECONDS = 5


class IdleSignal:
    """Sends the signal while the queue is empty, and does as its handlers ask."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._next = 0.0
        self._is_kept_open = False

    def may_close(self, idle_seconds: float, limit: float) -> bool:
        """Return whether the worker has been idle long enough to close. A `limit` of 0 is never."""
        if idle_seconds <= 0:
            self._next = 0
        elif time.monotonic() >= self._next:
            self._next = time.monotonic() + _AGAIN_SECONDS
            self._send()
        return 0 < limit <= idle_seconds and not self._is_kept_open

    def _send(self) -> None:
        wishes = (DontCloseSpider, CloseSpider)
        results = send_signal(self._crawler, signals.spider_idle, dont_log=wishes)
        raised = [result.value for _, result in results if isinstance(result, Failure)]
        self._is_kept_open = any(isinstance(one, DontCloseSpider) for one in raised)
        closing = next((one for one in raised if isinstance(one, CloseSpider)), None)
        if closing and not self._is_kept_open:
            deferred_from_coro(self._crawler.engine.close_spider_async(reason=closing.reason))
