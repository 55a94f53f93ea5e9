"""Reads a failures.csv that is given back as a list, so that its rows are as they first were."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from picspider.lists.rows import FORMULA_STARTS, OWN_PREFIX, ListOptions, Row
from picspider.lists.secret_cells import SecretsLost, with_secrets

LAYOUT_COLUMN = f"{OWN_PREFIX}columns"
# In the `meta` of an uploaded row's task: what its record would otherwise not say of the row.
FIELDS_NOTE, SECRETS_NOTE = f"{OWN_PREFIX}fields", f"{OWN_PREFIX}secrets"
PROBLEM_NOTE = f"{OWN_PREFIX}problem"

_HASH_COLUMNS = ("sha256", "expected_md5")


class RowLayout(BaseModel):
    """Holds what a CSV can't say of a row's columns."""

    urls: list[str] = []
    typed: list[str] = []  # those whose values were not text
    paired: list[str] = []  # those with a value for each of the row's pictures
    only_columns: list[str] = []  # those that only share a field's name
    gained: list[str] = []  # those that `--pages` has added
    position: int = 1  # of its picture among those of the row that it was first in
    md5_column: str | None = None
    has_proxy: bool = False  # The run sent its rows through proxies.
    list_name: str | None = None  # of the list that it came from
    replaces: list[str] = []  # the serials of the samples that its pictures were to replace
    secrets: str = ""  # encrypted, as secret_cells.py describes

    @property
    def is_page(self) -> bool:
        return bool(self.gained)

    @property
    def is_picture(self) -> bool:
        """Return whether the row was a picture. One that a user has added is neither kind."""
        return bool(self.urls) and not self.gained


def options_of_first_run(row: Row, options: ListOptions) -> ListOptions:
    """Return the options that read a few rows as the whole list was read."""
    layout = layout_of(row)
    options = replace(
        options,
        paired_columns=tuple(layout.paired),
        only_columns=tuple(layout.only_columns),
    )
    if layout.md5_column:
        options = replace(options, named={"md5": layout.md5_column} | options.named)
    names = [name for name in layout.urls if name in row.cells]
    if not names or options.url_template or "url" in options.named:
        return options
    return replace(
        options, named=options.named | {"url": names[0]}, more_url_columns=tuple(names[1:])
    )


def as_first_given(row: Row, options: ListOptions, *, has_pages: bool) -> Row:
    """Return the row with its cells' types and secrets, and without picspider's own columns.

    One run is for pages or for pictures, so a row of the other kind gets a problem.
    """
    layout = layout_of(row)
    cells = {
        _without_guard(name): _without_guard(cell)
        for name, cell in row.cells.items()
        if not name.startswith(OWN_PREFIX) and name not in layout.gained
    }
    for name in cells.keys() & layout.typed:
        text = str(cells[name]) or "null"
        with suppress(ValueError):  # It has been mended into something else.
            cells[name] = from_json(text.lower() if text.isalpha() else text)
    try:
        if layout.secrets:
            cells = with_secrets(cells, layout.secrets, options.key_folders)
        problem = _wrong_kind(layout, cells, of_pages=options.of_pages, has_pages=has_pages)
    except SecretsLost as error:
        problem = str(error)
    if problem:
        # It keeps its kind and its secrets, for when it is given back once more.
        cells[LAYOUT_COLUMN] = layout.model_dump(exclude_defaults=True)
        return row._replace(cells=cells, problem=problem)
    return row._replace(cells=cells, position=layout.position)


def _wrong_kind(
    layout: RowLayout, cells: dict[str, Any], *, of_pages: bool, has_pages: bool
) -> str:
    """Return why a row is of the wrong kind for this run, or "" if it is not."""
    if layout.is_page and not of_pages:
        return "It is a page; send it with --pages."
    # A list of pictures may turn out to be of pages, but nothing would check a page's hash.
    if layout.is_picture and of_pages and (has_pages or any(map(cells.get, _HASH_COLUMNS))):
        return "It is a picture; send it without --pages."
    return ""


def layout_of(row: Row) -> RowLayout:
    """Return what a row of a failures.csv says of itself."""
    if text := row.cells.get(LAYOUT_COLUMN):
        with suppress(ValidationError):
            return RowLayout.model_validate_json(text)
    return RowLayout()


def _without_guard(cell: Any) -> Any:
    is_guarded = isinstance(cell, str) and cell[:1] == "'" and cell.startswith(FORMULA_STARTS, 1)
    return cell[1:] if is_guarded else cell
