"""From a bucket's records and pictures to a dataset."""

import asyncio
import hashlib
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from pydantic_core import from_json

from picspider.archive.arrangement import Arrangement
from picspider.archive.listings import unlisted_records
from picspider.archive.near_duplicates import merge_near_duplicates
from picspider.archive.records import RecordReader
from picspider.archive.samples import Sample, SampleIndex
from picspider.config import Config, ConfigError
from picspider.contract.datasets import Shaping
from picspider.contract.outcomes import TaskError
from picspider.contract.records import Record
from picspider.datasets.blocks import key_block, url_block
from picspider.datasets.card import update_card
from picspider.datasets.dataset import Dataset
from picspider.datasets.facts import facts_of
from picspider.datasets.leases import Lease
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.opening import new_spec, note_end, note_start, writing
from picspider.datasets.samples import Facts, SampleInfo, info_of, of_source_row
from picspider.datasets.samples import Sample as DatasetSample
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import read_header
from picspider.imaging.facts import Picture, PictureCopy
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.layout import escape, unescape
from picspider.storage.locations import open_store
from picspider.storage.results import open_results
from picspider.storage.scratch import scratch_database
from picspider.storage.store import Store

_PREPARE_AT_ONCE = 16
_MANIFEST_ROWS_AT_ONCE = 1000
_LIST_NAME = "the export"


class _LeftOut(Exception):
    pass


class _ShardWriter:
    """Fills and commits an export's shards, one split after another."""

    def __init__(self, dataset: Dataset, folder: Path) -> None:
        self._dataset = dataset
        self._shard = OpenShard(folder, dataset.spec)
        self._split = ""

    def add(self, samples: Sequence[tuple[str, DatasetSample]]) -> None:
        for split, sample in samples:
            if split != self._split or self._shard.append([sample]):
                self.end_shard()
                self._split = split
                self._shard.append([sample])

    def end_shard(self) -> None:
        self._dataset.add(self._shard, self._split)
        self._shard.remove()
        self._shard = OpenShard(self._shard.tar.parent, self._dataset.spec)


async def export_bucket(
    config: Config,
    bucket: str | None,
    location: str,
    shaping: Shaping,
    *,
    drop_identical: bool,
    manifest: Path | None,
    report: Callable[[str], None],
    arrangement: Arrangement,
    keep_unlisted: bool,
    ignore_noai: bool,
) -> Counter[str]:
    """Write a dataset, and count its `samples`, their `rows`, and the rows `left out`."""
    store, counts, splits = open_store(config.store), Counter[str](), set[str]()
    folder, conversion = await _folder_of(bucket, store), Conversion.of(shaping, config.max_pixels)
    with closing(SampleIndex(shaping.caption_column)) as index:
        reader = RecordReader(open_results(config.results))
        if manifest:
            records = _listed(reader, manifest, folder)
        else:
            records = _still_listed(
                reader, () if keep_unlisted else unlisted_records(config.output), folder, report
            )
        async for record in records:
            index.add(record)
        counts["left out"] += reader.unreadable + reader.missing
        if not index.pictures:
            raise ConfigError(f"No record in {config.results}/{folder} has a picture.")
        if not ignore_noai and (opted_out := index.drop_opted_out()):
            report(f"Pictures opted out of AI datasets: {opted_out:,}. --ignore-noai keeps them.")
        for remark in _remarks(index, shaping.caption_column):
            report(remark)
        if arrangement.drop_similar:
            await merge_near_duplicates(index, store, config.max_pixels)
        spec = new_spec(shaping, has_captions=index.captions > 0).model_copy(
            update={
                "extension": _extension_for(index.formats(), conversion),
                "export_flags": (*["--drop-identical"] * drop_identical, *arrangement.flags()),
            }
        )

        async def prepared(split: str, sample: Sample) -> tuple[str, DatasetSample] | None:
            try:
                original, copy = await _prepare(sample, store, conversion)
            except _LeftOut as why:
                counts["left out"] += 1
                report(f"{sample.name} is left out: {why}.")
                return None
            counts.update(samples=1, rows=len(sample.rows))
            splits.add(split)
            facts = facts_of(
                sample.rows, unescape(folder), original, copy, has_captions=spec.has_captions
            )
            return split, DatasetSample(_info_of(facts, sample), copy.data)

        samples = index.samples(drop_identical=drop_identical or arrangement.drop_similar)
        arranged = arrangement.applied_to(samples, index.keys_with_one_picture())
        lease = Lease(list_name=_LIST_NAME)
        with writing(location, lease, spec) as dataset, dataset.store.staging() as staging:
            note_start(dataset, lease)
            writer = _ShardWriter(dataset, staging)
            while some := list(itertools.islice(arranged, _PREPARE_AT_ONCE)):
                writer.add(
                    list(filter(None, await asyncio.gather(*itertools.starmap(prepared, some))))
                )
            writer.end_shard()
            note_end(dataset, lease)
            update_card(dataset.store, dataset.catalog)
    if arrangement.validation and len(splits) < 2:
        report("All samples fell in one split, since they are few, or share keys or pictures.")
    return counts


def _info_of(facts: Facts, sample: Sample) -> SampleInfo:
    first, *others = (of_source_row(info_of(facts), facts["bucket"], row) for row in sample.rows)
    aliases = [key_block(row.key) for row in sample.rows[1:]]
    aliases += [url_block(str(other.url_id)) for other in others]
    return first._replace(list_name=_LIST_NAME, aliases=aliases)


def _remarks(index: SampleIndex, caption_column: str | None) -> Iterator[str]:
    columns = ", ".join(map(repr, index.columns[:20])) or "none"
    if caption_column and not index.captions:
        raise ConfigError(
            f"--caption-column names {caption_column!r}, which no row has in its `meta`; "
            f"the columns there are {columns}."
        )
    if index.columns and not index.captions:
        yield f"No captions were found; --caption-column can name one of {columns}."


def _extension_for(formats: list[str], conversion: Conversion) -> str:
    if conversion.format:
        return EXTENSIONS[conversion.format]
    return EXTENSIONS[formats[0] if len(formats) == 1 else "jpeg"]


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


async def _prepare(
    sample: Sample, store: Store, conversion: Conversion
) -> tuple[Picture, PictureCopy]:
    stored = await store.get(sample.name)
    if not stored or hashlib.sha256(stored.data).hexdigest() != sample.sha256:
        raise _LeftOut("it is missing or damaged, which `picspider verify --repair` may mend")
    data = stored.data
    original = Picture(sample.format, sample.width, sample.height, len(data), sample.sha256)
    if not conversion.needs_decoding:
        return original, PictureCopy(data, sample.format, sample.width, sample.height)
    try:
        return original, await asyncio.to_thread(
            lambda: conversion.copy_of(
                data, read_header(data, sample.format, conversion.max_pixels)
            )
        )
    except TaskError as error:
        raise _LeftOut(f"it could not be converted ({error.detail.rstrip('.')})") from None
