"""Defines a sink, which takes pictures in place of a file for each."""

from typing import Protocol

from picspider.contract.records import Record


class Sink(Protocol):
    """Takes checked pictures in the place of the store and the backup. PICSPIDER_SINK names one."""

    async def add(self, record: Record, picture: bytes) -> None:
        """Return once a picture is safe. What is added to the record's `data` is recorded.

        After an OSError or a crash it is called again, with the same `task_id` in the record.
        """
