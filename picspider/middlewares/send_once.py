"""A call that is not idempotent, or a click in a page, is never made twice, whatever fails."""

from contextlib import suppress
from functools import partial

from redis.exceptions import RedisError
from scrapy import Request

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import IDEMPOTENT_METHODS
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.failures import FetchError
from picspider.transport.options import FetchOptions
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import GivenBack, PutOff


class SendOnceMiddleware(WorkerMiddleware):
    """Marks a call in Redis before it is sent. It runs last, so that nothing comes between."""

    async def process_request(self, request: Request) -> Request | None:
        """Mark a call that must not be repeated as sent, before it leaves."""
        delivery = delivery_of(request)
        if not delivery or not delivery.task:
            return None
        if delivery.was_sent:
            raise _maybe_delivered("Another middleware tried to repeat it.")
        if delivery.task.is_idempotent and request.method in IDEMPOTENT_METHODS:
            # Until its first click or script, a page can be tried again like any other.
            if (options := FetchOptions.of(request)).render:
                options.before_effect = partial(self._before_effect, delivery)
        elif not await self._mark(delivery):
            return delivery.put_off(request, PutOff("not_ours", free=True))
        return None

    def process_exception(self, request: Request, exception: Exception) -> None:
        """Unmark a call that never left, and fail one that may have as `maybe_delivered`."""
        delivery = delivery_of(request)
        if not delivery or not delivery.was_sent or not isinstance(exception, TaskError):
            return
        if isinstance(exception, GivenBack):
            return
        # A page's own failure after a click is never retried, and says more than ours would.
        is_pages_own = FetchOptions.of(request).rendered and not isinstance(exception, FetchError)
        if exception.reason is Reason.MAYBE_DELIVERED or is_pages_own:
            return
        if isinstance(exception, FetchError):
            never_left = not exception.reached_site
        else:
            never_left = exception.reason in (Reason.ADDRESS_REFUSED, Reason.PROXY)
        if not never_left or "redirect_times" in request.meta:
            raise _maybe_delivered(exception.detail, exception.http_code)
        delivery.ticket.state["sent"] = False

    async def _before_effect(self, delivery: Delivery) -> None:
        if not (delivery.was_sent or await self._mark(delivery)):
            raise GivenBack(PutOff("not_ours", free=True))

    async def _mark(self, delivery: Delivery) -> bool:
        with suppress(RedisError):
            if await self.worker.fleet.queue.mark_sent(delivery.ticket):
                delivery.ticket.state["sent"] = True
        return delivery.was_sent


def _maybe_delivered(cause: str, http_code: int = 0) -> TaskError:
    return TaskError(
        Reason.MAYBE_DELIVERED,
        "The call may have been delivered, so it was not sent again; ask the API whether it took "
        f"effect. {cause}",
        http_code=http_code,
    )
