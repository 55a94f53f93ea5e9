"""A scrapy-redis spider that leases its tasks instead of popping them."""

import gc
import resource
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from itemadapter import ItemAdapter
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest, UsageError
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy_redis.spiders import RedisSpider
from twisted.python.failure import Failure

from picspider.broker.receipts import Receipt
from picspider.broker.tickets import FAIL_AFTER_ORPHANINGS, Ticket
from picspider.config import ConfigError
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import Echo, encode
from picspider.contract.tasks import Task
from picspider.items import TaskItem
from picspider.pipelines.export import JsonExportPipeline
from picspider.transport.budget import Allowance
from picspider.worker.job import AlreadyRecorded, Job, PutOff
from picspider.worker.logs import quieten_libraries
from picspider.worker.preflight import check_settings, warn_of_hidden_egg
from picspider.worker.worker import Worker

TaskT = TypeVar("TaskT", bound=Task)


class QueueSpider(RedisSpider, Generic[TaskT]):  # type: ignore[misc]
    """A subclass names its `task_type`, and says how a response fills the task's item."""

    task_type: ClassVar[type[Task]]
    worker: Worker

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        try:
            config = check_settings(settings)
        except ConfigError as error:
            # The one exception that `scrapy crawl` prints as a message rather than a traceback.
            raise UsageError(str(error), print_help=False) from None
        if config.log_level != "DEBUG":
            quieten_libraries(cls.name)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider: Self = super().from_crawler(crawler, *args, **kwargs)
        spider.worker = Worker(
            crawler,
            cls.task_type,
            name=spider.name,
            start_key=spider.redis_key,
            on_ticket=spider._begin,
        )
        crawler.signals.connect(spider.worker.close, signals.spider_closed)
        return spider

    async def start(self) -> AsyncIterator[Any]:
        """Lasts as long as the worker does, and yields nothing.

        The engine takes one start request for each turn of the event loop, which is too slow, so
        `_begin` hands them over directly.
        """
        warn_of_hidden_egg()
        _tune_process()
        try:
            await self.worker.run(self.max_idle_time)
        except ConfigError as error:
            raise SystemExit(str(error)) from None
        except Exception:
            # Scrapy would exit with 0, which tells a process manager that all is well.
            self.logger.exception("The worker can't go on.")
            raise SystemExit(1) from None
        return
        yield

    def spider_idle(self) -> None:
        """scrapy-redis pops the start key here, and a crash would lose what it popped."""

    def make_request_from_data(self, data: bytes) -> Request:
        """scrapy-redis's hook. Raise TaskError to refuse a message."""
        if self.redis_encoding.lower() not in ("utf-8", "utf8"):
            data = data.decode(self.redis_encoding, errors="replace").encode()
        return self.request_for(cast(TaskT, self.task_type.from_message(data)))

    def request_for(self, task: TaskT) -> Request:
        meta = {"task": task, "target": task.target, "verbatim_url": True}
        if task.timeout:
            meta["download_timeout"] = task.timeout
        if task.header:
            meta["header_names"] = tuple(task.header)
        return Request(task.target.href, headers=task.header, meta=meta, dont_filter=True)

    async def fill_item(self, item: TaskItem, task: TaskT, response: Response) -> None:
        """Put what the response means into the item. Raise TaskError to fail the task."""
        raise NotImplementedError

    def _begin(self, ticket: Ticket) -> None:
        ticket.state.setdefault("started", round(time.time(), 3))
        allowance = Allowance(self.worker.budget)
        try:
            request = self._request_from(ticket)
            task = request.meta["task"]
            job = Job(ticket=ticket, echo=Echo.of(task), allowance=allowance, task=task)
        except Exception as error:
            # It takes the same road as any task, and the first middleware ends it.
            request = Request("data:,")
            echo = Echo.salvage(self.task_type, ticket.message)
            job = Job(ticket=ticket, echo=echo, allowance=allowance, refusal=self._explain(error))
        request.meta.update(job=job, allowance=allowance)
        request.callback, request.errback = self._on_response, self._on_failure
        request.dont_filter = True
        self.crawler.engine.crawl(request)

    def _request_from(self, ticket: Ticket) -> Request:
        if ticket.state.get("orphaned", 0) >= FAIL_AFTER_ORPHANINGS:
            raise TaskError(
                Reason.WORKER_DIED,
                "Workers kept dying on this task, even when it ran alone; their logs may say why.",
            )
        made = self.make_request_from_data(ticket.message)
        # An override written for scrapy-redis may return nothing, a list, or a request of its own.
        requests = list(made) if isinstance(made, Iterable) else [made] if made else []
        if len(requests) != 1:
            raise TaskError(
                Reason.BAD_FIELD,
                f"make_request_from_data made {len(requests)} requests of the message, not one.",
            )
        request: Request = requests[0]
        if "task" not in request.meta:
            task = self.task_type.from_fields(self.task_type.bare_fields(request.url))
            request.meta.update(self.request_for(cast(TaskT, task)).meta | request.meta)
        return request

    async def _on_response(self, response: Response) -> list[TaskItem]:
        job: Job = response.meta["job"]
        item = TaskItem.for_job(job)
        item.http_code, item.final_url, item.body = response.status, response.url, response.body
        if not 200 <= response.status < 300:
            item.error = TaskError(Reason.STATUS, _status_advice(response.status))
        try:
            await self.fill_item(item, cast(TaskT, job.task), response)
        except Exception as error:
            item.error = self._explain(error)
        return [item]

    async def _on_failure(self, failure: Failure) -> list[TaskItem]:
        job: Job = failure.request.meta["job"]  # type: ignore[attr-defined]
        match failure.value:
            case PutOff() as terms:
                await self.worker.put_off(job, terms)
            case AlreadyRecorded(record=record):
                receipt = Receipt(
                    record,
                    job.record_name,
                    host=job.ticket.state["host"],
                    reply=encode(record) if job.is_awaited else b"",
                    repeatable=not job.was_sent,
                )
                await self.worker.finish(job, receipt)
            case error:
                self.worker.end_download(job)
                item = TaskItem.for_job(job)
                item.error = self._explain(error)
                item.http_code = item.error.http_code
                if item.error.reason is not Reason.WORKER_DIED:
                    return [item]
                # An added pipeline may be what dies on it, so it goes straight to the last one.
                if export := self.crawler.get_item_pipeline(JsonExportPipeline):
                    await export.record(ItemAdapter(item))
        return []

    def _explain(self, error: BaseException | None) -> TaskError:
        if isinstance(error, TaskError):
            return error.detached()
        if isinstance(error, IgnoreRequest):
            return TaskError(Reason.DROPPED, f"A middleware dropped it: {error}")
        self.logger.error("A task met an unexpected error.", exc_info=error)
        return TaskError(
            Reason.INTERNAL,
            f"An unexpected {type(error).__name__} stopped it; the worker's log has the traceback.",
        )


def _status_advice(status: int) -> str:
    if status in (404, 410):
        advice = "the URL is wrong, or what it named is gone"
    elif status in (401, 403):
        advice = "it may want a Referer, a cookie or a login in `header`, or a proxy"
    elif status == 429:
        advice = "slow down with PICSPIDER_HOST_RATES"
    else:
        advice = "try again later" if status >= 500 else "check the request"
    return f"The site answered {status}; {advice}."


def _tune_process() -> None:
    # What start-up built lives for ever, so the collector need not look at it again.
    gc.freeze()
    gc.set_threshold(10_000, 10, 10)
    # The usual soft limit of 1,024 open files is less than a busy worker has connections.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(65_536, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
