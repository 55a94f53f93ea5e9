"""Makes a new dataset of a bucket, or of another dataset."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from picspider.archive.arrangement import Arrangement
from picspider.archive.near_duplicates import merge_near_duplicates
from picspider.archive.samples import Sample, SampleIndex
from picspider.archive.sources import LeftOut, Source
from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec, Shaping
from picspider.contract.outcomes import TaskError
from picspider.datasets.blocks import key_block, url_block
from picspider.datasets.catalog import Commit
from picspider.datasets.columns import ColumnTyper
from picspider.datasets.dataset import Dataset
from picspider.datasets.facts import Facts, SourceRow, facts_of
from picspider.datasets.leases import Lease
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.opening import new_spec, note_end, note_start, writing
from picspider.datasets.samples import Sample as DatasetSample
from picspider.datasets.samples import SampleInfo, info_of, of_source_row
from picspider.datasets.upkeep import Upkeep
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import read_header
from picspider.imaging.facts import PictureCopy
from picspider.imaging.formats import DOCUMENT_TYPES, EXTENSIONS
from picspider.storage.scratch import scratch_folder
from picspider.storage.tables import Tables

_PREPARE_AT_ONCE = 16
_LIST_NAME = "the export"
# What a dataset's pictures have been through, and so have those of its export.
_INHERITED = {"resize", "resize_mode", "upscale", "convert", "quality", "blur_column", "transform"}


class _ShardWriter:
    """Fills and commits an export's shards, one split after another."""

    def __init__(self, dataset: Dataset, folder: Path) -> None:
        self._dataset = dataset
        self._shard = OpenShard(folder, dataset.spec)
        self._split = ""
        self._typer = ColumnTyper(dataset.catalog.columns)

    def add(self, samples: Sequence[tuple[str, DatasetSample]]) -> None:
        for split, untyped in samples:
            sample = self._typer(untyped)
            if split != self._split or self._shard.append([sample]):
                self.end_shard()
                self._split = split
                self._shard.append([sample])

    def end_shard(self) -> None:
        self._dataset.add(self._shard, self._split)
        self._shard.remove()
        self._shard = OpenShard(self._shard.tar.parent, self._dataset.spec)


