"""Text, CSV and TSV."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator

from picspider.contract.messages import MAX_TASK_BYTES
from picspider.lists.delimiters import find_delimiter
from picspider.lists.rows import SAMPLE_ROWS, ListOptions, Row, is_url
from picspider.lists.tables import Line, table_rows
from picspider.lists.text import TOO_LONG, NumberedLine

# A quoted cell may run over this many lines.
_LONGEST_CELL_LINES = 200

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_TASK_BYTES))


def delimited_rows(
    lines: Iterator[NumberedLine], named_as: str, options: ListOptions
) -> Iterator[Row]:
    start = list(itertools.islice(lines, SAMPLE_ROWS))
    delimiter = find_delimiter([text for _, text in start if text], named_as, options)
    lines = itertools.chain(start, lines)
    return table_rows(_Splitter(lines, delimiter) if delimiter else _whole(lines), options)


def _whole(lines: Iterator[NumberedLine]) -> Iterator[Line]:
    for number, text in lines:
        if text is None:
            yield Line(number, [], TOO_LONG)
        elif not (text := text.strip()).startswith("#"):
            # A spreadsheet puts quotes around a URL that holds a comma.
            quoted = len(text) > 1 and text[0] == text[-1] == '"'
            yield Line(number, [text[1:-1].replace('""', '"') if quoted else text])


class _Splitter:
    """The csv module does the quoting, but no stray quote is allowed to swallow a row."""

    def __init__(self, lines: Iterator[NumberedLine], delimiter: str) -> None:
        self._lines = lines
        self._delimiter = delimiter
        self._put_back: deque[NumberedLine] = deque()
        self._space_after_quote = re.compile(f'" +(?={re.escape(delimiter)}|$)')

    def __iter__(self) -> Iterator[Line]:
        while line := self._next():
            number, text = line
            if text is None:
                yield Line(number, [], TOO_LONG)
            else:
                quoted = self._read_quoted(text) if '"' in text else None
                yield Line(number, quoted or text.split(self._delimiter))

    def _next(self) -> NumberedLine | None:
        return self._put_back.popleft() if self._put_back else next(self._lines, None)

    def _read_quoted(self, first: str) -> list[str] | None:
        """None if the quotes are only text."""
        further: list[NumberedLine] = []

        def texts() -> Iterator[str]:
            yield first
            rows = int(self._holds_url(first))
            while len(further) < _LONGEST_CELL_LINES and (line := self._next()):
                further.append(line)
                rows += self._holds_url(line[1] or "")
                if line[1] is None or (rows > 1 and self._is_own_row(line[1])):
                    return
                yield line[1]

        tidied = (self._tidied(text) + "\n" for text in texts())
        try:
            cells = next(
                csv.reader(tidied, delimiter=self._delimiter, skipinitialspace=True, strict=True)
            )
            if any(map(is_url, cells)) or not (further or self._holds_url(first)):
                return cells
        except csv.Error:
            pass
        self._put_back.extendleft(reversed(further))
        return None

    def _tidied(self, text: str) -> str:
        # Only where it can't be inside a cell: after a quote that is not one of a doubled pair.
        return text if '""' in text else self._space_after_quote.sub('"', text)

    def _holds_url(self, text: str) -> bool:
        return any(is_url(cell.lstrip(' "')) for cell in text.split(self._delimiter))

    def _is_own_row(self, text: str) -> bool:
        """A caption may quote a URL on a line of its own, but not with more columns around it."""
        return self._delimiter in text and self._holds_url(text)
