"""Loads a dataset's indexes as one SQL table, `samples`, which may be far larger than memory."""

from collections.abc import Iterable, Sequence
from typing import Any

from picspider.datasets import blocks
from picspider.datasets.dataset import Dataset
from picspider.datasets.index import as_table, index_table
from picspider.datasets.samples import SampleInfo
from picspider.datasets.scanning import rebuild_index
from picspider.storage.tables import Tables

_COLUMNS = [
    name
    for name in SampleInfo._fields
    if name not in ("facts", "caption", "added", "stored_format", "start", "checksum")
]
_ROWS_AT_ONCE = 50_000


class SampleTable:
    """Keeps `samples` true of the catalog. Its `shard` is the name of the sample's index.

    `shards` gives each of those its `stem`, and the `place` that its samples' files are in.
    `blocks` has the dataset's blocks, and `blocked` the serials of the samples that they cover.
    """

    def __init__(self, dataset: Dataset, tables: Tables) -> None:
        self._dataset = dataset
        self._tables = tables
        self._loaded: set[str] = set()
        self._version = -1
        self.rebuilt: list[str] = []  # the stems of the shards whose indexes were lost

    def sync(self) -> None:
        """Read the latest commits, and the indexes that are new."""
        catalog = self._dataset.catalog
        catalog.refresh()
        if self._version < 0:
            self._create()
        while self._version != catalog.version:
            self._version, shards = catalog.version, dict(catalog.shards)
            self._tables.fill("blocks", block=sorted(catalog.blocks))
            self._tables.fill(
                "shards",
                shard=[shard.index for shard in shards.values()],
                stem=list(shards),
                place=[self._place_of(stem) for stem in shards],
            )
            if self._loaded - (present := {shard.index for shard in shards.values()}):
                self._tables.run(
                    "DELETE FROM samples WHERE shard NOT IN (SELECT shard FROM shards)"
                )
            self._loaded &= present
            self._load([stem for stem, shard in shards.items() if shard.index not in self._loaded])
            catalog.refresh()

    def forget(self, index: str) -> None:
        """Have the next `sync` read an index again, since it has gone."""
        self._tables.run("DELETE FROM samples WHERE shard = $index", index=index)
        self._loaded.discard(index)
        self._version = 0

    def load_waiting(self, infos: Iterable[Sequence[SampleInfo]]) -> None:
        """Fill `waiting`, which has the columns of `samples`, with samples that are in no shard."""
        self._tables.run("DELETE FROM waiting")
        for some in infos:
            self._insert("waiting", [_labelled(as_table(some).select(_COLUMNS), "")])

    def _create(self) -> None:
        self._tables.run_with(
            "CREATE TABLE samples AS SELECT picture_id || cells_id AS id, * FROM given",
            _labelled(as_table([]).select(_COLUMNS), ""),
        )
        self._tables.run(f"""
            {blocks.MACROS}
            CREATE TABLE waiting AS FROM samples;
            CREATE TABLE blocks (block VARCHAR);
            CREATE VIEW blocked AS {covered_by("blocks")};
        """)

    def _load(self, stems: list[str]) -> None:
        shards, pieces, rows = dict(self._dataset.catalog.shards), [], 0
        for stem in stems:
            if data := self._dataset.index_of(shard := shards[stem]):
                pieces.append(_labelled(index_table(data, _COLUMNS), shard.index))
                rows += shard.samples
                self._loaded.add(shard.index)
            elif rebuild_index(self._dataset, stem, shard):
                self.rebuilt.append(stem)
            if rows >= _ROWS_AT_ONCE:
                self._insert("samples", pieces)
                pieces, rows = [], 0
        self._insert("samples", pieces)

    def _insert(self, table: str, pieces: list[Any]) -> None:
        import pyarrow

        if pieces:
            self._tables.run_with(
                f"INSERT INTO {table} SELECT picture_id || cells_id, * FROM given",
                pyarrow.concat_tables(pieces),
            )

    def _place_of(self, stem: str) -> str:
        return "" if self._dataset.has_named_files else self._dataset.name_of(stem)


def covered_by(table: str) -> str:
    """Return a query for the serials of the samples that the blocks in a table cover."""
    return f"""
        SELECT serial FROM samples WHERE EXISTS (FROM {table}) AND (
            key_block(key) IN (FROM {table})
            OR url_block(url_id) IN (FROM {table})
            OR hash_block(sha256) IN (FROM {table})
        )
        UNION SELECT serial FROM (SELECT serial, unnest(aliases) AS block FROM samples)
        WHERE block IN (FROM {table})
    """


def _labelled(table: Any, shard: str) -> Any:
    import pyarrow

    return table.append_column("shard", pyarrow.repeat(shard, len(table)))
