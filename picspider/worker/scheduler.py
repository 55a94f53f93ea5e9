"""Scrapy's scheduler, with nothing left to decide."""

from collections import deque

from scrapy import Request
from scrapy.core.scheduler import BaseScheduler


class FifoScheduler(BaseScheduler):
    """The queue in Redis has chosen these requests, and is what outlasts the worker.

    Scrapy's own would sort them again and, given a JOBDIR, keep them on disk past their lease.
    """

    def __init__(self) -> None:
        self._requests: deque[Request] = deque()

    def has_pending_requests(self) -> bool:
        return bool(self._requests)

    def enqueue_request(self, request: Request) -> bool:
        self._requests.append(request)
        return True

    def next_request(self) -> Request | None:
        return self._requests.popleft() if self._requests else None
