"""Finds records, through an index that follows the workers and is checked against the store."""

import asyncio
import itertools
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from redis.asyncio import Redis
from redis.exceptions import RedisError

from picspider.archive.index import IndexEntry, RecordIndex
from picspider.archive.records import RecordReader
from picspider.broker.finished import FinishedTasks
from picspider.concurrency.grouping import Grouper
from picspider.storage.store import Store

logger = logging.getLogger(__name__)

# A record costs several times less to index in a large group, so a busy fleet is followed in those.
_LOOK_SECONDS, _LONGEST_LAG_SECONDS, _GROUP = 0.5, 20, 20_000
_REDIS_SECONDS = 2
# Scans find what no worker announced, such as `download`'s records. They run 2% of the time.
_LEAST_SCAN_PAUSE_SECONDS, _PAUSE_FOR_A_SECOND_OF_SCAN = 10, 50
_READ_AT_ONCE, _ADD_BYTES = 64, 16 * 1024 * 1024
_PAGE = 500

T = TypeVar("T")


class IndexThread:
    """Keeps an index on a thread of its own. It opens on first use, and raises OSError."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="index")
        self._index: RecordIndex | None = None

    async def __call__(self, work: Callable[[RecordIndex], T]) -> T:
        def run() -> T:
            self._index = self._index or RecordIndex(self._path)
            return work(self._index)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except sqlite3.Error as error:
            raise OSError(
                f"the index {self._path} failed ({error}); if it is damaged, stop the gateway and "
                "remove it"
            ) from None

    async def close(self) -> None:
        """Close the index, and end its thread."""
        if self._index:
            await self(RecordIndex.close)
        self._thread.shutdown()


class RecordFinder:
    """Answers for a store's records. Call `catch_up` before asking."""

    def __init__(self, folder: str, results: Store, redis: Redis) -> None:
        path = RecordIndex.path_for(folder, results.location)
        self.ask, self._write = IndexThread(path), IndexThread(path)
        self._results = results
        self._finished = FinishedTasks(redis)
        self._follows = Grouper(self._follow)
        self._has_begun = False
        self._followed = self._follow_by = time.monotonic()
        self._gaps = 0  # how often it has lost its place among the finished tasks
        self._is_complete, self._scan_is_due = asyncio.Event(), asyncio.Event()

    async def keep_up(self) -> None:
        """Keep the index up to date with finished tasks and with the store, until cancelled."""
        async with asyncio.TaskGroup() as group:
            await self._follow_or_warn()
            group.create_task(self._keep_scanning())
            while True:
                await self._wait_for_a_lull()
                await self._follow_or_warn()

    async def catch_up(self, seconds: float) -> bool:
        """Wait for the index to have every finished task's record, and return whether it has."""
        # `keep_up` must be running, since it does the scanning.
        await self._follows.submit(None)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._is_complete.wait()
        return self._is_complete.is_set()

    async def catch_up_alone(self) -> None:
        """Bring the index up to date in a command, which does not run `keep_up`."""
        await self._follows.submit(None)
        if not self._is_complete.is_set():
            await self._scan()

    async def close(self) -> None:
        """Close the threads that read and write the index."""
        await self.ask.close()
        await self._write.close()

    async def bodies(self, entries: Sequence[IndexEntry]) -> AsyncIterator[list[bytes]]:
        """Yield the JSON of some records in order, a few at a time, and a large one alone."""
        for is_large, group in itertools.groupby(entries, lambda entry: entry.body is None):
            if not is_large:
                yield [entry.body or b"" for entry in group]
                continue
            for entry in group:
                if stored := await self._results.get(entry.name):
                    yield [stored.data.rstrip()]

    async def has_batch(self, batch: str) -> bool:
        """Return whether the index has a record of a batch, which Redis may have forgotten."""
        return bool(
            await self.ask(lambda index: index.of_batch(batch, failed=False, after=0, limit=1))
        )

    def lines_of_batch(self, batch: str, *, failed: bool) -> AsyncIterator[bytes]:
        """Yield a batch's records as JSON Lines, or with `failed` only its failures."""
        return self._lines(
            lambda index, last: index.of_batch(
                batch, failed=failed, after=last.id if last else 0, limit=_PAGE
            )
        )

    def lines_in_folder(self, folder: str) -> AsyncIterator[bytes]:
        """Yield the records in one folder as JSON Lines, in the order of their names."""
        return self._lines(
            lambda index, last: index.in_folder(
                folder, after=last.name.rpartition("/")[2] if last else "", limit=_PAGE
            )
        )

    async def _lines(
        self, page_after: Callable[[RecordIndex, IndexEntry | None], list[IndexEntry]]
    ) -> AsyncIterator[bytes]:
        last = None
        while entries := await self.ask(lambda index: page_after(index, last)):  # noqa: B023
            last = entries[-1]
            async for bodies in self.bodies(entries):
                yield b"\n".join([*bodies, b""])

    async def _wait_for_a_lull(self) -> None:
        latest = None
        with suppress(RedisError):
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                before, latest = latest, await self._finished.newest()
                if latest == before or time.monotonic() > self._follow_by:
                    return

    async def _follow_or_warn(self) -> None:
        try:
            await self._follows.submit(None)
        except OSError as error:
            logger.warning("New records are not being indexed: %s.", error)
            await asyncio.sleep(_LEAST_SCAN_PAUSE_SECONDS)

    async def _follow(self, callers: list[None]) -> list[None]:
        if not self._has_begun:
            if place := await self._write(RecordIndex.place):
                self._finished.place = place
                self._is_complete.set()
            self._has_begun = True
        began, count = time.monotonic(), 0
        while True:
            place = self._finished.place
            changes = await self._next_changes()
            try:
                for is_added, group in itertools.groupby(changes, itemgetter(1)):
                    names = [name for name, _ in group if name]
                    await (self._add(names) if is_added else self._remove(names))
            except OSError:
                self._finished.place = place
                raise
            if changes:
                await self._save_place()
            count += len(changes)
            if len(changes) < _GROUP:
                break
        seconds_for_a_group = (began - self._followed) * _GROUP / max(count, 1)
        self._followed = began
        self._follow_by = began + min(seconds_for_a_group, _LONGEST_LAG_SECONDS)
        return callers

    async def _next_changes(self) -> list[tuple[str, bool]]:
        changes: list[tuple[str, bool]] = []
        # No task can finish without Redis, so what is indexed is still the answer.
        with suppress(RedisError, TimeoutError):
            while len(changes) < _GROUP:
                async with asyncio.timeout(_REDIS_SECONDS):
                    more = await self._finished.peek_at_changes()
                    # Asked after they are read, so that a trim in between is noticed too.
                    if await self._finished.has_lost_its_place():
                        await self._finished.peek_to_the_end()
                        self._gaps, more = self._gaps + 1, []
                        self._is_complete.clear()
                        self._scan_is_due.set()
                self._finished.advance()
                changes += more
                if len(more) < _PAGE:
                    break
        return changes

    async def _save_place(self) -> None:
        if self._is_complete.is_set():
            place = self._finished.place
            await self._write(lambda index: index.save_place(place))

    async def _keep_scanning(self) -> None:
        while True:
            self._scan_is_due.clear()
            pause: float = _LEAST_SCAN_PAUSE_SECONDS
            try:
                pause = max(await self._scan() * _PAUSE_FOR_A_SECOND_OF_SCAN, pause)
            except OSError as error:
                logger.warning("The records could not be indexed: %s.", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._scan_is_due.wait()

    async def _scan(self) -> float:
        """Make the index agree with the store, and return the seconds that it took."""
        began, gaps = time.monotonic(), self._gaps
        last_id, lacking = await self._write(RecordIndex.begin_scan), []
        async for names in RecordReader(self._results).names_below():
            lacking += await self._write(lambda index: index.lacking(names))  # noqa: B023
            if len(lacking) >= _GROUP:
                await self._add(lacking)
                lacking = []
        await self._add(lacking)
        await self._write(lambda index: index.end_scan(last_id))
        if gaps == self._gaps:
            self._is_complete.set()
            await self._save_place()
        return time.monotonic() - began

    async def _add(self, names: list[str]) -> None:
        files, size = list[tuple[str, bytes]](), 0
        names = [name for name in names if name.endswith(".json")]
        for start in range(0, len(names), _READ_AT_ONCE):
            some = names[start : start + _READ_AT_ONCE]
            for name, stored in zip(some, await self._results.get_all(some), strict=True):
                if stored:
                    files.append((name, stored.data))
                    size += len(stored.data)
            if size >= _ADD_BYTES or start + _READ_AT_ONCE >= len(names):
                await self._write(lambda index: index.add(files))  # noqa: B023
                files, size = [], 0

    async def _remove(self, names: list[str]) -> None:
        await self._write(lambda index: index.remove(names))
