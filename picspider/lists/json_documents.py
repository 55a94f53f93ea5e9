"""Reads one JSON object that has its rows in an array, as COCO's do, or in parallel arrays."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import ijson

from picspider.lists.cells import urls_in
from picspider.lists.json_rows import as_row, broken, parsed
from picspider.lists.rows import SAMPLE_ROWS, ListError, ListOptions, Row, folded, is_url
from picspider.lists.tables import names_urls

Event = tuple[str, Any]

_CHUNK = 64 * 1024
_DEPTHS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_NAMES_PICTURES = re.compile(r"im(a)?g|photo|pic", re.I)
# In a table of one row these could as well be a row's own columns.
_TASK_FIELDS = {"key", "bucket"}


@dataclass
class _Array:
    length: int = 0
    has_objects: bool = False
    has_urls: bool = False
    has_column: bool = False  # the one that a flag names


def is_document(start: str, options: ListOptions, *, is_all: bool) -> bool:
    """Return whether JSON is one document with rows inside, and not a series of rows.

    `start` is at least the first line, or as long as a row may be.
    """
    try:
        first, end = json.JSONDecoder().raw_decode(start := start.lstrip())
    except (ValueError, RecursionError):
        return not (is_all or re.search(r"\n\{", start))
    if start[end:].strip() or _TASK_FIELDS & set(map(folded, first)):
        return False
    for name, value in first.items():
        is_wanted = folded(name) == options.url_column
        if (is_wanted and not isinstance(value, list)) or (names_urls(name) and is_url(value)):
            return False
    arrays = [value for value in first.values() if isinstance(value, list)]
    return bool(arrays and (options.url_template or "://" in json.dumps(arrays)))


def rows_within(chunks: Iterable[str], copy: BinaryIO, options: ListOptions) -> Iterator[Row]:
    """Yield the rows inside a JSON document. It is read twice, by way of the empty file `copy`."""

    def copied() -> Iterator[bytes]:
        for chunk in chunks:
            copy.write(data := chunk.encode())
            yield data
        copy.flush()

    try:
        arrays = _find_arrays(parsed(copied(), ijson.basic_parse_coro), options)
    except ijson.JSONError as error:
        raise broken("", error) from None
    name = _choose(arrays, options)
    if arrays[name].has_objects:
        for number, value in enumerate(_items(copy, name), start=1):
            yield as_row(number, value)
        return
    names = [one for one in arrays if arrays[one].length == arrays[name].length]
    uneven = [one for one in arrays if arrays[one].length and one not in names]
    if uneven and not options.sheet:
        raise ListError(
            f"{name!r} has {arrays[name].length:,} items but {uneven[0]!r} has "
            f"{arrays[uneven[0]].length:,}. To leave out the uneven, pass --sheet {name!r}."
        )
    for number, values in enumerate(zip(*(_items(copy, one) for one in names), strict=True), 1):
        yield Row(number, dict(zip(names, values, strict=True)))


def _find_arrays(events: Iterator[Event], options: ListOptions) -> dict[str, _Array]:
    arrays: dict[str, _Array] = {}
    depth, name, array = 0, "", None
    for kind, value in events:
        if depth == 1:
            name = value if kind == "map_key" else name
            array = arrays.setdefault(name, _Array()) if kind == "start_array" else None
            if array:
                array.has_column = folded(name) == options.url_column
        elif array and depth == 2 and kind != "end_array":
            array.length += 1
            array.has_objects |= kind == "start_map"
        if array and array.length <= SAMPLE_ROWS:
            array.has_urls |= kind == "string" and bool(urls_in(value))
            array.has_column |= kind == "map_key" and folded(value) == options.url_column
        depth += _DEPTHS.get(kind, 0)
    return arrays


def _choose(arrays: dict[str, _Array], options: ListOptions) -> str:
    is_named = bool(options.url_template or "url" in options.named)
    found = [name for name, one in arrays.items() if (one.has_column if is_named else one.has_urls)]
    if options.sheet:
        found = [name for name in arrays if folded(name) == folded(options.sheet)]
    # COCO's `licenses` have URLs too.
    found = list(filter(_NAMES_PICTURES.search, found)) or found
    tables = {name if arrays[name].has_objects else arrays[name].length for name in found}
    if len(tables) == 1:
        return found[0]
    names = ", ".join(map(repr, list(found or arrays)[:20])) or "none"
    raise ListError(
        f"It is one JSON object, and {'several' if found else 'none'} of its arrays could be the "
        f"rows ({names}); choose one with --sheet."
    )


def _items(copy: BinaryIO, wanted: str) -> Iterator[Any]:
    def chunks() -> Iterator[bytes]:
        position = 0
        while chunk := os.pread(copy.fileno(), _CHUNK, position):
            position += len(chunk)
            yield chunk

    depth, name, builder = 0, None, ijson.ObjectBuilder()
    for kind, value in parsed(chunks(), ijson.basic_parse_coro):
        if depth == 1 and kind == "map_key":
            name = value
        before, depth = depth, depth + _DEPTHS.get(kind, 0)
        if name != wanted or before < 2:
            continue
        if depth < 2:
            return
        builder.event(kind, value)
        if depth == 2:
            yield builder.value
            builder = ijson.ObjectBuilder()
