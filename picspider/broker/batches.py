"""Reads, pauses, resumes, closes and cancels batches."""

import time
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from redis.exceptions import RedisError

from picspider.broker import audit, keys
from picspider.broker.client import QueueClient
from picspider.broker.failures import FailureFilter, newest_failure, retry_failures
from picspider.broker.sorting import sort_some
from picspider.broker.spills import retry_spilled
from picspider.contract.batches import Batch, BatchAction, BatchChanges
from picspider.contract.placement import host_in
from picspider.contract.teams import scoped, unscoped
from picspider.storage.store import Store


class BatchPage(NamedTuple):
    """Holds some batches, newest first, and the `after` of the next page if there is one."""

    batches: list[Batch]
    following: int | None


class Batches:
    """Reads and changes batches for a caller. A batch that does not exist comes back as None."""

    def __init__(self, client: QueueClient, results: Store) -> None:
        self._queues = list(client.queues.values())
        self._run = self._queues[0].run  # What a batch is does not depend on the queue.
        self._results = results
        self._redis: Any = client.redis

    async def get(self, name: str) -> Batch | None:
        """Return a batch's state and counts, or None if there is no such batch."""
        found = await self._run("show_batches", names=[name])
        return Batch.model_validate_json(found[0][1]) if found else None

    async def last_cancelled(self, name: str) -> Any:
        """Return a value that changes each time that a batch is cancelled."""
        return await self._queues[0].redis.hget(keys.BATCH + name, "cancelled_at")

    async def page(
        self, *, after: int | None = None, limit: int, team: str | None = None
    ) -> BatchPage:
        """Return some of all the batches, or of one team's."""
        if team:
            older = (name for name, number in await self.names(team) if not after or number < after)
            found = await self._run("show_batches", names=list(islice(older, limit + 1)))
        else:
            found = await self._run("show_batches", before=after, limit=limit + 1)
        return BatchPage(
            [Batch.model_validate_json(text) for _, text in found[:limit]],
            found[limit - 1][0] if len(found) > limit else None,
        )

    async def names(
        self, team: str | None, *, running_first: bool = False
    ) -> list[tuple[str, int]]:
        """Return the names and numbers of all the batches, or of one team's, newest first."""
        listed = await self._redis.zrange(keys.BATCHES, 0, -1, desc=True, withscores=True)
        if running_first:
            running = set(await self._redis.zdiff([keys.BATCHES, keys.BATCHES_IDLE]))
            listed.sort(key=lambda one: one[0] not in running)
        start = scoped(team, "").encode()
        return [(name.decode(), int(number)) for name, number in listed if name.startswith(start)]

    async def remarks(self, names: list[str]) -> list[tuple[bool, bool]]:
        """Return for each batch whether a cancel has closed it, and if it has spilled failures."""
        async with self._redis.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.hmget(keys.BATCH + name, "closed", "closed_at", "cancelled_at")
                pipeline.exists(keys.BATCH_SPILLS + name)
            answers = await pipeline.execute()
        return [
            (closed == b"1" and closed_at == cancelled_at, bool(spills))
            for (closed, closed_at, cancelled_at), spills in zip(
                answers[::2], answers[1::2], strict=True
            )
        ]

    async def change(self, name: str, changes: BatchChanges) -> Batch:
        """Set a batch's priority or callback, making the batch if there is none."""
        callback = (changes.callback or "") if "callback" in changes.model_fields_set else None
        text = await self._steer(
            name,
            "set",
            priority=changes.priority,
            callback=callback,
            callback_host=host_in(callback),
        )
        if given := changes.model_dump(exclude_unset=True):
            # The rest of a callback's URL is often its password.
            hidden = {"callback": host_in(callback)} if "callback" in given else {}
            await self._note(name, "set", given | hidden)
        return Batch.model_validate_json(text)

    async def act(self, name: str, action: BatchAction, *, seconds: float = 1) -> Batch | None:
        """Close, pause, resume, cancel or retry a batch, and return it if there is one."""
        # It takes hold at once. Only the counts wait for the sorting, which goes on for `seconds`.
        if action == "retry":
            await self._retry(name)
        elif await self._steer(name, action):
            await self.sort_sealed(seconds)
        if batch := await self.get(name):
            await self._note(name, action)
        return batch

    async def sort_sealed(self, seconds: float = float("inf")) -> None:
        """Sort the messages that a close or a cancel has sealed, for at most some seconds."""
        # Workers do this too, so it may fail; but a spider may have none running.
        deadline = time.monotonic() + seconds
        with suppress(RedisError):
            # Workers go on sealing what is pushed meanwhile, and that is not waited for.
            latest = int(await self._queues[0].redis.get(keys.BATCH_SERIAL) or 0)
            for queue in self._queues:
                while await sort_some(queue, up_to_seal=latest, needs_memory=True):
                    if time.monotonic() > deadline:
                        return

    async def _note(
        self, kept_name: str, action: str, details: dict[str, Any] | None = None
    ) -> None:
        team, name = unscoped(kept_name)
        owner = {"team": team} if team else {}
        await audit.note(self._redis, action, f"batch {name}", owner | (details or {}))

    async def _steer(self, name: str, action: str, **changes: Any) -> Any:
        for queue in self._queues:
            await queue.migrate()  # The script writes to every queue.
        queues = [{"start": queue.keys.start, "lanes": queue.keys.lanes} for queue in self._queues]
        return await self._run("steer", name=name, action=action, queues=queues, **changes)

    async def _retry(self, name: str) -> None:
        try:
            for queue in self._queues:
                newest = await newest_failure(queue)
                await retry_failures(queue, FailureFilter(batch=name))
                await retry_spilled(queue, self._results, name, up_to=newest)
        finally:
            await self._steer(name, "end_retry")
