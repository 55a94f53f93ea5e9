"""Writes CSV that a spreadsheet opens as it is meant, and in which no cell can run."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from picspider.contract.records import encode
from picspider.lists.rows import FORMULA_STARTS

# Without the byte-order mark, Excel reads UTF-8 as the system's own code page.
CSV_ENCODING = "utf-8-sig"


def as_cell(value: Any) -> Any:
    """Return a value as a cell. Text that would be a formula gets an apostrophe before it."""
    if isinstance(value, dict | list):
        return encode(value).decode()
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    return value


def csv_line(values: Iterable[Any], *, is_first: bool = False) -> bytes:
    """Return one row of a CSV file."""
    line = io.StringIO()
    csv.writer(line).writerow(map(as_cell, values))
    return line.getvalue().encode(CSV_ENCODING if is_first else "utf-8")
