"""Defines what an export asks of the bucket or the dataset that it reads."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Protocol

from picspider.archive.samples import Sample, StoredRow
from picspider.datasets.columns import ListColumns
from picspider.datasets.facts import Facts
from picspider.imaging.facts import Picture


class LeftOut(Exception):
    """A sample can't be exported. The message says why, as the end of a sentence."""


class Source(Protocol):
    """Gives an export its rows and their pictures."""

    unreadable: int  # how many rows it has had to leave out
    columns: Mapping[str, ListColumns]  # the types that its lists declare

    def rows(self) -> AsyncIterator[StoredRow]:
        """Yield its rows. Raises ConfigError if it has none."""

    async def picture_of(self, sample: Sample) -> bytes:
        """Return a sample's picture as it is stored. Raises LeftOut."""

    def earlier_facts_of(self, sample: Sample) -> Facts:
        """Return what is known of a sample beyond its rows: its bucket, and any earlier facts."""

    def original_of(self, sample: Sample, size: int) -> Picture:
        """Return the facts of the file that was fetched. `size` is that of the stored picture."""

    def ids_of(self, sample: Sample) -> dict[str, Any]:
        """Return the fields of a SampleInfo that its rows may no longer tell."""
