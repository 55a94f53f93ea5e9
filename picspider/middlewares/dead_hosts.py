"""Fails the tasks of a plainly dead host at once, instead of letting each wait and retry."""

import time
from collections import OrderedDict
from dataclasses import dataclass

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.middlewares.base import WorkerMiddleware, job_of
from picspider.transport.attempt import DIRECT
from picspider.transport.failures import FetchError

# Dead means this many attempts in a row without any response, over at least this long.
_FAILURES, _SECONDS = 12, 9
_TRY_AGAIN_SECONDS = 5
_FORGET_SECONDS = 60
_HOSTS_KEPT = 10_000
_SILENCE = (Reason.DNS, Reason.CONNECTION, Reason.TIMEOUT)


@dataclass(slots=True)
class _Streak:
    began: float
    last_failure: float
    error: TaskError
    failures: int = 0
    next_try: float = 0

    @property
    def is_dead(self) -> bool:
        return self.failures >= _FAILURES and self.last_failure - self.began >= _SECONDS


class DeadHostMiddleware(WorkerMiddleware):
    """Judges direct requests only: through a proxy, silence says little about the host."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._streaks: OrderedDict[str, _Streak] = OrderedDict()

    def process_request(self, request: Request) -> None:
        job = job_of(request)
        if not job or request.meta.get("route", DIRECT).proxy:
            return
        host, now = job.ticket.state["host"], time.monotonic()
        streak = self._streaks.get(host)
        if streak and now - streak.last_failure > _FORGET_SECONDS:
            del self._streaks[host]
        elif streak and streak.is_dead and not job.is_awaited:
            if now < streak.next_try:
                job.tried = False
                raise TaskError(
                    streak.error.reason,
                    f"Not tried, because the last {streak.failures} requests to this host got no "
                    f"response. {streak.error.detail}",
                )
            streak.next_try = now + _TRY_AGAIN_SECONDS
        request.meta["watched_host"] = (host, now)

    def process_response(self, request: Request, response: Response) -> Response:
        if self._streaks and "watched_host" in request.meta:
            self._streaks.pop(request.meta["watched_host"][0], None)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if "watched_host" not in request.meta or not isinstance(exception, TaskError):
            return
        host, began = request.meta["watched_host"]
        if exception.http_code or "redirect_times" in request.meta:
            self._streaks.pop(host, None)
        elif self._is_silence(request, exception):
            now = time.monotonic()
            # A copy, because the exception itself would keep its task's frames alive.
            error = TaskError(exception.reason, exception.detail)
            streak = self._streaks.pop(host, None) or _Streak(began, now, error)
            streak.failures, streak.last_failure, streak.error = streak.failures + 1, now, error
            streak.next_try = now + _TRY_AGAIN_SECONDS
            self._streaks[host] = streak
            if len(self._streaks) > _HOSTS_KEPT:
                self._streaks.popitem(last=False)

    def _is_silence(self, request: Request, error: TaskError) -> bool:
        # One caller's short `timeout` must not condemn a slow host for everyone.
        hasty = (request.meta.get("download_timeout") or self.config.timeout) < self.config.timeout
        return (
            isinstance(error, FetchError)
            and error.reason in _SILENCE
            and not (hasty and error.reason is Reason.TIMEOUT)
        )
