"""What every kind of list is read into."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from picspider.contract.data_urls import is_data_url

# How many rows are looked at to find the header, the delimiter and the column of URLs.
SAMPLE_ROWS = 200

_URL = re.compile(r"\s*https?://", re.IGNORECASE)


class ListError(Exception):
    """The list can't be read, or could be read in two ways. The message says what to do."""


class Row(NamedTuple):
    """One row of a list, with its cells by column name."""

    number: int  # as the user's editor or spreadsheet shows it
    cells: dict[str, Any]
    problem: str = ""  # why it can't be a task


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    """What the user has said about how to read a list."""

    format: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    columns: tuple[str, ...] = ()  # names for a file with no header
    # The column that holds a task's `url`, `key`, `bucket` or `sha256`, where a flag names it.
    named: dict[str, str] = field(default_factory=dict)

    @property
    def url_column(self) -> str:
        return folded(self.named.get("url", "url"))


def is_url(cell: Any) -> bool:
    return isinstance(cell, str) and (_URL.match(cell) is not None or is_data_url(cell))


def folded(name: Any) -> str:
    """A column's name as it is compared. Files that were joined have a byte-order mark inside."""
    return str(name).replace("\ufeff", "").strip().casefold()
