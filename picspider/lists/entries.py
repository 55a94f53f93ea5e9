"""Defines an entry, which is what one picture of a list's row becomes on its way to a worker."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from picspider.contract.messages import Fields
from picspider.contract.outcomes import TaskError
from picspider.contract.urls import parse_url
from picspider.lists.rows import (
    OWN_PREFIX,
)

URL_COLUMN, FILE_COLUMN = f"{OWN_PREFIX}url", f"{OWN_PREFIX}list"

_GROUP_ROWS, _GROUP_BYTES = 500, 4 * 1024 * 1024


class ListEntry(NamedTuple):
    """Holds one of a row's tasks, or the reason that it has none. With neither, it is skipped."""

    number: int
    columns: Fields  # the row's own, secrets and all
    message: bytes = b""
    host: str = ""
    bucket: str = ""
    key: str = ""
    href: str = ""  # its URL as a browser reads it
    fields: Fields = {}  # noqa: RUF012  those of its message, but for the flags' headers
    batch: str = ""
    refresh: bool = False
    error: TaskError | None = None
    is_unreadable: bool = False  # Its cells can't even be told apart.
    gap: str = ""  # the page or further list that has failed, and whose pictures are unknown
    is_partial: bool = False  # Its page may have more pictures than were found.


def refused_entry(number: int, columns: Fields, url: Any, error: TaskError) -> ListEntry:
    """Return the entry of a row that is no task. Its URL still says whose `--part` it is."""
    href = ""
    with suppress(TaskError):
        href = parse_url(str(url)).href
    return ListEntry(number, columns, href=href, error=error.detached())


def in_groups(entries: Iterable[ListEntry]) -> Iterator[list[ListEntry]]:
    """Yield the entries in groups that are bounded both in rows and in bytes."""
    group, size = [], 0
    for entry in entries:
        group.append(entry)
        size += len(entry.message)
        if len(group) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
