"""Tells what separates the columns of a text list, if anything does.

csv.Sniffer and CleverCSV both cut a bare list's URLs at their own commas, and miss real delimiters.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from picspider.lists.cells import PICTURE_ENDING, urls_in
from picspider.lists.rows import ListError, ListOptions, folded, is_url
from picspider.lists.tables import names_urls

_DELIMITERS = "\t,;|"
_DATA_URL = re.compile(r"data:[\w/.+-]+;base64,[\w+/=%]*", re.I)
_PICTURE_ENDING = re.compile(rf"{PICTURE_ENDING}\s*$", re.I)
_ID_AND_URL = re.compile(r"\s*(?!#|https?://)[^\s,;|]+ +https?://\S+\s*", re.I)


def find_delimiter(sample: Sequence[str], named_as: str, options: ListOptions) -> str | None:
    """Return a list's delimiter, or None if it has one column.

    `named_as` is the format that the file's name suggests.
    """
    if options.format == "txt" or len(options.columns) == 1:
        return None
    if options.format == "tsv":
        return "\t"
    # Every such URL holds a semicolon and a comma, which say nothing of the list.
    sample = [_DATA_URL.sub("http://data/a.png", line) for line in sample]
    tables = {
        delimiter: [
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in sample
        ]
        for delimiter in _DELIMITERS
    }
    scores = {delimiter: _score(table, options) for delimiter, table in tables.items()}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    has_header, regular_rows, _ = scores[best]
    if has_header:
        return best
    with_urls = sum("://" in line for line in sample)
    if any(folded(line).strip('"') == options.url_column for line in sample):
        return None
    if sum(bool(_ID_AND_URL.fullmatch(line)) for line in sample) * 2 > with_urls:
        return " "
    widths = {delimiter: table_width(sample, delimiter, options) for delimiter in _DELIMITERS}
    if any(widths.values()):
        return max(widths, key=lambda delimiter: widths[delimiter])
    if scores["\t"][1] * 2 > regular_rows:
        return "\t"
    if sample and best not in sample[0] and names_urls(sample[0]):
        return None
    if options.format or options.columns:
        return best
    if regular_rows * 2 <= with_urls:
        return None
    rows = [cells for cells in tables[best] if len(cells) > 1]
    has_header_or_key = not is_url(rows[0][0])
    return best if has_header_or_key or _is_table(rows, best, named_as) else None


def table_width(sample: Sequence[str], delimiter: str, options: ListOptions) -> int:
    """Return how many columns a delimiter makes of a table with a header, or 0 if it makes none."""
    try:
        header, *rows = csv.reader([f"{line}\n" for line in sample], delimiter=delimiter)
    except (csv.Error, ValueError):
        return 0
    is_header = any(map(names_urls, header)) and not any("://" in name for name in header)
    has_no_urls = options.url_template and options.columns
    # The sample may end inside the last row.
    is_regular = all(
        len(cells) == len(header) for cells in rows[:-1] or rows[:1] * (len(sample) < 3)
    )
    return len(header) if len(header) > 1 and is_regular and (is_header or has_no_urls) else 0


def _score(table: list[list[str]], options: ListOptions) -> tuple[bool, int, int]:
    """Return how well a delimiter has split a list, as a value to compare."""
    # Best is a header that names the URLs, then most rows of one width, then the shortest URLs.
    rows = [cells for cells in table if len(cells) > 1]
    widths = Counter(len(cells) for cells in rows if any(map(urls_in, cells)))
    length = sum(len(cell) for cells in table for cell in cells if is_url(cell))
    has_header = any(options.url_column in map(folded, cells) for cells in rows)
    return has_header, max(widths.values(), default=0), -length


def _is_table(rows: list[list[str]], delimiter: str, named_as: str) -> bool:
    """Return whether rows with no header and the URL first are a table, and not whole URLs."""
    lines = [delimiter.join(cells) for cells in rows]
    url_ends_early = all(_PICTURE_ENDING.search(cells[0]) for cells in rows if is_url(cells[0]))
    url_ends_late = all(_PICTURE_ENDING.search(line) and " " not in line for line in lines)
    if named_as == "csv" and (url_ends_early or not url_ends_late):
        return True
    if named_as != "csv" and not url_ends_early:
        return False
    raise ListError(
        f"The list has no header, and the {delimiter!r} in {lines[0][:100]!r} could be part of the "
        "URL or the start of another column. Pass --format txt or --format csv."
    )
