"""JSON arrays and JSON Lines."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import ijson
from pydantic_core import from_json

from picspider.lists.rows import ListError, Row
from picspider.lists.text import TOO_LONG, NumberedLine


def line_rows(lines: Iterable[NumberedLine]) -> Iterator[Row]:
    for number, text in lines:
        if text is None:
            yield Row(number, {}, TOO_LONG)
        elif text.strip():
            try:
                yield _row(number, from_json(text))
            except ValueError as error:
                yield Row(number, {}, f"It is not JSON ({error}).")


def document_rows(chunks: Iterable[str], *, in_array: bool) -> Iterator[Row]:
    """An array's items, or objects one after another that take several lines each."""
    values = ijson.sendable_list()
    parser = ijson.items_coro(values, "item" if in_array else "", multiple_values=True)
    numbers = itertools.count(1)
    try:
        for chunk in itertools.chain(chunks, [None]):
            if chunk is None:
                parser.close()
            else:
                parser.send(chunk.encode())
            yield from (_row(next(numbers), value) for value in values)
            values.clear()
    except ijson.JSONError as error:
        yield from (_row(next(numbers), value) for value in values)
        cause = str(error).partition("\n")[0].rstrip(".")
        hint = " JSON has no NaN; write null instead." if "NaN" in str(error) else ""
        raise ListError(f"The JSON is broken at item {next(numbers)} ({cause}).{hint}") from None


def _row(number: int, value: Any) -> Row:
    if isinstance(value, str):
        return Row(number, {"url": value})
    if isinstance(value, dict):
        return Row(number, value)
    return Row(number, {}, "It is neither a JSON object nor a URL.")
