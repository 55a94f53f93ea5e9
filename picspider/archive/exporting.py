"""From a bucket's records and pictures to a dataset."""

import asyncio
import hashlib
import itertools
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from picspider.archive.arrangement import Arrangement
from picspider.archive.listings import Listings
from picspider.archive.near_duplicates import merge_near_duplicates
from picspider.archive.records import RecordReader
from picspider.archive.samples import Sample, SampleIndex
from picspider.config import Config, ConfigError
from picspider.contract.datasets import Shaping
from picspider.contract.outcomes import TaskError
from picspider.contract.records import Record
from picspider.datasets.card import SplitSize, write_card
from picspider.datasets.facts import facts_of
from picspider.datasets.shards import Dataset
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import read_header
from picspider.imaging.facts import Picture, PictureCopy
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.layout import escape, unescape
from picspider.storage.locations import open_store
from picspider.storage.results import open_results
from picspider.storage.store import Store

_PREPARE_AT_ONCE = 8
_MANIFEST_ROWS_AT_ONCE = 1000
_AS_STORED = Arrangement()


class _LeftOut(Exception):
    pass


class ExportTarget(NamedTuple):
    """Where an export's shards are moved as they end, and the flags for its card."""

    store: Store
    shaping: Shaping


async def export_bucket(
    config: Config,
    bucket: str | None,
    dataset: Dataset,
    *,
    conversion: Conversion | None,
    drop_identical: bool,
    caption_column: str | None,
    manifest: Path | None,
    report: Callable[[str], None],
    arrangement: Arrangement = _AS_STORED,
    target: ExportTarget | None = None,
    keep_unlisted: bool = False,
    ignore_noai: bool = False,
) -> Counter[str]:
    """Counts the `samples` written, the `rows` that they stand for, and those `left out`."""
    store, counts, splits = open_store(config.store), Counter[str](), Counter[str]()
    folder, contents = await _folder_of(bucket, store), hashlib.sha256(to_json(conversion))
    under_way: deque[tuple[str, Sample, asyncio.Task[tuple[Picture, PictureCopy]]]] = deque()

    async def write_oldest() -> None:
        split, sample, prepared = under_way.popleft()
        try:
            original, copy = await prepared
        except _LeftOut as why:
            counts["left out"] += 1
            report(f"{sample.name} is left out: {why}.")
            return
        dataset.start_split(split)
        dataset.add(
            copy.data,
            facts_of(
                sample.rows, unescape(folder), original, copy, has_captions=index.captions > 0
            ),
        )
        contents.update(to_json([split, sample, len(copy.data)]))
        counts.update(samples=1, rows=len(sample.rows))
        splits[split] += 1
        await _move_ended(dataset, target)

    with closing(SampleIndex(caption_column)) as index:
        reader = RecordReader(open_results(config.results))
        if manifest:
            records = _listed(reader, manifest, folder)
        else:
            listings = None if keep_unlisted else Listings.if_any(config.output)
            records = _still_listed(reader, listings, folder, report)
        async for record in records:
            index.add(record)
        counts["left out"] += reader.unreadable + reader.missing
        if not index.pictures:
            raise ConfigError(f"No record in {config.results}/{folder} has a picture.")
        if not ignore_noai and (opted_out := index.drop_opted_out()):
            report(f"Pictures opted out of AI datasets: {opted_out:,}. --ignore-noai keeps them.")
        for remark in _remarks(index, caption_column):
            report(remark)
        if arrangement.drop_similar:
            await merge_near_duplicates(index, store, config.max_pixels)
        dataset.extension = extension = _extension_for(index.formats(), conversion)
        samples = index.samples(drop_identical=drop_identical or arrangement.drop_similar)
        for split, sample in arrangement.applied_to(samples, index.keys_with_one_picture()):
            under_way.append(
                (split, sample, asyncio.create_task(_prepare(sample, store, conversion)))
            )
            if len(under_way) >= _PREPARE_AT_ONCE:
                await write_oldest()
        while under_way:
            await write_oldest()
    dataset.end_shard()
    if arrangement.validation and len(splits) < 2:
        report("All samples fell in one split, since they are few, or share keys or pictures.")
    await _move_ended(dataset, target)
    if target:
        size = target.shaping.shard_size
        await write_card(
            *target,
            {name: SplitSize(count, -(-count // size)) for name, count in splits.items()},
            extension=extension,
            has_captions=index.captions > 0,
            contents=contents.hexdigest(),
            more_flags=[*["--drop-identical"] * drop_identical, *arrangement.flags()],
            is_aside=target.shaping.format == "parquet",
        )
    return counts


def _remarks(index: SampleIndex, caption_column: str | None) -> Iterator[str]:
    columns = ", ".join(map(repr, index.columns[:20])) or "none"
    if caption_column and not index.captions:
        raise ConfigError(
            f"--caption-column names {caption_column!r}, which no row has in its `meta`; "
            f"the columns there are {columns}."
        )
    if index.columns and not index.captions:
        yield f"No captions were found; --caption-column can name one of {columns}."


def _extension_for(formats: list[str], conversion: Conversion | None) -> str:
    if conversion and conversion.format:
        return EXTENSIONS[conversion.format]
    return EXTENSIONS[formats[0] if len(formats) == 1 else "jpeg"]


async def _move_ended(dataset: Dataset, target: ExportTarget | None) -> None:
    while target and dataset.ended:
        name = dataset.ended.pop()
        await target.store.move_in(name, dataset.folder / name)


async def _still_listed(
    reader: RecordReader, listings: Listings | None, folder: str, report: Callable[[str], None]
) -> AsyncIterator[Record]:
    unlisted = 0
    async for names in reader.names_below(folder):
        async for name, record in reader.named(names):
            if listings and record["data"]["src"] and listings.is_unlisted(name, record):
                unlisted += 1
            else:
                yield record
    if listings:
        listings.close()
    if unlisted:
        report(f"Records of rows that their list no longer has: {unlisted:,}. --all keeps them.")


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
    sample: Sample, store: Store, conversion: Conversion | None
) -> tuple[Picture, PictureCopy]:
    stored = await store.get(sample.name)
    if not stored or hashlib.sha256(stored.data).hexdigest() != sample.sha256:
        raise _LeftOut("it is missing or damaged, which `picspider verify --repair` may mend")
    data = stored.data
    original = Picture(sample.format, sample.width, sample.height, len(data), sample.sha256)
    if not (conversion and conversion.needs_decoding):
        return original, PictureCopy(data, sample.format, sample.width, sample.height)
    try:
        return original, await asyncio.to_thread(
            lambda: conversion.copy_of(
                data, read_header(data, sample.format, conversion.max_pixels)
            )
        )
    except TaskError as error:
        raise _LeftOut(f"it could not be converted ({error.detail.rstrip('.')})") from None
