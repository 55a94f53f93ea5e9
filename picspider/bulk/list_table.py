"""Keeps a list as a Parquet file, `rows` in SQL, so that a rerun need not read it again."""

import dataclasses
import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, get_type_hints

import xxhash
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from picspider.bulk.list_rows import ListRow, RowMaker
from picspider.contract.column_types import TEXT, joined_columns
from picspider.contract.secrets import masked_text
from picspider.datasets.columns import ListColumns
from picspider.lists.credentials import credentials_in
from picspider.lists.entries import ListEntry, in_groups
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.given_back import RowLayout
from picspider.lists.rows import PAGE_COLUMNS, RowChoice, folded
from picspider.lists.source import ListSource
from picspider.storage.tables import Tables, file_pattern
from picspider.version import __version__

_ROWS_IN_A_GROUP, _BYTES_IN_A_GROUP = 20_000, 16 * 1024 * 1024


class ListFacts(BaseModel):
    """Holds what is known of a list beside its rows."""

    fingerprint: str = ""  # of its files, and of the flags that it was read with
    sizes: list[int] = []
    column_names: list[str] = []
    columns: ListColumns = ListColumns()
    layout: RowLayout = RowLayout()
    notices: list[str] = []
    rows: int = 0  # in this run's share
    is_whole: bool = False
    ends_within_a_line: bool = False
    lacks_other_parts: bool = False  # Some rows of other shares were passed over.

    @classmethod
    def of(cls, source: ListSource, maker: EntryMaker, made: RowMaker, **others: Any) -> Self:
        """Return what has been learnt from the rows that have been read."""
        return cls(
            sizes=[file.size for file in source.files],
            column_names=list(made.column_names),
            columns=_columns_of(source, maker),
            layout=maker.layout,
            notices=source.options.notices,
            ends_within_a_line=source.ends_within_a_line,
            lacks_other_parts=source.choice.passed_over > 0,
            **others,
        )

    @classmethod
    def joined(cls, pieces: Sequence["ListFacts"], rows: int) -> Self:
        """Return the facts of a whole list, from those of its pieces in their order."""

        def union(lists: Iterator[list[str]]) -> list[str]:
            return list(dict.fromkeys(name for names in lists for name in names))

        layouts = [one.layout for one in pieces]
        layout = RowLayout(
            urls=union(one.urls for one in layouts),
            paired=union(one.paired for one in layouts),
            only_columns=union(one.only_columns for one in layouts),
            has_proxy=layouts[0].has_proxy,
        )
        types = joined_columns(*(one.columns.types for one in pieces))
        columns = ListColumns(
            types={name: kind for name, kind in types.items() if name not in layout.paired},
            key=next(filter(None, (one.columns.key for one in pieces)), None),
        )
        return cls(
            column_names=union(one.column_names for one in pieces),
            columns=columns,
            layout=layout,
            notices=union(one.notices for one in pieces),
            rows=rows,
            is_whole=True,
            ends_within_a_line=pieces[-1].ends_within_a_line,
        )


def as_table(rows: Sequence[ListRow]) -> Any:
    """Return rows as an Arrow table."""
    import pyarrow

    kinds = {int: "int64", bool: "bool", bytes | None: "binary", int | None: "int64"}
    hints = get_type_hints(ListRow).items()
    schema = pyarrow.schema({name: kinds.get(hint, "string") for name, hint in hints})
    return (
        pyarrow.table(list(zip(*rows, strict=True)), schema=schema)
        if rows
        else schema.empty_table()
    )


