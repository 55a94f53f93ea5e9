"""What a command tells a worker that is to run one part of a list, and what it hears back."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from picspider.config import ConfigError
from picspider.queues.waiting import WaitingHost

ORDER_VARIABLE = "PICSPIDER_WORKER_PART"


class PartOrder(BaseModel):
    """The files of one part, and where its pictures go."""

    inbox: Path
    journal: Path
    lock: Path  # Workers hold it, so that a later run can wait for those of a killed one to end.
    workers: int
    id_start: str  # of its tasks' ids, which their numbers complete
    date: str
    dataset: str = ""  # its location; "" if originals are kept
    writer: str = ""  # the id of the command's lease on it
    placeholders: Path  # the verdicts of earlier runs
    # A file that the worker stays for, with lines of JSON: a Case to try, and one of its tasks.
    cases: Path | None = None
    pickled_transform: Path | None = None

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
    """How a part stands. Its counts are those of the present process."""

    stored: int = 0
    failed: int = 0
    stored_bytes: int = 0
    waiting_hosts: list[WaitingHost] = []
    waiting_host_count: int = 0
    report: dict[str, Any] = {}  # what a worker says of itself, as in a fleet
    is_finished: bool = False  # with its rows
    has_cases: bool = False  # It is trying those, or waiting for them.
    failure: str = ""  # why the whole run can't go on


def cannot_write(place: str, error: Exception) -> str:
    """Return the sentence for a write that ends a run."""
    if isinstance(error, ConfigError):
        return str(error)
    cause = getattr(error, "strerror", None) or error
    is_full = re.search("no space|quota|is full", str(cause), re.IGNORECASE)
    advice = "; free some space and run the command again" if is_full else ""
    return f"{place} can't be written ({cause}){advice}."
