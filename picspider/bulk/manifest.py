"""The manifest, with a row for each picture of the list, and the rows that failed."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from picspider.bulk.ledger import AccountedRow
from picspider.bulk.outcomes import RowResult, failure_kind
from picspider.config import Config
from picspider.contract.records import encode
from picspider.contract.secrets import is_secret_column, masked
from picspider.lists.entries import FILE_COLUMN, URL_COLUMN
from picspider.lists.given_back import LAYOUT_COLUMN, RowLayout
from picspider.lists.rows import FORMULA_STARTS, OWN_PREFIX, REASON_COLUMN
from picspider.lists.secret_cells import RowEncrypter

SUFFIXES = (".csv", ".jsonl")

_RESULT_COLUMNS = ("status", *RowResult._fields)
_FAILURE_COLUMNS = (
    f"{OWN_PREFIX}row",
    REASON_COLUMN,
    f"{OWN_PREFIX}detail",
    URL_COLUMN,
    LAYOUT_COLUMN,
)


def write_manifest(
    path: Path, rows: Iterable[AccountedRow], column_names: Iterable[str], config: Config
) -> None:
    renamed = _renamed([name for name in column_names if name != LAYOUT_COLUMN])
    store, results = (_below_output(place, config) for place in (config.store, config.results))

    def fields_of(row: AccountedRow) -> dict[str, Any]:
        outcome = row.outcome._replace(
            file=row.outcome.file and f"{store}/{row.outcome.file}",
            record=row.outcome.record and f"{results}/{row.outcome.record}",
        )
        own = {renamed[name]: value for name, value in row.columns.items() if name in renamed}
        return dict(
            masked({"row": row.number, **own, "status": outcome.status, **outcome._asdict()})
        )

    if path.suffix == ".jsonl":
        with _replacing(path, "utf-8") as file:
            file.writelines(encode(fields_of(row)).decode() + "\n" for row in rows)
        return
    _write_csv(path, ["row", *renamed.values(), *_RESULT_COLUMNS], map(fields_of, rows))


def write_failures(
    path: Path,
    rows: Iterable[AccountedRow],
    column_names: Iterable[str],
    layout: RowLayout,
    encrypter: RowEncrypter,
) -> None:
    """Each row with a failure, once and whole, so that the file is a list again."""

    def fields_of(failures: list[AccountedRow]) -> dict[str, Any]:
        notes = (
            [failure_kind(one.outcome) for one in failures],
            [str(one.outcome.detail) for one in failures],
            [one.columns.get(URL_COLUMN, "") for one in failures],
        )
        number, columns = failures[0][:2]
        typed = [name for name, value in columns.items() if not isinstance(value, str)]
        own = {name: value for name, value in columns.items() if not name.startswith(OWN_PREFIX)}
        of_row = layout.model_copy(update={"typed": typed, "secrets": encrypter.secrets_of(own)})
        added = (
            number,
            *(" | ".join(dict.fromkeys(texts)) for texts in notes),
            columns.get(LAYOUT_COLUMN) or of_row.model_dump(exclude_defaults=True),
        )
        fields = columns | dict(zip(_FAILURE_COLUMNS, added, strict=True))
        return dict(masked(fields)) | {LAYOUT_COLUMN: fields[LAYOUT_COLUMN]}

    failed = (row for row in rows if row.outcome.reason)
    by_row = itertools.groupby(failed, lambda row: (row.number, row.columns.get(FILE_COLUMN)))
    names = [*(name for name in column_names if name not in _FAILURE_COLUMNS), *_FAILURE_COLUMNS]
    _write_csv(path, names, (fields_of(list(failures)) for _, failures in by_row))


def _write_csv(path: Path, names: list[str], rows: Iterable[dict[str, Any]]) -> None:
    names = [name for name in names if not is_secret_column(name, "")]
    # Without the byte-order mark, Excel reads UTF-8 as the system's own code page.
    with _replacing(path, "utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, names))
        writer.writerows(map(_as_cell, map(row.get, names)) for row in rows)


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
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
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
