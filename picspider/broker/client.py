"""Hands a caller's tasks to the queue, and finds out what became of them."""

import asyncio
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pydantic_core import from_json
from redis.asyncio import Redis
from redis.exceptions import RedisError

from picspider.broker import keys
from picspider.broker.connection import listen
from picspider.broker.queue import worker_id_prefix
from picspider.broker.replication import UnconfirmedWrite
from picspider.broker.scripts import QueueScripts
from picspider.config import Config
from picspider.contract.records import today
from picspider.contract.tasks import TASK_TYPES
from picspider.contract.teams import Team
from picspider.queues.tickets import TaskState, Ticket


def new_ticket(message: bytes, host: str, *, batch: str, fast: bool = False) -> Ticket:
    """Return the ticket of a new task, which gets its id and date here."""
    state = TaskState(host=host, batch=batch, date=today())
    if fast:
        state["fast"] = True
    return Ticket(str(uuid.uuid4()), state, message)


class TeamIsFull(Exception):
    """A team would have more tasks pending than it may."""

    def __init__(self, team: Team, count: int) -> None:
        most = team.max_pending or 0
        advice = "send fewer at once" if count > most else "send it again once some have finished"
        super().__init__(
            f"The team may have {most:,} tasks pending, and this is {count:,} more; {advice}."
        )


class QueueClient:
    """Submits tasks to every spider's queue, and waits for their replies."""

    def __init__(self, redis: Redis, config: Config) -> None:
        self.redis = redis
        self.config = config
        self.queues = {spider: QueueScripts(redis, config, spider) for spider in TASK_TYPES}
        self._callers: dict[str, asyncio.Event] = {}

    async def migrate(self) -> None:
        """Bring every queue that an earlier format left up to date."""
        for scripts in self.queues.values():
            await scripts.migrate()

    async def submit(
        self, spider: str, tickets: Sequence[Ticket], team: Team | None = None
    ) -> None:
        """Queue tasks whose hosts are known. Raises TeamIsFull if a team has no room for all."""
        answer = await self.queues[spider].run(
            "submit",
            [ticket.message for ticket in tickets],
            tasks=[{"id": ticket.task_id, "state": ticket.state} for ticket in tickets],
            team=team and team.name,
            most_pending=team and team.max_pending,
        )
        if team and answer == 0:
            raise TeamIsFull(team, len(tickets))

    async def push(self, spider: str, messages: Sequence[bytes]) -> None:
        """Add messages to the start key, first in first out where its type allows."""
        key = self.config.start_key(spider)
        if self.config.start_key_is_set:
            await self.redis.sadd(key, *messages)
        elif self.config.start_key_is_sorted_set:
            await self.redis.zadd(key, dict.fromkeys(messages, -time.time()))
        else:
            await self.redis.rpush(key, *messages)

    async def call(self, spider: str, ticket: Ticket, team: Team | None = None) -> bytes | None:
        """Submit a fast-lane task and wait for its reply; None if the time runs out first."""
        deadline = time.monotonic() + self.config.reply_seconds
        with self._expecting(ticket.task_id) as announced:
            # It will most likely run, so its caller must not be told to send it again.
            with suppress(UnconfirmedWrite):
                await self.submit(spider, [ticket], team)
            while (left := deadline - time.monotonic()) > 0:
                # `listen`'s connection may have died unnoticed, so look anyway.
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, 1)):
                        await announced.wait()
                # The task is safe in Redis through a restart, so its caller can keep waiting.
                with suppress(RedisError):
                    if reply := await self.undelivered_reply(ticket.task_id):
                        return reply
                announced.clear()
        return None

    async def listen(self) -> None:
        """Wake the callers in `call` as their replies are announced. Runs until cancelled."""
        await listen(self.redis, keys.REPLIES, self._wake_caller)

    async def undelivered_reply(self, task_id: str) -> bytes | None:
        """Return the reply that a task's caller has not collected, if Redis still has it."""
        reply = await self.redis.get(keys.REPLY + task_id)
        return reply if isinstance(reply, bytes) else None

    async def forget_reply(self, task_id: str) -> None:
        """Delete a reply that its caller has received."""
        with suppress(RedisError):  # It expires in any case.
            await self.redis.unlink(keys.REPLY + task_id)

    async def locate(self, task_id: str) -> tuple[bool, str | None]:
        """Return whether a task is pending and, if it finished lately, the name of its record."""
        async with self.redis.pipeline() as transaction:
            transaction.get(keys.DONE + task_id)
            for scripts in self.queues.values():
                transaction.hexists(scripts.keys.states, task_id)
            record_name, *pending = await transaction.execute()
        return any(pending) or record_name == b"", record_name.decode() if record_name else None

    async def batch_of_pending(self, task_id: str) -> str | None:
        """Return the batch of a task that is queued, as Redis knows it."""
        for scripts in self.queues.values():
            if state := await self.redis.hget(scripts.keys.states, task_id):
                return str(from_json(state).get("batch", ""))
        return None

    async def end_lease(self, spider: str, pid: int) -> None:
        """Free the tasks of a process on this machine that is known to be dead."""
        key = self.queues[spider].keys.workers
        async for worker, _ in self.redis.zscan_iter(key):
            if worker.decode().startswith(worker_id_prefix(pid)):
                await self.redis.zadd(key, {worker: 0}, xx=True)

    def _wake_caller(self, task_id: bytes | None) -> None:
        for waiting in [task_id.decode()] if task_id else self._callers:
            if caller := self._callers.get(waiting):
                caller.set()

    @contextmanager
    def _expecting(self, task_id: str) -> Iterator[asyncio.Event]:
        self._callers[task_id] = asyncio.Event()
        try:
            yield self._callers[task_id]
        finally:
            del self._callers[task_id]
