"""Retries a task. It waits in the queue, not in a download slot, and any worker may take it."""

import random
import time
from contextlib import suppress

from scrapy import Request
from scrapy.http import Response

from picspider.contract.outcomes import Reason
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.failures import FetchError
from picspider.transport.ranges import http_date
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import PutOff

MAX_WAIT_SECONDS = 60
# A caller would rather be told of a longer Retry-After than sit through it.
CALLERS_WAIT_SECONDS = 2

_FIRST_WAIT_SECONDS = 0.5


class RetryMiddleware(WorkerMiddleware):
    """Spends a task's attempts on the failures that are its own."""

    def process_request(self, request: Request) -> None:
        """Note that an attempt has begun."""
        if delivery := delivery_of(request):
            delivery.attempt.has_begun, delivery.attempt.began = True, time.monotonic()

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        """Put the task off for another attempt, if it has one and the status may pass."""
        status = response.status
        if status < 400 or not (delivery := delivery_of(request)):
            return response
        if not self._may_retry(delivery, request):
            return response
        if delivery.attempt.pooled_proxy and status in self.config.proxy_ban_statuses:
            return delivery.put_off(request, PutOff("banned"))
        asked = retry_after(response.headers.get("Retry-After"))
        is_too_long = delivery.is_awaited and (asked or 0) > CALLERS_WAIT_SECONDS
        if status not in self.config.retry_statuses or is_too_long:
            return response
        delay = backoff(delivery.attempts) if asked is None else asked
        return delivery.put_off(request, PutOff(f"status_{status}", delay))

    def process_exception(self, request: Request, exception: Exception) -> Request | None:
        """Put the task off for another attempt, if it has one and the failure may pass."""
        delivery = delivery_of(request)
        if not delivery or not isinstance(exception, FetchError) or delivery.was_sent:
            return None
        if self.worker.stopping:
            return delivery.put_off(request, PutOff("stopping", free=True))
        is_lasting = exception.reason is Reason.TLS and not exception.may_pass
        if is_lasting or not self._may_retry(delivery, request):
            return None
        # URLs that hang would otherwise keep their host's slots from the rest three times over.
        last = exception.reason is Reason.TIMEOUT
        terms = PutOff(exception.reason, backoff(delivery.attempts), last=last)
        return delivery.put_off(request, terms)

    def _may_retry(self, delivery: Delivery, request: Request) -> bool:
        is_over = delivery.was_sent or delivery.attempt.is_given_up
        return delivery.attempts <= (self.retries_for(request) or 0) and not is_over


def backoff(attempts: int) -> float:
    """Return the seconds to wait before a retry, which double with each attempt."""
    # The jitter keeps tasks that failed together from staying so.
    seconds = _FIRST_WAIT_SECONDS * 2.0 ** min(attempts - 1, 10) * random.uniform(1, 2)
    return min(seconds, MAX_WAIT_SECONDS)


def retry_after(header: bytes | None) -> float | None:
    """Return the seconds that a `Retry-After` asks for (RFC 9110, 10.2.3), within our limit."""
    text = (header or b"").strip()
    with suppress(ValueError):
        if text[:1].isdigit() and b" " not in text:
            return min(float(text), MAX_WAIT_SECONDS)
    date = http_date(text)
    return None if date is None else min(max(date - time.time(), 0), MAX_WAIT_SECONDS)
