"""The one path of every task: from its claim, through Scrapy's components, to its settlement."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Protocol, runtime_checkable

from itemadapter import ItemAdapter
from redis.exceptions import RedisError
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from twisted.python.failure import Failure

from picspider.broker.tickets import Notice, Ticket
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import EchoedFields, encode
from picspider.contract.tasks import PictureTask, TextTask
from picspider.datasets.sink import SampleSink
from picspider.items import TaskItem, delivery_in
from picspider.storage.layout import picture_stem
from picspider.transport.budget import ByteReservation
from picspider.transport.options import FetchOptions
from picspider.worker.components import ScrapyComponents
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import AlreadyRecorded, Done, Outcome, PutOff
from picspider.worker.raised import RaisedOutcome
from picspider.worker.recording import write_record
from picspider.worker.worker import Worker

logger = logging.getLogger(__name__)

# Of the requests that added middlewares may put in the place of a task's own.
_MAX_REQUESTS = 100
# The first stalls may be the fault of a store or of Redis.
_MAX_STALLS = 3


class TaskSpider(Protocol):
    """What the runner asks of a spider."""

    def request_from(self, message: bytes) -> Request:
        """Its `meta["task"]` is the task."""

    async def fill(self, item: TaskItem, response: Response) -> None: ...


@runtime_checkable
class ParsingSpider(Protocol):
    """A spider with callbacks. Its middlewares get what those yield, and not the task's item."""

    async def parse_task(self, item: TaskItem, request: Request, response: Response | None) -> None:
        """Also for a task that has failed, which may have an errback."""


