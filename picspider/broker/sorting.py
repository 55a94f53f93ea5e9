"""Sorts the messages that callers push into a line for each batch and host.

Redis never reads a message. One script shows a sorter the oldest messages, `placement_of` gives
each its host and batch, and another script makes tasks of those that are still there. Until then
they stay in Redis, so a sorter that dies loses nothing, and two sorters double nothing.
"""

import uuid
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from picspider.broker.scripts import QueueScripts
from picspider.contract.messages import MAX_TASK_BYTES
from picspider.contract.placement import placement_of
from picspider.contract.records import today

# A step costs a busy worker two turns of its event loop, so a smaller one would slow the sorting.
# A larger one would keep Redis from its other callers for too long.
SORT_AT_ONCE = 400
# A step of this many suggests a long list, though large messages or a lookahead have cut it short.
LONG_STEP = 200


async def sort_some(
    scripts: QueueScripts,
    *,
    worker: str | None = None,
    lookahead: int | None = None,
    up_to_seal: int | None = None,
    needs_memory: bool = False,
) -> int:
    """Sort the oldest messages, and return how many have been sorted since it saw them.

    A `worker` leaves them alone while another worker is sorting them. `lookahead` is the most
    tasks that the queue may then hold. With `up_to_seal`, later messages are left unsorted.
    """
    found = await scripts.run(
        "show_unsorted",
        needs_memory=needs_memory,
        count=SORT_AT_ONCE,
        worker=worker,
        lookahead=lookahead,
        up_to_seal=up_to_seal,
    )
    if not found:
        return 0
    seal, messages, ids = found
    if ids:
        batches = [placement_of(scripts.task_type, message).batch for message in messages]
        ids = [one.decode() for one in ids]
        await scripts.run("adopt_backlog", needs_memory=needs_memory, ids=ids, batches=batches)
        return len(ids)
    ends = await _admit(scripts, "admit", messages, seal=seal, needs_memory=needs_memory)
    for end in ends if len(messages) >= LONG_STEP else ():
        await _sort_newcomers(scripts, *end, needs_memory=needs_memory)
    return len(messages)


async def _sort_newcomers(
    scripts: QueueScripts, seal: int, last: bytes, earlier: bytes | None, *, needs_memory: bool
) -> None:
    """Sort a small batch at the end of a long list, so that it need not wait for all before it."""

    def batch_of(message: bytes) -> str:
        return placement_of(scripts.task_type, message).batch

    batch = batch_of(last)
    if earlier is not None and batch_of(earlier) == batch:
        return
    newest_first = await scripts.run("show_newcomers", seal=seal, batch=batch)
    if messages := list(takewhile(lambda one: batch_of(one) == batch, newest_first)):
        await _admit(
            scripts, "admit_newcomers", messages[::-1], seal=seal, needs_memory=needs_memory
        )


async def _admit(
    scripts: QueueScripts, step: str, messages: Sequence[bytes], *, seal: int, needs_memory: bool
) -> Any:
    placements = [placement_of(scripts.task_type, message) for message in messages]
    return await scripts.run(
        step,
        messages,
        needs_memory=needs_memory,
        seal=seal,
        hosts=[one.host for one in placements],
        batches=[one.batch for one in placements],
        max_bytes=MAX_TASK_BYTES,
        seed=uuid.uuid4().hex,
        date=today(),
    )
