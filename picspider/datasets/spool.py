"""Keeps the fleet's samples in files of their own until they are packed into a shard.

A fleet's worker may vanish with its disk, so it can't keep an open shard there. The samples that
are ready together are written beside the dataset as one file, a segment, before their tasks are
acknowledged. Only acknowledged samples are packed, so a segment's others do no harm.
"""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from pydantic_core import from_json, to_json

from picspider.concurrency.grouping import Grouper
from picspider.contract.datasets import DatasetSpec
from picspider.datasets.blocks import is_blocked
from picspider.datasets.catalog import STATE_FOLDER
from picspider.datasets.format_2 import sample_in_segment
from picspider.datasets.open_shard import checksum_of
from picspider.datasets.samples import BLANK_INFO, Sample, SampleInfo
from picspider.storage.blocking import BlockingStore
from picspider.storage.store import Store

_FOLDER = f"{STATE_FOLDER}/segments"
_SEGMENT_BYTES = 16 * 1024 * 1024
_READ_AT_ONCE = 4


class SamplePlace(NamedTuple):
    """Says where a sample is spooled."""

    row: str  # its id
    segment: str
    start: int
    end: int
    neighbours: int  # how many samples that segment has in all
    checksum: str = ""  # Format 2 had none.


class SegmentWriter:
    """Spools samples for the dataset in one folder of a store."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = f"{folder}/{_FOLDER}"
        self._writes = Grouper(self._write)

    def add(self, sample: Sample) -> asyncio.Future[SamplePlace]:
        """Spool a sample. The result comes once it is durable."""
        line = to_json(sample.info._replace(length=len(sample.picture)))
        return self._writes.submit((sample.info.id, b"%s\n%s" % (line, sample.picture)))

    async def _write(self, samples: list[tuple[str, bytes]]) -> list[SamplePlace]:
        groups: list[list[tuple[str, bytes]]] = []
        size = _SEGMENT_BYTES
        for sample in samples:
            if size >= _SEGMENT_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(sample)
            size += len(sample[1])
        return [place for group in groups for place in await self._write_segment(group)]

    async def _write_segment(self, samples: list[tuple[str, bytes]]) -> list[SamplePlace]:
        name, places, end = uuid.uuid4().hex, [], 0
        for row, data in samples:
            start, end = end, end + len(data)
            places.append(
                SamplePlace(
                    row=row,
                    segment=name,
                    start=start,
                    end=end,
                    neighbours=len(samples),
                    checksum=checksum_of(data),
                )
            )
        await self._store.put(f"{self._folder}/{name}", b"".join(data for _, data in samples))
        return places


class Segments:
    """Reads and removes a dataset's segments. Its calls block, and raise OSError."""

    def __init__(self, store: BlockingStore) -> None:
        self._store = store
        self._packed: defaultdict[str, set[int]] = defaultdict(set)

    def read(
        self, places: Iterable[SamplePlace], spec: DatasetSpec
    ) -> Iterator[tuple[SamplePlace, Sample]]:
        """Yield the samples that are still whole."""
        by_segment: defaultdict[str, list[SamplePlace]] = defaultdict(list)
        for place in places:
            by_segment[place.segment].append(place)
        for name, segment in self._contents(list(by_segment)):
            for place in by_segment[name]:
                data = segment[place.start : place.end] if place.end <= len(segment) else b""
                if place.checksum == checksum_of(data):
                    line, _, picture = data.partition(b"\n")
                    yield place, Sample(SampleInfo(*from_json(line)), picture)
                elif not place.checksum and (sample := sample_in_segment(data, place.row, spec)):
                    yield place, sample

    def release(self, places: Iterable[SamplePlace]) -> None:
        """Note that samples are not needed any more, and remove each segment that has no other."""
        spent = []
        for place in places:
            self._packed[place.segment].add(place.start)
            if len(self._packed[place.segment]) == place.neighbours:
                spent.append(place.segment)
        self.remove(spent)

    def names(self) -> list[str]:
        """Return the names of all the segments."""
        return list(self._store.sizes_in(_FOLDER))

    def remove(self, names: Sequence[str]) -> None:
        """Remove segments."""
        self._store.delete(*(f"{_FOLDER}/{name}" for name in names))
        for name in names:
            self._packed.pop(name, None)

    def wipe(self, blocks: Collection[str]) -> None:
        """Blank out the samples that blocks cover, and leave the others in their places."""
        for name, segment in self._contents(self.names()):
            wiped, start = bytearray(segment), 0
            while (line_end := segment.find(b"\n", start)) >= 0:
                try:
                    info = SampleInfo(*from_json(segment[start:line_end]))
                except (ValueError, TypeError):  # It is damaged, or of format 2.
                    break
                end = line_end + 1 + info.length
                if is_blocked(info, blocks):
                    blank = to_json(BLANK_INFO._replace(length=info.length))
                    wiped[start:end] = blank.ljust(line_end - start) + b"\n" + bytes(info.length)
                start = end
            if wiped != segment:
                self._store.put(f"{_FOLDER}/{name}", bytes(wiped))

    def _contents(self, names: list[str]) -> Iterator[tuple[str, bytes]]:
        for at in range(0, len(names), _READ_AT_ONCE):
            some = names[at : at + _READ_AT_ONCE]
            found = self._store.get_all([f"{_FOLDER}/{name}" for name in some])
            yield from ((name, data or b"") for name, data in zip(some, found, strict=True))
