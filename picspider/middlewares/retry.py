"""Retries. A task waits in the queue, not in a download slot, and any worker may take it next."""

import random
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from scrapy import Request
from scrapy.http import Response

from picspider.contract.outcomes import Reason
from picspider.middlewares.base import WorkerMiddleware, job_of
from picspider.transport.failures import FetchError
from picspider.worker.job import Job, PutOff

MAX_WAIT_SECONDS = 60

_FIRST_WAIT_SECONDS = 0.5
_SLOW_DOWN_STATUSES = (429, 503)


class RetryMiddleware(WorkerMiddleware):
    def process_request(self, request: Request) -> None:
        if job := job_of(request):
            job.tried = True

    async def process_response(self, request: Request, response: Response) -> Response:
        if response.status < 400 or not (job := job_of(request)):
            return response
        if request.meta.get("banned") and self._may_retry(job):
            raise PutOff()
        retry = response.status in self.config.retry_statuses and self._may_retry(job)
        asked = retry_after(response.headers.get("Retry-After"))
        wait = backoff(job.attempts) if asked is None else asked
        if response.status in _SLOW_DOWN_STATUSES:
            if response.status == 429:
                self.worker.slots.throttle(job.ticket.state["host"])
            if retry:
                raise PutOff(pause_host=wait)
            await self.worker.queue.pause_host(job.ticket, wait)
        elif retry:
            raise PutOff(delay=wait)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        job = job_of(request)
        if not job or not isinstance(exception, FetchError) or job.was_sent:
            return
        if self.worker.stopping:
            raise PutOff(free=True)
        # A site's certificate will be no better in a second's time.
        if exception.reason is not Reason.TLS and self._may_retry(job):
            raise PutOff(delay=backoff(job.attempts))

    def _may_retry(self, job: Job) -> bool:
        return job.attempts <= self.config.retries and not job.was_sent


def backoff(attempts: int) -> float:
    """Doubles with each attempt. The jitter keeps tasks that failed together from staying so."""
    seconds = _FIRST_WAIT_SECONDS * 2.0 ** min(attempts - 1, 10) * random.uniform(1, 2)
    return min(seconds, MAX_WAIT_SECONDS)


def retry_after(header: bytes | None) -> float | None:
    """The seconds that a `Retry-After` asks for (RFC 9110, section 10.2.3), within our limit."""
    text = (header or b"").decode("latin-1").strip()
    with suppress(ValueError, OverflowError):
        if text[:1].isdigit() and " " not in text:
            seconds = float(text)
        else:
            seconds = parsedate_to_datetime(text).timestamp() - time.time()
        return min(max(seconds, 0), MAX_WAIT_SECONDS)
    return None
