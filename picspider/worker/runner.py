"""Takes every task from its claim, through Scrapy's components, to its conclusion."""

import asyncio
import logging
import time
from functools import partial
from typing import Protocol, runtime_checkable

from itemadapter import ItemAdapter
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from twisted.python.failure import Failure

from picspider.concurrency.pacing import IS_URGENT, keep_in_step
from picspider.contract.earlier_tasks import migrated
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import EchoedFields, encode
from picspider.contract.tasks import PictureTask, TextTask
from picspider.datasets.sink import SampleSink
from picspider.queues.tickets import Notice, Ticket
from picspider.storage.layout import picture_stem
from picspider.transport.budget import ByteReservation
from picspider.transport.options import FetchOptions
from picspider.worker.components import ScrapyComponents
from picspider.worker.concluding import conclude
from picspider.worker.delivery import PUT_OFF, Delivery, StoreEntry
from picspider.worker.items import TaskItem, delivery_in
from picspider.worker.outcomes import AlreadyRecorded, Done, GivenBack, Outcome, PutOff
from picspider.worker.recording import write_record
from picspider.worker.refiling import refile
from picspider.worker.side_requests import MADE_FOR
from picspider.worker.worker import Worker

logger = logging.getLogger(__name__)

# Of the requests that added middlewares may put in the place of a task's own.
_MAX_REQUESTS = 100
# The first stalls may be the fault of a store or of Redis.
_MAX_STALLS = 3


class TaskSpider(Protocol):
    """Defines what the runner asks of a spider."""

    def request_from(self, message: bytes) -> Request:
        """Return the request for a message. Its `meta["task"]` is the task."""

    async def fill(self, item: TaskItem, response: Response) -> None:
        """Copy a response into the task's item."""


@runtime_checkable
class ParsingSpider(Protocol):
    """Defines a spider with callbacks. Its middlewares get their output, not the task's item."""

    async def parse_task(self, item: TaskItem, request: Request, response: Response | None) -> None:
        """Fill a task's item. This is also called for a failed task, which may have an errback."""


