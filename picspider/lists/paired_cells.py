"""Pairs a row's pictures with cells that hold a value for each, such as a list of captions."""

import re
from collections.abc import Sequence
from typing import Any

from picspider.contract.messages import Fields
from picspider.lists.cells import items_in, plain, urls_in
from picspider.lists.rows import Row, folded

_DESCRIBES_ONE_PICTURE = re.compile(
    r"(.*[\s_.-])?(caption|text|alt|key|sha256|md5|width|height)s?([\s_.-].*)?"
)
# Lists of tags match a row's pictures in number now and then, but not row after row.
_ROWS_THAT_PROVE_A_PAIRING = 3


def paired_columns(sample: Sequence[Row], url_columns: Sequence[str]) -> list[str]:
    """Return the columns whose lists are always as long as their row's list of URLs."""
    lengths: dict[str, list[tuple[int, int]]] = {}
    for row in sample:
        places = [_places(cell) for name, cell in row.cells.items() if folded(name) in url_columns]
        if len(places) == 1 and places[0]:
            for name, cell in row.cells.items():
                if folded(name) not in url_columns and (items := items_in(plain(cell))):
                    lengths.setdefault(name, []).append((len(items), len(places[0])))
    return [
        name
        for name, pairs in lengths.items()
        if len(pairs) >= _ROWS_THAT_PROVE_A_PAIRING
        and all(own == of_urls for own, of_urls in pairs)
        and len(set(pairs)) > 1
    ]


def cells_by_picture(
    cells: Fields, url_column: str, paired: Sequence[str]
) -> list[tuple[str, Fields]]:
    """Return each URL of a cell with the values that are its alone, or nothing if it has none."""
    url_cell = cells[url_column]
    places, own = _places(url_cell), {}
    for name, cell in cells.items():
        is_named_so = _DESCRIBES_ONE_PICTURE.fullmatch(folded(name))
        if name != url_column and (is_named_so or name in paired):
            items = items_in(plain(cell))
            if not items and isinstance(cell, str) and "|" in cell and "|" in str(url_cell):
                items = [item.strip() for item in cell.split("|")]
            if items and len(items) == len(places):
                own[name] = items
    return [
        (url, {name: items[place] for name, items in own.items()})
        for place, urls in enumerate(places if own else ())
        for url in urls
    ]


def _places(cell: Any) -> list[list[str]]:
    """Return the URLs at each place of a cell. A null in a list keeps its place."""
    if items := items_in(cell):
        return [urls_in(item) or [item] * bool(isinstance(item, str) and item) for item in items]
    return [[url] for url in urls_in(cell)]
