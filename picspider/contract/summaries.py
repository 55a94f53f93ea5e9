"""Defines the summary that a `download` returns."""

from dataclasses import dataclass, field
from typing import TypedDict


class Estimate(TypedDict):
    """Says what a whole list would come to, by a sample of it."""

    rows: int  # in the whole list
    stored: int
    bytes: int
    seconds: float
    bounds: dict[str, list[float]]  # the least and the most, for each of those three


@dataclass(frozen=True)
class DownloadSummary:
    """Sums up a run. `rows` is the next three added up, and counts each picture of a row."""

    rows: int
    stored: int
    failed: int
    skipped: int  # rows with no picture, duplicates, and those removed from the dataset
    earlier: int  # of the stored and the failed, those that an earlier run had finished
    seconds: float
    failures: dict[str, int]  # by kind, such as "status 404" or "timeout"
    location: str  # of the dataset, or of the pictures
    manifest: str
    samples: int | None = None  # in the whole dataset; None if originals were kept
    changes: dict[str, int] = field(default_factory=dict)  # to the dataset, by their kinds
    report: str = ""
    # The hosts that sent one picture for every URL, with their rows. It may be a placeholder.
    hosts_with_one_picture: dict[str, int] = field(default_factory=dict)
    estimate: Estimate | None = None  # with `--sample`