@dataclass(frozen=True, kw_only=True)
class Export:
    """Writes one source as a dataset."""

    source: Source
    shaping: Shaping
    arrangement: Arrangement
    drop_identical: bool
    ignore_noai: bool
    min_side: int
    max_pixels: int
    report: Callable[[str], None]
    earlier: DatasetSpec | None = None  # of the source, if that is a dataset
    flags: Sequence[str] = ()  # that chose its rows

    async def write_to(self, location: str) -> Counter[str]:
        """Write the dataset, and count its `samples`, their `rows`, and the rows `left out`."""
        counts, splits, arrangement = Counter[str](), set[str](), self.arrangement
        conversion = Conversion.of(self.shaping, self.max_pixels)
        earlier_column = self.earlier.shaping.caption_column if self.earlier else None
        with closing(SampleIndex(self.shaping.caption_column or earlier_column)) as index:
            await self._fill(index)
            counts["left out"] += self.source.unreadable
            spec = self._spec_for(index, conversion)

            async def prepared(split: str, sample: Sample) -> tuple[str, DatasetSample] | None:
                try:
                    made = await self._prepare(sample, conversion, has_captions=spec.has_captions)
                except LeftOut as why:
                    counts["left out"] += 1
                    self.report(f"{sample.name} is left out: {why}.")
                    return None
                counts.update(samples=1, rows=len(sample.rows))
                splits.add(split)
                return split, made

            samples = index.samples(drop_identical=self.drop_identical or arrangement.drop_similar)
            arranged = arrangement.applied_to(samples, index.keys_with_one_picture())
            lease = Lease(list_name=_LIST_NAME)
            with writing(location, lease, spec) as dataset, dataset.store.staging() as staging:
                note_start(dataset, lease)
                dataset.commit(lambda: Commit(columns=dict(self.source.columns)))
                writer = _ShardWriter(dataset, staging)
                while some := list(itertools.islice(arranged, _PREPARE_AT_ONCE)):
                    made = await asyncio.gather(*itertools.starmap(prepared, some))
                    writer.add(list(filter(None, made)))
                writer.end_shard()
                with scratch_folder() as folder, closing(Tables(folder)) as tables:
                    Upkeep(dataset, tables).reconcile()
                note_end(dataset, lease)
        if arrangement.validation and len(splits) < 2:
            self.report(
                "All samples fell in one split, since they are few, or share keys or pictures."
            )
        return counts

    async def _fill(self, index: SampleIndex) -> None:
        documents = 0
        async for row in self.source.rows():
            if row.picture.format in DOCUMENT_TYPES:
                documents += 1
            else:
                index.add(row)
        if documents:
            self.report(f"SVG and PDF files, which are no samples: {documents:,}.")
        if not self.ignore_noai and (opted_out := index.drop_opted_out()):
            self.report(
                f"Pictures opted out of AI datasets: {opted_out:,}. --ignore-noai keeps them."
            )
        if small := index.drop_smaller_than(self.min_side):
            self.report(
                f"Pictures with a side under {self.min_side}: {small:,}. --min-side 0 keeps them."
            )
        for remark in _remarks(index, self.shaping.caption_column):
            self.report(remark)
        if self.arrangement.drop_similar:
            is_padded = bool(self.earlier and self.earlier.shaping.resize_mode == "pad")
            await merge_near_duplicates(index, self.source, self.max_pixels, is_padded=is_padded)

    def _spec_for(self, index: SampleIndex, conversion: Conversion) -> DatasetSpec:
        shaping = self.shaping
        if self.earlier:
            names = _INHERITED if not shaping.picture_format else {"blur_column", "transform"}
            shaping = shaping.model_copy(update=self.earlier.shaping.model_dump(include=names))
            caption_column = shaping.caption_column or self.earlier.shaping.caption_column
            shaping = shaping.model_copy(update={"caption_column": caption_column})
        flags = (
            *self.flags,
            *["--drop-identical"] * self.drop_identical,
            *self.arrangement.flags(),
        )
        spec = new_spec(shaping, has_captions=index.captions > 0, export_flags=flags)
        return spec.model_copy(update={"extension": _extension_for(index.formats(), conversion)})

    async def _prepare(
        self, sample: Sample, conversion: Conversion, *, has_captions: bool
    ) -> DatasetSample:
        data, earlier = await self.source.picture_of(sample), self.source.earlier_facts_of(sample)
        copy = PictureCopy(data, sample.format, sample.width, sample.height)
        if conversion.needs_decoding:
            try:
                copy = await asyncio.to_thread(
                    lambda: conversion.copy_of(
                        data, read_header(data, sample.format, self.max_pixels)
                    )
                )
            except TaskError as error:
                raise LeftOut(f"it could not be converted ({error.detail.rstrip('.')})") from None
        # A sample of an earlier export goes on standing for its other rows.
        rows = [*sample.rows, *(SourceRow(**row) for row in earlier.get("duplicates", ()))]
        facts = facts_of(
            rows,
            earlier["bucket"],
            self.source.original_of(sample, len(data)),
            copy._replace(
                exif=None
                if self.shaping.strip_exif and not self.shaping.keep_exif
                else earlier.get("exif") or copy.exif
            ),
            final_url=sample.final_url,
            has_captions=has_captions,
        )
        info = _info_of(facts, rows)._replace(**self.source.ids_of(sample))
        return DatasetSample(info, copy.data)


def _info_of(facts: Facts, rows: Sequence[SourceRow]) -> SampleInfo:
    first, *others = (of_source_row(info_of(facts), facts["bucket"], row) for row in rows)
    aliases = [key_block(row.key) for row in rows[1:]]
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
