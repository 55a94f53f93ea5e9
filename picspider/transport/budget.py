"""Bounds the bytes that a worker holds, whatever the number of its tasks."""

import asyncio
import gc
from collections import deque

_MIB = 1024 * 1024
# Bodies come in three sizes. Small ones are bounded by the number of tasks. The other two have a
# pool each, so that a crowd of huge pictures can't hold up ordinary ones, and so that a body which
# outgrows its size only ever waits for bodies that will not wait again.
_SMALL, _MEDIUM = _MIB // 4, 4 * _MIB
_MEDIUM_POOL, _LARGE_POOL = 192 * _MIB, 256 * _MIB
_COLLECT_EVERY = 512 * _MIB


class BytePool:
    """Bytes to borrow, in order of asking. What is larger than the pool gets it to itself."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._used = 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def take(self, amount: int) -> None:
        """Wait until the pool has room for some bytes, and borrow them."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((amount, turn))
        self.give_back(0)
        try:
            await turn
        except asyncio.CancelledError:
            self.give_back(0 if turn.cancelled() else amount)
            raise

    def give_back(self, amount: int) -> None:
        """Return some bytes, and let in those at the front of the line who now fit."""
        self._used -= amount
        while self._waiting:
            wanted, turn = self._waiting[0]
            if not turn.cancelled():
                if self._used and self._used + wanted > self._size:
                    return
                self._used += wanted
                turn.set_result(None)
            self._waiting.popleft()


class ByteBudget:
    """Rations a worker's memory for medium and for large bodies."""

    def __init__(self) -> None:
        self.medium = BytePool(_MEDIUM_POOL)
        self.large = BytePool(_LARGE_POOL)
        self._uncollected = 0

    def note_released(self, size: int) -> None:
        """Count bytes that a task has given back, and collect garbage after enough of them."""
        # An added component may leave a body in a reference cycle. Python's own schedule counts
        # objects and not bytes, so it would let gigabytes gather.
        self._uncollected += size
        if self._uncollected >= _COLLECT_EVERY:
            self._uncollected = 0
            gc.collect()


class ByteReservation:
    """Holds one task's bytes of the budget until the task is concluded."""

    __slots__ = ("_budget", "_pool", "size")

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self._pool: BytePool | None = None
        self.size = _SMALL

    async def cover(self, size: int) -> None:
        """Wait for room for a body of a known size."""
        if size <= self.size:
            return
        pool = self._budget.medium if size <= _MEDIUM else self._budget.large
        if pool is self._pool:
            self.release()
        await pool.take(size)
        self.release()
        self._pool, self.size = pool, size

    async def grow(self, size_so_far: int, limit: int) -> None:
        """Wait for room for a body whose end is not in sight."""
        await self.cover(min(_MEDIUM, limit) if size_so_far <= _MEDIUM else limit)

    def shrink_to(self, size: int) -> None:
        """Give back what was reserved beyond a body's real size."""
        if self._pool and size < self.size:
            self._pool.give_back(self.size - size)
            self.size = size

    def release(self) -> None:
        """Give back all that was reserved."""
        if self._pool:
            self._budget.note_released(self.size)
        self.shrink_to(0)
        self._pool, self.size = None, _SMALL
