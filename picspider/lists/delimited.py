"""Reads a list that is plain text, CSV or TSV."""

import csv
import itertools
import re
import statistics
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from picspider.contract.column_types import type_in_text
from picspider.contract.messages import MAX_TASK_BYTES
from picspider.lists.cells import urls_in
from picspider.lists.column_watch import ColumnWatch, type_among_semicolons
from picspider.lists.delimiters import find_delimiter, table_width
from picspider.lists.rows import SAMPLE_ROWS, ListError, ListOptions, Row, is_url
from picspider.lists.tables import Line, table_rows
from picspider.lists.text import TOO_LONG, NumberedLine

# A quoted cell may run over this many lines, or over the second number if none looks like a row.
_DOUBTFUL_CELL_LINES, _LONGEST_CELL_LINES = 200, 10_000
_RUNS_ON = (
    "Its quoted cell runs on to line {}, over what may be another row. If the quotes are right, "
    "pass --format csv; if not, remove the stray one."
)

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_TASK_BYTES))


def delimited_rows(
    lines: Iterator[NumberedLine], named_as: str, options: ListOptions, columns: ColumnWatch
) -> Iterator[Row]:
    """Yield the rows of CSV or its like, with the delimiter that its first lines show."""
    start = list(itertools.islice(lines, SAMPLE_ROWS))
    sample, lines = [text for _, text in start if text], itertools.chain(start, lines)
    delimiter = find_delimiter(sample, named_as, options)
    rows = table_rows(_cells_of(lines, delimiter, sample, options), options)
    return columns.passing(rows, type_among_semicolons if delimiter == ";" else type_in_text)


def _cells_of(
    lines: Iterator[NumberedLine], delimiter: str | None, sample: list[str], options: ListOptions
) -> Iterable[Line]:
    if not delimiter:
        return _whole(lines)
    if delimiter == " ":
        return _at_first_space(lines)
    if len(options.columns) > 1 and sample and delimiter not in "".join(sample):
        raise ListError("--columns names several, but no tab, comma, semicolon or | separates any.")
    width = len(options.columns) or table_width(sample, delimiter, options)
    width = width or _usual_width(sample, delimiter)
    return _Splitter(lines, delimiter, width, trust_quotes=options.format == "csv")


def _whole(lines: Iterator[NumberedLine]) -> Iterator[Line]:
    for number, text in lines:
        if text is None:
            yield Line(number, [], TOO_LONG)
        elif not (text := text.strip()).startswith("#"):
            # A spreadsheet puts quotes around a URL that holds a comma.
            quoted = len(text) > 1 and text[0] == text[-1] == '"'
            if quoted:
                text = text[1:-1].replace('""', '"')
            elif text.count('"') == 1 and is_url(text.strip('"')):  # A cell of several lines.
                text = text.strip('"')
            yield Line(number, [text])


def _at_first_space(lines: Iterator[NumberedLine]) -> Iterator[Line]:
    for number, cells, problem in _whole(lines):
        yield Line(number, cells and cells[0].split(maxsplit=1), problem)


def _usual_width(sample: list[str], delimiter: str) -> int:
    whole_lines = (text for text in sample if text.count('"') % 2 == 0)
    widths = (len(next(csv.reader([text], delimiter=delimiter))) for text in whole_lines)
    return statistics.mode([width for width in widths if width > 1] or [2])


class _Splitter:
    """Splits lines with the csv module, but lets no stray quote swallow a row."""

    def __init__(
        self, lines: Iterator[NumberedLine], delimiter: str, width: int, *, trust_quotes: bool
    ) -> None:
        self._lines = lines
        self._delimiter = delimiter
        self._width = width
        self._trust_quotes = trust_quotes
        self._put_back: deque[NumberedLine] = deque()
        self._lines_inside_cells = 0  # which a spreadsheet does not count as rows
        self._space_after_quote = re.compile(f'" +(?={re.escape(delimiter)}|$)')

    def __iter__(self) -> Iterator[Line]:
        while line := self._next():
            number, text = line[0] - self._lines_inside_cells, line[1]
            if text is None:
                yield Line(number, [], TOO_LONG)
            else:
                quoted = self._read_quoted(number, text) if '"' in text else None
                yield quoted or Line(number, text.split(self._delimiter))

    def _next(self) -> NumberedLine | None:
        return self._put_back.popleft() if self._put_back else next(self._lines, None)

    def _read_quoted(self, number: int, first: str) -> Line | None:
        """Read a row whose quoted cell spans lines, or return None if the quotes are only text."""
        further: list[NumberedLine] = []
        rows, has_url = int(self._looks_like_row(first)), self._holds_url(first)

        def texts() -> Iterator[str]:
            nonlocal rows, has_url
            yield first
            while len(further) < (_DOUBTFUL_CELL_LINES if rows > 1 else _LONGEST_CELL_LINES) and (
                line := self._next()
            ):
                further.append(line)
                text = line[1] or ""
                rows, has_url = rows + self._looks_like_row(text), has_url or self._holds_url(text)
                # Most writers of TSV quote nothing, so there a row always wins over a quote.
                if line[1] is None or (rows > 1 and self._delimiter == "\t"):
                    return
                yield text

        tidied = (self._tidied(text) + "\n" for text in texts())
        with suppress(csv.Error):
            cells = next(
                csv.reader(tidied, delimiter=self._delimiter, skipinitialspace=True, strict=True)
            )
            if any(map(is_url, cells)) or not has_url or (not rows and len(cells) == self._width):
                is_clear = rows <= 1 or self._trust_quotes or all(map(_is_no_row, cells))
                self._lines_inside_cells += len(further)
                return Line(number, cells, "" if is_clear else _RUNS_ON.format(further[-1][0]))
        self._put_back.extendleft(reversed(further))
        return None

    def _tidied(self, text: str) -> str:
        # Only where it can't be inside a cell: after a quote that is not one of a doubled pair.
        return text if '""' in text else self._space_after_quote.sub('"', text)

    def _holds_url(self, text: str) -> bool:
        return any(is_url(cell.lstrip(' "')) for cell in text.split(self._delimiter))

    def _looks_like_row(self, text: str) -> bool:
        """Return whether a line could be a row of its own."""
        # Captions are full of commas, but seldom hold a tab.
        is_wide = text.count(self._delimiter) + 1 >= self._width
        return is_wide and (self._delimiter == "\t" or self._holds_url(text))


def _is_no_row(cell: str) -> bool:
    """Return whether a quoted cell surely holds no further row: it is one line, or only URLs."""
    urls = urls_in(cell)
    return "\n" not in cell or (
        len(urls) > cell.count("\n") and not re.search(r"[,;\s]", "".join(urls))
    )
