"""Mends URLs that were copied out of HTML with `&amp;` left in them, as 2% of LAION's were."""

from scrapy import Request
from scrapy.http import Response

from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.options import FetchOptions
from picspider.worker.outcomes import PutOff


class UnescapeMiddleware(WorkerMiddleware):
    """Tries a picture's URL as given, and after a 4xx once more with `&` for `&amp;`."""

    for_pictures = True

    def process_request(self, request: Request) -> Request | None:
        """Write each `&amp;` as `&`, if the URL has been refused as it stood."""
        delivery = delivery_of(request)
        if not (delivery and delivery.ticket.state.get("unescaped") and "&amp;" in request.url):
            return None
        url, options = request.url, FetchOptions.of(request)
        while "&amp;" in url:
            url = url.replace("&amp;", "&")
        options.target = options.target and options.target._replace(href=url)
        return request.replace(url=url)

    def process_response(self, request: Request, response: Response) -> Response | Request:
        """Put a task off for a second try, if its URL has `&amp;` and is refused."""
        is_refused = 400 <= response.status < 500 and response.status not in (408, 429)
        if not (is_refused and "&amp;" in request.url and (delivery := delivery_of(request))):
            return response
        # Through the queue, so that the second request counts against its host's rate.
        delivery.ticket.state["unescaped"] = True
        return delivery.put_off(request, PutOff("unescaped", free=True))
