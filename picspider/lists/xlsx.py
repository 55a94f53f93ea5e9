"""Excel workbooks."""

import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import openpyxl

from picspider.lists.rows import SAMPLE_ROWS, ListError, ListOptions, Row, is_url
from picspider.lists.tables import Line, table_rows

# It warns of styles and extensions that it would lose if it were saving the file.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


def workbook_rows(file: BinaryIO, options: ListOptions) -> tuple[Iterator[Row], int | None]:
    """The rows, and about how many there are."""
    with _as_list_error():
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
    lengths = {sheet.title: sheet.max_row for sheet in workbook.worksheets}
    sheet = _choose_sheet(workbook.worksheets, options.sheet)
    return table_rows(_lines(sheet), options), lengths[sheet.title]


def _choose_sheet(sheets: list[Any], wanted: str | None) -> Any:
    if wanted is None:
        found = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _has_urls(sheet)]
    else:
        found = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
    if len(found) == 1:
        return found[0]
    titles = ", ".join(repr(sheet.title) for sheet in found or sheets)
    if found:
        raise ListError(f"Several sheets hold URLs ({titles}); choose one with --sheet.")
    if wanted is None:
        raise ListError(
            "No sheet has a cell whose text is an http or https URL. An address that is only "
            "behind a link is not read; put the addresses in a column as text."
        )
    raise ListError(f"No sheet is called {wanted!r}; --sheet is one of {titles}.")


def _has_urls(sheet: Any) -> bool:
    sample = itertools.islice(_lines(sheet), SAMPLE_ROWS)
    return any(is_url(cell) for line in sample for cell in line.cells)


def _lines(sheet: Any) -> Iterator[Line]:
    # Some programs write wrong dimensions, and openpyxl would stop where they say.
    sheet.reset_dimensions()
    with _as_list_error():
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            yield Line(number, [_as_shown(cell) for cell in cells])


def _as_shown(cell: Any) -> Any:
    """Excel keeps the key 00123 as the number 123, with a format of five zeros."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return f"{cell.value:0{len(cell.number_format)}}"
    return cell.value


@contextmanager
def _as_list_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A zip of XML can be wrong in a dozen libraries' ways.
        raise ListError(
            f"It is not a whole .xlsx workbook ({error}); save it as .xlsx or CSV."
        ) from None
