"""Sends Scrapy's signals about a transfer, but builds only those that something listens to."""

from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Headers
from twisted.python.failure import Failure

from picspider.contract.outcomes import Reason, TaskError
from picspider.transport.messages import HttpResponse
from picspider.transport.scrapy_adapter import has_receivers


def send_signal(crawler: Crawler, signal: object, **about: Any) -> list[tuple[Any, Any]]:
    """Send a Scrapy signal if anything listens to it, and return the receivers' answers."""
    if not has_receivers(crawler, signal):
        return []
    return crawler.signals.send_catch_log(signal, spider=crawler.spider, **about)


class TransferSignals:
    """Sends `headers_received` and `bytes_received` for one request."""

    def __init__(self, crawler: Crawler, request: Request) -> None:
        self._crawler = crawler
        self._request = request

    @classmethod
    def if_wanted(cls, crawler: Crawler, request: Request) -> "TransferSignals | None":
        """Return a sender for a request's transfer, or None if nothing listens."""
        wanted = (signals.headers_received, signals.bytes_received)
        return cls(crawler, request) if any(has_receivers(crawler, one) for one in wanted) else None

    def head_received(self, head: HttpResponse, length: int | None) -> None:
        """Send Scrapy's `headers_received`."""
        self._send(signals.headers_received, headers=Headers(head.headers), body_length=length)

    def bytes_received(self, data: bytes) -> None:
        """Send Scrapy's `bytes_received`."""
        self._send(signals.bytes_received, data=data)

    def _send(self, signal: object, **about: Any) -> None:
        for _, result in send_signal(self._crawler, signal, request=self._request, **about):
            if isinstance(result, Failure) and isinstance(result.value, StopDownload):
                raise TaskError(Reason.DROPPED, "A signal's handler raised StopDownload.")
