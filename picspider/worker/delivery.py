"""A task in a worker's hands."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, Self, TypeVar

import attrs
from redis.exceptions import RedisError
from scrapy import Request

from picspider.broker.children import ChildTasks
from picspider.broker.queue import TaskQueue
from picspider.broker.receipts import Receipt
from picspider.broker.tickets import Notice, Ticket
from picspider.contract.batches import batch_of_bucket
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.recipients import Recipients
from picspider.contract.records import EchoedFields, TaskHistory, encode
from picspider.contract.tasks import Task
from picspider.contract.urls import Proxy
from picspider.datasets.sink import SampleSink
from picspider.imaging.facts import Picture
from picspider.storage.layout import record_name
from picspider.storage.notes import PictureNote
from picspider.transport.budget import ByteReservation
from picspider.worker.outcomes import AlreadyRecorded, Done, Outcome, PutOff

T = TypeVar("T")


class CheckedPicture(NamedTuple):
    """Bytes that are known to be a whole picture, and its facts."""

    body: bytes
    picture: Picture


# No dataclass, since `dataclasses.asdict(item)` would go into it.
@attrs.define(eq=False, repr=False, kw_only=True)
class Delivery:
    """Owns a task from its claim until it is settled. It is `meta["job"]`, and an item's `job`."""

    ticket: Ticket
    echo: EchoedFields
    allowance: ByteReservation
    queue: TaskQueue | None = None
    children: ChildTasks | None = None
    task: Task | None = None  # None if the message is no valid task; `refusal` says why
    refusal: TaskError | None = None
    notice: Notice | None = None
    deadline: asyncio.Timeout | None = None

    # The attempt.
    tried: bool = False  # one has begun in this delivery
    began: float = 0  # by the monotonic clock
    proxy_used: str | None = None
    pooled_proxy: Proxy | None = None
    is_given_up: bool = False  # on its host or the network, so it is not tried again

    # The picture.
    stem: str = ""  # its name without the extension
    stored_name: str = ""  # of the one that is in the store already
    stored: CheckedPicture | None = None  # that one, if it answers the task
    unconfirmed: CheckedPicture | None = None  # that one, while its site is asked about it
    note: PictureNote = PictureNote()  # noqa: RUF009
    checked: CheckedPicture | None = None  # what is, or is about to be, in the store
    sample: SampleSink | None = None  # in the place of the worker's sink, if it is for a dataset

    screenshot: bytes = b""  # of a page, until a pipeline stores it

    # The end.
    outcome: Outcome | None = None  # once it is set, no further component runs but for a Done
    settled: bool = False
    after_settling: list[Callable[[], object]] = attrs.Factory(list)

    def __deepcopy__(self, memo: object) -> Self:
        """A copy of an item has the same owner."""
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
        return self.ticket.state.get("attempts", 0) + self.tried

    @property
    def was_sent(self) -> bool:
        """Whether it is a call that must not be repeated and may have reached its site."""
        return self.ticket.state.get("sent", False)

    @property
    def is_cancelled(self) -> bool:
        """It is too late for a call that may have been sent."""
        return self.notice is not None and self.notice.kind == "cancelled" and not self.was_sent

    @property
    def record_name(self) -> str:
        return record_name(self.echo.bucket, self.ticket.state["date"], self.task_id)

    @property
    def history(self) -> TaskHistory:
        batch, is_named = self.ticket.state.get("batch"), self.task and self.task.batch
        return TaskHistory(
            task_id=self.task_id,
            started=self.ticket.state["started"],
            attempts=self.attempts,
            proxy_used=self.proxy_used,
            retry_of=self.ticket.state.get("retry_of"),
            parent=self.ticket.state.get("parent"),
            warnings=self.task.warnings if self.task else (),
            batch=batch if is_named or batch != batch_of_bucket(self.echo.bucket) else None,
        )

    @property
    def recipients(self) -> Recipients:
        if not self.task:
            return Recipients.salvage(self.ticket.message)
        return Recipients(self.task.callback, self.task.reply_to)

    @property
    def wants_proxy(self) -> bool:
        """By its site's rule, or else by its own `proxy`."""
        assert self.task
        ruled = self.queue.sites.rules.proxy_for(self.task.target.host) if self.queue else None
        return bool(self.task.proxy if ruled is None else ruled)

    def put_off(self, request: Request, terms: PutOff) -> Request:
        """For a downloader middleware to return: Scrapy's way to say "schedule it again"."""
        self.outcome = terms
        return request

    async def needing_redis(self, call: Awaitable[T]) -> T:
        """Redis is given up on only while stopping, which is no reason for the task to fail."""
        try:
            return await call
        except RedisError:
            raise self.abandon("stopping") from None

    def abandon(self, why: str) -> TaskError:
        """Gives the task back. Raise the result to get out of the step under way."""
        self.outcome = PutOff(why, free=True)
        return TaskError(Reason.INTERNAL, "It was given back to the queue.")

    async def settle(self, outcome: Outcome) -> None:
        """Tell the queue, and free all that the task held. Only the first call does anything."""
        if self.settled:
            return
        self.outcome, self.settled = outcome, True
        try:
            # Redis is given up on only while stopping; the task then comes back with the lease.
            with suppress(RedisError):
                await self._tell_queue(outcome)
        finally:
            self.allowance.release()
            self.screenshot = b""
            self.stored = self.unconfirmed = self.checked = self.sample = None
            while self.after_settling:
                self.after_settling.pop(0)()

    async def _tell_queue(self, outcome: Outcome) -> None:
        assert self.queue
        match outcome:
            case PutOff(delay=delay, pause_host=pause, park=park):
                self._carry_over(outcome)
                await self.queue.defer(self.ticket, delay=delay, pause_host=pause, park=park)
                return
            case Done(receipt):
                pass
            case AlreadyRecorded(record):
                reply = encode(record) if self.is_awaited else b""
                receipt = Receipt(
                    record, self.record_name, self.host, reply=reply, repeatable=not self.was_sent
                )
        # First, so that its batch can't be done before they are.
        if self.children and self.ticket.state.get("has_children"):
            await self.children.queue_listed(receipt.record)
        await self.queue.finish(receipt._replace(recipients=self.recipients))

    def _carry_over(self, terms: PutOff) -> None:
        state = self.ticket.state
        state["last"] = terms.last
        if not terms.free:
            state["attempts"] = self.attempts
        if self.proxy_used:
            state["last_proxy"] = self.proxy_used
        state.pop("group", None)  # It ran and killed nobody.
