"""Stops background tasks for certain."""

import asyncio
from collections.abc import Iterable
from typing import Any


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancel until they end.

    Before Python 3.12, `asyncio.wait_for` can swallow a cancellation, and redis-py sends every
    command through it. A loop that was cancelled once might then run for ever.
    """
    running = {task for task in tasks if not task.done()}
    while running:
        for task in running:
            task.cancel()
        _, running = await asyncio.wait(running, timeout=0.1)
