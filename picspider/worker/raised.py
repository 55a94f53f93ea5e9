"""Outcomes as exceptions, which is how middlewares written for the first release give them."""

from scrapy.exceptions import IgnoreRequest

from picspider.contract.records import Record
from picspider.worker.outcomes import AlreadyRecorded, Outcome, PutOff


class RaisedOutcome(IgnoreRequest):
    """Ends a delivery with its `outcome`."""

    outcome: Outcome


class RaisedPutOff(RaisedOutcome):
    """Gives a task back to the queue."""

    def __init__(
        self, *, delay: float = 0, pause_host: float = 0, park: bool = False, free: bool = False
    ) -> None:
        super().__init__()
        self.delay, self.pause_host, self.park, self.free = delay, pause_host, park, free
        self.outcome = PutOff("middleware", delay, pause_host, park, free)


class RaisedAlreadyRecorded(RaisedOutcome):
    """Acknowledges a task whose record exists."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self.record = record
        self.outcome = AlreadyRecorded(record)
