"""Defines what a command tells the worker of one part, and what it hears back."""

import os
import re
import uuid
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.contract.records import today
from picspider.contract.tasks import PictureTask
from picspider.queues.limits import Sharing
from picspider.queues.waiting import WaitingHost, waited_for

ORDER_VARIABLE = "PICSPIDER_WORKER_PART"
HOSTS_SHOWN = 3


class PartOrder(BaseModel):
    """Names the files of one part, and where its pictures go."""

    spider: str = PictureTask.spider
    inbox: Path
    journal: Path
    lock: Path  # Workers hold it, so that a later run can wait for those of a killed one to end.
    sharing: Sharing
    # Its tasks' numbers complete their ids.
    id_start: str = Field(default_factory=lambda: str(uuid.uuid4())[:24])
    date: str = Field(default_factory=today)
    dataset: str = ""  # its location; "" if originals are kept
    writer: str = ""  # the id of the command's lease on it
    writes_card: bool = True  # A cluster's parts are many, and leave that to their command.
    results: Path | None = None  # a socket that takes each result, so that nothing is kept
    samples: DatasetSpec | None = None  # what the pictures that go there are to be like
    turns: Path | None = None  # where turns under a `Crawl-delay` are taken, if that is honoured
    placeholders: Path  # the verdicts of earlier runs
    # A file that the worker stays for, with lines of JSON: a Case to try, and one of its tasks.
    cases: Path | None = None
    pickled_transform: Path | None = None

    @property
    def destination(self) -> str:
        """Return the name of what takes its samples, or "" if originals are kept."""
        return "the stream" if self.samples else self.dataset

    @property
    def verdicts(self) -> Path:
        """Return the file that the worker's own verdicts go to."""
        return self.journal.with_suffix(".verdicts")

    @classmethod
    def of_this_process(cls) -> "PartOrder | None":
        """Return the order that this process was started with, if any."""
        text = os.environ.get(ORDER_VARIABLE)
        return cls.model_validate_json(text) if text else None


class PartStatus(BaseModel):
    """Says how a part stands. Its counts are those of the present process."""

    stored: int = 0
    failed: int = 0
    stored_bytes: int = 0
    waiting_hosts: list[WaitingHost] = []
    waiting_host_count: int = 0
    report: dict[str, Any] = {}  # what a worker says of itself, as in a fleet
    is_finished: bool = False  # with its rows
    has_cases: bool = False  # It is trying those, or waiting for them.
    failure: str = ""  # why the whole run can't go on

    @classmethod
    def sum_of(cls, statuses: Sequence["PartStatus"]) -> "PartStatus":
        """Return how several parts stand together."""
        hosts = [host for status in statuses for host in status.waiting_hosts]
        # A host that is spread is named once, as the worker with most of its tasks sees it.
        by_name = {host.host: host for host in sorted(hosts, key=lambda one: one.tasks)}
        count = sum(one.waiting_host_count for one in statuses) - len(hosts) + len(by_name)
        reports = [status.report for status in statuses]
        limits = Counter(filter(None, (report.get("limited_by") for report in reports)))
        outages = filter(None, (report.get("offline") for report in reports))
        return cls(
            stored=sum(one.stored for one in statuses),
            failed=sum(one.failed for one in statuses),
            stored_bytes=sum(one.stored_bytes for one in statuses),
            waiting_hosts=sorted(by_name.values(), key=lambda one: -one.tasks)[:HOSTS_SHOWN],
            waiting_host_count=count,
            report={
                "limited_by": max(limits, key=limits.__getitem__, default=""),
                "offline": max(outages, key=lambda one: one["seconds"], default=None),
            },
        )

    def waited_for(self) -> list[str]:
        """Return, in words, what is being waited for."""
        return waited_for([self.report], self.waiting_hosts, self.waiting_host_count, HOSTS_SHOWN)


def cannot_write(place: str, error: Exception) -> str:
    """Return the sentence for a write that ends a run."""
    if isinstance(error, ConfigError):
        return str(error)
    cause = getattr(error, "strerror", None) or error
    is_full = re.search("no space|quota|is full", str(cause), re.IGNORECASE)
    advice = "; free some space and run the command again" if is_full else ""
    return f"{place} can't be written ({cause}){advice}."
