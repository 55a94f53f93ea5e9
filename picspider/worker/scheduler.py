"""Replaces Scrapy's scheduler with one that has nothing left to decide."""

from collections import deque

from scrapy import Request
from scrapy.core.scheduler import BaseScheduler


class FifoScheduler(BaseScheduler):
    """Passes on, in order, the requests that added components make beside the tasks.

    Scrapy's own would filter them and, given a JOBDIR, keep them on disk.
    """

    def __init__(self) -> None:
        self._requests: deque[Request] = deque()

    def has_pending_requests(self) -> bool:
        """Return whether any request is waiting."""
        return bool(self._requests)

    def enqueue_request(self, request: Request) -> bool:
        """Add a request to the end of the line, even if it is a duplicate."""
        self._requests.append(request)
        return True

    def next_request(self) -> Request | None:
        """Return the oldest request, or None if there is none."""
        return self._requests.popleft() if self._requests else None
