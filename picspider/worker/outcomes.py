"""Defines the three ways in which a delivery ends."""

from typing import NamedTuple

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import Record
from picspider.queues.interface import Receipt


class Done(NamedTuple):
    """The task's record is written."""

    receipt: Receipt


class PutOff(NamedTuple):
    """The task goes back to the queue, which frees its slot at once."""

    why: str  # a few words joined by `_`; it names a stat
    delay: float = 0
    park: bool = False  # until a proxy is available
    free: bool = False  # the attempt does not count against the task
    last: bool = False  # it goes behind its host's other tasks


class AlreadyRecorded(NamedTuple):
    """An earlier delivery wrote the record and did not live to say so."""

    record: Record


Outcome = Done | PutOff | AlreadyRecorded


class GivenBack(TaskError):
    """Carries a `PutOff` out of a step that can't return one, such as a pipeline."""

    def __init__(self, terms: PutOff) -> None:
        super().__init__(Reason.INTERNAL, "It was given back to the queue.")
        self.terms = terms
