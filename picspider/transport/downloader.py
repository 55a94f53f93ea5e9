"""Replaces Scrapy's downloader with one that has no waiting line for each host."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.concurrency.pacing import keep_in_step
from picspider.contract.outcomes import TaskError
from picspider.transport.scrapy_adapter import SlotlessDownloader, call_handler
from picspider.transport.signals import send_signal
from picspider.transport.stats import UsualCounts


class DirectDownloader(SlotlessDownloader):
    """Starts every request at once.

    The queue has already applied the limits on concurrency and rate. Scrapy's own slots would
    make a real-time call wait behind the backlog, and cost memory for every host ever seen.
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._counts = UsualCounts(crawler)
        # Entered around each request that comes from Scrapy's engine. A worker replaces it.
        self.admitted: Callable[[Request], AbstractAsyncContextManager[object]] = nullcontext

    async def transfer(self, request: Request) -> Response:
        """Download a request with its handler. This is what the downloader middlewares wrap."""
        await keep_in_step()
        crawler, began = self.crawler, time.monotonic()
        send_signal(crawler, signals.request_reached_downloader, request=request)
        try:
            response = await call_handler(crawler, request)
        except Exception as error:
            self._counts.download(request, error)
            if isinstance(error, TaskError):
                # Streams and pages keep their errors, so its frames would be in a cycle.
                raise error.detached() from None
            raise
        else:
            request.meta["download_latency"] = time.monotonic() - began
            self._counts.download(request, response)
            send_signal(crawler, signals.response_downloaded, response=response, request=request)
        finally:
            send_signal(crawler, signals.request_left_downloader, request=request)
        await keep_in_step()
        return response

    async def download_now(self, request: Request) -> Response:
        async with self.admitted(request):
            return await self.transfer(request)
