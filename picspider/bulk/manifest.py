"""Writes the files that a run leaves for its user: the manifest, the failures and the changes."""

import csv
import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from picspider.bulk.account import FailedRow
from picspider.bulk.list_rows import RESULT_COLUMNS, manifest_names
from picspider.contract.secrets import is_secret_column, masked
from picspider.lists.entries import URL_COLUMN
from picspider.lists.given_back import LAYOUT_COLUMN, RowLayout
from picspider.lists.rows import FORMULA_STARTS, OWN_PREFIX, REASON_COLUMN
from picspider.lists.secret_cells import RowEncrypter
from picspider.lists.spreadsheets import CSV_ENCODING, as_cell, csv_line
from picspider.storage.tables import Tables, quoted

SUFFIXES = (".csv", ".jsonl")

_FAILURE_COLUMNS = (
    f"{OWN_PREFIX}row",
    REASON_COLUMN,
    f"{OWN_PREFIX}detail",
    URL_COLUMN,
    LAYOUT_COLUMN,
)
_ROWS_IN_A_STRETCH, _COPIED_AT_ONCE = 200_000, 1024 * 1024
_TEXTS = ("detail", "file", "record")
# `as_cell` in SQL: for text, and for a value in JSON.
_MACROS = f"""
    CREATE OR REPLACE MACRO guarded(text) AS
        nullif(if(text[1] IN ({", ".join(map(quoted, FORMULA_STARTS))}), '''' || text, text), '');
    CREATE OR REPLACE MACRO as_cell(value) AS CASE
        WHEN (value::VARCHAR)[1] = '"' THEN guarded(value ->> '$')
        WHEN value::VARCHAR = 'true' THEN 'True'
        WHEN value::VARCHAR = 'false' THEN 'False'
        ELSE nullif(value::VARCHAR, 'null')
    END;
"""


def write_manifest(
    path: Path, tables: Tables, column_names: Iterable[str], *, store: str, results: str
) -> None:
    """Write a row for each of `account`. Paths start with `store` and `results`."""
    own = dict.fromkeys(RESULT_COLUMNS, "") | {"file": f"{store}/", "record": f"{results}/"}
    fields = {name: f"{quoted(start)} || {name}" if start else name for name, start in own.items()}
    if path.suffix == ".jsonl":
        outcome = ", ".join(f"{name} := {value}" for name, value in fields.items())
        line = f"""concat(
            '{{"row":', number, ',', shown[2:-2], if(shown = '{{}}', '', ','),
            (to_json(struct_pack({outcome}))::VARCHAR)[2:]
        )"""
        options = "QUOTE '', ESCAPE '', DELIMITER '\x01'"
        return _copy(tables, _in_stretches(tables, f"SELECT {line} FROM account"), path, options)
    names = [
        name for name in manifest_names(column_names).values() if not is_secret_column(name, "")
    ]
    pointers = ", ".join(quoted("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    cells = [f"as_cell(cells[{place}])" for place in range(1, len(names) + 1)]
    cells += [
        f"guarded(({value})::VARCHAR)" if name in _TEXTS else value
        for name, value in fields.items()
    ]
    query = f"""
        SELECT number, {", ".join(cells)}
        FROM (SELECT *, json_extract(shown, [{pointers}]::VARCHAR[]) AS cells FROM account)
    """
    return _copy_as_csv(
        tables, _in_stretches(tables, query), path, ["row", *names, *RESULT_COLUMNS]
    )


def write_changes(path: Path, tables: Tables) -> None:
    """Write a row for each of `changed`."""
    names = ["change", "key", "url", "file", "bucket"]
    cells = ", ".join(f"guarded({name})" for name in names)
    _copy_as_csv(tables, [f"SELECT {cells} FROM changed ORDER BY change, file"], path, names)


def write_failures(
    path: Path,
    rows: Iterable[FailedRow],
    column_names: Iterable[str],
    layout: RowLayout,
    encrypter: RowEncrypter,
) -> None:
    """Write each row with a failure, once and whole, so that the file is a list again."""
    shared = layout.model_dump(exclude_defaults=True)

    def fields_of(failures: list[FailedRow]) -> Mapping[str, Any]:
        notes = (
            [one.kind for one in failures],
            [one.detail for one in failures],
            [one.columns.get(URL_COLUMN, "") for one in failures],
        )
        columns = failures[0].columns
        own = {name: value for name, value in columns.items() if not name.startswith(OWN_PREFIX)}
        of_row = {
            "typed": [name for name, value in columns.items() if not isinstance(value, str)],
            "replaces": [one.replaces for one in failures if one.replaces],
            "secrets": encrypter.secrets_of(own),
        }
        added = (
            failures[0].number,
            *(" | ".join(dict.fromkeys(texts)) for texts in notes),
            columns.get(LAYOUT_COLUMN)
            or shared | {name: one for name, one in of_row.items() if one},
        )
        fields = columns | dict(zip(_FAILURE_COLUMNS, added, strict=True))
        return dict(masked(fields)) | {LAYOUT_COLUMN: fields[LAYOUT_COLUMN]}

    names = [*(name for name in column_names if name not in _FAILURE_COLUMNS), *_FAILURE_COLUMNS]
    names = [name for name in names if not is_secret_column(name, "")]
    with (
        _replacing(path) as unfinished,
        unfinished.open("w", encoding=CSV_ENCODING, newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_cell, names))
        for _, failures in itertools.groupby(rows, attrgetter("place")):
            writer.writerow(map(as_cell, map(fields_of(list(failures)).get, names)))


def _in_stretches(tables: Tables, query: str) -> Iterator[str]:
    """Yield a query on `account` for each stretch of the list, so that none needs much memory."""
    for start in range(0, (tables.value("SELECT max(n) FROM rows") or 0) + 1, _ROWS_IN_A_STRETCH):
        yield f"{query} WHERE n BETWEEN {start} AND {start + _ROWS_IN_A_STRETCH - 1} ORDER BY n"


def _copy_as_csv(tables: Tables, queries: Iterable[str], path: Path, names: list[str]) -> None:
    tables.run(_MACROS)
    _copy(
        tables=tables,
        queries=queries,
        path=path,
        options="NEW_LINE '\r\n'",
        start=csv_line(names, is_first=True),
    )


def _copy(
    tables: Tables, queries: Iterable[str], path: Path, options: str, start: bytes = b""
) -> None:
    """Write the rows of some queries, one after another. DuckDB can't append to a file."""
    options = f"FORMAT csv, HEADER false, USE_TMP_FILE false, {options}"
    with _replacing(path) as unfinished, unfinished.open("wb") as file:
        file.write(start)
        for query in queries:
            tables.run(f"COPY ({query}) TO {quoted(tables.scratch_file)} ({options})")
            with tables.scratch_file.open("rb") as piece:
                shutil.copyfileobj(piece, file, _COPIED_AT_ONCE)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    unfinished = path.absolute().with_name(f".{path.name}.part")
    try:
        yield unfinished
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
