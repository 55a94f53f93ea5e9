"""Lets calls that arrive together share one round trip or one disk flush."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class GroupGate:
    """Holds callers for a moment and lets them go together, so that their groups are full.

    Work that arrives one by one would otherwise share few flushes and round trips. Running each
    step for many tasks in a row also keeps its code in the processor's cache.
    """

    def __init__(self, size: int, seconds: float) -> None:
        self._size = size
        self._seconds = seconds
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def join(self) -> asyncio.Future[None]:
        """Return a future that is done once the group is full, or its time is up."""
        loop = asyncio.get_running_loop()
        self._waiting.append(departure := loop.create_future())
        if len(self._waiting) >= self._size:
            self._leave()
        elif not self._timer:
            self._timer = loop.call_later(self._seconds, self._leave)
        return departure

    def _leave(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, [], None
        for departure in waiting:
            if not departure.cancelled():
                departure.set_result(None)


class Grouper(Generic[Item, Answer]):
    """Runs calls that arrive together as one group. A lone call starts at once.

    `run` gives one answer for each item. An answer that is an exception is raised to its caller.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Awaitable[Sequence[Answer | Exception]]],
        *,
        most: int = sys.maxsize,
    ) -> None:
        self._run = run
        self._most = most
        self._waiting: list[tuple[Item, asyncio.Future[Answer]]] = []
        self._runner: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Answer]:
        """Add an item to the next group, and return a future of its answer."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Answer] = loop.create_future()
        self._waiting.append((item, answer))
        if self._runner is None:
            self._runner = loop.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
                await self._answer(group)
        finally:
            self._runner = None

    async def _answer(self, group: list[tuple[Item, asyncio.Future[Answer]]]) -> None:
        try:
            answers = await self._run([item for item, _ in group])
        except Exception as error:
            answers = [error] * len(group)
        for (_, future), answer in zip(group, answers, strict=True):
            if future.cancelled():
                continue
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)
