"""A task in a worker's hands, and the two ways it can leave without a new record."""

from dataclasses import dataclass

from scrapy.exceptions import IgnoreRequest

from picspider.broker.tickets import Ticket
from picspider.contract.outcomes import TaskError
from picspider.contract.records import Echo, History, Record
from picspider.contract.tasks import Task
from picspider.storage.layout import record_name
from picspider.transport.budget import Allowance


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Job:
    """Travels with its request as `request.meta["job"]`."""

    ticket: Ticket
    echo: Echo
    allowance: Allowance
    task: Task | None = None  # None if the message is no valid task; `refusal` says why
    refusal: TaskError | None = None
    tried: bool = False  # an attempt at the site has begun in this delivery
    proxy_used: str | None = None
    settled: bool = False

    @property
    def task_id(self) -> str:
        return self.ticket.task_id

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
    def record_name(self) -> str:
        return record_name(self.echo.bucket, self.ticket.state["date"], self.task_id)

    @property
    def history(self) -> History:
        return History(
            task_id=self.task_id,
            started=self.ticket.state["started"],
            attempts=self.attempts,
            proxy_used=self.proxy_used,
            retry_of=self.ticket.state.get("retry_of"),
        )


class PutOff(IgnoreRequest):
    """Raised by a middleware to give its task back to the queue, which frees the slot at once."""

    def __init__(
        self, *, delay: float = 0, pause_host: float = 0, park: bool = False, free: bool = False
    ) -> None:
        super().__init__()
        self.delay = delay
        self.pause_host = pause_host
        self.park = park  # until a proxy is available
        self.free = free  # the attempt does not count against the task


class AlreadyRecorded(IgnoreRequest):
    """An earlier delivery wrote the record and did not live to say so."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self.record = record
