"""Finding the pictures of a bucket that are copies of a larger one."""

import asyncio
import itertools
import sqlite3
from contextlib import closing, suppress

from picspider.archive.samples import Sample, SampleIndex
from picspider.contract.outcomes import TaskError
from picspider.imaging.similarity import HASH_BITS, MOST_DIFFERENT_BITS, Fingerprint, fingerprint_of
from picspider.storage.scratch import scratch_database
from picspider.storage.store import Store

_AT_ONCE = 8
# Two hashes that differ in fewer bits than they have bands agree in a whole band.
_BANDS = MOST_DIFFERENT_BITS + 1
_BAND_BITS = -(-HASH_BITS // _BANDS)


async def merge_near_duplicates(index: SampleIndex, store: Store, max_pixels: int) -> None:
    async def fingerprint(picture: Sample) -> Fingerprint | None:
        # What can't be read is reported when its turn comes to be written.
        with suppress(TaskError):
            if stored := await store.get(picture.name):
                return await asyncio.to_thread(
                    fingerprint_of, stored.data, picture.format, max_pixels
                )
        return None

    pictures = index.largest_first()
    with closing(scratch_database()) as leaders:
        leaders.execute(
            "CREATE TABLE bands (band, sha256, bits, colours, PRIMARY KEY (band, sha256)) "
            "WITHOUT ROWID"
        )
        while some := list(itertools.islice(pictures, _AT_ONCE)):
            for picture, own in zip(
                some, await asyncio.gather(*map(fingerprint, some)), strict=True
            ):
                if own and (leader := _leader_of(leaders, picture.sha256, own)):
                    index.count_as(picture.sha256, leader)


def _leader_of(leaders: sqlite3.Connection, sha256: str, own: Fingerprint) -> str | None:
    """The earlier picture that it resembles. With none, it becomes a leader itself."""
    mask = (1 << _BAND_BITS) - 1
    bands = [at << _BAND_BITS | own.bits >> at * _BAND_BITS & mask for at in range(_BANDS)]
    query = f"SELECT sha256, bits, colours FROM bands WHERE band IN ({', '.join('?' * _BANDS)})"
    for leader, bits, colours in leaders.execute(query, bands):
        if own.resembles(Fingerprint(int.from_bytes(bits), colours)):
            return str(leader)
    rows = [(band, sha256, own.bits.to_bytes(HASH_BITS // 8), own.colours) for band in bands]
    leaders.executemany("INSERT INTO bands VALUES (?, ?, ?, ?)", rows)
    return None
