"""A batch's counts against a model, through any order of steps and crashes, on a real Redis."""

import asyncio
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from redis.exceptions import ResponseError

from picspider.broker import keys, spills
from picspider.broker.batches import Batches
from picspider.broker.client import QueueClient, new_ticket
from picspider.broker.connection import connect
from picspider.broker.queue import RedisQueue
from picspider.broker.receipts import acknowledge
from picspider.broker.sorting import sort_some
from picspider.cli.options import load_settings
from picspider.config import Config
from picspider.contract.batches import BatchChanges
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.recipients import Recipients
from picspider.contract.records import EchoedFields, TaskHistory, build_record
from picspider.contract.tasks import TASK_TYPES
from picspider.queues.interface import Capacity, Receipt
from picspider.storage.locations import open_store
from tests.support.processes import RedisServer

pytestmark = pytest.mark.server

NAMES, SPIDERS = st.sampled_from("ab"), st.sampled_from(["picture_download", "html"])
STEPS = st.one_of(
    st.tuples(st.sampled_from(["push", "submit", "call"]), SPIDERS, NAMES, st.integers(1, 4)),
    st.tuples(st.sampled_from(["claim", "claim", "crash", "spill", "put_off"]), SPIDERS),
    st.tuples(st.just("finish"), SPIDERS, st.booleans(), st.booleans()),
    st.tuples(st.just("act"), NAMES, st.sampled_from("close cancel pause resume retry".split())),  # noqa: SIM905
    st.tuples(st.just("prioritise"), NAMES, st.integers(-1, 1)),
)


def receipt_for(spider, ticket, error):
    echo = EchoedFields.salvage(TASK_TYPES[spider], ticket.message)
    history = TaskHistory(task_id=ticket.task_id, started=0)
    record = build_record(TASK_TYPES[spider], echo, history, error=error)
    return Receipt(record, "x/1/2.json", "h.test")


class Fleet:
    """Drives the queue as callers and workers do, and keeps its own account of each task."""

    def __init__(self, client, results):
        self.client, self.results = client, results
        self.batches = Batches(client, results)
        self.workers = {spider: RedisQueue(queue) for spider, queue in client.queues.items()}
        self.held = {spider: [] for spider in client.queues}
        self.tasks = {}  # key -> [its batch, how it stands]
        self.doomed = set()  # keys of those that were not in a worker's hands at a cancel
        self.spared = set()  # keys of those that no cancel has come after

    def messages(self, name, count):
        for key in range(len(self.tasks), len(self.tasks) + count):
            self.tasks[key] = [name, "pending"]
            self.spared.add(key)
            task = {"url": f"http://h{key % 3}.test/", "key": key, "bucket": "x", "batch": name}
            yield json.dumps(task).encode()

    def keys_in(self, name, standing):
        return {key for key, task in self.tasks.items() if task == [name, standing]}

    async def push(self, spider, name, count):
        await self.client.push(spider, list(self.messages(name, count)))

    async def submit(self, spider, name, count, fast=False):
        tickets = [
            new_ticket(one, "h.test", batch=name, fast=fast) for one in self.messages(name, count)
        ]
        for _ in range(2):  # As when Redis's answer is lost.
            await self.client.submit(spider, tickets)

    async def call(self, spider, name, count):
        await self.submit(spider, name, 1, fast=True)

    async def claim(self, spider):
        await sort_some(self.workers[spider].scripts)
        room = Capacity(3, 3, {}, {}, holds_backlog=False, has_proxies=True)
        for ticket in (await self.workers[spider].claim(room)).tickets:
            key, notice = json.loads(ticket.message)["key"], ticket.state.pop("notice", None)
            assert self.tasks[key][1] == "pending"
            assert key not in (self.spared if notice else self.doomed)
            self.held[spider].append((key, ticket, bool(notice)))

    async def finish(self, spider, succeeds, twice):
        for key, ticket, is_cancelled in self.held[spider][:2]:
            reason = Reason.CANCELLED if is_cancelled else None if succeeds else Reason.TIMEOUT
            receipt = receipt_for(spider, ticket, reason and TaskError(reason, ""))
            for _ in range(1 + twice):
                await self.workers[spider].finish(receipt)
            self.tasks[key][1] = {None: "succeeded", Reason.TIMEOUT: "failed"}.get(reason, reason)
        del self.held[spider][:2]

    async def put_off(self, spider):
        while self.held[spider]:
            await self.workers[spider].defer(self.held[spider].pop()[1])

    async def crash(self, spider):
        dead, self.held[spider] = self.workers[spider], []
        await self.client.redis.zadd(dead.scripts.keys.workers, {dead.worker_id: 0}, xx=True)
        self.workers[spider] = RedisQueue(dead.scripts)
        await self.workers[spider].renew((), {}, trust_leases=True)

    async def spill(self, spider):
        await spills.spill_surplus(self.client.queues[spider], self.results)

    async def prioritise(self, name, priority):
        await self.batches.change(name, BatchChanges(priority=priority))

    async def act(self, name, action):
        # With no time to sort, as if the caller had died once the step was taken.
        batch = await self.batches.act(name, action, seconds=0)
        if action == "cancel":
            in_hand = {key for held in self.held.values() for key, *_ in held}
            self.doomed |= self.keys_in(name, "pending") - in_hand
            self.spared -= self.keys_in(name, "pending")
        for key in self.keys_in(name, "failed") if action == "retry" else ():
            self.tasks[key][1] = "pending"
            self.spared.add(key)
        if batch and batch.state == "done" and action in ("close", "cancel"):
            assert not self.keys_in(name, "pending")

    async def check(self):
        unsorted = Counter()
        for pattern in ("*:start_urls", "picspider:*:sealed:*"):
            for key in await self.client.redis.keys(pattern):
                messages = await self.client.redis.lrange(key, 0, -1)
                unsorted.update((json.loads(one)["batch"], b"sealed" in key) for one in messages)
        for name in "ab":
            if not (batch := await self.batches.get(name)):
                assert len(self.keys_in(name, "pending")) == unsorted[name, 0] + unsorted[name, 1]
                continue
            waiting = len(self.keys_in(name, "pending")) - unsorted[name, 0] - unsorted[name, 1]
            ended = [len(self.keys_in(name, one)) for one in ("succeeded", "failed", "cancelled")]
            assert [batch.pending, batch.succeeded, batch.failed, batch.cancelled] == [
                waiting,
                *ended,
            ]
            assert batch.total == waiting + sum(ended)
            assert batch.state != "done" or not waiting

    async def drain(self):
        for name in "ab":
            await self.batches.change(name, BatchChanges(callback="http://a.test/"))
            await self.act(name, "resume")
            await self.act(name, "close")
        for _ in range(200):
            for spider in self.workers:
                await self.claim(spider)
                await self.finish(spider, True, False)
            if not (self.keys_in("a", "pending") or self.keys_in("b", "pending")):
                break
        assert [(await self.batches.get(name)).state for name in "ab"] == ["done", "done"]
        assert await self.client.redis.hlen(keys.CALLBACKS) <= 2


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counts")
    server = RedisServer(folder, "--appendonly", "no")
    overrides = {"REDIS_URL": server.url, "PICSPIDER_OUTPUT": str(folder)}
    yield Config.from_settings(load_settings(overrides | {"PICSPIDER_FAILURES_KEPT": 1}))
    server.kill()


