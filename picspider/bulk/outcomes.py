"""What became of a row."""

from typing import NamedTuple, Self

from picspider.contract.outcomes import Reason, Result, TaskError
from picspider.contract.records import Record
from picspider.imaging.facts import Picture
from picspider.storage.layout import picture_name_in

# Asking again would get the same answer. Any other failure may have been a matter of the moment.
_FINAL_REASONS = {
    *(reason for reason in Reason if reason.result is Result.DECODE_ERROR),
    *(Reason.TOO_LARGE, Reason.TOO_MANY_REDIRECTS, Reason.ROBOTS),
}
_PASSING_STATUSES = (408, 425, 429)


class RowResult(NamedTuple):
    """What became of a row. The ledger stores it by position, so add fields at the end."""

    task_result: int | None = None  # None until the row has a result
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
    def of_record(cls, name: str, record: Record) -> Self:
        data, start = record["data"], (record["task_result"], record["http_code"])
        if error := record["error"]:
            return cls(*start, error["reason"], error["detail"], record=name)
        facts = (data[fact] for fact in Picture._fields)
        return cls._make((*start, None, None, picture_name_in(data["src"]) or None, *facts, name))

    @classmethod
    def of_error(cls, error: TaskError) -> Self:
        return cls(error.reason.result.value, 0, error.reason.value, error.detail)

    @property
    def picture(self) -> Picture:
        """Of a row that is stored."""
        return Picture._make(getattr(self, fact) for fact in Picture._fields)

    @property
    def status(self) -> str:
        if self.task_result == Result.ACCEPTED:
            return "skipped"
        # A dataset's picture has no file until its shard is sealed.
        return "failed" if self.reason else "stored" if self.file else "pending"

    @property
    def is_final_failure(self) -> bool:
        if self.reason == Reason.STATUS:
            return (self.http_code or 0) < 500 and self.http_code not in _PASSING_STATUSES
        return self.reason in _FINAL_REASONS


SKIPPED = RowResult(Result.ACCEPTED.value)  # A row whose columns of pictures are all blank.


def failure_kind(outcome: RowResult) -> str:
    return (
        f"{outcome.reason} {outcome.http_code}"
        if outcome.reason == Reason.STATUS
        else str(outcome.reason)
    )
