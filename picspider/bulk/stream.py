"""Taking rows through ordinary workers, and handing their samples to the caller."""

import itertools
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from picspider.bulk.part_pool import PartPool
from picspider.bulk.plan import Fetch
from picspider.bulk.shares import Share
from picspider.bulk.workers import WorkerSettings
from picspider.contract.datasets import DatasetSpec
from picspider.contract.secrets import masked, masked_text
from picspider.imaging.decoding import DecodedPicture, decoded
from picspider.lists.entries import ListEntry
from picspider.parts.order import PartOrder
from picspider.parts.results import Result, results_in
from picspider.supervision.cores import core_count

_LOOK_SECONDS = 0.05
_ROWS_AT_ONCE = 100
# How far the rows are read ahead of what has been yielded, for each worker.
_ROWS_AHEAD = 2500


@dataclass(frozen=True)
class SampleError:
    """Why a row has no picture. docs/errors.md lists the reasons."""

    reason: str
    detail: str
    http_code: int = 0

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


@dataclass(frozen=True, kw_only=True)
class StreamedSample:
    """One picture of a list, or else its error."""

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
    address, workers = folder / "results", settings.count or core_count()
    (folder / "lock").touch()

    def order_for(**fields: Any) -> PartOrder:
        name = uuid.uuid4().hex
        (folder / f"{name}.jsonl").symlink_to(os.devnull)  # Each outcome comes with its result.
        return PartOrder(
            inbox=folder / f"{name}.inbox",
            journal=folder / f"{name}.jsonl",
            lock=folder / "lock",
            stream=(address, spec),
            placeholders=folder / "known",
            pickled_transform=settings.pickled_transform,
            **fields,
        )

    sharing = settings.sharing(share, workers)
    pool = PartPool(settings.config, settings.overrides, order_for, sharing, workers)
    pending: dict[str, ListEntry] = {}
    requests, has_more = map(str, itertools.count()), True
    try:
        with closing(_Receiver(address)) as receiver:
            while has_more or pending:
                has_room = has_more and len(pending) < _ROWS_AHEAD * workers
                some = list(itertools.islice(entries, _ROWS_AT_ONCE if has_room else 0))
                tasks = {next(requests): entry for entry in some if entry.message}
                pool.send(
                    Fetch(0, n, one.host, one.bucket, one.message) for n, one in tasks.items()
                )
                pending |= tasks
                if has_room and not some:
                    has_more = False
                    pool.send_no_more()
                yield from (_refused(entry) for entry in some if entry.error)
                pool.look_after()
                for result in receiver.results(0 if some else _LOOK_SECONDS):
                    # A worker that dies just after it has sent a result sends it again.
                    if entry := pending.pop(result.request, None):
                        yield _sample_of(entry, result, has_steps=spec.has_steps)
    finally:
        pool.kill()


class _Receiver:
    def __init__(self, address: Path) -> None:
        self._server = socket.create_server(str(address), family=socket.AF_UNIX)
        self._connections: list[Connection] = []

    def results(self, seconds: float) -> Iterator[Result]:
        """Yield the results that have come, and wait that long if none has."""
        for ready in wait([self._server, *self._connections], seconds):
            if not isinstance(ready, Connection):
                self._connections.append(Connection(self._server.accept()[0].detach()))
                continue
            try:
                message = ready.recv_bytes()
            except (EOFError, OSError):  # Its worker has ended.
                self._connections.remove(ready)
                ready.close()
            else:
                yield from results_in(message)

    def close(self) -> None:
        self._server.close()
        for connection in self._connections:
            connection.close()


def _refused(entry: ListEntry) -> StreamedSample:
    assert entry.error
    error = SampleError(entry.error.reason.value, masked_text(entry.error.detail))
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
