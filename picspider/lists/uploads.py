"""Reads a list that has been sent to the gateway, into a file of tasks."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import to_json

from picspider.config import Config
from picspider.contract.data_urls import shown_url
from picspider.contract.fields import CallbackUrl
from picspider.contract.messages import MAX_TASK_BYTES, Fields
from picspider.contract.outcomes import Reason
from picspider.contract.records import encode
from picspider.contract.secrets import masked, masked_text
from picspider.contract.tasks import DEFAULT_BUCKET, HtmlTask, PictureTask
from picspider.contract.teams import Team
from picspider.lists.addresses import ListFetcher, is_address
from picspider.lists.cells import plain
from picspider.lists.entries import ListEntry
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.given_back import (
    FIELDS_NOTE,
    LAYOUT_COLUMN,
    PROBLEM_NOTE,
    SECRETS_NOTE,
    layout_of,
)
from picspider.lists.rows import (
    SAMPLE_ROWS,
    ListError,
    ListFormat,
    ListOptions,
    Row,
    as_encoding,
    as_url_template,
    folded,
)
from picspider.lists.secret_cells import RowEncrypter
from picspider.lists.source import ListSource

MAX_TASKS = 5_000_000

_ROWS_SHOWN, _PROBLEMS_SHOWN = 10, 100
_NOT_IN_RECORDS = (
    "sha256",
    "expected_md5",
    "fallback_urls",
    "timeout",
    "proxy",
    "proxyInfo",
    "header",
)
_MOST_TASK_BYTES = 8 * 1024**3


class ListForm(BaseModel):
    """Says how a list is to be read. Its fields are `download`'s flags."""

    model_config = ConfigDict(extra="forbid")

    url: CallbackUrl | None = Field(
        None, description="A feed, sitemap or page, in place of `file`."
    )
    bucket: str | None = Field(None, description="Of every row, unless `bucket_column` is given.")
    url_column: list[str] = Field([], description="It may be given again.")
    url_template: Annotated[str, AfterValidator(lambda one: as_url_template(one).text)] | None = (
        None
    )
    key_column: str | None = None
    bucket_column: str | None = None
    sha256_column: str | None = None
    md5_column: str | None = None
    columns: str | None = Field(None, description="Names for a file with no header: `a,b`.")
    encoding: Annotated[str, AfterValidator(as_encoding)] = "utf-8"
    sheet: str | None = None
    format: ListFormat | None = None
    pages: bool = Field(False, description="The rows are pages; take their main pictures.")
    all_pictures: bool = Field(False, description="With `pages`, take all their pictures.")
    selector: str | None = None
    engine: Literal["auto", "http", "browser"] = "auto"
    revalidate: bool = False
    close: bool = Field(False, description="Close the batch once the rows are queued.")
    preview: bool = Field(False, description="Queue nothing.")


class ListSummary(BaseModel):
    """Says how a list was understood, and what came of it."""

    spider: str = PictureTask.spider
    columns: list[str] = []
    url_columns: list[str] = Field([], description="The columns that hold its URLs.")
    rows: list[dict[str, Any]] = Field([], description="The first, as they were understood.")
    queued: int = Field(0, description="Tasks. A row that is no valid one fails in the batch.")
    skipped: int = Field(0, description="Rows that have no picture.")
    invalid: int = 0
    problems: list[str] = Field([], description="The first of those, and lists that failed.")
    notices: list[str] = []
    error: dict[str, str] | None = None


class _Forbidden(ListError):
    """A row is for a bucket that is not the team's."""


def read_upload(
    output: Any,
    *,
    config: Config,
    form: ListForm,
    path: Path | None,
    batch: str,
    team: Team | None,
    key_folder: Path,
    tasks_file: Path,
) -> None:
    """Write a line for each task, with its spider and host, and then the summary as JSON."""
    logging.getLogger("picspider.lists").setLevel(logging.ERROR)  # The summary has the notices.
    options = _options_of(form, config, key_folder)
    summary = ListSummary()
    try:
        source = str(path) if path else str(form.url).strip()
        if not (path or is_address(source)):
            raise ListError("`url` must start with http:// or https://.")
        rows = iter(ListSource(source, options))
        first = list(itertools.islice(rows, SAMPLE_ROWS))
        summary.columns = list(dict.fromkeys(name for row in first for name in row.cells))
        summary.rows = [_shown_row(row) for row in first[:_ROWS_SHOWN]]
        if not first:
            raise ListError("It holds no rows.")
        key_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lines = _task_lines(
            first if form.preview else itertools.chain(first, rows),
            form=form,
            options=options,
            batch=batch,
            team=team,
            encrypter=RowEncrypter(key_folder),
            summary=summary,
        )
        with tasks_file.open("wb") as file:
            for line in lines:
                summary.queued += 1
                file.write(line)
                if summary.queued > MAX_TASKS or file.tell() > _MOST_TASK_BYTES:
                    raise ListError(f"It has over {MAX_TASKS:,} tasks, or 8 GiB of them; split it.")
    except ListError as error:
        reason = Reason.FORBIDDEN if isinstance(error, _Forbidden) else Reason.BAD_FIELD
        summary.columns = summary.columns or list(error.columns)
        summary.error = {"reason": reason.value, "detail": masked_text(str(error))}
    summary.queued *= not (form.preview or summary.error)
    summary.notices = options.notices
    output.write(encode(summary))


