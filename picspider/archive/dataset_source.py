"""Reads a dataset's samples for an export."""

import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json, to_json

from picspider.archive.samples import Sample, StoredRow
from picspider.archive.sources import LeftOut
from picspider.config import ConfigError
from picspider.datasets.catalog import Shard, number_of
from picspider.datasets.columns import SAMPLE_COLUMN, DatasetColumns, ListColumns
from picspider.datasets.dataset import Dataset
from picspider.datasets.facts import Facts, SourceRow
from picspider.datasets.index import decode_index
from picspider.datasets.open_shard import checksum_of
from picspider.datasets.samples import SampleInfo
from picspider.datasets.upkeep import UNWANTED, Upkeep
from picspider.imaging.facts import Picture
from picspider.storage.scratch import scratch_database
from picspider.storage.tables import DamagedFile, Tables


class DatasetSource:
    """Reads the samples that meet an SQL condition. It has to be closed.

    An export takes them in any order, so all but those in a local tar are first copied to `folder`.
    It implements `sources.Source`, which describes its methods.
    """

    def __init__(
        self, dataset: Dataset, where: str | None, folder: Path, report: Callable[[str], None]
    ) -> None:
        self.unreadable = 0
        self.columns: Mapping[str, ListColumns] = {}
        self._dataset = dataset
        self._where = where
        self._folder = folder
        self._report = report
        self._db = scratch_database()
        self._db.execute("CREATE TABLE samples (name PRIMARY KEY, file, start, info)")

    def close(self) -> None:
        """Close its temporary database."""
        self._db.close()

    async def rows(self) -> AsyncIterator[StoredRow]:
        with closing(Tables(self._folder)) as tables:
            Upkeep(self._dataset, tables).sync()
            tables.run(f"CREATE TABLE unwanted AS {UNWANTED} ORDER BY shard")
            shards = sorted(
                self._dataset.catalog.shards.items(),
                key=lambda pair: (pair[0].rpartition("/")[0], number_of(pair[0])),
            )
            columns = self._columns_of(shards, tables)
            self.columns = self._dataset.catalog.list_columns | {"": columns.as_declared()}
            self._choose(shards, columns, tables)
            count = 0
            for number, (stem, shard) in enumerate(shards):
                query = "SELECT id FROM chosen WHERE shard = $shard"
                chosen = (
                    {one for (one,) in tables.rows(query, shard=number)} if self._where else None
                )
                infos = [
                    i for i in self._infos_of(shard, tables) if chosen is None or i.id in chosen
                ]
                for info in self._readable(stem, shard, infos):
                    count += 1
                    yield _row_of(info, f"{count:012}")
        if not count:
            which = "meets --where" if self._where else "can be exported"
            raise ConfigError(f"No sample of {self._dataset.store.location} {which}.")

    async def picture_of(self, sample: Sample) -> bytes:
        file, start, info = self._entry_of(sample)
        try:
            with Path(file).open("rb", buffering=0) as opened:
                picture = os.pread(opened.fileno(), info.length, start)
        except FileNotFoundError:
            picture = b""
        if checksum_of(picture) != info.checksum:
            raise LeftOut("its shard is damaged or has changed; see `picspider dataset check`")
        return picture

    def earlier_facts_of(self, sample: Sample) -> Facts:
        return dict(from_json(self._entry_of(sample)[2].facts))

    def original_of(self, sample: Sample, size: int) -> Picture:
        info = self._entry_of(sample)[2]
        return Picture._make(getattr(info, fact) for fact in Picture._fields)

    def ids_of(self, sample: Sample) -> dict[str, Any]:
        # Two samples may have differed only in what was masked, or what a transform removed.
        info = self._entry_of(sample)[2]
        return {
            name: getattr(info, name) for name in ("picture_id", "cells_id", "url_id", "has_key")
        }

    def _entry_of(self, sample: Sample) -> tuple[str, int, SampleInfo]:
        query = "SELECT file, start, info FROM samples WHERE name = ?"
        file, start, info = self._db.execute(query, [sample.name]).fetchone()
        return file, start, SampleInfo(*from_json(info))

    def _infos_of(self, shard: Shard, tables: Tables) -> list[SampleInfo]:
        if not (data := self._dataset.index_of(shard)):
            raise ConfigError(f"{self._dataset.store.location} is being changed; try again.")
        query = "SELECT serial FROM unwanted WHERE shard = $shard"
        unwanted = {serial for (serial,) in tables.rows(query, shard=shard.index)}
        return [info for info in decode_index(data) if info.serial not in unwanted]

    def _columns_of(self, shards: list[tuple[str, Shard]], tables: Tables) -> DatasetColumns:
        """Return the columns, with those of the shards that have not been given their types."""
        known = columns = self._dataset.catalog.columns
        for _, shard in shards:
            if shard.typed_as != known.digest:
                samples = (from_json(info.facts) for info in self._infos_of(shard, tables))
                columns = columns.including(columns.needs_of(samples))
        return columns

    def _choose(
        self, shards: list[tuple[str, Shard]], columns: DatasetColumns, tables: Tables
    ) -> None:
        """Make the table `chosen`, from one that is as the indexes beside the shards are."""
        import duckdb

        if not self._where:
            return
        tables.run("CREATE SCHEMA source")
        empty = columns.as_table([], **{SAMPLE_COLUMN: []})
        tables.run_with("CREATE TABLE source.samples AS SELECT *, 0 AS __shard__ FROM given", empty)
        choosing = f"""
            SET search_path = 'source';
            CREATE OR REPLACE TABLE main.chosen AS
            SELECT {SAMPLE_COLUMN} AS id, __shard__ AS shard FROM samples WHERE ({self._where}
            ) ORDER BY shard
        """

        def choose() -> None:
            try:
                tables.run(choosing)
            except (duckdb.Error, DamagedFile) as error:
                cause = str(error).partition("\n")[0].rstrip(".!")
                names = ", ".join(empty.column_names[:60])
                raise ConfigError(f"--where: {cause}. The columns are {names}.") from None

        choose()  # On no rows, so that a mistake is told at once.
        for number, (_, shard) in enumerate(shards):
            infos = self._infos_of(shard, tables)
            samples = [columns.applied_to(from_json(info.facts)) for info in infos]
            table = columns.as_table(samples, **{SAMPLE_COLUMN: [info.id for info in infos]})
            tables.run_with(f"INSERT INTO source.samples SELECT *, {number} FROM given", table)
        choose()

    def _readable(self, stem: str, shard: Shard, infos: list[SampleInfo]) -> Iterator[SampleInfo]:
        """Note where each sample's picture can be read, and yield those that have one."""
        dataset, found = self._dataset, 0
        # Format 2 kept nothing of a plain file's row.
        described = [info for info in infos if info.url is not None]
        with ExitStack() as stack:
            if dataset.store.is_local and dataset.spec.shaping.format == "webdataset":
                dataset.finish_move(stem, shard)
                file = Path(dataset.store.location, dataset.name_of(stem))
                places: Iterator[tuple[SampleInfo, int]] = ((one, one.start) for one in described)
            else:
                copies = stack.enter_context((file := self._folder / "pictures").open("ab"))
                samples = dataset.whole_samples(stem, shard, described) if described else ()
                places = ((info, _append(copies, picture)) for info, picture in samples)
            for info, start in places:
                entry = (_name_of(info), str(file), start, to_json(info))
                self._db.execute("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?)", entry)
                found += 1
                yield info
        if lost := len(infos) - found:
            self.unreadable += lost
            self._report(
                f"Samples of shard {stem} that can't be read: {lost:,}. Run its list again."
            )


def _append(file: BinaryIO, data: bytes) -> int:
    start = file.tell()
    file.write(data)
    return start


def _name_of(info: SampleInfo) -> str:
    return f"The sample {info.id}"


def _row_of(info: SampleInfo, place: str) -> StoredRow:
    facts = from_json(info.facts)
    return StoredRow(
        id=info.id,
        stem=place,
        time=info.fetched,
        picture=Sample(
            name=_name_of(info),
            sha256=info.sha256,
            format=info.stored_format,
            width=facts["width"],
            height=facts["height"],
            final_url=facts.get("final_url"),
            rows=[SourceRow(facts["key"], facts["url"], facts["caption"], facts["meta"])],
        ),
        is_opted_out=info.is_opted_out,
    )
