"""Finds the pictures of an export that are copies of a larger one."""

import asyncio
import itertools
from contextlib import closing, suppress

from picspider.archive.samples import Sample, SampleIndex
from picspider.archive.sources import LeftOut, Source
from picspider.contract.outcomes import TaskError
from picspider.datasets.fingerprints import find_alike
from picspider.imaging.similarity import fingerprint_of
from picspider.storage.scratch import scratch_folder
from picspider.storage.tables import Tables

_READ_AT_ONCE, _NOTED_AT_ONCE = 8, 2000


async def merge_near_duplicates(
    index: SampleIndex, source: Source, max_pixels: int, *, is_padded: bool
) -> None:
    """Have each picture count as the largest one that it resembles, of those that stay."""
    turns = asyncio.Semaphore(_READ_AT_ONCE)

    async def fingerprint(sample: Sample) -> str:
        # What can't be read is reported when its turn comes to be written.
        with suppress(TaskError, LeftOut):
            async with turns:
                data = await source.picture_of(sample)
                original = source.original_of(sample, len(data))
                unpadded = (original.width, original.height) if is_padded else None
                return await asyncio.to_thread(
                    fingerprint_of, data, sample.format, max_pixels, unpadded
                )
        return ""

    pictures = enumerate(index.largest_first())
    with scratch_folder() as folder, closing(Tables(folder)) as tables:
        tables.fill("pictures", rank=[], sha256=[], fingerprint=[])
        while some := dict(itertools.islice(pictures, _NOTED_AT_ONCE)):
            tables.append(
                "pictures",
                rank=list(map(str, some)),
                sha256=[sample.sha256 for sample in some.values()],
                fingerprint=await asyncio.gather(*map(fingerprint, some.values())),
            )
        find_alike(
            tables, "SELECT rank::BIGINT AS rank, fingerprint FROM pictures WHERE fingerprint != ''"
        )
        for sha256, leader in tables.rows("""
            SELECT own.sha256, other.sha256 FROM alike
            JOIN pictures AS own ON own.rank::BIGINT = later
            JOIN pictures AS other ON other.rank::BIGINT = earlier ORDER BY later, earlier
        """):
            index.count_as(sha256, leader)
