"""Reads the pictures that a report describes, whether they are samples or stored originals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from pydantic_core import from_json

from picspider.datasets.dataset import Dataset
from picspider.datasets.facts import caption_in
from picspider.datasets.index import decode_some
from picspider.storage.blocking import BlockingStore
from picspider.storage.tables import Tables

# Each shard costs the reading of its index, and on S3 a Parquet shard costs its download.
_SHARDS_OPENED, _SHARDS_DOWNLOADED = 10, 1
_LARGEST_SHOWN = 20 * 1024 * 1024


class Exhibit(NamedTuple):
    """Holds one picture, and what is said under it."""

    name: str
    picture: bytes
    caption: str


class Gallery(Protocol):
    """Makes the view `gallery`, with each picture's `name`, and the facts of the fetched file."""

    def random_names(self, count: int) -> list[str]:
        """Return the names of some pictures. The same pictures give the same ones."""

    def exhibits(self, names: Sequence[str]) -> Iterator[Exhibit]:
        """Yield those of the pictures that can be read at little cost."""


class DatasetGallery:
    """Shows the samples of a dataset, whose tables must be up to date.

    It implements `Gallery`, which describes its methods.
    """

    def __init__(self, dataset: Dataset, tables: Tables) -> None:
        self._dataset = dataset
        self._tables = tables
        self._is_costly = dataset.format.has_schema and not dataset.store.is_local
        most = _SHARDS_DOWNLOADED if self._is_costly else _SHARDS_OPENED
        tables.run(f"""
            CREATE OR REPLACE VIEW gallery AS
            SELECT serial AS name, host, url_id, format, width, height, length AS size, sha256
            FROM samples;
            CREATE OR REPLACE TABLE opened AS FROM shards ORDER BY md5(stem) LIMIT {most};
        """)

    def random_names(self, count: int) -> list[str]:
        query = (
            f"SELECT serial FROM samples SEMI JOIN opened USING (shard) ORDER BY id LIMIT {count}"
        )
        return [serial for (serial,) in self._tables.all(query)]

    def exhibits(self, names: Sequence[str]) -> Iterator[Exhibit]:
        dataset, by_stem = self._dataset, defaultdict[str, list[str]](list)
        self._tables.fill("exhibited", serial=names)
        for stem, serial in self._tables.all(f"""
            SELECT stem, serial FROM samples SEMI JOIN exhibited USING (serial)
            JOIN {"opened" if self._is_costly else "shards"} USING (shard)
            WHERE length <= {_LARGEST_SHOWN}
        """):
            by_stem[stem].append(serial)
        for stem, serials in by_stem.items():
            if (shard := dataset.catalog.shards.get(stem)) and (data := dataset.index_of(shard)):
                for info, picture in dataset.few_samples(stem, decode_some(data, serials)):
                    yield Exhibit(info.serial, picture, info.name or info.caption or "")


class OriginalsGallery:
    """Shows the pictures that the rows of the view `account` have in a store.

    It implements `Gallery`, which describes its methods.
    """

    def __init__(self, tables: Tables, store: BlockingStore) -> None:
        self._tables = tables
        self._store = store
        tables.run("""
            CREATE OR REPLACE TABLE gallery AS
            SELECT n::VARCHAR AS name, host, file AS url_id, format, width, height, size, sha256
            FROM account WHERE status = 'stored'
        """)

    def random_names(self, count: int) -> list[str]:
        query = f"SELECT name FROM gallery ORDER BY md5(name) LIMIT {count}"
        return [name for (name,) in self._tables.all(query)]

    def exhibits(self, names: Sequence[str]) -> Iterator[Exhibit]:
        self._tables.fill("exhibited", name=names)
        for name, file, columns in self._tables.all(f"""
            SELECT name, gallery.url_id, shown FROM gallery SEMI JOIN exhibited USING (name)
            JOIN rows ON n = name::BIGINT
            WHERE gallery.url_id IS NOT NULL AND size <= {_LARGEST_SHOWN}
        """):
            if picture := self._store.get(file):
                yield Exhibit(name, picture, caption_in(from_json(columns), None) or "")
