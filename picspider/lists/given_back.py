"""A failures.csv that is given back as a list. Its rows must come out as they first did."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from picspider.lists.rows import FORMULA_STARTS, OWN_PREFIX, ListOptions, Row

LAYOUT_COLUMN = f"{OWN_PREFIX}columns"


class RowLayout(BaseModel):
    """What a CSV can't say of a row's columns."""

    urls: list[str] = []
    typed: list[str] = []  # those whose values were not text


def options_of_first_run(row: Row, options: ListOptions) -> ListOptions:
    """A few rows may not tell the columns of URLs as the whole list did."""
    names = [name for name in _layout_of(row).urls if name in row.cells]
    if not names or options.url_template or "url" in options.named:
        return options
    return replace(
        options, named=options.named | {"url": names[0]}, more_url_columns=tuple(names[1:])
    )


def as_first_given(row: Row) -> Row:
    cells = {
        _without_guard(name): _without_guard(cell)
        for name, cell in row.cells.items()
        if not name.startswith(OWN_PREFIX)
    }
    for name in cells.keys() & _layout_of(row).typed:
        text = str(cells[name]) or "null"
        with suppress(ValueError):  # It has been mended into something else.
            cells[name] = from_json(text.lower() if text.isalpha() else text)
    return row._replace(cells=cells)


def _layout_of(row: Row) -> RowLayout:
    try:
        return RowLayout.model_validate_json(row.cells.get(LAYOUT_COLUMN) or "")
    except ValidationError:
        return RowLayout()


def _without_guard(cell: Any) -> Any:
    is_guarded = isinstance(cell, str) and cell[:1] == "'" and cell.startswith(FORMULA_STARTS, 1)
    return cell[1:] if is_guarded else cell