def _task_lines(
    rows: Iterable[Row],
    *,
    form: ListForm,
    options: ListOptions,
    batch: str,
    team: Team | None,
    encrypter: RowEncrypter,
    summary: ListSummary,
) -> Iterator[bytes]:
    """Yield a line for each task that the rows stand for, and fill in the summary."""
    groups = itertools.groupby(rows, _page_teller(form))
    for number, (are_pages, group) in enumerate(groups):
        task_type = HtmlTask if are_pages else PictureTask
        summary.spider = HtmlTask.spider if are_pages else summary.spider
        defaults = _defaults_of(form, batch, team, of_pages=are_pages)
        maker = EntryMaker(task_type, defaults, replace(options, of_pages=are_pages))
        entries = maker.entries(group)
        if not number:  # The columns are understood, so the entries take the place of raw rows.
            summary.rows = []
        for entry in _summed_up(entries, summary, defaults, team):
            message = (
                _message_with_notes(entry, encrypter)
                if entry.message
                else _message_that_fails(entry, defaults, form)
            )
            yield b"%s\t%s\t%s\n" % (task_type.spider.encode(), to_json(entry.host), message)
        summary.url_columns = list(dict.fromkeys([*summary.url_columns, *maker.url_columns]))


def _page_teller(form: ListForm) -> Callable[[Row], bool]:
    """Return a function that says of each row in turn whether it is a page."""
    was_page = form.pages

    def is_page(row: Row) -> bool:
        nonlocal was_page
        # A row of a failures.csv says itself what it is, and an added one is like the one above.
        if LAYOUT_COLUMN in row.cells and not form.pages:
            layout = layout_of(row)
            was_page = layout.is_page or (was_page and not layout.is_picture)
        return was_page

    return is_page


def _options_of(form: ListForm, config: Config, key_folder: Path) -> ListOptions:
    options = ListOptions(
        format=form.format,
        encoding=form.encoding,
        sheet=form.sheet,
        url_template=as_url_template(form.url_template) if form.url_template else None,
        flags={"bucket": form.bucket} if form.bucket and not form.bucket_column else {},
        key_folders=(key_folder,),
        of_pages=form.pages,
        is_named_later=True,
        fetcher=ListFetcher(config=config, headers={}, header_for=()),
    )
    return options.with_columns(
        form.columns,
        urls=form.url_column,
        key=form.key_column,
        bucket=form.bucket_column,
        sha256=form.sha256_column,
        md5=form.md5_column,
    )


def _defaults_of(form: ListForm, batch: str, team: Team | None, *, of_pages: bool) -> Fields:
    defaults: Fields = {"bucket": form.bucket or DEFAULT_BUCKET, "batch": batch}
    if of_pages:
        is_main = not (form.all_pictures or form.selector)
        defaults |= {
            "engine": form.engine,
            "pictures": {"main": is_main, "selector": form.selector},
        }
    if form.revalidate:
        defaults["revalidate"] = True
    return defaults | (team.as_fields() if team else {})


def _summed_up(
    entries: Iterator[ListEntry], summary: ListSummary, defaults: Fields, team: Team | None
) -> Iterator[ListEntry]:
    """Yield the entries that are not skipped, and add what each says to the summary."""
    for entry in entries:
        bucket = str(entry.fields.get("bucket", defaults["bucket"]))
        if team and entry.fields and not team.owns(bucket):
            raise _Forbidden(f"Row {entry.number}: {team.refusal(bucket)}")
        if len(summary.rows) < _ROWS_SHOWN:
            summary.rows.append(_shown_entry(entry))
        if entry.message:
            yield entry
        elif not entry.error:
            summary.skipped += 1
        else:
            summary.invalid += 1
            if len(summary.problems) < _PROBLEMS_SHOWN:
                where = entry.gap or f"Row {entry.number}"
                summary.problems.append(masked_text(f"{where}: {entry.error.detail}"))
            yield entry


def _message_with_notes(entry: ListEntry, encrypter: RowEncrypter) -> bytes:
    """Return a row's task, with what failures.csv needs in order to give the row back whole."""
    own = {name: entry.fields[name] for name in _NOT_IN_RECORDS if name in entry.fields}
    if not own and "@" not in entry.fields.get("url", ""):
        return entry.message
    notes = {
        FIELDS_NOTE: masked(own),
        SECRETS_NOTE: encrypter.secrets_of(own | {"url": entry.fields.get("url")}),
    }
    message = encode(entry.fields | {"meta": entry.fields.get("meta", {}) | notes})
    return message if len(message) <= MAX_TASK_BYTES else entry.message


def _message_that_fails(entry: ListEntry, defaults: Fields, form: ListForm) -> bytes:
    """Return a task for a row that is none, so that its batch counts it and gives it back."""
    assert entry.error
    cells = {folded(name): cell for name, cell in entry.columns.items()}
    own = entry.fields or defaults | {
        "key": cells.get(folded(form.key_column or "key")) or f"row {entry.number}",
        "bucket": cells.get(folded(form.bucket_column or "")) or defaults["bucket"],
        "meta": masked(entry.columns) | {PROBLEM_NOTE: masked_text(entry.error.detail)},
    }
    message = encode(own)
    return message if len(message) <= MAX_TASK_BYTES else encode(defaults)


def _shown_row(row: Row) -> dict[str, Any]:
    return {"row": row.number, "cells": masked(plain(row.cells))}


def _shown_entry(entry: ListEntry) -> dict[str, Any]:
    return {
        "row": entry.number,
        "url": masked_text(shown_url(str(entry.fields.get("url", "")))),
        "key": masked_text(entry.key),
        "bucket": entry.bucket,
        "cells": masked(entry.columns),
        "error": entry.error and masked_text(entry.error.detail),
    }
