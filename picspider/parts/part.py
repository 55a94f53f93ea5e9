"""Gives a worker what it needs to run one part of a list."""

import asyncio
import fcntl
import os
import sqlite3
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from picspider.config import Config, ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.datasets.catalog import Catalog
from picspider.datasets.dataset import Dataset
from picspider.datasets.samples import Sample
from picspider.datasets.sink import OpenDataset, SampleWriter
from picspider.imaging.conversion import Conversion
from picspider.imaging.editing import load_transform
from picspider.parts.children import ReturnedChildren
from picspider.parts.order import HOSTS_SHOWN, PartOrder, PartStatus, cannot_write
from picspider.parts.queue import PartQueue
from picspider.parts.results import kept_for_its_result
from picspider.parts.shards import PartShards
from picspider.placeholders.trial import Case
from picspider.placeholders.verdicts import Verdict, as_lines, verdicts_in
from picspider.queues.page_kinds import LocalPageKinds
from picspider.storage.blocking import BlockingStore

_LOOK_SECONDS, _LOOKS_FOR_A_STATUS = 0.025, 10
_CASES_AT_ONCE = 64
_CASE_LINE = TypeAdapter(tuple[Case, str])

_CaseTrier = Callable[[Case, bytes], Awaitable[None]]


class ListPart:
    """Holds a worker's queue in memory and its shards, and tells its command how it stands."""

    is_busy = True  # It ends when its rows do, however long it has waited for them.

    def __init__(self, config: Config, order: PartOrder) -> None:
        # The status goes where standard output did, which added components may print to.
        self._status_pipe = os.dup(sys.stdout.fileno())
        os.set_blocking(self._status_pipe, False)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        with suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(os.open(order.lock, os.O_RDONLY), fcntl.LOCK_SH)
        self.children = ReturnedChildren()
        self.page_kinds = LocalPageKinds()
        self.keeps_records = not order.results
        self.turns = order.turns
        self._output = config.output
        self._order = order
        self._has_cases = bool(order.cases)
        self._shards: PartShards | None = None
        self._dataset: OpenDataset | None = None
        with self._ending_if_unwritable(config.output):
            self.queue = PartQueue(
                config, order, self.children, lambda: self._ending_if_unwritable(config.output)
            )
        if order.dataset:
            with self._ending_if_unwritable(order.dataset):
                store = BlockingStore(order.dataset)
                dataset = Dataset(store, Catalog(store), order.writer)
            self._shards = PartShards(
                dataset,
                order.journal.parent,
                config.host_patience_seconds,
                writes_card=order.writes_card,
            )
            self._dataset = self._opened(dataset.spec, config, self._write)
        elif order.samples:
            self._dataset = self._opened(order.samples, config, kept_for_its_result)

    @property
    def takes_tasks(self) -> bool:
        return not (self._shards and self._shards.is_behind)

    @property
    def is_finished(self) -> bool:
        """Return whether it has nothing more to do."""
        return self._has_finished_its_rows and not self._has_cases

    @property
    def _has_finished_its_rows(self) -> bool:
        return self.queue.is_drained and not (self._shards and self._shards.is_busy)

    def chores(
        self, report: Callable[[], Mapping[str, Any]], try_case: _CaseTrier
    ) -> list[Coroutine[Any, Any, None]]:
        """Return the loops that are to run beside the tasks."""
        loops = [self._keep_telling(report)]
        loops += [self._keep_committing()] if self._shards else []
        loops += [self._try_cases(self._order.cases, try_case)] if self._order.cases else []
        return loops

    def known_placeholders(self) -> Iterator[Verdict]:
        """Yield the verdicts of earlier runs, and of this part's earlier workers."""
        for path in (self._order.placeholders, self._order.verdicts):
            yield from verdicts_in(path.read_bytes() if path.exists() else b"")

    async def publish_verdict(self, verdict: Verdict) -> None:
        """Leave a verdict for the command."""
        with self._ending_if_unwritable(self._output), self._order.verdicts.open("ab") as file:
            file.write(b"\n" + as_lines([verdict]))

    async def open_dataset(self, location: str) -> OpenDataset | None:
        """Return the run's one dataset, or None if it keeps originals."""
        return self._dataset

    async def close(self) -> None:
        """Send the command the part's last status."""
        self._tell({})

    def _opened(self, spec: DatasetSpec, config: Config, write: SampleWriter) -> OpenDataset:
        name, conversion = spec.shaping.transform, Conversion.of(spec.shaping, config.max_pixels)
        with self._ending_if_unwritable(config.output):
            transform = load_transform(name, self._order.pickled_transform) if name else None
        return OpenDataset(
            name=self._order.destination,
            spec=spec,
            conversion=conversion,
            write=write,
            transform=transform,
        )

    async def _write(self, sample: Sample) -> None:
        assert self._shards
        with self._ending_if_unwritable(self._output):
            await self._shards.add(sample)

    async def _try_cases(self, path: Path, try_case: _CaseTrier) -> None:
        async def take_turns(lines: Iterator[bytes]) -> None:
            for line in lines:
                case, message = _CASE_LINE.validate_json(line)
                await try_case(case, message.encode())

        while not path.exists():
            await asyncio.sleep(_LOOK_SECONDS)
        with path.open("rb") as file:
            await asyncio.gather(*(take_turns(file) for _ in range(_CASES_AT_ONCE)))
        self._has_cases = False
        await asyncio.Event().wait()  # A chore that ends would keep the worker's loop spinning.

    async def _keep_committing(self) -> None:
        assert self._shards and self._dataset
        with self._ending_if_unwritable(self._dataset.name):
            await self._shards.keep_committing()

    async def _keep_telling(self, report: Callable[[], Mapping[str, Any]]) -> None:
        while True:
            self._tell(report())
            told = self._has_finished_its_rows, self._has_cases
            for _ in range(_LOOKS_FOR_A_STATUS):
                await asyncio.sleep(_LOOK_SECONDS)
                if told != (self._has_finished_its_rows, self._has_cases):
                    break

    def _tell(self, report: Mapping[str, Any]) -> None:
        hosts = self.queue.waiting_hosts()
        status = PartStatus(
            stored=self.queue.stored,
            failed=self.queue.failed,
            stored_bytes=self.queue.stored_bytes,
            waiting_hosts=hosts[:HOSTS_SHOWN],
            waiting_host_count=len(hosts),
            report=dict(report),
            is_finished=self._has_finished_its_rows,
            has_cases=self._has_cases,
        )
        self._send(status)

    def _send(self, status: PartStatus) -> None:
        try:
            os.write(self._status_pipe, b"\n%s\n" % status.model_dump_json().encode())
        except BlockingIOError:
            pass  # The command is busy, and will get a later one.
        except BrokenPipeError:
            os._exit(1)  # The command was killed, and the next run may be starting.

    @contextmanager
    def _ending_if_unwritable(self, place: str) -> Iterator[None]:
        """End the process if a write fails. Nothing is lost by that, and the command says why."""
        try:
            yield
        except (OSError, sqlite3.Error, ConfigError) as error:
            self._send(PartStatus(failure=cannot_write(place, error)))
            os._exit(1)
