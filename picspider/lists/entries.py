"""From a list's rows to tasks."""

import base64
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from picspider.contract.data_urls import is_data_url, shown_url
from picspider.contract.messages import Fields
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import encode
from picspider.contract.tasks import PictureTask, Task, key_from_url
from picspider.lists.rows import SAMPLE_ROWS, ListError, ListOptions, Row, folded, is_url

ROLES = ("url", "key", "bucket", "sha256")

# In a table these are as likely a headline and a label as a task's fields.
_ONLY_AS_OBJECTS = ("header", "meta")
_SECRETS = ("header", "proxyInfo")
_SECOND_URL = re.compile(r"[\s|]https?://")
_BATCH_ROWS, _BATCH_BYTES = 500, 4 * 1024 * 1024


class ListEntry(NamedTuple):
    """A row with its task, or with the reason that it has none."""

    number: int
    columns: Fields  # the row's own, but for secrets
    message: bytes = b""
    host: str = ""
    bucket: str = ""
    identity: tuple[Any, ...] = ()  # what makes it this row; not how it is fetched
    refresh: bool = False
    error: TaskError | None = None
    batch: str = ""


class EntryMaker:
    """Makes tasks of rows. `defaults` are the fields of a task whose row does not give them."""

    def __init__(self, task_type: type[Task], defaults: Fields, options: ListOptions) -> None:
        self._task_type = task_type
        self._defaults = defaults
        self._options = options
        fields = task_type.model_fields
        self._task_fields = {field.alias or name for name, field in fields.items()}
        self._task_fields -= {*ROLES, "real", *task_type.later_fields}
        self._roles: dict[str, str] = {}  # a column's folded name -> the field that it gives

    def entries(self, rows: Iterable[Row]) -> Iterator[ListEntry]:
        rows = iter(rows)
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        if not sample:
            raise ListError("It holds no rows.")
        self._assign_roles(sample)
        return map(self._entry, itertools.chain(sample, rows))

    def _assign_roles(self, sample: list[Row]) -> None:
        names = list(dict.fromkeys(name for row in sample for name in row.cells))
        named = self._options.named
        for role, name in named.items():
            if folded(name) not in map(folded, names):
                raise ListError(f"--{role}-column names {name!r}, but {_columns_are(names)}.")
        roles = ROLES if self._task_type is PictureTask else ROLES[:3]
        self._roles = {role: role for role in roles if role not in named}
        self._roles |= {folded(name): role for role, name in named.items()}
        for row in sample:
            _refuse_twins([name for name in row.cells if folded(name) in self._roles], row)
        if self._options.url_column not in map(folded, names) and "queueItem" not in names:
            self._roles[folded(_column_of_urls(sample, names))] = "url"

    def _entry(self, row: Row) -> ListEntry:
        columns = {name: _plain(value) for name, value in row.cells.items()}
        fields, meta = dict(self._defaults), {}
        for name, value in list(columns.items()):
            role = self._roles.get(folded(name))
            is_field = name in self._task_fields and (
                isinstance(value, dict) or name not in _ONLY_AS_OBJECTS
            )
            if not (role or is_field):
                meta[name] = value
            elif name in _ONLY_AS_OBJECTS and not role:
                fields[name] = fields.get(name, {}) | value
            elif text := value.strip() if isinstance(value, str) else value is not None:
                fields[role or name] = text if role and isinstance(value, str) else value
            if is_field and name in _SECRETS:
                del columns[name]
            elif role == "url" and isinstance(value, str):
                columns[name] = shown_url(value)
        if meta:
            fields["meta"] = meta | fields.get("meta", {})
        if isinstance(fields.get("key"), float):
            fields["key"] = f"{fields['key']:.15g}"
        if "key" not in fields and isinstance(fields.get("url"), str):
            fields["key"] = key_from_url(fields["url"])
        try:
            if row.problem:
                raise TaskError(Reason.BAD_FIELD, row.problem)
            if not ("url" in fields or "queueItem" in fields):
                raise TaskError(Reason.BAD_FIELD, "It has no URL.")
            if _SECOND_URL.search(str(fields.get("url"))):
                raise TaskError(
                    Reason.BAD_FIELD, "It has several URLs; give each a row of its own."
                )
            message = encode(fields)
            task = self._task_type.from_message(message)
        except TaskError as error:
            return ListEntry(row.number, columns, error=error.detached())
        identity = (task.bucket, task.key, task.target.href, fields.get("sha256"), task.meta)
        refresh = isinstance(task, PictureTask) and (task.refresh or task.revalidate)
        return ListEntry(
            row.number,
            columns,
            message,
            task.target.host,
            task.bucket,
            identity,
            refresh,
            batch=task.batch_name,
        )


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


def _column_of_urls(sample: list[Row], names: list[str]) -> str:
    urls = {
        name: [row.cells[name] for row in sample if is_url(row.cells.get(name))] for name in names
    }
    # Beside a column of addresses, one of `data:` pictures holds their placeholders.
    counts = {name: sum(not is_data_url(url) for url in urls[name]) for name in names}
    if not any(counts.values()):
        counts = {name: len(urls[name]) for name in names}
    most = max(counts.values(), default=0)
    # A caption is a URL now and then.
    found = [name for name, count in counts.items() if count and count * 4 >= most]
    if len(found) == 1:
        return found[0]
    if found:
        raise ListError(f"Several columns hold URLs: {_quoted(found)}. Name one with --url-column.")
    if any(isinstance(value, dict | list) for value in sample[0].cells.values()):
        raise ListError(
            f"No row has a URL at its top level; {_columns_are(names)}. A JSON list is an array of "
            'rows, or one row a line, as pandas writes with orient="records".'
        )
    if not names:
        raise ListError(f"Row {sample[0].number}: {sample[0].problem or 'It is empty.'}")
    raise ListError(
        f"No column is called url, and none holds an http or https URL; {_columns_are(names)}."
    )


def _refuse_twins(names: list[str], row: Row) -> None:
    for one, other in itertools.combinations(names, 2):
        if folded(one) == folded(other) and row.cells[one] != row.cells[other]:
            raise ListError(f"Two columns are called {one!r} and {other!r}; rename one of them.")


def _plain(value: Any) -> Any:
    """What JSON can hold, from the types that Parquet and spreadsheets have."""
    match value:
        case str() | int() | None:
            return value
        case Decimal() if value == value.to_integral_value():
            return int(value)
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case dict():
            return {str(name): _plain(item) for name, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case bytes():
            # Older Parquet writers do not mark their text as text.
            is_text = value.isascii() and value.decode().isprintable()
            return (value if is_text else base64.b64encode(value)).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _columns_are(names: list[str]) -> str:
    return f"its columns are {_quoted(names)}"


def _quoted(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20])
