"""A list as a Parquet file, `rows` in SQL, which is kept so that a rerun need not read it again."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_type_hints

import xxhash
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from picspider import __version__
from picspider.bulk.list_rows import ListRow, RowMaker
from picspider.contract.secrets import masked_text
from picspider.datasets.columns import ListColumns
from picspider.lists.credentials import credentials_in
from picspider.lists.entries import EntryMaker, ListEntry, in_batches
from picspider.lists.given_back import RowLayout
from picspider.lists.rows import folded
from picspider.lists.source import ListSource
from picspider.storage.tables import Tables, file_pattern

_ROWS_IN_A_GROUP, _BYTES_IN_A_GROUP = 20_000, 16 * 1024 * 1024


class ListFacts(BaseModel):
    """What is known of a list beside its rows."""

    fingerprint: str = ""  # of its files, and of the flags that it was read with
    sizes: list[int] = []
    column_names: list[str] = []
    columns: ListColumns = ListColumns()
    layout: RowLayout = RowLayout()
    notices: list[str] = []
    rows: int = 0  # in this run's share
    is_whole: bool = False
    ends_within_a_line: bool = False


class ListTable:
    """Reads a list into a file in `folder`. `kept` is where it stays, if it holds no secret."""

    def __init__(
        self,
        source: ListSource,
        maker: EntryMaker,
        entries: Iterator[ListEntry],
        rows: RowMaker,
        folder: Path,
        kept: Path | None = None,
    ) -> None:
        self.facts = ListFacts()
        self._source = source
        self._maker = maker
        self._entries = entries
        self._rows = rows
        self._file = folder / "list.parquet"
        self._kept = kept
        self._waiting: list[ListRow] = []
        self._waiting_bytes = 0
        self._writer: Any = None
        self._is_closed = False

    def take_kept(self) -> bool:
        """Take the table of an earlier run, if that read the same bytes in the same way."""
        if not (self._kept and self._may_be_kept()):
            return False
        with suppress(OSError, ValidationError):
            facts = ListFacts.model_validate_json(self._kept.with_suffix(".json").read_bytes())
            is_alike = facts.sizes == [file.size for file in self._source.files]
            if is_alike and self._kept.exists() and facts.fingerprint == self._fingerprint():
                self.facts, self._file, self._is_closed = facts, self._kept, True
                for notice in facts.notices:
                    self._source.options.say(notice)
        return self._is_closed

    def batches(self) -> Iterator[list[ListRow]]:
        """Read the list. Each batch is to be given to `add`, which may be in another thread."""
        for entries in in_batches(self._entries):
            self._source.refuse_if_changed()
            yield self._rows.rows(entries)

    def columns_so_far(self) -> ListColumns:
        """Return what the rows that have been read tell of the list's columns."""
        # A sample has only its own item of a cell that is paired with the row's pictures.
        paired, key = self._maker.layout.paired, self._source.options.named.get("key", "key")
        types = {n: kind for n, kind in self._source.columns.types.items() if n not in paired}
        names = [name for name in types if folded(name) == folded(key) != "key"]
        return ListColumns(types=types, key=names[0] if names else None)

    def add(self, rows: list[ListRow]) -> None:
        """Add rows to the table."""
        self._waiting += rows
        self._waiting_bytes += sum(len(row.message or b"") for row in rows)
        self.facts.rows += sum(row.is_mine for row in rows)
        if len(self._waiting) >= _ROWS_IN_A_GROUP or self._waiting_bytes >= _BYTES_IN_A_GROUP:
            self._write_waiting()

    def close(self, tables: Tables, *, is_whole: bool) -> None:
        """End the table, unless that is done, and make it the view `rows`."""
        if not self._is_closed:
            self._write_waiting()
            self._writer.close()
            self._is_closed = True
            self.facts = self.facts.model_copy(
                update={
                    "sizes": [file.size for file in self._source.files],
                    "column_names": list(self._rows.column_names),
                    "columns": self.columns_so_far(),
                    "layout": self._maker.layout,
                    "notices": self._source.options.notices,
                    "is_whole": is_whole,
                    "ends_within_a_line": self._source.ends_within_a_line,
                }
            )
            self._keep()
        tables.run(
            f"CREATE VIEW IF NOT EXISTS rows AS FROM read_parquet({file_pattern(self._file)})"
        )

    def _write_waiting(self) -> None:
        import pyarrow.parquet

        if not self._writer:
            kinds = {int: "int64", bool: "bool", bytes | None: "binary", int | None: "int64"}
            hints = get_type_hints(ListRow).items()
            schema = pyarrow.schema({name: kinds.get(hint, "string") for name, hint in hints})
            # Most columns are digests, which neither a dictionary nor statistics would help.
            self._writer = pyarrow.parquet.ParquetWriter(
                self._file, schema, use_dictionary=["host", "bucket"], write_statistics=["n"]
            )
        if self._waiting:
            columns = list(zip(*self._waiting, strict=True))
            self._writer.write_table(pyarrow.table(columns, schema=self._writer.schema))
        self._waiting, self._waiting_bytes = [], 0

    def _keep(self) -> None:
        if not (self._kept and self.facts.is_whole and self._may_be_kept()):
            return
        self._kept.with_suffix(".json").unlink(missing_ok=True)
        self._kept.unlink(missing_ok=True)
        with suppress(OSError):
            self.facts.fingerprint = self._fingerprint()
            if self._source.is_as_it_was_read() and not self._rows.has_secrets:
                with self._file.open("rb") as file:
                    os.fsync(file.fileno())
                self._file = self._file.replace(self._kept)
                self._kept.with_suffix(".json").write_text(self.facts.model_dump_json())

    def _may_be_kept(self) -> bool:
        options = self._source.options
        template = options.url_template.text if options.url_template else ""
        has_secrets = credentials_in(options.flags) or masked_text(template) != template
        is_on_disk = all(file.size and "://" not in file.name for file in self._source.files)
        return is_on_disk and not (has_secrets or self._maker.first_layout)

    def _fingerprint(self) -> str:
        options, digests = self._source.options, []
        for file in self._source.files:
            with file.open() as opened:
                digests.append(hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest())
        given = [getattr(options, one.name) for one in dataclasses.fields(options) if one.compare]
        names = [file.name for file in self._source.files]
        how = [__version__, ListRow._fields, given, self._maker.defaults, self._rows.signature]
        return hashlib.sha256(to_json([how, names, digests], fallback=vars)).hexdigest()