class DeliveryRunner:
    """Runs each task in a coroutine of its own, which concludes it whatever a component does."""

    def __init__(self, crawler: Crawler, worker: Worker, spider: TaskSpider) -> None:
        self._crawler = crawler
        self._components = ScrapyComponents(crawler)
        self._worker = worker
        self._spider = spider
        self._parser = spider if isinstance(spider, ParsingSpider) else None

    async def deliver(self, ticket: Ticket) -> None:
        """Take a claimed task through all its steps, and tell the queue how it ended."""
        delivery, request = self._open(ticket)
        IS_URGENT.set(delivery.is_awaited)
        # This is the outcome if the worker stops first.
        outcome: Outcome = PutOff("interrupted", delay=1, free=True)
        try:
            outcome = await self._decide(delivery, request)
        except Exception:
            logger.exception("Task %s could not be given a record.", delivery.task_id)
            outcome = PutOff("internal", delay=60, free=True)
        finally:
            if delivery.receipt:  # Its record stands, whatever has happened since.
                outcome = Done(delivery.receipt)
            await conclude(self._worker, delivery, outcome)
        self._count(delivery, outcome)

    def _open(self, ticket: Ticket) -> tuple[Delivery, Request | TaskError]:
        """Return the ticket's delivery, and its request or the reason that it has none."""
        worker, state = self._worker, ticket.state
        state.setdefault("started", round(time.time(), 3))
        request: Request | TaskError
        task, stem = None, ""
        try:
            if ticket.kills_workers:
                raise TaskError(
                    Reason.WORKER_DIED,
                    "Workers kept dying on this task, even when it ran alone; "
                    "their logs may say why.",
                )
            request = self._request_for(ticket)
            echo = EchoedFields.of(task := request.meta["task"])
            # A refused message is never retried, so a retry is of one that had a parent.
            if task.is_for_fleet_only and not ("parent" in state or "retry_of" in state):
                raise TaskError(
                    Reason.BAD_FIELD, "Only a spider may send `scrapyRequest` or `scrapyProxy`."
                )
            if isinstance(task, PictureTask):
                stem = picture_stem(task.bucket, task.key, task.target)
        except Exception as error:
            request, task = _explain(error), None
            echo = EchoedFields.salvage(worker.task_type, ticket.message)
        delivery = Delivery(
            ticket=ticket,
            echo=echo,
            allowance=ByteReservation(worker.budget),
            children=worker.role.children,
            sink=worker.sink,
            task=task,
            entry=StoreEntry(stem=stem),
            notice=Notice(**state.pop("notice")) if "notice" in state else None,
        )
        return delivery, request

    def _request_for(self, ticket: Ticket) -> Request:
        try:
            return self._spider.request_from(ticket.message)
        except TaskError as error:
            if not (ticket.is_from_earlier_format and error.reason is Reason.BAD_FIELD):
                raise
        message, ignored = migrated(self._worker.task_type, ticket.message)
        request = self._spider.request_from(message)
        request.meta["task"].warnings.extend(
            f"`{name}` does not fit, and was ignored, as it was when the task was accepted."
            for name in ignored
        )
        return request

    async def _decide(self, delivery: Delivery, request: Request | TaskError) -> Outcome:
        """Return the task's outcome, and write its record if no pipeline has."""
        config, task, state = self._worker.config, delivery.task, delivery.ticket.state
        item = TaskItem.for_delivery(delivery)
        seconds = config.stall_seconds + ((task and task.timeout) or config.timeout)
        try:
            async with asyncio.timeout(seconds) as delivery.deadline:
                result = await self._process(delivery, request, item)
        except TimeoutError:
            state["stalls"], state["redelivered"] = state.get("stalls", 0) + 1, True
            if state["stalls"] < _MAX_STALLS:
                return PutOff("stalled", free=True, last=True)
            result = TaskError(
                Reason.INTERNAL,
                "It was stuck in a spider, a middleware or a pipeline for longer than "
                "PICSPIDER_STALL_SECONDS, three times.",
            )
        except asyncio.CancelledError as error:
            if _is_being_cancelled():
                raise
            result = _explain(error)
        finally:
            delivery.deadline = None
        if delivery.receipt:
            return Done(delivery.receipt)
        if not isinstance(result, TaskError):
            return result
        for cause in (result, item.error):
            if isinstance(cause, GivenBack):
                return cause.terms
        # From a new item, since what a component left in the old one may be what went wrong.
        plain = TaskItem.for_delivery(delivery)
        plain.error = item.error if isinstance(item.error, TaskError) else result
        plain.http_code = item.http_code if isinstance(item.http_code, int) else 0
        try:
            encode(plain.meta)
        except ValueError:
            plain.meta = EchoedFields.salvage(self._worker.task_type, delivery.ticket.message).meta
        return await write_record(self._worker, ItemAdapter(plain))

    async def _process(
        self, delivery: Delivery, request: Request | TaskError, item: TaskItem
    ) -> Outcome | TaskError:
        """Take the task through its steps. Return its outcome, or why they wrote no record."""
        if delivery.is_cancelled:
            self._worker.end_download(delivery)
        if early := await self._prepare(delivery):
            return early
        await keep_in_step()
        passed_on: object = item
        response = None
        if delivery.is_cancelled:
            item.error = TaskError(Reason.CANCELLED, "Its batch was cancelled.")
        elif isinstance(request, TaskError):
            item.error = request
        else:
            try:
                fetched = await self._fetch(delivery, request, item)
                if isinstance(fetched, PutOff):
                    return fetched
                passed_on, response = fetched
            except Exception as error:
                item.error = _explain(error)
                item.http_code = item.http_code or item.error.http_code
        # An added pipeline may be what workers die of.
        if item.error and (isinstance(item.error, GivenBack) or delivery.ticket.kills_workers):
            return item.error
        self._worker.end_download(delivery)
        if delivery.sample and item.duplicate and not item.error:
            # Its site says that the sample has not changed, so there is no picture to pass on.
            item.data["duplicate"] = True
            return await write_record(self._worker, ItemAdapter(item))
        failure = await self._components.run_pipelines(passed_on, response)
        if delivery.receipt:
            return Done(delivery.receipt)
        return failure or TaskError(
            Reason.PIPELINE, "No pipeline wrote its record; check ITEM_PIPELINES."
        )

    async def _prepare(self, delivery: Delivery) -> Outcome | None:
        """Return an outcome for a task that is not to be fetched now."""
        state = delivery.ticket.state
        if "dataset" in state and not await self._choose_sink(delivery):
            return PutOff("dataset_unknown", delay=1, free=True)
        has_record_file = not (delivery.sample or _caller_needs_the_body(delivery))
        may_have_record = state.get("redelivered") and has_record_file
        if may_have_record and (outcome := await self._look_for_record(delivery)):
            return outcome
        return refile(delivery)

    async def _choose_sink(self, delivery: Delivery) -> bool:
        if not issubclass(self._worker.task_type, PictureTask):
            return True
        if dataset := await self._worker.role.open_dataset(delivery.ticket.state["dataset"]):
            task = delivery.task if isinstance(delivery.task, PictureTask) else None
            delivery.sink = delivery.sample = SampleSink(dataset, task)
        return dataset is not None

    async def _look_for_record(self, delivery: Delivery) -> Outcome | None:
        try:
            record = await self._worker.files.earlier_record(delivery.record_name)
        except OSError:
            return PutOff("store_down", delay=1, free=True)
        return AlreadyRecorded(record) if record else None

    async def _fetch(
        self, delivery: Delivery, request: Request, item: TaskItem
    ) -> tuple[object, Response] | PutOff:
        """Return the task's item, as the spider middlewares pass it on, and its response."""

        async def call_spider(result: Response | Failure, _: Request) -> list[TaskItem]:
            try:
                if isinstance(result, Failure):
                    result.raiseException()
                else:
                    await self._spider.fill(item, result)
            except Exception as error:
                item.error = _explain(error)
            return [item]

        assign_route = partial(self._worker.router.assign, delivery)
        for _ in range(_MAX_REQUESTS):
            request.meta["job"] = delivery
            options = FetchOptions.of(request)
            options.allowance, options.may_take_longer = delivery.allowance, not delivery.is_awaited
            delivery.attempt.route = None
            try:
                answer = await self._components.download(request, assign_route)
            except TaskError as error:
                if self._parser and not isinstance(error, GivenBack):
                    item.error = error
                    await self._parser.parse_task(item, request, None)
                raise
            terms: PutOff | None = request.meta.get(PUT_OFF)
            if isinstance(answer, Request):
                terms = terms or answer.meta.get(PUT_OFF)
            if terms:
                return terms
            if isinstance(answer, Response):
                item.error = None
                if self._parser:
                    await call_spider(answer, request)
                    if not isinstance(item.error, GivenBack):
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
        """Return the task's item, or else its next request. Treat the rest as Scrapy would."""
        items = [one for one in output if delivery_in(one) is delivery]
        requests = [one for one in output if isinstance(one, Request)]
        own = items or [one for one in requests if one.meta.get("job") is delivery]
        for other in output:
            if isinstance(other, Request) and not (own and other is own[0]):
                other.meta.pop("job", None)
                other.meta.pop("fetch", None)
                other.meta[MADE_FOR] = delivery
                self._crawler.engine.crawl(other)
            elif ItemAdapter.is_item(other) and not delivery_in(other):
                await self._components.run_pipelines(other, response)
        if not own:
            raise IgnoreRequest("its item did not come out of the spider middlewares")
        return own[0]

    def _count(self, delivery: Delivery, outcome: Outcome) -> None:
        stats = self._crawler.stats
        match outcome:
            case Done(receipt):
                stats.inc_value("tasks/finished")
                if error := receipt.record["error"]:
                    stats.inc_value(f"tasks/failed/{error['reason']}")
            case PutOff(why, delay, free=free):
                stats.inc_value("retry/count")
                stats.inc_value(f"retry/reason_count/{why}")
                logger.debug(
                    "Retrying task %s (%s) in %.1f s, with %s spent: %s",
                    delivery.task_id,
                    delivery.echo.url,
                    delay,
                    "no attempt" if free else f"attempt {delivery.attempts}",
                    why,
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
    """Return whether this task itself is cancelled, and not only something that it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _caller_needs_the_body(delivery: Delivery) -> bool:
    """Return whether a call must be repeated to give its waiting caller the body."""
    # The record of an unsaved call has no body, so the call is repeated where that is safe.
    task = delivery.task
    is_unsaved = isinstance(task, TextTask) and not task.save
    return delivery.is_awaited and is_unsaved and not delivery.was_sent
