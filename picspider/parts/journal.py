"""Notes what became of each of a part's requests, as lines of JSON for the command's ledger."""

import time
from pathlib import Path
from typing import NamedTuple, Self

from pydantic_core import to_json

from picspider.contract.outcomes import TaskError
from picspider.contract.records import Record
from picspider.contract.secrets import masked_text
from picspider.imaging.facts import Picture
from picspider.storage.layout import picture_name_in


class Outcome(NamedTuple):
    """Says what became of a request, in the manifest's fields. Format 2 kept them in order."""

    task_result: int | None = None  # None until it has a result; its record may exist all the same
    http_code: int | None = None
    reason: str | None = None
    detail: str | None = None
    file: str | None = None  # below the root of the store
    format: str | None = None
    width: int | None = None
    height: int | None = None
    size: int | None = None
    sha256: str | None = None
    record: str | None = None  # below the root of the results

    @classmethod
    def of_record(cls, record: Record, name: str | None) -> Self:
        """Return what a record says."""
        data, start = record["data"], (record["task_result"], record["http_code"])
        if error := record["error"]:
            return cls(*start, error["reason"], masked_text(error["detail"]), record=name)
        facts = map(data.get, Picture._fields)
        return cls._make(
            (*start, None, None, picture_name_in(data.get("src", "")) or None, *facts, name)
        )

    @classmethod
    def of_refusal(cls, error: TaskError, picture: Picture) -> Self:
        """Return the outcome of a picture that was fetched, and is not wanted."""
        reason = error.reason
        return cls(reason.result.value, 200, reason.value, error.detail, **picture._asdict())


def journal_line(request: str, outcome: Outcome, final_url: str = "") -> bytes:
    """Return the line that notes an outcome. Of a request's lines, the latest counts."""
    start = {"request": request, "time": time.time(), "final_url": masked_text(final_url)}
    return to_json(start | outcome._asdict()) + b"\n"


class Journal:
    """Appends outcomes to a file. Each outlasts a killed process."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab")
        self.add(b"\n")  # An earlier worker may have died in the middle of a line.

    def add(self, lines: bytes) -> None:
        """Append lines, or raise OSError."""
        self._file.write(lines)
        self._file.flush()
