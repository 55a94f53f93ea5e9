"""Tries a picture's other addresses when its own fails."""

from scrapy import Request
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import PictureTask
from picspider.contract.urls import parse_url
from picspider.imaging.formats import recognise, recognise_document
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.storage.notes import PictureNote
from picspider.transport.hops import TaskHeaders
from picspider.transport.options import FetchOptions
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import GivenBack, PutOff

_LASTING = (Reason.ADDRESS_REFUSED, Reason.ROBOTS, Reason.TOO_LARGE, Reason.TOO_MANY_REDIRECTS)


class FallbackMiddleware(WorkerMiddleware):
    """Tries a task's `fallback_urls` in turn, each once the one before has had all its attempts."""

    for_pictures = True

    def process_request(self, request: Request) -> Request | None:
        """Replace the task's URL with the fallback whose turn it is."""
        delivery = delivery_of(request)
        if not (delivery and (tried := delivery.ticket.state.get("fallbacks"))):
            return None
        task, options = delivery.task, FetchOptions.of(request)
        assert isinstance(task, PictureTask)
        if options.target != task.target:
            return None
        options.target = url = parse_url(task.fallback_urls[tried - 1])
        task.warnings.append("Its `url` failed, so one of `fallback_urls` was used.")
        # It may be on another site, which gets no more of the headers than after a redirect.
        headers = TaskHeaders(task.header, task.target).for_url(url, {})
        return request.replace(url=url.href, headers=headers)

    def process_response(self, request: Request, response: Response) -> Response | Request:
        """Go on to the next fallback, if there is one and the response is no picture."""
        status, body = response.status, response.body
        if status == 304 or (status < 300 and (recognise(body) or recognise_document(body))):
            return response
        is_lasting = status < 500 and status not in (408, 429)
        return self._next_address(request, is_lasting=is_lasting) or response

    def process_exception(self, request: Request, exception: Exception) -> Request | None:
        """Go on to the next fallback, if there is one."""
        if not isinstance(exception, TaskError) or isinstance(exception, GivenBack):
            return None
        return self._next_address(request, is_lasting=exception.reason in _LASTING)

    def _next_address(self, request: Request, *, is_lasting: bool) -> Request | None:
        delivery = delivery_of(request)
        if not (delivery and isinstance(task := delivery.task, PictureTask)):
            return None
        state = delivery.ticket.state
        if state.get("fallbacks", 0) >= len(task.fallback_urls):
            return None
        # A smaller copy never takes the place of a picture that came from the task's own URL, nor
        # of any other in trouble that may pass.
        note = _note_of_stored(delivery, task)
        if note is not None and not (is_lasting and note.final_url):
            return None
        # Through the queue, so that the next request counts against its host's rate.
        state["fallbacks"], state["attempts"] = state.get("fallbacks", 0) + 1, 0
        return delivery.put_off(request, PutOff("fallback", free=True))


def _note_of_stored(delivery: Delivery, task: PictureTask) -> PictureNote | None:
    """Return the note of the picture that a task revalidates, if it does."""
    if task.origin and task.origin.sha256:
        return PictureNote.parse(task.origin.note)
    return delivery.entry.note if delivery.entry.former else None