def _columns_of(source: ListSource, maker: EntryMaker) -> ListColumns:
    # A sample has only its own item of a cell that is paired with the row's pictures.
    paired, key = maker.layout.paired, source.options.named.get("key", "key")
    types = {name: kind for name, kind in source.columns.types.items() if name not in paired}
    if source.options.gains_page_columns:
        own = {name: kind for name, kind in types.items() if name not in maker.url_columns}
        types = own | {name: TEXT for name in PAGE_COLUMNS if name not in map(folded, own)}
    names = [name for name in types if folded(name) == folded(key) != "key"]
    return ListColumns(types=types, key=names[0] if names else None)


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
        self.source = source
        self.maker = maker
        self._entries = entries
        self.rows = rows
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
            is_alike = facts.sizes == [file.size for file in self.source.files]
            if is_alike and self._kept.exists() and facts.fingerprint == self._fingerprint():
                self.facts, self._file, self._is_closed = facts, self._kept, True
                for notice in facts.notices:
                    self.source.options.say(notice)
        return self._is_closed

    def batches(self) -> Iterator[list[ListRow]]:
        """Read the list. Each batch is to be given to `add`, which may be in another thread."""
        for entries in in_groups(self._entries):
            self.source.refuse_if_changed()
            yield self.rows.rows(entries)

    def columns_so_far(self) -> ListColumns:
        """Return what the rows that have been read tell of the list's columns."""
        return _columns_of(self.source, self.maker)

    def pass_over_other_parts(self, but_for: Collection[str] = ()) -> None:
        """Skip other shares' rows from now on where that is quick, except for some `url_id`s."""
        if self.rows.share.parts > 1:
            from picspider.bulk.sieve import ShareSieve  # Its libraries are slow to import.

            self.source.choice.sieve = ShareSieve(self.rows.share, self.maker, but_for)

    def start_again(self, tables: Tables) -> None:
        """Forget the rows, so that the list can be read once more with none passed over."""
        tables.run("DROP VIEW rows")
        self.source.choice, self.facts = RowChoice(), ListFacts()
        self._entries = self.maker.entries(self.source)
        self._writer, self._is_closed = None, False

    def add(self, rows: list[ListRow]) -> None:
        """Add rows to the table."""
        self._waiting += rows
        self._waiting_bytes += sum(len(row.message or b"") for row in rows)
        self.facts.rows += sum(row.is_mine for row in rows)
        if len(self._waiting) >= _ROWS_IN_A_GROUP or self._waiting_bytes >= _BYTES_IN_A_GROUP:
            self._write_waiting()

    def add_table(self, table: Any) -> None:
        """Add rows that are in an Arrow table."""
        import pyarrow.parquet

        # Most columns are digests, which neither a dictionary nor statistics would help.
        self._writer = self._writer or pyarrow.parquet.ParquetWriter(
            self._file, table.schema, use_dictionary=["host", "bucket"], write_statistics=["n"]
        )
        if len(table):
            self._writer.write_table(table, _ROWS_IN_A_GROUP)

    def close(self, tables: Tables, *, is_whole: bool, facts: ListFacts | None = None) -> None:
        """End the table, unless that is done, and make it the view `rows`.

        `facts` are given for rows that were read elsewhere.
        """
        if not self._is_closed:
            self._write_waiting()
            self._writer.close()
            self._is_closed = True
            self.facts = facts or ListFacts.of(
                self.source, self.maker, self.rows, rows=self.facts.rows, is_whole=is_whole
            )
            if not (facts or self.facts.lacks_other_parts):
                self._keep()
        tables.run(
            f"CREATE VIEW IF NOT EXISTS rows AS FROM read_parquet({file_pattern(self._file)})"
        )

    def _write_waiting(self) -> None:
        self.add_table(as_table(self._waiting))
        self._waiting, self._waiting_bytes = [], 0

    def _keep(self) -> None:
        if not (self._kept and self.facts.is_whole and self._may_be_kept()):
            return
        self._kept.with_suffix(".json").unlink(missing_ok=True)
        self._kept.unlink(missing_ok=True)
        with suppress(OSError):
            fingerprint = self._fingerprint()
            if not self.source.is_as_it_was_read():
                return
            self.facts.fingerprint = fingerprint
            if not self.rows.has_secrets:
                with self._file.open("rb") as file:
                    os.fsync(file.fileno())
                self._file = self._file.replace(self._kept)
                self._kept.with_suffix(".json").write_text(self.facts.model_dump_json())

    def _may_be_kept(self) -> bool:
        options = self.source.options
        template = options.url_template.text if options.url_template else ""
        has_secrets = credentials_in(options.flags) or masked_text(template) != template
        is_on_disk = all(file.size and "://" not in file.name for file in self.source.files)
        return is_on_disk and not (has_secrets or self.maker.first_layout or options.of_pages)

    def _fingerprint(self) -> str:
        options, digests = self.source.options, []
        for file in self.source.files:
            with file.open() as opened:
                digests.append(hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest())
        given = [getattr(options, one.name) for one in dataclasses.fields(options) if one.compare]
        names = [file.name for file in self.source.files]
        how = [__version__, ListRow._fields, given, self.maker.defaults, self.rows.signature]
        return hashlib.sha256(to_json([how, names, digests], fallback=vars)).hexdigest()
