"""From a list's rows to tasks."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import quote

from picspider.contract.data_urls import shown_url
from picspider.contract.datasets import NAME_FIELDS, cell_text, row_id
from picspider.contract.messages import Fields
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import encode
from picspider.contract.tasks import PictureTask, Task, field_names, key_from_url
from picspider.lists.cells import is_blank, plain, urls_in
from picspider.lists.columns import ColumnRoles, find_roles, is_meant_as_url
from picspider.lists.given_back import as_first_given, options_of_first_run
from picspider.lists.rows import (
    OWN_PREFIX,
    REASON_COLUMN,
    SAMPLE_ROWS,
    ListError,
    ListOptions,
    Row,
    folded,
)

ROLES = ("url", "key", "bucket", "sha256")
URL_COLUMN, FILE_COLUMN = f"{OWN_PREFIX}url", f"{OWN_PREFIX}list"

# In a table these are as likely a headline and a label as a task's fields.
_ONLY_AS_OBJECTS = ("header", "meta")
_FIELD_COLUMNS = {
    *("proxy", "proxyInfo", "header", "timeout", "meta", "refresh", "charset", "save"),
    *("queueItem", "engine", "waitFor", "wait", "path", "params", "data", "method"),
}
_SECRETS = ("header", "proxyInfo")
_FIELD_OF_ROLE = {"md5": "expected_md5"}
_BATCH_ROWS, _BATCH_BYTES = 500, 4 * 1024 * 1024

_folded = lru_cache(maxsize=4096)(folded)


class ListEntry(NamedTuple):
    """One of a row's tasks, or the reason that it has none. With neither, it is skipped."""

    number: int
    columns: Fields  # the row's own, but for secrets
    message: bytes = b""
    host: str = ""
    bucket: str = ""
    identity: tuple[Any, ...] = ()  # what makes it this row; not how it is fetched
    refresh: bool = False
    error: TaskError | None = None
    batch: str = ""

    @property
    def row_id(self) -> bytes:
        """In a dataset."""
        bucket, key, url, sha256, meta, *md5 = self.identity
        return row_id(bucket, key, url, meta, sha256, *md5)


class Share(NamedTuple):
    """One of several fixed shares of a list. A row's place in the list does not decide it."""

    part: int = 1
    parts: int = 1

    def holds(self, entry: ListEntry) -> bool:
        url = entry.identity[2] if entry.identity else str(entry.number)
        digest = hashlib.blake2b(url.encode(), digest_size=8).digest()
        return int.from_bytes(digest) % self.parts == self.part - 1

    def of(self, entries: Iterator[ListEntry]) -> Iterator[ListEntry]:
        return filter(self.holds, entries) if self.parts > 1 else entries


