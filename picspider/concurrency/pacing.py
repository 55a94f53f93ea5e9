"""Keeps tasks that are ready together in step, so that each step runs for many in a row.

A task's path is thousands of calls long, and decoding its picture clears the processor's caches.
Taking it in stretches keeps each stretch's code and data at hand, which makes a busy worker
several percent faster.
"""

import asyncio
from contextvars import ContextVar

# A task whose caller is waiting sets this. It then waits for no other task, nor for a turn.
IS_URGENT: ContextVar[bool] = ContextVar("is_urgent", default=False)


async def keep_in_step() -> None:
    """Let the other ready tasks come as far as this one, unless this one is urgent."""
    if not IS_URGENT.get():
        await asyncio.sleep(0)
