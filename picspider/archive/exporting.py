"""From a bucket's records and pictures to a dataset."""

import asyncio
import hashlib
import itertools
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from picspider.archive.datasets import Dataset
from picspider.archive.records import RecordReader
from picspider.archive.samples import Sample, SampleIndex
from picspider.config import Config, ConfigError
from picspider.contract.records import Record
from picspider.imaging.conversion import Conversion
from picspider.storage.layout import escape, unescape
from picspider.storage.locations import open_store
from picspider.storage.store import Store

_PREPARE_AT_ONCE = 8
_MANIFEST_ROWS_AT_ONCE = 1000


class _LeftOut(Exception):
    pass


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
) -> Counter[str]:
    """Counts the `samples` written, the `rows` that they stand for, and those `left out`."""
    store, counts = open_store(config.store), Counter[str]()
    folder = await _folder_of(bucket, store)
    under_way: deque[tuple[Sample, asyncio.Task[tuple[bytes, dict[str, Any]]]]] = deque()

    async def write_oldest() -> None:
        sample, prepared = under_way.popleft()
        try:
            picture, facts = await prepared
        except _LeftOut as why:
            counts["left out"] += 1
            report(f"{sample.name} is left out: {why}.")
        else:
            # A loader expects every sample to have the same parts.
            facts["caption"] = facts["caption"] or ("" if index.captions else None)
            dataset.add(picture, facts)
            counts.update(samples=1, rows=len(sample.rows))

    with closing(SampleIndex(caption_column)) as index:
        reader = RecordReader(open_store(config.results))
        async for record in _listed(reader, manifest, folder) if manifest else reader.below(folder):
            index.add(record)
        counts["left out"] += reader.unreadable + reader.missing
        if not index.pictures:
            raise ConfigError(f"No record in {config.results}/{folder} has a picture.")
        columns = ", ".join(map(repr, index.columns[:20])) or "none"
        if caption_column and not index.captions:
            raise ConfigError(
                f"--caption-column names {caption_column!r}, which no row has in its `meta`; "
                f"the columns there are {columns}."
            )
        if index.columns and not index.captions:
            report(f"No captions were found; --caption-column can name one of {columns}.")
        if not manifest and (sharing := index.rows_sharing_a_picture()):
            report(
                f"Rows that repeat another's picture: {sharing:,}. If they come from an earlier "
                "form of the list, export with --manifest."
            )
        for sample in index.samples(drop_identical=drop_identical):
            under_way.append((sample, asyncio.create_task(_prepare(sample, store, conversion))))
            if len(under_way) >= _PREPARE_AT_ONCE:
                await write_oldest()
        while under_way:
            await write_oldest()
    dataset.end_shard()
    return counts


async def _listed(reader: RecordReader, manifest: Path, folder: str) -> AsyncIterator[Record]:
    with manifest.open("rb") as lines:
        while batch := list(itertools.islice(lines, _MANIFEST_ROWS_AT_ONCE)):
            try:
                paths = [
                    row["record"] for row in map(from_json, batch) if row["status"] == "stored"
                ]
            except (ValueError, KeyError, TypeError):
                raise ConfigError(f"{manifest} is not a manifest.jsonl from `download`.") from None
            names = ["/".join(path.split("/")[-3:]) for path in paths]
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
) -> tuple[bytes, dict[str, Any]]:
    stored = await store.get(sample.name)
    if not stored or hashlib.sha256(stored.data).hexdigest() != sample.sha256:
        raise _LeftOut("it is missing or damaged, which `picspider verify --repair` may mend")
    picture, width, height = stored.data, sample.width, sample.height
    if conversion:
        try:
            picture, width, height = await asyncio.to_thread(
                conversion.apply, picture, sample.format
            )
        except Exception as error:  # Decoders and encoders raise nearly every built-in kind.
            raise _LeftOut(f"it could not be converted ({error})") from None
    first, *others = sample.rows
    return picture, {
        **first._asdict(),
        "caption": "\n".join(dict.fromkeys(row.caption for row in sample.rows if row.caption)),
        "format": conversion.format if conversion else sample.format,
        "width": width,
        "height": height,
        "original_width": sample.width,
        "original_height": sample.height,
        "sha256": sample.sha256,
        "duplicates": [row._asdict() for row in others],
    }
