"""Answers a request for a `data:` picture, as a Scrapy download handler."""

from scrapy import Request
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.http import Response

from picspider.contract.data_urls import content_of
from picspider.transport.failures import too_large
from picspider.transport.options import FetchOptions


class DataUrlDownloadHandler(BaseDownloadHandler):
    """Answers with a URL's own content. A task's request holds only the URL's short form."""

    lazy = True

    async def download_request(self, request: Request) -> Response:
        """Return the bytes in a `data:` URL as a response. Raises TaskError."""
        body = content_of(FetchOptions.of(request).data_url or request.url)
        if len(body) > (limit := self.crawler.settings.getint("DOWNLOAD_MAXSIZE")):
            raise too_large(limit)
        return Response(request.url, body=body, request=request)
