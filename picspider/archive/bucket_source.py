"""Reads a bucket's records and originals for an export."""

import hashlib
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from picspider.archive.listings import unlisted_records
from picspider.archive.records import RecordReader
from picspider.archive.samples import Sample, StoredRow
from picspider.archive.sources import LeftOut
from picspider.config import Config, ConfigError
from picspider.contract.records import Record
from picspider.datasets.columns import ListColumns
from picspider.datasets.facts import Facts, SourceRow
from picspider.datasets.samples import id_of_row
from picspider.imaging.facts import Picture
from picspider.storage.layout import escape, picture_name_in, stem_of, unescape
from picspider.storage.locations import open_store
from picspider.storage.results import open_results
from picspider.storage.scratch import scratch_database
from picspider.storage.store import Store

_MANIFEST_ROWS_AT_ONCE = 1000


class BucketSource:
    """Reads the rows of a manifest, or those that the bucket's lists still have, or all.

    It implements `sources.Source`, which describes its methods.
    """

    def __init__(
        self,
        config: Config,
        bucket: str | None,
        *,
        manifest: Path | None,
        keep_unlisted: bool,
        report: Callable[[str], None],
    ) -> None:
        self.unreadable = 0
        self.columns: Mapping[str, ListColumns] = {}
        self._config = config
        self._store = open_store(config.store)
        self._bucket = bucket
        self._manifest = manifest
        self._keep_unlisted = keep_unlisted
        self._report = report

    async def rows(self) -> AsyncIterator[StoredRow]:
        folder = await _folder_of(self._bucket, self._store)
        self._bucket = unescape(folder)
        reader, has_any = RecordReader(open_results(self._config.results)), False
        if self._manifest:
            records = _listed(reader, self._manifest, folder)
        else:
            unlisted = () if self._keep_unlisted else unlisted_records(self._config.output)
            records = _still_listed(reader, unlisted, folder, self._report)
        async for record in records:
            if record["data"]["src"]:
                has_any = True
                yield _row_of(record)
        self.unreadable = reader.unreadable + reader.missing
        if not has_any:
            raise ConfigError(f"No record in {self._config.results}/{folder} has a picture.")

    async def picture_of(self, sample: Sample) -> bytes:
        stored = await self._store.get(sample.name)
        if not stored or hashlib.sha256(stored.data).hexdigest() != sample.sha256:
            raise LeftOut("it is missing or damaged, which `picspider verify --repair` may mend")
        return stored.data

    def earlier_facts_of(self, sample: Sample) -> Facts:
        return {"bucket": self._bucket}

    def original_of(self, sample: Sample, size: int) -> Picture:
        return Picture(
            format=sample.format,
            width=sample.width,
            height=sample.height,
            size=size,
            sha256=sample.sha256,
        )

    def ids_of(self, sample: Sample) -> dict[str, Any]:
        return {}


def _row_of(record: Record) -> StoredRow:
    data = record["data"]
    name = picture_name_in(data["src"])
    row = SourceRow(data["key"], record["parames"]["url"], None, record["meta"])
    return StoredRow(
        id=id_of_row(record["bucket"], row),
        stem=stem_of(name),
        time=datetime.fromisoformat(record["@timestamp"]).timestamp(),
        picture=Sample(
            name=name,
            **{fact: data[fact] for fact in ("sha256", "format", "width", "height")},
            final_url=data.get("final_url"),
            rows=[row],
        ),
        is_opted_out=bool(data.get("opted_out")),
    )


async def _still_listed(
    reader: RecordReader, unlisted: Iterable[str], folder: str, report: Callable[[str], None]
) -> AsyncIterator[Record]:
    count = 0
    with closing(scratch_database()) as db:
        db.execute("CREATE TABLE unlisted (name PRIMARY KEY) WITHOUT ROWID")
        db.executemany("INSERT INTO unlisted VALUES (?)", zip(unlisted))
        async for names in reader.names_below(folder):
            async for name, record in reader.named(names):
                if db.execute("SELECT 1 FROM unlisted WHERE name = ?", [name]).fetchone():
                    count += bool(record["data"]["src"])
                else:
                    yield record
    if count:
        report(f"Records of rows that their list no longer has: {count:,}. --all keeps them.")


async def _listed(reader: RecordReader, manifest: Path, folder: str) -> AsyncIterator[Record]:
    with manifest.open("rb") as lines:
        while batch := list(itertools.islice(lines, _MANIFEST_ROWS_AT_ONCE)):
            try:
                paths = [
                    row["record"] for row in map(from_json, batch) if row["status"] == "stored"
                ]
            except (ValueError, KeyError, TypeError):
                raise ConfigError(f"{manifest} is not a manifest.jsonl from `download`.") from None
            names = ["/".join(path.split("/")[-3:]) for path in paths if path]
            async for _, record in reader.named([n for n in names if n.startswith(f"{folder}/")]):
                yield record


async def _folder_of(bucket: str | None, store: Store) -> str:
    folders = await store.folders()
    if not folders:
        raise ConfigError(f"{store.location} holds no pictures; name the folder with --output.")
    if bucket is None and len(folders) == 1:
        return folders[0]
    if bucket is None or escape(bucket) not in folders:
        names = ", ".join(repr(unescape(folder)) for folder in folders[:20])
        raise ConfigError(f"--bucket must name one of the buckets in {store.location}: {names}.")
    return escape(bucket)
