"""Defines what a `download` asks of those who do its work: processes here, or a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from picspider.bulk.list_table import ListTable
from picspider.bulk.output_folder import OutputFolder
from picspider.bulk.progress import RunProgress
from picspider.bulk.shares import Share
from picspider.bulk.targets import Target
from picspider.config import Config
from picspider.queues.limits import Sharing
from picspider.storage.tables import Tables


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    """Says how a run's workers are to fetch."""

    config: Config
    overrides: Mapping[str, str]  # the settings that differ from the environment's
    count: int | None  # None for one on each core
    per_host: int | None  # for the whole job
    pickled_transform: Path | None = None
    turns: Path | None = None  # where turns under a `Crawl-delay` are taken, if that is honoured

    def sharing(self, share: Share, workers: int) -> Sharing:
        """Return how so many workers of one share are to divide each host's limits."""
        return Sharing(*share).among(workers, self.per_host, self.config)


@dataclass(frozen=True, kw_only=True)
class RunParts:
    """Holds what a run and its workers both work on."""

    settings: WorkerSettings
    output: OutputFolder
    tables: Tables
    table: ListTable
    target: Target
    progress: RunProgress


class Workers(Protocol):
    """Reads a run's list, and fetches its rows. Its calls raise ConfigError."""

    @property
    def has_had_rows(self) -> bool:
        """Return whether any row has been handed out."""

    def read(self) -> str:
        """Make the view `rows`, and return an SQL condition on the rows not yet handed out."""

    def fetch(self, wanted: int) -> int:
        """Fetch the rows in `wanted`, and return how many this round had, the earlier included."""

    def try_cases(self, cases: Path) -> None:
        """Try the suspected placeholders in a file, and leave the verdicts beside the ledger."""

    def stop(self) -> None:
        """End whatever is still at work, and put its outcomes in journals."""

    def journals(self) -> list[Path]:
        """Return the files of outcomes that the latest round has left."""
