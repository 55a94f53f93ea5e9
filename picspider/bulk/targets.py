"""Defines what a `download` asks of the place that its pictures go to."""

from collections.abc import Iterator
from typing import Protocol

from picspider.bulk.ledger import Ledger
from picspider.bulk.list_rows import ListRow
from picspider.bulk.list_table import ListFacts
from picspider.bulk.placeholders import RunPlaceholders
from picspider.bulk.plan import Fetch
from picspider.datasets.columns import ListColumns
from picspider.datasets.dataset import Dataset
from picspider.reports.gallery import Gallery


class Target(Protocol):
    """Takes the pictures of a `download`. It is a dataset, or a store of originals."""

    ledger: Ledger
    placeholders: RunPlaceholders
    was_interrupted: bool  # An earlier run may have ended before its last look for placeholders.

    @property
    def dataset(self) -> Dataset | None:
        """Return the dataset, or None if originals are kept."""

    def start_streaming(self) -> bool:
        """Return whether rows may be fetched as they are read, since no plan could object."""

    def expect_columns(self, columns: ListColumns) -> None:
        """Note the types that the rows so far have, before those rows are fetched."""

    def fetch_of(self, row: ListRow) -> Fetch:
        """Return the request of a row that is new."""

    @property
    def needs_every_row(self) -> bool:
        """Return whether the plan of one `--part` depends on all the other parts' rows."""

    def urls_in_doubt(self, most: int) -> list[str] | None:
        """Return the `url_id`s of the rows that were passed over and are needed; None for all."""

    def plan(self, facts: ListFacts) -> None:
        """Compare `rows` with what is there. Raises ConfigError before it changes anything."""

    def note_wanted(self, condition: str) -> int:
        """Find the rows of `listed` that meet a condition and are still to be fetched."""

    def fetches(self) -> Iterator[list[Fetch]]:
        """Yield the requests of those rows."""

    def note_origins(self) -> bytes:
        """Make the table `origins`, and return the origin of the rows that it lacks, if any."""

    def collect(self) -> None:
        """Take in what the workers have left, now that they have finished."""

    def show_pictures(self) -> None:
        """Make the view `pictures`, which placeholders.py describes."""

    def drop_placeholders(self) -> bool:
        """Deal with the pictures that are now known to be such. Return whether to fetch again."""

    def finish(self) -> None:
        """Do what is left once all has been fetched."""

    def account(self) -> None:
        """Save the ledger, and make the table `results`, with an Outcome for each row's `id`.

        It also has `is_earlier`, and `replaces` for a failure that was to replace a sample.
        """

    def gallery(self) -> Gallery:
        """Return the pictures that the report is to describe."""
