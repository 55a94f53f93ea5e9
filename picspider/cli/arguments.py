"""Turns a Python caller's arguments into what the command takes: rows, and flags as words."""

import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from picspider.config import ConfigError
from picspider.lists.cells import is_text

_PAIR_SIGNS = {"header": ": ", "setting": "="}


def with_transform_in(folder: Path, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags with a transform that is a function put in a file, for the workers."""
    if not callable(transform := flags.get("transform")):
        return flags
    (folder / "transform").write_bytes(_pickled(transform))
    return flags | {"transform": _name_of(transform), "pickled_transform": folder / "transform"}


def _name_of(function: Any) -> str:
    """Return the name that a dataset knows a transform by."""
    function = function.func if isinstance(function, partial) else function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__ or '__main__'}:{named.__qualname__}"


def _pickled(function: Any) -> bytes:
    """Return a function as imaging/editing.py loads it, with the folders of what it imports."""
    import cloudpickle  # The standard library can't pickle what a notebook defines.

    try:
        return pickle.dumps(
            ([str(Path(one).absolute()) for one in sys.path], cloudpickle.dumps(function))
        )
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(
            f"The transform can't be sent to the workers ({error}). Have it open what it needs "
            "when it is first called."
        ) from None


def without_bytes(value: Any) -> Any:
    """Leave out the cells that hold bytes, as the reader of Parquet leaves out such columns."""
    if not isinstance(value, dict):
        return value
    return {
        name: without_bytes(cell)
        for name, cell in value.items()
        if name == "key" or not isinstance(cell, bytes) or is_text(cell)
    }


def rows_of(rows: Any) -> Iterable[Any]:
    """Return the rows of a data frame, a table or any other iterable."""
    # Iterating over a data frame would give its columns.
    # Asked of the class, since pandas makes an attribute of each column.
    kind = type(rows)
    if hasattr(kind, "collect"):  # A lazy frame.
        return rows_of(rows.collect())
    for method in ("to_pylist", "to_dicts"):  # pyarrow's and polars's
        if hasattr(kind, method):
            return list(getattr(rows, method)())
    if hasattr(kind, "columns") and hasattr(kind, "reset_index"):  # pandas's
        # An index with a name was a column, such as `key`, and `to_dict` would leave it out.
        levels = [name for name in rows.index.names if name and name not in rows.columns]
        return list((rows.reset_index(levels) if levels else rows).to_dict("records"))
    if isinstance(rows, Mapping):
        return _rows_of_columns(rows)
    return map(_as_row, rows)


def _rows_of_columns(columns: Mapping[Any, Any]) -> Iterator[dict[Any, Any]]:
    if any(isinstance(one, str) or not isinstance(one, Iterable) for one in columns.values()):
        raise ConfigError("A dict is read as columns, each a list. Put a single row in a list.")
    try:
        for row in zip(*columns.values(), strict=True):
            yield dict(zip(columns, row, strict=True))
    except ValueError:
        raise ConfigError("The dict's columns differ in length.") from None


def _as_row(row: Any) -> Any:
    if isinstance(row, os.PathLike):
        raise ConfigError("To download several files, give their folder or a glob.")
    if hasattr(row, "_asdict"):  # A named tuple, as `itertuples` gives.
        return row._asdict()
    return dict(row) if hasattr(row, "keys") else row


def as_arguments(flags: Mapping[str, Any]) -> Iterator[str]:
    """Yield the command-line arguments that stand for a function's keyword arguments."""
    values: list[Any]
    for name, given in flags.items():
        flag = "--set" if name == "setting" else f"--{name.replace('_', '-')}"
        if isinstance(given, Mapping):
            values = [f"{key}{_PAIR_SIGNS.get(name, '=')}{given[key]}" for key in given]
        elif isinstance(given, list | tuple):
            values = [",".join(given)] if name == "columns" else list(given)
        else:
            values = [] if given is None or given is False else [given]
        yield from (flag if value is True else f"{flag}={value}" for value in values)
