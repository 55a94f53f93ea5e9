"""Turns the lines of a table, text or spreadsheet, into rows with named cells."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from picspider.lists.cells import urls_in
from picspider.lists.rows import (
    REASON_COLUMN,
    SAMPLE_ROWS,
    ListError,
    ListOptions,
    Row,
    folded,
    is_url,
)

_NAMES_A_URL = re.compile(
    r"[^/.]*(url|uri|link|href|src|im(a)?g|photo|pic|address|attachment|链接|地址|网址|图)[^/.]*",
    re.IGNORECASE,
)
# A line with such a cell is a row whose URL is missing, though "no image" names a picture too.
_NO_HEADING = re.compile(
    r"\d+|(no|bad|broken|invalid|missing) .*|.* (missing|found)", re.IGNORECASE
)


class Line(NamedTuple):
    """Holds one line of a table, before its columns have names."""

    number: int
    cells: Sequence[Any]
    problem: str = ""


def table_rows(lines: Iterable[Line], options: ListOptions) -> Iterator[Row]:
    """Yield a table's lines as rows, with cells named by its header or by `--columns`."""
    filled = (line for line in map(_trimmed, lines) if line.cells or line.problem)
    sample = list(itertools.islice(filled, SAMPLE_ROWS))
    header_at = _find_header(sample, options)
    header = [] if header_at is None else sample[header_at].cells
    body = sample if header_at is None else sample[header_at + 1 :]
    widest = max((len(line.cells) for line in body), default=0)
    is_bare = widest == 1 and any(urls_in(cell) for line in body for cell in line.cells)
    given = (
        header
        if REASON_COLUMN in header
        else options.columns or header or (["url"] if is_bare else [])
    )
    names = _names(given, widest)
    # Past the last name, a cell is most likely the rest of one that was split by mistake.
    width = len(given) or len(names)
    # A table that starts in column B has a margin, not a column.
    unnamed = [name for name, cell in zip(names, given, strict=False) if cell == ""]
    names_in_header = list(map(folded, header))
    for number, cells, problem in itertools.chain(body, filled):
        # Files that were joined have the header again.
        if header and len(cells) == len(header) and all(map(_is_named, cells, names_in_header)):
            continue
        if len(cells) > width and not problem:
            problem = (
                f"It has {len(cells)} cells where the list has {width} columns; name every column, "
                "or put quotes around the cell that holds the delimiter."
            )
        padded = itertools.chain(cells, itertools.repeat(""))
        row = dict(zip(names[: max(width, len(cells))], padded, strict=False))
        for name in unnamed:
            if row[name] == "":
                del row[name]
        yield Row(number, row, problem)


def names_urls(name: str) -> bool:
    """Return whether a name could be that of a column of URLs, such as `image_link`."""
    return bool(_NAMES_A_URL.fullmatch(name)) and len(name.rstrip(" 0123456789").split()) < 3


def _is_named(cell: Any, folded_name: str) -> bool:
    return folded(cell) == folded_name


def _trimmed(line: Line) -> Line:
    cells = [
        cell.strip() if isinstance(cell, str) else "" if cell is None else cell
        for cell in line.cells
    ]
    while cells and cells[-1] == "":
        cells.pop()
    return Line(line.number, cells, line.problem)


def _find_header(sample: list[Line], options: ListOptions) -> int | None:
    """Return the header's place in the sample, if it has one. What stands above it is a title."""
    wanted = options.url_column
    if sample and REASON_COLUMN in sample[0].cells:
        return 0
    for end, line in enumerate(sample):
        named = [at for at in range(end) if wanted in map(folded, sample[at].cells)]
        urls = [column for column, cell in enumerate(line.cells) if is_url(cell)]
        urls = urls or [at for at, cell in enumerate(line.cells) if end and urls_in(cell)]
        # A title may give the address that the list came from.
        header_width = len(sample[named[-1]].cells) if named else 0
        header_follows = header_width < len(line.cells) and any(
            wanted in map(folded, later.cells) and len(later.cells) >= len(line.cells)
            for later in sample[end + 1 : end + 10]
        )
        if urls and not header_follows:
            return named[-1] if named else _header_above(sample, end, urls, options)
    named = [at for at, line in enumerate(sample) if wanted in map(folded, line.cells)]
    if named or options.columns or not sample:
        return named[0] if named else None
    # With no URL to go by, messages can at least show the columns by their names.
    first = sample[0].cells
    is_words = len(first) > 1 and all(isinstance(one, str) and not one.isdigit() for one in first)
    return 0 if is_words and (len(sample) > 1 or any(map(names_urls, first))) else None


def _header_above(
    sample: list[Line], end: int, urls: list[int], options: ListOptions
) -> int | None:
    """Return the place of a header above the first URL that calls its column something else."""
    for at in reversed(range(end)):
        tops = [cell for column, cell in enumerate(sample[at].cells) if column in urls]
        is_data = any(_NO_HEADING.fullmatch(str(cell)) for cell in sample[at].cells)
        # A caption may be "a photo of a cat", but not in a first line that is wide and full.
        is_full = at == 0 and len(sample[0].cells) > 3 and all(sample[0].cells)
        is_name = _NAMES_A_URL.fullmatch if is_full else names_urls
        if any(is_name(str(top)) for top in tops) and not is_data:
            return at
    wide = next((line for line in sample[:end] if len(line.cells) > max(urls[0], 1)), None)
    if wide and not options.columns:
        top = str(wide.cells[urls[0]])
        if top and not re.search(r"[/.:]", top):
            raise ListError(
                f"Row {wide.number} could be a header or a bad row. If it is the header, pass "
                f"--url-column {top!r}; if not, name the columns with --columns.",
                columns=_names(wide.cells, len(wide.cells)),
            )
    return None


def _names(given: Sequence[Any], width: int) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate([*given, *[""] * (width - len(given))], start=1):
        name = str(cell).replace("\ufeff", "").strip() or f"column{number}"
        if name in names and folded(name) in ("url", "key"):
            raise ListError(f"Two columns are called {name!r}; rename one of them.")
        # A second column of one name must not hide the first.
        names.append(f"{name}.{number}" if name in names else name)
    return names
