"""Writes a batch's failed rows as a list, which can be mended and sent again."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from picspider.archive.batch_records import cause_of, opened_finder, records_of
from picspider.config import Config
from picspider.contract.datasets import INPUT_PREFIX, MOST_COLUMNS
from picspider.contract.messages import Fields
from picspider.contract.records import Record
from picspider.contract.secrets import masked, masked_text
from picspider.contract.tasks import HtmlTask, key_from_url
from picspider.lists.given_back import (
    FIELDS_NOTE,
    LAYOUT_COLUMN,
    PROBLEM_NOTE,
    SECRETS_NOTE,
    RowLayout,
)
from picspider.lists.rows import OWN_PREFIX, REASON_COLUMN, folded
from picspider.lists.secret_cells import RowEncrypter, SecretsLost, with_secrets
from picspider.lists.spreadsheets import csv_line

_DETAIL_COLUMN = f"{OWN_PREFIX}detail"
_OF_ONE_PICTURE = ["alt"]  # It must not pass to all the pictures of a page that is read again.


def write_failures(output: Any, *, config: Config, batch: str, key_folder: Path) -> None:
    """Write a row for each failure. If a page has failed, a page's picture gives its page."""
    key_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    asyncio.run(_write(output, config, batch, key_folder))


async def _write(output: Any, config: Config, batch: str, key_folder: Path) -> None:
    encrypter = RowEncrypter(key_folder)
    async with opened_finder(config) as finder:
        columns, has_pages = dict.fromkeys(("url", "key", "bucket")), False
        async for record in records_of(finder, batch, failed=True):
            has_pages |= _is_page(record)
            if len(columns) < MOST_COLUMNS:
                columns |= dict.fromkeys(masked(_cells_of(record, as_page=False)))
        names = [*columns, REASON_COLUMN, _DETAIL_COLUMN, LAYOUT_COLUMN]
        output.write(csv_line(names, is_first=True))
        # Pictures come first, since `download` refuses a list that starts with only pages.
        for wants_pages in (False, True) if has_pages else (False,):
            async for record in records_of(finder, batch, failed=True):
                is_page = has_pages and (_is_page(record) or "parent" in record)
                if is_page == wants_pages:
                    layout = RowLayout(
                        urls=["url"],
                        gained=_OF_ONE_PICTURE if is_page else [],
                        position=1 if is_page else record["data"].get("position", 1),
                        md5_column="expected_md5" if "expected_md5" in columns else None,
                    )
                    row = _row_of(record, layout, key_folder=key_folder, encrypter=encrypter)
                    output.write(csv_line(map(row.get, names)))


def _is_page(record: Record) -> bool:
    return bool(record["spider_name"] == HtmlTask.spider)


def _row_of(
    record: Record, layout: RowLayout, *, key_folder: Path, encrypter: RowEncrypter
) -> Fields:
    """Return a failure's masked cells, its cause, and its layout with its types and secrets."""
    cells, error = _cells_of(record, as_page=layout.is_page), record["error"]
    notes = record["meta"] or {}
    if notes.get(SECRETS_NOTE):
        with suppress(SecretsLost):  # Another gateway's key has encrypted them.
            cells = with_secrets(cells, str(notes[SECRETS_NOTE]), [key_folder])
    layout.typed = [name for name, cell in cells.items() if not isinstance(cell, str)]
    layout.secrets = encrypter.secrets_of(cells)
    shown: Fields = masked(cells)
    return shown | {
        REASON_COLUMN: cause_of(record, error),
        _DETAIL_COLUMN: masked_text(str(notes.get(PROBLEM_NOTE, error["detail"]))),
        LAYOUT_COLUMN: layout.model_dump(exclude_defaults=True),
    }


def _cells_of(record: Record, *, as_page: bool) -> Fields:
    meta, url, key = dict(record["meta"] or {}), record["parames"]["url"], record["data"]["key"]
    if as_page and "parent" in record:
        url = meta.pop("page", url)
    # A key that was only derived from the URL must follow that when it is mended.
    own = {"url": url, "key": "" if key == key_from_url(url) else key, "bucket": record["bucket"]}
    if not url:  # The row was no task, and `meta` has all that it had.
        own["key"] = "" if re.fullmatch(r"row \d+", key) else key
        own |= {folded(name): meta.pop(name) for name in list(meta) if folded(name) in own}
    own |= fields if isinstance(fields := meta.get(FIELDS_NOTE), dict) else {}
    cells = {name: cell for name, cell in meta.items() if not name.startswith(OWN_PREFIX)}
    return own | {
        f"{INPUT_PREFIX}{n}" if folded(n) in own else n: cell for n, cell in cells.items()
    }
