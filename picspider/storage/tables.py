"""Offers a scratch database for tables that may be far larger than memory."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import duckdb

_ROWS_AT_ONCE = 10_000


class DamagedFile(OSError):
    """A file that a query reads is not what it should be."""


class Tables:
    """Runs SQL in a DuckDB database that spills to a folder. A disk's failure raises OSError."""

    def __init__(self, folder: Path, *, megabytes: int = 400) -> None:
        self._folder = folder
        self.scratch_file = folder / "scratch"
        self._megabytes = megabytes
        self._connection: duckdb.DuckDBPyConnection | None = None

    def run(self, statements: str, **values: Any) -> None:
        """Run SQL. Only the last statement may have `$names` for the values."""
        with self._cursor() as cursor:
            cursor.execute(statements, values)

    def all(self, query: str, **values: Any) -> list[tuple[Any, ...]]:
        """Return the rows of a small result."""
        with self._cursor() as cursor:
            return cursor.execute(query, values).fetchall()

    def value(self, query: str, **values: Any) -> Any:
        """Return the first cell of a result, or None if it has no rows."""
        return next((row[0] for row in self.all(query, **values)), None)

    def groups(self, query: str, **values: Any) -> Iterator[list[tuple[Any, ...]]]:
        """Yield the rows of a result of any size, some at a time."""
        with self._cursor() as cursor:
            cursor.execute(query, values)
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield rows

    def rows(self, query: str, **values: Any) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of a result of any size."""
        for rows in self.groups(query, **values):
            yield from rows

    def run_with(self, statement: str, arrow_table: Any) -> None:
        """Run SQL in which an Arrow table is called `given`."""
        with self._cursor() as cursor:
            cursor.register("given", arrow_table)
            cursor.execute(statement)

    def fill(self, table: str, **columns: Sequence[str]) -> None:
        """Make or replace a table whose columns hold text."""
        self.run_with(f"CREATE OR REPLACE TABLE {table} AS FROM given", _as_text(columns))

    def append(self, table: str, **columns: Sequence[str]) -> None:
        """Add rows to a table whose columns hold text."""
        self.run_with(f"INSERT INTO {table} BY NAME FROM given", _as_text(columns))

    def close(self) -> None:
        """Close the database, if it was ever opened."""
        if self._connection:
            self._connection.close()

    @contextmanager
    def _cursor(self) -> Iterator["duckdb.DuckDBPyConnection"]:
        # Imported here, so that a first run sends its first requests without waiting for it.
        import duckdb

        self._connection = self._connection or duckdb.connect(
            config={
                "memory_limit": f"{self._megabytes}MB",
                "threads": 2,  # Each needs a share of that memory.
                "temp_directory": str(self._folder / "spilled"),
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
        )
        try:
            with self._connection.cursor() as cursor:
                cursor.execute("SET enable_progress_bar = false")
                yield cursor
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            if "No space left" in str(error) or "max_temp_directory_size" in str(error):
                raise OSError(errno.ENOSPC, "No space left on device", str(self._folder)) from None
            raise OSError(errno.EIO, str(error).partition("\n")[0], str(self._folder)) from None
        except duckdb.InvalidInputException as error:
            raise DamagedFile(errno.EIO, str(error).partition("\n")[0]) from None
        except RuntimeError as error:
            # DuckDB wraps what a signal's handler raises during a query.
            raise (error.__cause__ or error) from None


def _as_text(columns: dict[str, Sequence[str]]) -> Any:
    import pyarrow

    arrays = {name: pyarrow.array(cells, pyarrow.string()) for name, cells in columns.items()}
    return pyarrow.table(arrays)


def quoted(text: object) -> str:
    """Return text as an SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


def file_pattern(path: Path) -> str:
    """Return, as an SQL string, the pattern that matches one file and no other."""
    return quoted("".join(f"[{one}]" if one in "*?[" else one for one in str(path)))
