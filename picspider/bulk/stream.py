"""Takes rows through ordinary workers, and hands their samples to the caller."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from picspider.bulk.plan import Fetch
from picspider.bulk.result_pool import ResultPool
from picspider.bulk.shares import Share
from picspider.bulk.workers import WorkerSettings
from picspider.contract.datasets import DatasetSpec
from picspider.contract.secrets import masked, masked_text
from picspider.contract.tasks import PictureTask
from picspider.imaging.decoding import DecodedPicture, decoded
from picspider.lists.entries import ListEntry
from picspider.parts.results import Result

_LOOK_SECONDS = 0.05
_ROWS_AT_ONCE = 100
# How far the rows are read ahead of what has been yielded, for each worker.
_ROWS_AHEAD = 2500


@dataclass(frozen=True)
class SampleError:
    """Says why a row has no picture. docs/errors.md lists the reasons."""

    reason: str
    detail: str
    http_code: int = 0

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


@dataclass(frozen=True, kw_only=True)
class StreamedSample:
    """Holds one picture of a list, or else its error."""

    columns: dict[str, Any]  # its row's, with what a transform has made of them
    data: bytes | None = field(default=None, repr=False)
    facts: dict[str, Any] = field(default_factory=dict)  # as a dataset's sample has them
    error: SampleError | None = None

    @cached_property
    def image(self) -> DecodedPicture | None:
        """Return the picture as Pillow has it. It is decoded when it is first asked for."""
        return decoded(self.data) if self.data else None


def stream_samples(
    entries: Iterator[ListEntry],
    spec: DatasetSpec,
    settings: WorkerSettings,
    share: Share,
    folder: Path,
) -> Iterator[StreamedSample]:
    """Yield a sample for each entry that has a URL. The workers end when this is closed."""
    pending: dict[str, ListEntry] = {}
    requests, has_more = map(str, itertools.count()), True
    with closing(
        ResultPool(
            spider=PictureTask.spider, settings=settings, share=share, folder=folder, spec=spec
        )
    ) as pool:
        while has_more or pending:
            some = []
            if has_more and len(pending) < _ROWS_AHEAD * pool.workers:
                some = list(itertools.islice(entries, _ROWS_AT_ONCE))
                tasks = {next(requests): entry for entry in some if entry.message}
                fetches = (
                    Fetch(n=0, request=n, host=one.host, bucket=one.bucket, message=one.message)
                    for n, one in tasks.items()
                )
                pool.send(fetches, are_last=not some)
                pending |= tasks
                has_more = bool(some)
            yield from (_refused(entry) for entry in some if entry.error)
            for result in pool.results(0 if some else _LOOK_SECONDS):
                # A worker that dies just after it has sent a result sends it again.
                if entry := pending.pop(result.request, None):
                    yield _sample_of(entry, result, has_steps=spec.has_steps)


def _refused(entry: ListEntry) -> StreamedSample:
    assert entry.error
    error = SampleError(
        entry.error.reason.value, masked_text(entry.error.detail), entry.error.http_code
    )
    return StreamedSample(columns=entry.columns, error=error)


def _sample_of(entry: ListEntry, result: Result, *, has_steps: bool) -> StreamedSample:
    outcome, columns = result.outcome, entry.columns
    if outcome.reason:
        error = SampleError(outcome.reason, outcome.detail or "", outcome.http_code or 0)
        return StreamedSample(columns=columns, error=error)
    facts = from_json(result.facts)
    if has_steps:
        before, after = masked(entry.fields.get("meta")) or {}, facts["meta"] or {}
        columns = {
            name: cell for name, cell in columns.items() if name in after or name not in before
        }
        columns |= {n: cell for n, cell in after.items() if n not in before or before[n] != cell}
    return StreamedSample(columns=columns, data=result.picture, facts=facts)
