"""Samples between a worker and their shard.

Those that are ready together are written as one file, a segment, before their tasks are
acknowledged. Only acknowledged samples are packed, so a segment's others do no harm.
"""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from picspider.concurrency.batching import Batcher
from picspider.contract.records import encode
from picspider.storage.store import Store

STATE_FOLDER = ".picspider"

_SEGMENT_BYTES = 16 * 1024 * 1024
_READ_AHEAD = 4


class SpooledSample(NamedTuple):
    """A sample as a segment holds it."""

    facts: dict[str, Any]
    picture: bytes
    name_fields: dict[str, str] | None = None


class SamplePlace(NamedTuple):
    """Where a row's sample is spooled."""

    row: str
    segment: str
    start: int
    end: int
    neighbours: int  # how many samples that segment has in all


class SampleSpool:
    """The segments of one dataset, below a folder of a store."""

    def __init__(self, store: Store, folder: str = "") -> None:
        self._store = store
        self._folder = f"{folder}/{STATE_FOLDER}/segments".lstrip("/")
        self._writes = Batcher(self._write)
        self._packed: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, row: str, sample: SpooledSample) -> asyncio.Future[SamplePlace]:
        """Done once it is durable."""
        line = encode([sample.facts, sample.name_fields]) + b"\n"
        return self._writes.submit((row, line, sample.picture))

    async def read(
        self, places: Sequence[SamplePlace]
    ) -> AsyncIterator[list[tuple[str, SpooledSample]]]:
        """Rows and their samples, a few segments at a time. Raises OSError."""
        by_segment: defaultdict[str, list[SamplePlace]] = defaultdict(list)
        for place in places:
            by_segment[place.segment].append(place)
        segments = list(by_segment)
        for start in range(0, len(segments), _READ_AHEAD):
            names, samples = segments[start : start + _READ_AHEAD], []
            files = await self._store.get_all([f"{self._folder}/{name}" for name in names])
            for name, file in zip(names, files, strict=True):
                if not file:
                    raise FileNotFoundError(
                        f"{self._store.location}/{self._folder}/{name} is missing"
                    )
                for place in by_segment[name]:
                    line, _, picture = file.data[place.start : place.end].partition(b"\n")
                    facts, name_fields = from_json(line)
                    samples.append((place.row, SpooledSample(facts, picture, name_fields)))
            yield samples

    async def release(self, places: Iterable[SamplePlace]) -> None:
        """They are in a shard for good. A segment goes once all of its samples are."""
        spent = []
        for place in places:
            self._packed[place.segment].add(place.start)
            if len(self._packed[place.segment]) == place.neighbours:
                spent.append(place.segment)
        await self.remove(spent)

    async def segments(self) -> list[str]:
        return [
            name.rpartition("/")[2]
            async for some in self._store.walk(self._folder)
            for name in some
        ]

    async def remove(self, segments: Sequence[str]) -> None:
        await asyncio.gather(*(self._store.delete(f"{self._folder}/{name}") for name in segments))
        for name in segments:
            self._packed.pop(name, None)

    async def _write(self, samples: list[tuple[str, bytes, bytes]]) -> list[SamplePlace]:
        groups: list[list[tuple[str, bytes, bytes]]] = []
        size = _SEGMENT_BYTES
        for sample in samples:
            if size >= _SEGMENT_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(sample)
            size += len(sample[1]) + len(sample[2])
        return [place for group in groups for place in await self._write_segment(group)]

    async def _write_segment(self, samples: list[tuple[str, bytes, bytes]]) -> list[SamplePlace]:
        name, places, end = uuid.uuid4().hex, [], 0
        for row, line, picture in samples:
            start, end = end, end + len(line) + len(picture)
            places.append(SamplePlace(row, name, start, end, len(samples)))
        data = b"".join(part for _, *parts in samples for part in parts)
        await self._store.put(f"{self._folder}/{name}", data)
        return places
