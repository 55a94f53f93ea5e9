"""Defines a delivery, which is one worker's go at one task."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeVar

import attrs
from redis.exceptions import RedisError
from scrapy import Request

from picspider.broker.children import ChildTasks
from picspider.contract.batches import batch_of_bucket
from picspider.contract.recipients import Recipients
from picspider.contract.records import EchoedFields, TaskHistory
from picspider.contract.tasks import Task
from picspider.contract.urls import Proxy
from picspider.datasets.sink import SampleSink
from picspider.imaging.facts import Picture
from picspider.parts.children import ReturnedChildren
from picspider.queues.interface import Receipt
from picspider.queues.tickets import Notice, Ticket
from picspider.storage.layout import record_name
from picspider.storage.notes import PictureNote
from picspider.storage.sink import Sink
from picspider.transport.attempt import Route
from picspider.transport.budget import ByteReservation
from picspider.worker.outcomes import GivenBack, PutOff

T = TypeVar("T")

# In the `meta` of a request that a middleware returns: the terms on which its task is put off.
PUT_OFF = "picspider_put_off"


class CheckedPicture(NamedTuple):
    """Bytes that are known to be a whole picture, and its facts."""

    body: bytes
    picture: Picture


@attrs.define(eq=False, repr=False)
class AttemptFacts:
    """Holds what is known of the attempt that a delivery makes."""

    has_begun: bool = False
    began: float = 0  # by the monotonic clock
    route: Route | None = None  # only the router sets it
    is_proxy_named: bool = False  # by a component, in the request's `meta`
    proxy_used: str | None = None
    pooled_proxy: Proxy | None = None
    is_given_up: bool = False  # on its host or the network, so it is not tried again

    def take(self, route: Route, *, is_named: bool = False, is_pooled: bool = False) -> None:
        """Note the route that the attempt takes."""
        self.route, self.is_proxy_named = route, is_named
        self.proxy_used = str(route.proxy) if route.proxy else None
        self.pooled_proxy = route.proxy if is_pooled else None


@attrs.define(eq=False, repr=False)
class StoreEntry:
    """Holds a picture's place in the store, and what is there already."""

    stem: str = ""  # its name without the extension
    name: str = ""  # of the picture that is stored there
    unconfirmed: CheckedPicture | None = None  # that picture, while its site is asked about it
    note: PictureNote = PictureNote()  # noqa: RUF009
    former: Picture | None = None  # that picture's facts, if the task is to revalidate it


# No dataclass, since `dataclasses.asdict(item)` would go into it.
@attrs.define(eq=False, repr=False, kw_only=True)
class Delivery:
    """Holds what the steps share about one claimed task. It is `meta["job"]`, and on its item."""

    ticket: Ticket
    echo: EchoedFields
    task: Task | None  # None if the message is no valid task
    notice: Notice | None
    allowance: ByteReservation
    children: ChildTasks | ReturnedChildren
    entry: StoreEntry
    attempt: AttemptFacts = attrs.Factory(AttemptFacts)
    deadline: asyncio.Timeout | None = None
    after_concluding: list[Callable[[], object]] = attrs.Factory(list)

    # What the pipelines write, and where.
    stored: CheckedPicture | None = None  # the picture in the store, if it answers the task
    checked: CheckedPicture | None = None  # what is, or is about to be, in the store
    refused: Picture | None = None  # one that a filter has failed, or that is a placeholder
    screenshot: bytes = b""
    sink: Sink | None = None  # what takes its picture in the place of the store
    sample: SampleSink | None = None  # that same sink, if it is a dataset's
    receipt: Receipt | None = None  # of its record, once that is written

    def __deepcopy__(self, memo: object) -> Self:
        """Return the same delivery, since a copy of an item has the same owner."""
        return self

    @property
    def task_id(self) -> str:
        return self.ticket.task_id

    @property
    def host(self) -> str:
        return self.ticket.state["host"]

    @property
    def is_awaited(self) -> bool:
        return self.ticket.state.get("fast", False)

    @property
    def attempts(self) -> int:
        return self.ticket.state.get("attempts", 0) + self.attempt.has_begun

    @property
    def was_sent(self) -> bool:
        """Return whether it is a call that must not be repeated and may have reached its site."""
        return self.ticket.state.get("sent", False)

    @property
    def is_cancelled(self) -> bool:
        """Return whether it is cancelled. It is too late for a call that may have been sent."""
        return self.notice is not None and self.notice.kind == "cancelled" and not self.was_sent

    @property
    def record_name(self) -> str:
        return record_name(self.echo.bucket, self.ticket.state["date"], self.task_id)

    @property
    def history(self) -> TaskHistory:
        """Return what the record says of the task's course: its start, attempts and origin."""
        batch, is_named = self.ticket.state.get("batch"), self.task and self.task.batch
        return TaskHistory(
            task_id=self.task_id,
            started=self.ticket.state["started"],
            attempts=self.attempts,
            proxy_used=self.attempt.proxy_used,
            retry_of=self.ticket.state.get("retry_of"),
            parent=self.ticket.state.get("parent"),
            warnings=self.task.warnings if self.task else (),
            batch=batch if is_named or batch != batch_of_bucket(self.echo.bucket) else None,
        )

    @property
    def recipients(self) -> Recipients:
        if not self.task:
            return Recipients.salvage(self.ticket.message)
        return Recipients(self.task.callback, self.task.reply_to).of_team(self.task.team)

    def put_off(self, request: Request, terms: PutOff) -> Request:
        """Return what a downloader middleware returns to give the task back to the queue."""
        # Scrapy lets a middleware return only a request or a response.
        request.meta[PUT_OFF] = terms
        return request

    async def needing_redis(self, call: Awaitable[T]) -> T:
        """Await a call to Redis, and give the task back if the worker stops before it answers."""
        try:
            return await call
        except RedisError:
            raise GivenBack(PutOff("stopping", free=True)) from None

    def allow(self, seconds: float) -> None:
        """Keep the task from being taken for stuck for at least that much longer."""
        if self.deadline and not self.deadline.expired() and (when := self.deadline.when()):
            self.deadline.reschedule(max(when, asyncio.get_running_loop().time() + seconds))

    @contextmanager
    def in_line(self) -> Iterator[None]:
        """Keep the time that the task waits for its turn from counting as being stuck."""
        deadline, loop = self.deadline, asyncio.get_running_loop()
        left = deadline and not deadline.expired() and (deadline.when() or 0) - loop.time()
        if deadline and left and left > 0:
            deadline.reschedule(None)
        try:
            yield
        finally:
            if deadline and left and left > 0:
                deadline.reschedule(loop.time() + left)

    def release(self) -> None:
        """Free the memory that the task held, and wake those who wait for it."""
        self.allowance.release()
        self.screenshot = b""
        self.stored = self.entry.unconfirmed = self.checked = self.receipt = None
        self.sink = self.sample = None
        while self.after_concluding:
            self.after_concluding.pop(0)()