class DeliveryRunner:
    """Runs each task in a coroutine of its own, which settles it whatever a component does."""

    def __init__(self, crawler: Crawler, worker: Worker, spider: TaskSpider) -> None:
        self._crawler = crawler
        self._components = ScrapyComponents(crawler)
        self._worker = worker
        self._spider = spider
        self._parser = spider if isinstance(spider, ParsingSpider) else None

    async def deliver(self, ticket: Ticket) -> None:
        delivery, request = self._open(ticket)
        # This is the outcome if the worker stops first.
        outcome: Outcome = PutOff("interrupted", delay=1, free=True)
        try:
            outcome = await self._decide(delivery, request)
        except Exception:
            logger.exception("Task %s could not be given a record.", delivery.task_id)
            outcome = PutOff("internal", delay=60, free=True)
        finally:
            await delivery.settle(delivery.outcome or outcome)
        self._count(delivery)

    def _open(self, ticket: Ticket) -> tuple[Delivery, Request | None]:
        worker, state = self._worker, ticket.state
        state.setdefault("started", round(time.time(), 3))
        request = task = refusal = None
        stem = ""
        try:
            if ticket.kills_workers:
                raise TaskError(
                    Reason.WORKER_DIED,
                    "Workers kept dying on this task, even when it ran alone; "
                    "their logs may say why.",
                )
            request = self._spider.request_from(ticket.message)
            echo = EchoedFields.of(task := request.meta["task"])
            # A refused message is never retried, so a retry is of one that had a parent.
            if task.is_for_fleet_only and not ("parent" in state or "retry_of" in state):
                raise TaskError(Reason.BAD_FIELD, "Only a spider may send `scrapyRequest`.")
            if isinstance(task, PictureTask):
                stem = picture_stem(task.bucket, task.key, task.target)
                stem = request.meta.setdefault("stem", stem)
        except Exception as error:
            request, task, refusal = None, None, _explain(error)
            echo = EchoedFields.salvage(worker.task_type, ticket.message)
        delivery = Delivery(
            ticket=ticket,
            echo=echo,
            allowance=ByteReservation(worker.budget),
            queue=worker.queue,
            children=worker.children,
            task=task,
            refusal=refusal,
            stem=stem,
            notice=Notice(**state.pop("notice")) if "notice" in state else None,
            after_settling=[lambda: worker.release(ticket)],
        )
        return delivery, request

    async def _decide(self, delivery: Delivery, request: Request | None) -> Outcome:
        config, task, state = self._worker.config, delivery.task, delivery.ticket.state
        item = TaskItem.for_job(delivery)
        seconds = config.stall_seconds + ((task and task.timeout) or config.timeout)
        try:
            async with asyncio.timeout(seconds) as delivery.deadline:
                failure = await self._process(delivery, request, item)
        except TimeoutError:
            state["stalls"], state["redelivered"] = state.get("stalls", 0) + 1, True
            if state["stalls"] < _MAX_STALLS:
                return PutOff("stalled", free=True, last=True)
            failure = TaskError(
                Reason.INTERNAL,
                "It was stuck in a spider, a middleware or a pipeline for longer than "
                "PICSPIDER_STALL_SECONDS, three times.",
            )
        except asyncio.CancelledError as error:
            if _is_being_cancelled():
                raise
            failure = _explain(error)
        finally:
            delivery.deadline = None
        if delivery.outcome:
            return delivery.outcome
        # From a new item, since what a component left in the old one may be what went wrong.
        plain = TaskItem.for_job(delivery)
        plain.error = item.error if isinstance(item.error, TaskError) else failure
        plain.http_code = item.http_code if isinstance(item.http_code, int) else 0
        try:
            encode(plain.meta)
        except ValueError:
            plain.meta = EchoedFields.salvage(self._worker.task_type, delivery.ticket.message).meta
        return await write_record(self._worker, ItemAdapter(plain))

    async def _process(
        self, delivery: Delivery, request: Request | None, item: TaskItem
    ) -> TaskError | None:
        """Leaves an outcome on the delivery, or returns why no component gave one."""
        if delivery.is_cancelled:
            self._worker.end_download(delivery)
        if not await self._choose_sink(delivery):
            delivery.outcome = PutOff("dataset_unknown", delay=1, free=True)
            return None
        if delivery.ticket.state.get("redelivered") and not _caller_needs_the_body(delivery):
            delivery.outcome = await self._look_for_record(delivery)
            if delivery.outcome:
                return None
        state, task = delivery.ticket.state, delivery.task
        if task and task.batch_name != state.get("batch"):
            # Admission only guesses the batch. Without its `lane`, the task joins this one.
            state["batch"] = task.batch_name
            state.pop("lane", None)
            delivery.outcome = PutOff("refiled", free=True)
            return None
        result: object = item
        response = None
        if delivery.is_cancelled:
            item.error = TaskError(Reason.CANCELLED, "Its batch was cancelled.")
        elif request:
            try:
                result, response = await self._fetch(delivery, request, item)
            except RaisedOutcome as raised:
                delivery.outcome = raised.outcome
            except Exception as error:
                item.error = _explain(error)
                item.http_code = item.http_code or item.error.http_code
        else:
            item.error = delivery.refusal
        # An added pipeline may be what workers die of.
        if delivery.outcome or delivery.ticket.kills_workers:
            return None
        self._worker.end_download(delivery)
        if failure := await self._components.run_pipelines(result, response):
            return failure
        return TaskError(Reason.PIPELINE, "No pipeline wrote its record; check ITEM_PIPELINES.")

    async def _choose_sink(self, delivery: Delivery) -> bool:
        datasets, dataset_id = self._worker.datasets, delivery.ticket.state.get("dataset")
        if not (datasets and dataset_id):
            return True
        with suppress(RedisError):
            if dataset := await datasets.open(dataset_id):
                task = delivery.task if isinstance(delivery.task, PictureTask) else None
                delivery.sample = SampleSink(dataset, task)
        return delivery.sample is not None

    async def _look_for_record(self, delivery: Delivery) -> Outcome | None:
        try:
            sink = delivery.sample or self._worker.sink
            record = await sink.earlier_record(delivery.record_name)
        except OSError:
            return PutOff("store_down", delay=1, free=True)
        return AlreadyRecorded(record) if record else None

    async def _fetch(
        self, delivery: Delivery, request: Request, item: TaskItem
    ) -> tuple[object, Response | None]:
        """The task's item, as the spider middlewares pass it on, and its response."""

        async def call_spider(result: Response | Failure, _: Request) -> list[TaskItem]:
            try:
                if isinstance(result, Failure):
                    result.raiseException()
                else:
                    await self._spider.fill(item, result)
            except Exception as error:
                item.error = _explain(error)
            return [item]

        for _ in range(_MAX_REQUESTS):
            request.meta["job"] = delivery
            FetchOptions.of(request).allowance = delivery.allowance
            try:
                answer = await self._components.download(request)
            except TaskError as error:
                if self._parser and not delivery.outcome:
                    item.error = error
                    await self._parser.parse_task(item, request, None)
                raise
            if delivery.outcome:
                return None, None
            if isinstance(answer, Response):
                item.error = None
                if self._parser:
                    await call_spider(answer, request)
                    await self._parser.parse_task(item, request, answer)
                    return item, answer
                output = await self._components.scrape(call_spider, answer, request)
                own = await self._own_output(delivery, output, answer)
                if not isinstance(own, Request):
                    return own, answer
                answer = own
            request = answer
        raise TaskError(
            Reason.INTERNAL, f"Added middlewares replaced its request {_MAX_REQUESTS} times."
        )

    async def _own_output(
        self, delivery: Delivery, output: list[object], response: Response
    ) -> object:
        """The task's item, or else its next request. The rest is treated as Scrapy would."""
        items = [one for one in output if delivery_in(one) is delivery]
        requests = [one for one in output if isinstance(one, Request)]
        own = items or [one for one in requests if one.meta.get("job") is delivery]
        for other in output:
            if isinstance(other, Request) and not (own and other is own[0]):
                other.meta.pop("job", None)
                other.meta.pop("fetch", None)
                self._crawler.engine.crawl(other)
            elif ItemAdapter.is_item(other) and not delivery_in(other):
                await self._components.run_pipelines(other, response)
        if not own:
            raise IgnoreRequest("its item did not come out of the spider middlewares")
        return own[0]

    def _count(self, delivery: Delivery) -> None:
        stats = self._crawler.stats
        match delivery.outcome:
            case Done(receipt):
                stats.inc_value("tasks/finished")
                if error := receipt.record["error"]:
                    stats.inc_value(f"tasks/failed/{error['reason']}")
            case PutOff(why, delay, free=free):
                stats.inc_value("retry/count")
                stats.inc_value(f"retry/reason_count/{why}")
                logger.debug(
                    "Retrying task %s (%s) in %.1f s, with %s spent: %s",
                    *(delivery.task_id, delivery.echo.url, delay),
                    *("no attempt" if free else f"attempt {delivery.attempts}", why),
                )
            case _:
                stats.inc_value("tasks/already_recorded")


def _explain(error: BaseException) -> TaskError:
    if isinstance(error, TaskError):
        return error.detached()
    if isinstance(error, IgnoreRequest):
        return TaskError(Reason.DROPPED, f"A middleware dropped it: {error}")
    logger.error("A task met an unexpected error.", exc_info=error)
    return TaskError(
        Reason.INTERNAL,
        f"An unexpected {type(error).__name__} stopped it; the worker's log has the traceback.",
    )


def _is_being_cancelled() -> bool:
    """As opposed to a component's having awaited something that was."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _caller_needs_the_body(delivery: Delivery) -> bool:
    """The record of an unsaved call has no body, so the call is repeated where that is safe."""
    task = delivery.task
    is_unsaved = isinstance(task, TextTask) and not task.save
    return delivery.is_awaited and is_unsaved and not delivery.was_sent
