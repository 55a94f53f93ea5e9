"""One row for each row of the list, in its order."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from picspider.bulk.ledger import AccountedRow
from picspider.bulk.outcomes import RowResult
from picspider.config import Config
from picspider.contract.records import encode

SUFFIXES = (".csv", ".jsonl")

_RESULT_COLUMNS = ("status", *RowResult._fields)
# A spreadsheet would run a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_manifest(
    path: Path, rows: Iterable[AccountedRow], column_names: Iterable[str], config: Config
) -> None:
    renamed = _renamed(list(column_names))
    store, results = (_below_output(place, config) for place in (config.store, config.results))

    def fields_of(row: AccountedRow) -> dict[str, Any]:
        outcome = row.outcome._replace(
            file=row.outcome.file and f"{store}/{row.outcome.file}",
            record=row.outcome.record and f"{results}/{row.outcome.record}",
        )
        own = {renamed[name]: value for name, value in row.columns.items()}
        return {"row": row.number, **own, "status": outcome.status, **outcome._asdict()}

    if path.suffix == ".jsonl":
        with _replacing(path, "utf-8") as file:
            file.writelines(encode(fields_of(row)).decode() + "\n" for row in rows)
        return
    # Without the byte-order mark, Excel reads UTF-8 as the system's own code page.
    with _replacing(path, "utf-8-sig") as file:
        names = ["row", *renamed.values(), *_RESULT_COLUMNS]
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, names))
        writer.writerows(map(_as_cell, map(fields_of(row).get, names)) for row in rows)


def _renamed(names: list[str]) -> dict[str, str]:
    """The list's own columns give way to the manifest's, and none is lost."""
    taken = {"row", *_RESULT_COLUMNS}
    renamed = {}
    for name in names:
        renamed[name] = name
        while renamed[name] in taken or (renamed[name] != name and renamed[name] in names):
            renamed[name] = f"input_{renamed[name]}"
    return renamed


def _below_output(location: str, config: Config) -> str:
    return location.removeprefix(f"{config.output}/")


def _as_cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return encode(value).decode()
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


@contextmanager
def _replacing(path: Path, encoding: str) -> Iterator[TextIO]:
    unfinished = path.with_name(f".{path.name}.part")
    try:
        with unfinished.open("w", encoding=encoding, newline="") as file:
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
