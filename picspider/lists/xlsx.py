"""Reads a list that is an Excel workbook."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import openpyxl

from picspider.lists.cells import Link, urls_in
from picspider.lists.rows import SAMPLE_ROWS, ListError, ListOptions, Row, folded, is_url
from picspider.lists.tables import Line, table_rows
from picspider.lists.xlsx_links import address_in, links_of, may_have_link_formulas

_MOST_UNPACKED_BYTES = 1024**3
_UNKNOWN_ADDRESS = "(a formula that only a spreadsheet can work out; paste its address as text)"

# It warns of styles and extensions that it would lose if it were saving the file.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


def workbook_rows(file: BinaryIO, options: ListOptions) -> tuple[Iterator[Row], int | None]:
    """Return a workbook's rows, and about how many there are."""
    with _as_list_error():
        archive = zipfile.ZipFile(file)
    # zipfile reads no more of a member than its stated size.
    if (
        sum(one.file_size for one in archive.filelist if "/media/" not in one.filename)
        > _MOST_UNPACKED_BYTES
    ):
        raise ListError("The workbook unpacks to over 1 GiB; save its list as CSV.")
    with _as_list_error():
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
    lengths = {sheet.title: sheet.max_row for sheet in workbook.worksheets}
    visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    lines = {sheet.title: _lines(file, archive, sheet) for sheet in workbook.worksheets}
    samples = {
        sheet.title: list(itertools.islice(lines[sheet.title], SAMPLE_ROWS))
        for sheet in (() if options.sheet else visible)
    }
    title = _choose_sheet(list(lines), samples, options)
    rows = table_rows(itertools.chain(samples.get(title, ()), lines[title]), options)
    return rows, lengths[title]


def _choose_sheet(titles: list[str], samples: dict[str, list[Line]], options: ListOptions) -> str:
    def those_with(is_wanted: Any) -> list[str]:
        return [
            title
            for title, sample in samples.items()
            if any(is_wanted(cell) for line in sample for cell in line.cells)
        ]

    if options.sheet:
        found = [title for title in titles if title.casefold() == options.sheet.casefold()]
    else:
        named = those_with(lambda cell: folded(cell) == options.url_column)
        found = named if options.url_template else those_with(is_url) or those_with(urls_in)
        found = found or named or those_with(bool)
    if len(found) == 1:
        return found[0]
    listed = ", ".join(map(repr, found or titles))
    if found:
        raise ListError(f"Several sheets could be the list ({listed}); choose one with --sheet.")
    if options.sheet:
        raise ListError(f"No sheet is called {options.sheet!r}; --sheet is one of {listed}.")
    raise ListError("It holds no rows.")


def _lines(file: BinaryIO, archive: zipfile.ZipFile, sheet: Any) -> Iterator[Line]:
    with _as_list_error():
        links, formulas = links_of(archive, sheet), iter(list[Any]())
        if may_have_link_formulas(archive, sheet):
            formulas = _rows(openpyxl.load_workbook(file, read_only=True)[sheet.title])
        for number, cells in enumerate(_rows(sheet), start=1):
            shown = [_as_shown(cell) for cell in cells]
            addresses = [address_in(cell.value, number, shown) for cell in next(formulas, ())]
            pairs = enumerate(itertools.zip_longest(shown, addresses), start=1)
            yield Line(
                number, [_linked(one, links.get((number, at), to)) for at, (one, to) in pairs]
            )


def _rows(sheet: Any) -> Any:
    # Some programs write wrong dimensions, and openpyxl would stop where they say.
    sheet.reset_dimensions()
    return iter(sheet.iter_rows())


def _linked(shown: Any, address: str | None) -> Any:
    """Return the value of a cell that may have a link."""
    # A URL that is written out wins, since Excel keeps the old link when a cell is typed over.
    if address is None or (is_url(shown) and not shown.endswith(("…", "..."))):
        return shown
    if address and not is_url(address):  # It leads to a file, a mailbox or another sheet.
        return shown
    return Link("" if shown is None else shown, address.strip() or _UNKNOWN_ADDRESS)


def _as_shown(cell: Any) -> Any:
    """Return a cell's value with the leading zeros that its format shows."""
    # Excel keeps the key 00123 as the number 123, with a format of five zeros.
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
