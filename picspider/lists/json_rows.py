"""Reads a list that is a JSON array or JSON Lines."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import ijson
from pydantic_core import from_json

from picspider.lists.rows import ListError, Row
from picspider.lists.text import TOO_LONG, NumberedLine

_LARGEST_VALUE_BYTES = 8 * 1024 * 1024


def line_rows(lines: Iterable[NumberedLine]) -> Iterator[Row]:
    """Yield a row for each line of JSON Lines. One that can't be read says why."""
    for number, text in lines:
        if text is None:
            yield Row(number, {}, TOO_LONG)
        elif text.strip():
            try:
                yield as_row(number, from_json(text))
            except ValueError as error:
                yield Row(number, {}, f"It is not JSON ({error}).")


def document_rows(chunks: Iterable[str], *, in_array: bool) -> Iterator[Row]:
    """Yield as rows an array's items, or objects in a series that take several lines each."""
    make_parser = partial(ijson.items_coro, prefix="item" if in_array else "", multiple_values=True)
    number = 0
    try:
        for number, value in enumerate(parsed((one.encode() for one in chunks), make_parser), 1):
            yield as_row(number, value)
    except ijson.JSONError as error:
        raise broken(f" at item {number + 1}", error) from None


def parsed(chunks: Iterable[bytes], make_parser: Callable[[list[Any]], Any]) -> Iterator[Any]:
    """Yield the values that one of ijson's parsers makes of the chunks, each held whole."""
    values, held = ijson.sendable_list(), 0
    parser = make_parser(values)
    try:
        for chunk in chunks:
            parser.send(chunk)
            held = 0 if values else held + len(chunk)
            if held > _LARGEST_VALUE_BYTES:
                raise ListError("It holds a JSON value of over 8 MiB, where a row may have 1 MiB.")
            yield from values
            values.clear()
        parser.close()
    except ijson.JSONError:
        yield from values
        raise
    yield from values


def broken(where: str, error: Exception) -> ListError:
    """Return the error for a JSON list that can't be read any further."""
    cause = str(error).partition("\n")[0].rstrip(".")
    hint = " JSON has no NaN; write null instead." if "NaN" in str(error) else ""
    return ListError(f"The JSON is broken{where} ({cause}).{hint}")


def as_row(number: int, value: Any) -> Row:
    """Return the row that a JSON object or a bare URL stands for."""
    if isinstance(value, str):
        return Row(number, {"url": value})
    if isinstance(value, dict):
        return Row(number, value)
    return Row(number, {}, "It is neither a JSON object nor a URL.")