class EntryMaker:
    """Makes tasks of rows. `defaults` are the fields of a task whose row does not give them."""

    def __init__(self, task_type: type[Task], defaults: Fields, options: ListOptions) -> None:
        self._task_type = task_type
        self._defaults = defaults
        self._options = options
        self._task_fields = field_names(task_type) & _FIELD_COLUMNS
        # Of the first rows, once `entries` has returned.
        self.columns: list[str] = []
        self.has_failed_before = False  # They are from a failures.csv.
        self.url_columns: dict[str, None] = {}  # of all the rows so far

    def entries(self, rows: Iterable[Row]) -> Iterator[ListEntry]:
        """Each of a list's files has columns of its own. The first is looked at straight away."""
        files = itertools.groupby(rows, attrgetter("file"))
        by_file = itertools.starmap(self._entries_of_file, files)
        if not (first := next(by_file, None)):
            raise ListError("It holds no rows.")
        return itertools.chain(first, itertools.chain.from_iterable(by_file))

    def _entries_of_file(self, file: str, rows: Iterator[Row]) -> Iterator[ListEntry]:
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        options = self._options
        if REASON_COLUMN in sample[0].cells:
            self.has_failed_before, options = True, options_of_first_run(sample[0], options)
            sample, rows = list(map(as_first_given, sample)), map(as_first_given, rows)
        names = (name for row in sample for name in (*row.cells, *_names_in_meta(row)))
        self.columns = self.columns or list(dict.fromkeys(names))
        try:
            roles = find_roles(
                sample, options, ROLES if self._task_type is PictureTask else ROLES[:3]
            )
        except ListError as error:
            raise ListError(f"{file}: {error}" if file else error) from None
        return (one for row in itertools.chain(sample, rows) for one in self._entries(row, roles))

    def _entries(self, row: Row, roles: ColumnRoles) -> list[ListEntry]:
        columns, fields, urls = self._read(row, roles)
        if row.file:
            columns[FILE_COLUMN] = row.file
        try:
            if row.problem:
                raise TaskError(Reason.BAD_FIELD, row.problem)
            if self._options.url_template:
                urls = [self._url_from_template(columns)]
            # In a shop's export most columns of pictures are blank, but `url` is meant to have one.
            may_be_blank = roles.urls != ("url",) and any(
                _folded(name) in roles.urls for name in row.cells
            )
            if not (urls or may_be_blank or "queueItem" in fields):
                raise TaskError(Reason.BAD_FIELD, "It has no URL.")
        except TaskError as error:
            return [ListEntry(row.number, columns, error=error.detached())]
        if "queueItem" in fields and not urls:
            return [self._entry(row.number, columns, fields)]
        entries = []
        for place, url in enumerate(urls, start=1):
            own = fields | {"url": url}
            if "key" not in own and isinstance(url, str):
                own["key"] = key_from_url(url)
            if self._options.name_template:
                own["name_fields"] = self._name_fields(own | row.cells, place)
            says_which = len(urls) > 1 or len(roles.urls) != 1
            shown = {URL_COLUMN: shown_url(str(url))} if says_which else {}
            entries.append(self._entry(row.number, columns | shown, own))
        return entries or [ListEntry(row.number, columns)]

    def _read(self, row: Row, roles: ColumnRoles) -> tuple[Fields, Fields, list[Any]]:
        """Its columns as the manifest shows them, what its tasks share, and their URLs."""
        columns, fields, meta, urls = {}, dict(self._defaults), {}, []
        for name, cell in row.cells.items():
            value = columns[name] = plain(cell)
            role, holds_urls = roles.fields.get(_folded(name)), _folded(name) in roles.urls
            is_field = name in self._task_fields and (
                isinstance(value, dict) or name not in _ONLY_AS_OBJECTS
            )
            may_hold_urls = holds_urls or roles.may_hold_urls(_folded(name))
            found = urls_in(cell) if may_hold_urls else []
            is_address = not found[0].startswith("data:") if found else is_meant_as_url(cell)
            if holds_urls or (may_hold_urls and is_address):
                self.url_columns[name] = None
                # What is no URL becomes a task all the same, so that the failure names it.
                urls += [url for url in found or [value] if not (is_blank(url) or url in urls)]
                if found or isinstance(value, str):
                    columns[name] = "|".join(map(shown_url, found or [value]))
            elif not (role or is_field):
                meta[name] = value
            elif name in _ONLY_AS_OBJECTS and not role:
                fields[name] = fields.get(name, {}) | value
            elif text := value.strip() if isinstance(value, str) else value is not None:
                field = _FIELD_OF_ROLE.get(role, role) if role else name
                fields[field] = text if role and isinstance(value, str) else value
            if is_field and name in _SECRETS:
                del columns[name]
        if meta:
            fields["meta"] = meta | fields.get("meta", {})
        if isinstance(fields.get("key"), float):
            fields["key"] = f"{fields['key']:.15g}"
        return columns, fields, urls

    def _entry(self, number: int, columns: Fields, fields: Fields) -> ListEntry:
        try:
            message = encode(fields)
            task = self._task_type.from_message(message)
            if "expected_md5" in fields and not getattr(task, "expected_md5", None):
                raise TaskError(Reason.BAD_FIELD, "Its MD5 is not 32 hexadecimal digits.")
        except TaskError as error:
            return ListEntry(number, columns, error=error.detached())
        md5 = [fields["expected_md5"]] if "expected_md5" in fields else []
        identity = (task.bucket, task.key, task.target.href, fields.get("sha256"), task.meta, *md5)
        refresh = isinstance(task, PictureTask) and (task.refresh or task.revalidate)
        return ListEntry(
            *(number, columns, message, task.target.host, task.bucket, identity, refresh),
            batch=task.batch_name,
        )

    def _url_from_template(self, columns: Fields) -> str:
        values = {_folded(name): value for name, value in columns.items()}
        # A list of bare ids has no name for them, so the reader has given them one of these.
        is_bare = values.keys() - {FILE_COLUMN} in ({"column1"}, {"url"})
        bare_id = values.get("column1", values.get("url")) if is_bare else None

        def value_of(field: str) -> str:
            text = cell_text(values.get(_folded(field), bare_id)).strip()
            # However they are escaped, dots alone would lead to another folder.
            if text in ("", ".", ".."):
                raise TaskError(Reason.BAD_FIELD, f"It has no {field} to build its URL from.")
            return quote(text, safe="")

        assert self._options.url_template
        return self._options.url_template.filled(value_of)

    def _name_fields(self, values: Fields, place: int) -> dict[str, str]:
        assert self._options.name_template
        by_name = {_folded(name): value for name, value in values.items()}
        return {"n": str(place)} | {
            field: cell_text(plain(by_name.get(_folded(field)))).strip()
            for field in self._options.name_template.fields
            if field not in NAME_FIELDS
        }


def _names_in_meta(row: Row) -> Iterable[str]:
    return meta if isinstance(meta := row.cells.get("meta"), dict) else ()


def in_batches(entries: Iterable[ListEntry]) -> Iterator[list[ListEntry]]:
    batch, size = [], 0
    for entry in entries:
        batch.append(entry)
        size += len(entry.message)
        if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
