"""Tells the types of a list's columns, as its rows go by."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from picspider.contract.column_types import NULL, TEXT, ColumnType, joined, type_in_text, type_of
from picspider.contract.datasets import MOST_COLUMNS
from picspider.contract.secrets import is_secret_column
from picspider.lists.cells import plain
from picspider.lists.rows import Row

_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


def type_among_semicolons(cell: str) -> ColumnType:
    """Return a cell's type in a file from a country where `1.200` may be over a thousand."""
    return TEXT if _THOUSANDS.fullmatch(cell) else type_in_text(cell)


def _type_of_value(cell: Any) -> ColumnType:
    return type_of(plain(cell))


class ColumnWatch:
    """Keeps, for each column, a type that holds its values in all of a list's files so far."""

    def __init__(self) -> None:
        self._types: dict[str, ColumnType] = {}

    @property
    def types(self) -> dict[str, ColumnType]:
        """Return the types, without the columns that samples never have."""
        # A copy first, since another thread may be reading the list.
        found = self._types.copy().items()
        return {name: kind for name, kind in found if not is_secret_column(name, kind)}

    def note(self, types: Mapping[str, ColumnType]) -> None:
        """Take in the types that a file states."""
        for name, kind in types.items():
            if name in self._types or len(self._types) < MOST_COLUMNS:
                self._types[name] = joined(self._types.get(name, NULL), kind)

    def passing(
        self, rows: Iterator[Row], type_in: Callable[[Any], ColumnType] = _type_of_value
    ) -> Iterator[Row]:
        """Yield a file's rows, and note the types that a function finds in their cells."""
        types = self._types
        for row in rows:
            for name, cell in () if row.problem else row.cells.items():
                if (known := types.get(name)) != TEXT and (kind := type_in(cell)) != known:
                    self.note({name: kind})
            yield row
