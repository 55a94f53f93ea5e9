"""Runs Python's own work beside the event loop, one piece at a time."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Only one thread runs Python at a time, so more of them would only pass its lock back and forth.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="one-thread")


async def in_one_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do as `asyncio.to_thread` does, in a thread that all callers share."""
    return await asyncio.get_running_loop().run_in_executor(_THREAD, partial(work, *args, **kwargs))
