"""Scrapy's downloader, without its per-host waiting lines."""

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.http import Response


class DirectDownloader(Downloader):
    """Starts every request at once.

    The queue has already applied the limits on concurrency and rate. Scrapy's own slots would
    make a real-time call wait behind the backlog, and cost memory for every host ever seen.
    """

    def needs_backout(self) -> bool:
        return False

    async def _enqueue_request(self, request: Request) -> Response:
        return await self.handlers.download_request_async(request)
