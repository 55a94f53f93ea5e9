"""What the middlewares have in common."""

from typing import ClassVar, Self

from scrapy import Request
from scrapy.crawler import Crawler

from picspider.worker.job import Job
from picspider.worker.worker import Worker


class WorkerMiddleware:
    for_pictures: ClassVar[bool] = False

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.worker = Worker.of(crawler, for_pictures=self.for_pictures)
        self.config = self.worker.config

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)


def job_of(request: Request) -> Job | None:
    job: Job | None = request.meta.get("job")
    return job
