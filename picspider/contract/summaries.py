"""What a `download` comes to."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DownloadSummary:
    """`rows` is the sum of the next three. A row with several pictures counts once for each."""

    rows: int
    stored: int
    failed: int
    skipped: int  # rows with no picture
    earlier: int  # of the stored and the failed, those that an earlier run had settled
    seconds: float
    failures: dict[str, int]  # by kind, such as "status 404" or "timeout"
    location: str  # of the dataset, or of the pictures
    manifest: str
    samples: int | None = None  # in the whole dataset; None if originals were kept
    changes: dict[str, int] = field(default_factory=dict)  # to the dataset, by their kinds
