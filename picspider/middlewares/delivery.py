"""Checks whether a task may be fetched at all, and frees its slot when the download ends."""

from functools import partial

from scrapy import Request
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.options import FetchOptions
from picspider.worker.side_requests import task_behind


class DeliveryMiddleware(WorkerMiddleware):
    """Passes on site rules, and stops a call that was sent before."""

    async def process_request(self, request: Request) -> None:
        """Give the request its site's headers, and refuse a task that must not be sent."""
        delivery, options, task = (
            delivery_of(request),
            FetchOptions.of(request),
            task_behind(request),
        )
        # A request for robots.txt comes with its task's.
        if task or not options.site_headers:
            team = task.team.name if task and task.team else None
            options.site_headers = partial(self.worker.queue.site_rules.headers_for, team=team)
        if delivery and delivery.was_sent:
            raise TaskError(
                Reason.MAYBE_DELIVERED,
                "The call may have been delivered before its worker stopped, so it was not sent "
                "again; ask the API whether it took effect.",
            )
        if delivery and delivery.sample and delivery.sample.dataset.refusal:
            raise TaskError(Reason.PIPELINE, delivery.sample.dataset.refusal)

    def process_response(self, request: Request, response: Response) -> Response:
        """Free the task's download slot."""
        # Before the spider, so that the next claim is on its way while it works.
        if delivery := delivery_of(request):
            self.worker.end_download(delivery)
        return response
