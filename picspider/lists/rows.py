"""Defines the rows that every kind of list is read into, and the options for reading it."""

import codecs
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from picspider.contract.data_urls import is_data_url
from picspider.contract.outcomes import TaskError
from picspider.contract.templates import Template

if TYPE_CHECKING:
    from picspider.lists.addresses import ListFetcher

logger = logging.getLogger(__name__)

# How many rows are looked at to find the header, the delimiter and the column of URLs.
SAMPLE_ROWS = 200

# Columns that picspider adds to a list's own, and so leaves out when it is given them back.
OWN_PREFIX = "picspider_"
REASON_COLUMN = f"{OWN_PREFIX}reason"
PAGE_COLUMNS = ("page", "title", "sku", "alt")
# A spreadsheet would run a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

ListFormat = Literal["txt", "csv", "tsv", "json", "jsonl", "parquet", "xlsx"]

_URL = re.compile(r"\s*https?://", re.IGNORECASE)


class ListError(Exception):
    """The list can't be read, or could be read in two ways. The message says what to do."""

    def __init__(self, message: object, *, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = columns  # those to choose among, if no row could be read without a choice


class Row(NamedTuple):
    """Holds one row of a list, with its cells by column name."""

    number: int  # as the user's editor or spreadsheet shows it
    cells: dict[str, Any]
    problem: str = ""  # why it can't be a task
    file: str = ""  # where the list has several
    may_lack_urls: bool = False  # as a feed's entry may, which is then skipped
    position: int = 1  # of its first picture, in the row that a failures.csv has it from
    gap: tuple[str, TaskError] | None = None  # It stands for a further list that has failed.


@dataclass(kw_only=True)
class RowChoice:
    """Picks the wanted rows of a Parquet file. Its first rows are read all the same."""

    span: range | None = None  # their places, from 0
    sieve: Callable[[Any], Any] | None = None  # from an Arrow batch to a mask, or None for all
    passed_over: int = 0  # how many the sieve has left out so far


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    """Holds what the user has said about how to read a list."""

    format: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    columns: tuple[str, ...] = ()  # names for a file with no header
    # The column that holds a task's `url`, `key`, `bucket` or a hash, where a flag names it.
    named: dict[str, str] = field(default_factory=dict)
    more_url_columns: tuple[str, ...] = ()
    url_template: Template | None = None
    name_template: Template | None = None  # of the files, whose fields each task has to carry
    # The fields that flags give every task. They win over its cells.
    flags: dict[str, Any] = field(default_factory=dict)
    header_for: tuple[str, ...] = ()  # patterns of the only hosts that get the flags' headers
    key_folders: tuple[Path, ...] = ()  # where the key to a failures.csv's secrets may be
    # What a failures.csv says of how its rows were first read.
    paired_columns: tuple[str, ...] = ()
    only_columns: tuple[str, ...] = ()
    of_pages: bool = False  # A sitemap or a feed gives its pages, and not its pictures.
    gains_page_columns: bool = False  # Its rows will have `PAGE_COLUMNS` once they are read.
    # Its pictures may be named from their records, which then need all that a name can have.
    is_named_later: bool = False
    fetcher: "ListFetcher | None" = field(default=None, compare=False)
    notices: list[str] = field(default_factory=list, compare=False)  # those that have been given

    def with_columns(self, names: str | None, *, urls: Sequence[str], **roles: str | None) -> Self:
        """Return the options with what `--columns` and the flags such as `--key-column` say."""
        named = {"url": urls[0] if urls else None} | roles
        return replace(
            self,
            columns=tuple(names.split(",")) if names else (),
            named={role: name for role, name in named.items() if name},
            more_url_columns=tuple(urls[1:]),
        )

    def say(self, notice: str) -> None:
        """Tell the user of something in the list that is not used, once."""
        if notice not in self.notices:
            self.notices.append(notice)
            logger.warning(notice)

    @property
    def url_column(self) -> str:
        """Return the column's name that tells the header from other lines."""
        return folded(self.url_template.fields[0] if self.url_template else self.url_columns[0])

    @property
    def selection(self) -> list[Any]:
        """Return what picks this list out of its file. Another sheet or column is another list."""
        chosen = [self.sheet, self.url_columns, self.url_template and self.url_template.text]
        return [*chosen, *["pages"] * self.gains_page_columns]

    @property
    def url_columns(self) -> tuple[str, ...]:
        return (self.named.get("url", "url"), *self.more_url_columns)


def is_url(cell: Any) -> bool:
    """Return whether a cell starts like an http(s) or a data URL, valid or not."""
    return isinstance(cell, str) and (_URL.match(cell) is not None or is_data_url(cell))


def folded(name: Any) -> str:
    """Return a column's name in the form in which names are compared."""
    # Files that were joined have a byte-order mark inside.
    return str(name).replace("\ufeff", "").strip().casefold()


def as_encoding(name: str) -> str:
    """Return the name of a text encoding, or raise ValueError if it is none."""
    try:
        "".encode(codecs.lookup(name).name)
    except LookupError:
        raise ValueError(f"{name!r} is unknown; try utf-16 or cp1252") from None
    return name


def as_url_template(text: str) -> Template:
    """Return a template for URLs, or raise ValueError if it can't be one."""
    template = Template(text)
    if not (template.fields and is_url(text)):
        raise ValueError("takes a URL with a field: 'https://example.org/{id}.jpg'")
    return template
