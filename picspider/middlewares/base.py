"""Defines what the middlewares have in common."""

from typing import ClassVar, Self

from scrapy import Request
from scrapy.crawler import Crawler

from picspider.worker.delivery import Delivery
from picspider.worker.worker import Worker


class WorkerMiddleware:
    """Is the base of the downloader middlewares that are on only where there is a worker."""

    for_pictures: ClassVar[bool] = False

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.worker = Worker.of(crawler, for_pictures=self.for_pictures)
        self.config = self.worker.config

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def retries_for(self, request: Request) -> int | None:
        """Return how many retries a request has, or None if it may not even wait for its host."""
        if request.meta.get("dont_retry") or not self.config.retry_enabled:
            return None
        return int(request.meta.get("max_retry_times", self.config.retries))


def delivery_of(request: Request) -> Delivery | None:
    """Return a request's delivery, or None if the request is no task's own."""
    delivery: Delivery | None = request.meta.get("job")
    return delivery
