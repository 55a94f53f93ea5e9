"""Tells the types of a list's columns, joins them, and converts a value to one.

A type is a scalar's name as Hugging Face spells it, a list with the type of its items, or a dict
with the types of its fields. Any value can be a `string`, so any two types have one in common.
"""

import math
import re
from datetime import date, datetime
from functools import reduce
from typing import Any

from pydantic_core import to_json

ColumnType = Any

NULL, TEXT = "null", "string"
DATE, TIME, UTC_TIME = "date32", "timestamp[us]", "timestamp[us, tz=UTC]"
# An int64 that a float64 would round, so that it is never joined with one.
LARGE_INT = "large int64"

_EXACT_IN_A_FLOAT, _DIGITS_IN_A_FLOAT = 2**53, 15
_RANGES = {
    **{f"int{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32)},
    **{f"uint{bits}": range(2**bits) for bits in (8, 16, 32, 64)},
    "int64": range(-_EXACT_IN_A_FLOAT, _EXACT_IN_A_FLOAT + 1),
    LARGE_INT: range(-(2**63), 2**63),
}
_SMALL_INTS = _RANGES.keys() - {"uint64", LARGE_INT}
_FLOATS = {"float32", "float64"}
# An object with more fields than this is a table of its own, such as one that is keyed by ids.
_MOST_FIELDS = 100

# A leading zero or a plus sign belongs to a code, and so does the letter in `12E34`.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_FRACTION = re.compile(
    r"-?(0|[1-9][0-9]{0,15})(\.[0-9]{1,24}([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{2})"
)
_BOOLEANS = {spell(str(one)): one for one in (True, False) for spell in (str, str.lower, str.upper)}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?([-+]\d\d:\d\d|Z)?")


def type_of(value: Any) -> ColumnType:
    """Return the type of a JSON value."""
    match value:
        case str():
            return TEXT
        case None:
            return NULL
        case bool():
            return "bool"
        case int():
            return next((kind for kind in ("int64", LARGE_INT) if value in _RANGES[kind]), TEXT)
        case float():
            return "float64"
        case list():
            return [reduce(joined, map(type_of, value), NULL)]
    return _struct({name: type_of(field) for name, field in value.items()})


def type_in_text(text: str) -> ColumnType:
    """Return the type that a CSV's cell plainly has. Whatever could be a code is text."""
    if not text:
        return NULL
    if _INTEGER.fullmatch(text):
        return "int64" if len(text) <= _DIGITS_IN_A_FLOAT else type_of(int(text))
    if _FRACTION.fullmatch(text):
        return "float64"
    return "bool" if text in _BOOLEANS else TEXT


def joined(one: ColumnType, other: ColumnType) -> ColumnType:
    """Return the narrowest type that holds the values of two others."""
    if one == other or other == NULL:
        return one
    if one == NULL:
        return other
    if isinstance(one, list) and isinstance(other, list):
        return [joined(one[0], other[0])]
    if isinstance(one, dict) and isinstance(other, dict):
        return _struct(joined_columns(one, other))
    both = {kind if isinstance(kind, str) else TEXT for kind in (one, other)}
    for wider, kinds in (("int64", ()), (LARGE_INT, [LARGE_INT]), ("float64", _FLOATS)):
        if both <= {*_SMALL_INTS, *kinds}:
            return wider
    return TEXT


def joined_columns(*tables: dict[str, ColumnType]) -> dict[str, ColumnType]:
    """Return the columns of several tables, each with a type that holds it in all of them."""
    types: dict[str, ColumnType] = {}
    for table in tables:
        for name, kind in table.items():
            types[name] = joined(types.get(name, NULL), kind)
    return types


def storable(kind: ColumnType) -> ColumnType:
    """Return a type with text wherever no value has told one, as Parquet's readers need."""
    if isinstance(kind, list):
        return [storable(kind[0])]
    if isinstance(kind, dict):
        return {name: storable(kind[name]) for name in sorted(kind)} or TEXT
    return TEXT if kind == NULL else kind


def as_type(value: Any, kind: ColumnType) -> Any:
    """Return a JSON value, or a CSV's cell, in a type. Raises ValueError if it does not fit."""
    if value is None:
        return None
    if kind == TEXT:
        return value if isinstance(value, str) else to_json(value).decode()
    if isinstance(kind, list) and isinstance(value, list):
        return [as_type(item, kind[0]) for item in value]
    if isinstance(kind, dict) and isinstance(value, dict) and value.keys() <= kind.keys():
        return {name: as_type(field, kind[name]) for name, field in value.items()}
    if isinstance(kind, str) and kind != NULL:
        return _as_scalar(value, kind)
    raise ValueError(kind)


def as_time(text: str, kind: str) -> date:
    """Return the date or time that JSON holds as text. Raises ValueError if it is none."""
    if kind == DATE and _DATE.fullmatch(text):
        return date.fromisoformat(text)
    if (parts := _TIME.fullmatch(text)) and kind == (UTC_TIME if parts[2] else TIME):
        return datetime.fromisoformat(text)
    raise ValueError(kind)


def _as_scalar(value: Any, kind: str) -> Any:
    if isinstance(value, str):
        if not value:
            return None
        if kind in (DATE, TIME, UTC_TIME):
            as_time(value, kind)
            return value
        value = _value_in_text(value)
    if type(value) is bool and kind == "bool":
        return value
    if type(value) is int and value in _RANGES.get(kind, ()):
        return value
    is_exact = type(value) is float or (type(value) is int and value in _RANGES["int64"])
    if is_exact and kind in _FLOATS and math.isfinite(value):
        return float(value)
    raise ValueError(kind)


def _value_in_text(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FRACTION.fullmatch(text) else _BOOLEANS.get(text)


def _struct(fields: dict[str, ColumnType]) -> ColumnType:
    return fields if len(fields) <= _MOST_FIELDS else TEXT