def with_fleet(config, test):
    async def run():
        async with connect(config) as redis:
            await redis.flushall()
            fleet = Fleet(QueueClient(redis, config), open_store(config.results))
            await test(fleet, redis)
            await fleet.drain()
            await fleet.check()

    asyncio.run(run())


@settings(max_examples=20)
@given(st.lists(STEPS, min_size=15, max_size=60))
def test_the_counts_are_exact_and_a_batch_is_done_only_when_it_is(config, steps):
    async def test(fleet, redis):
        for step, *arguments in steps:
            await getattr(fleet, step)(*arguments)
            await fleet.check()

    with_fleet(config, test)


def test_sorting_that_fails_half_way_puts_the_rest_back_in_order(config):
    async def test(fleet, redis):
        await fleet.batches.change("a", BatchChanges(priority=1))
        lane = int(await redis.hget(f"{keys.BATCH}a", "lane"))
        await redis.set(blocked := f"picspider:html:batch:{lane}:ready:h1.test", "no list")
        await fleet.push("html", "a", 20)
        with pytest.raises(ResponseError, match="WRONGTYPE"):
            await sort_some(fleet.workers["html"].scripts)
        (sealed,) = await redis.keys("picspider:html:sealed:*")
        left = [json.loads(one)["key"] for one in await redis.lrange(sealed, 0, -1)]
        assert left == [key for key in range(20) if key % 3]
        await fleet.check()
        await redis.delete(blocked)

    with_fleet(config, test)


def test_finishing_that_fails_half_way_tells_nobody_twice(config):
    async def test(fleet, redis):
        await fleet.push("html", "a", 2)
        await fleet.claim("html")
        worker, receipts = fleet.workers["html"], []
        errors = (None, TaskError(Reason.TIMEOUT, ""))
        for (key, ticket, _), error in zip(fleet.held["html"], errors, strict=True):
            receipts.append(receipt_for("html", ticket, error))
            fleet.tasks[key][1] = "failed" if error else "succeeded"
        receipts[0] = receipts[0]._replace(recipients=Recipients(reply_to="me"))
        fleet.held["html"].clear()
        await redis.set(worker.scripts.keys.failed, "no stream")
        for _ in range(2):
            with pytest.raises(ResponseError, match="WRONGTYPE"):
                await acknowledge(worker.scripts, receipts, worker=worker.worker_id)
        await redis.delete(worker.scripts.keys.failed)
        await acknowledge(worker.scripts, receipts, worker=worker.worker_id)
        assert await redis.llen(f"{keys.RESULTS}me") == 1

    with_fleet(config, test)
