"""Queues the children of a task: a page's pictures, and the requests that a spider yields.

Their messages hold headers and cookies, which a record must not. So they are staged in Redis before
the parent's record is written, and the record lists only their ids. Those on the record that stands
are queued before the parent is finished, by whichever delivery gets that far.
"""

import hashlib
import itertools
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from picspider.broker.queue import RedisQueue
from picspider.broker.scripts import ADD_AT_ONCE, QueueScripts
from picspider.contract.messages import MAX_TASK_BYTES
from picspider.contract.placement import placement_of
from picspider.contract.records import Record, today
from picspider.contract.tasks import PictureTask, Task
from picspider.queues.tickets import ChildTask, Ticket


class ChildTasks:
    """Stages and queues the children of one worker's tasks."""

    def __init__(self, queue: RedisQueue) -> None:
        self._queue = queue
        pictures = QueueScripts(queue.scripts.redis, queue.scripts.config, PictureTask.spider)
        self._queues = {"pictures": pictures, "requests": queue.scripts}  # by the record's field

    async def stage(self, parent: Ticket, children: Sequence[ChildTask]) -> list[str] | None:
        """Keep a task's children in Redis and return their ids, with "" for one that the batch has.

        Return None if the task has gone to another worker.
        """
        ids: list[str] = []
        for some in _in_steps(children):
            parent.state["has_children"] = True
            step = partial(
                self._queue.scripts.run,
                "stage_children",
                [child.message for child in some],
                worker=self._queue.worker_id,
                parent=parent.task_id,
                salt=uuid.uuid4().hex,
                children=[
                    {
                        "digest": _digest(child.identity),
                        "once_in_batch": child.once_in_batch,
                        "host": placement_of(Task, child.message).host,
                    }
                    for child in some
                ],
            )
            if (staged := await self._queue.until_answered(step)) is None:
                return None
            ids += [one.decode() for one in staged]
        return ids

    async def claim(self, batch: str, identity: str, *, by: str) -> bool:
        """Note that a batch has reached a request. Return False if any but `by` did first."""
        step = partial(
            self._queue.scripts.run,
            "claim_url",
            batch=batch,
            salt=uuid.uuid4().hex,
            digest=_digest(identity),
            by=_digest(by),
        )
        return bool(await self._queue.until_answered(step))

    async def queue_listed(self, record: Record) -> None:
        """Queue the staged children that a finished page's record lists."""
        for field, scripts in self._queues.items():
            ids = _ids_in(record["data"].get(field))
            while ids:
                step = partial(
                    scripts.run,
                    "queue_children",
                    lanes=self._queue.scripts.keys.lanes,
                    worker=self._queue.worker_id,
                    parent=record["task_id"],
                    date=today(),
                    ids=ids[: ADD_AT_ONCE // 2],
                )
                del ids[: await self._queue.until_answered(step)]


def _in_steps(children: Sequence[ChildTask]) -> Iterator[Sequence[ChildTask]]:
    """Split children into groups that are each small enough not to hold Redis up."""
    start = 0
    while start < len(children):
        sizes = (len(child.message) for child in children[start : start + ADD_AT_ONCE])
        count = sum(total <= 2 * MAX_TASK_BYTES for total in itertools.accumulate(sizes)) or 1
        yield children[start : start + count]
        start += count


def _digest(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def _ids_in(listed: Any) -> list[str]:
    """Return the task ids in a record's list of children."""
    # A pipeline may have put anything there.
    entries = listed if isinstance(listed, list) else []
    ids = (entry.get("task_id") for entry in entries if isinstance(entry, dict))
    return [one for one in ids if isinstance(one, str)]
