"""The two ends of a download: whether a task may be fetched at all, and freeing its slot."""

from functools import partial

from scrapy import Request
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.options import FetchOptions
from picspider.worker.side_requests import MADE_FOR


class DeliveryMiddleware(WorkerMiddleware):
    """Passes on site rules, and stops a call that was sent before."""

    async def process_request(self, request: Request) -> None:
        delivery, headers_for = delivery_of(request), self.worker.queue.site_rules.headers_for
        asker = delivery or request.meta.get(MADE_FOR)
        if asker and asker.task and asker.task.team:
            headers_for = partial(headers_for, team=asker.task.team.name)
        FetchOptions.of(request).site_headers = headers_for
        if delivery and delivery.was_sent:
            raise TaskError(
                Reason.MAYBE_DELIVERED,
                "The call may have been delivered before its worker stopped, so it was not sent "
                "again; ask the API whether it took effect.",
            )
        if delivery and delivery.sample and delivery.sample.dataset.refusal:
            raise TaskError(Reason.PIPELINE, delivery.sample.dataset.refusal)

    def process_response(self, request: Request, response: Response) -> Response:
        # Before the spider, so that the next claim is on its way while it works.
        if delivery := delivery_of(request):
            self.worker.end_download(delivery)
        return response
