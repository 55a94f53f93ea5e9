"""Divides a list's rows into parts that take about as long as each other.

A part gets whole hosts, so that their look-ups, connections and limits stay in one process. A host
that would be more than a small share of a part is spread over several, as far as its limits allow.
"""

import marshal
import math
import zlib
from collections.abc import Iterable
from typing import NamedTuple, Self

from picspider.bulk.plan import with_origin
from picspider.cluster.job import Job
from picspider.cluster.reading import read_chunk
from picspider.config import Config
from picspider.queues.limits import Sharing

# About ten minutes' work. A smaller part loses more to its start and to its last dead hosts, and a
# larger one keeps the cluster waiting for longer at the end.
_MOST_ROWS = 100_000
_LEAST_ROWS = 16
_SLICES_IN_A_PART = 64

# The id of its sample, its request, its host, its bucket and its task.
DividedRow = tuple[str, str, str, str, bytes]


def count_parts(rows: int, cores: int) -> int:
    """Return how many parts so many rows are to be in: as many for each core."""
    return min(cores * math.ceil(rows / cores / _MOST_ROWS), math.ceil(rows / _LEAST_ROWS))


def slice_size(rows: int, parts: int) -> int:
    """Return how many rows of one host a part is to have at most."""
    return max(rows // parts // _SLICES_IN_A_PART, 1)


class Division(NamedTuple):
    """Says which part has a row."""

    parts: int
    large_hosts: dict[str, range]  # their parts, which wrap round at the end
    sharing: Sharing
    config: Config

    @classmethod
    def of(
        cls,
        rows: int,
        parts: int,
        large_hosts: Iterable[tuple[str, int]],
        sharing: Sharing,
        config: Config,
    ) -> Self:
        """Place the hosts that have more rows than a slice, which come with the largest first.

        So a host whose limits make it the longest work of all is in the parts that start first.
        """
        placed, start = {}, 0
        for host, count in large_hosts:
            group, most = sharing.group_of(host, config)
            if group == host:
                width = min(math.ceil(count / slice_size(rows, parts)), most, parts)
                placed[host], start = range(start, start + width), start + width
        return cls(parts, placed, sharing, config)

    def part_of(self, host: str, request: str) -> int:
        """Return the part that fetches a request. A large host's are spread over several."""
        if not (places := self.large_hosts.get(host)):
            # Hosts that share the rate of one pattern go together.
            group, most = self.sharing.group_of(host, self.config)
            start = zlib.crc32(group.encode())
            places = range(start, start + (1 if group == host else most))
        return places[int(request[:8], 16) % len(places)] % self.parts


class WantedRows(NamedTuple):
    """Names the rows of one chunk that are to be fetched, by their places in it."""

    places: bytes  # 32-bit numbers, in order
    origins: dict[int, bytes]  # of those whose SampleOrigin is not the plain one
    plain_origin: bytes  # empty if originals are kept


def divide_chunk(job: Job, division: Division, round_name: str, chunk: str) -> None:
    """Write a chunk's wanted rows with a section for each part, on a node."""
    wanted = WantedRows(*marshal.loads(job.need(f"wanted/{round_name}-{chunk}")))
    places = memoryview(wanted.places).cast("I").tolist()
    table = read_chunk(job, chunk).select(["id", "request", "host", "bucket", "message"])
    columns = [column.to_pylist() for column in table.take(places).columns]
    sections: list[list[DividedRow]] = [[] for _ in range(division.parts)]
    for place, sample, request, host, bucket, message in zip(places, *columns, strict=True):
        origin = wanted.origins.get(place, wanted.plain_origin)
        task = with_origin(message, origin) if origin else message
        sections[division.part_of(host, request)].append((sample, request, host, bucket, task))
    compressed = [zlib.compress(marshal.dumps(rows), 1) if rows else b"" for rows in sections]
    job.put_sections(f"divided/{round_name}-{chunk}", compressed)


def rows_of_part(job: Job, round_name: str, chunk: str, part: int) -> list[DividedRow]:
    """Return the rows that a part has from one chunk."""
    section = job.get_section(f"divided/{round_name}-{chunk}", part)
    rows: list[DividedRow] = marshal.loads(zlib.decompress(section)) if section else []
    return rows
