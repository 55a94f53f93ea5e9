"""Sorting a start key: where each message goes, and what may happen between a sorter's two steps."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider import settings
from picspider.broker import keys
from picspider.broker.batches import Batches
from picspider.broker.client import QueueClient
from picspider.broker.connection import connect
from picspider.broker.pending import find_pending
from picspider.broker.scripts import QueueScripts
from picspider.broker.sorting import SORT_AT_ONCE, sort_some
from picspider.config import Config
from picspider.contract.batches import BatchChanges
from picspider.contract.messages import MAX_TASK_BYTES
from picspider.contract.outcomes import TaskError
from picspider.contract.parsed_tasks import ParsedTask
from picspider.contract.placement import placement_of
from picspider.contract.tasks import HtmlTask, InterfaceTask, PictureTask
from tests.support.processes import ROOT, picture_tasks, wait_for

START = "html:start_urls"
KINDS = [
    *(PictureTask, HtmlTask, InterfaceTask),
    ParsedTask.named("shop", {}),
    ParsedTask.named("shop", {"bucket": "own"}),
    ParsedTask.named("shop", {"batch": 7, "url": "http://usual.test/"}),
]
URLS = st.sampled_from(
    [
        *("http://a.test/x", "HTTPS://A.Test:443", "http://a.test:80", " http://a.test:081/ "),
        *("http://图.test/", "http:\\\\b.test\\x", "http:b.test", "http://u:p@q@c.test/"),
        *("http://0x7f.1/", "http://[0::1]:8/", "http://a%2Etest/", "ht\ntp://a.\ttest"),
        *(f"http://{'a.' * 200}test/", "data:image/png;base64,AAAA", "ftp://a.test/", "", None),
    ]
)
NAMES = st.sampled_from(
    ["a", "春", " ", "", None, 0, 12.0, 1.5, 2**70, True, "x" * 1000, "é" * 501]
)
FIELDS = st.fixed_dictionaries(
    {"key": st.just("k")},
    optional={
        "url": URLS,
        "bucket": NAMES,
        "batch": NAMES,
        "path": st.just("//other.test/"),
        "queueItem": st.fixed_dictionaries({}, optional={"url": URLS}),
    },
)


@given(
    st.sampled_from([b"", b" ", b"\xef\xbb\xbf"]),
    st.one_of(FIELDS.map(json.dumps), URLS.map(json.dumps), URLS.map(str)),
)
def test_a_message_is_placed_where_its_task_belongs(start, text):
    message = start + text.encode()
    for kind in KINDS:
        placement = placement_of(kind, message)
        with suppress(TaskError):
            task = kind.from_message(message)
            assert placement == (task.target.host, task.batch_name)


@pytest.mark.parametrize(
    ("message", "placement"),
    [
        (b'{"url": "http://A.test:80", "batch": "b", "timeout": -1}', ("a.test", "b")),
        (b'{"url": 5, "batch": [], "bucket": 3}', ("", "3")),
        (b' {"batch": "b", "meta": {"width": NaN}}', ("", "b")),
        (b'{"batch": "b", "key": "caf\xe9\n"}', ("", "b")),
        (b'{"batch": "b", "meta": %s}' % (b"[" * 500 + b"]" * 500), ("", "b")),
        (b'{"batch": "\\ud800", "url": "http://\xff/"}', ("", "html")),
        (b"[" * 100_000, ("", "html")),
        (b"[1]", ("", "html")),
        (b"", ("", "html")),
    ],
    ids=range(9),
)
def test_a_message_that_is_no_task_is_counted_in_the_batch_that_it_names(message, placement):
    assert placement_of(HtmlTask, message) == placement


class InterruptedScripts(QueueScripts):
    """Awaits `meanwhile` before the first run of one step, as if others had got in between."""

    def __init__(self, scripts, step, meanwhile):
        super().__init__(scripts.redis, scripts.config, scripts.spider, scripts.start_key)
        self.interruptions = {step: meanwhile}

    async def run(self, step, *payloads, **arguments):
        if meanwhile := self.interruptions.pop(step, None):
            await meanwhile()
        return await super().run(step, *payloads, **arguments)


class Queue:
    def __init__(self, redis, config):
        self.redis, self.client = redis, QueueClient(redis, config)
        self.scripts, self.batches = self.client.queues["html"], Batches(self.client, None)

    async def sort_all(self):
        while await sort_some(self.scripts):
            pass

    async def sort_with(self, meanwhile, step="admit", **options):
        await sort_some(InterruptedScripts(self.scripts, step, meanwhile), **options)

    async def die_while_sorting(self):
        async def die():
            raise ProcessLookupError

        with pytest.raises(ProcessLookupError):
            await self.sort_with(die, worker="dead")

    async def line_of(self, batch):
        lane = int(await self.redis.hget(keys.BATCH + batch, "lane") or 0)
        ids = await self.redis.lrange(f"picspider:html:batch:{lane}:ready:a.test", 0, -1)
        return await self.redis.hmget(self.scripts.keys.messages, ids) if ids else []


@pytest.fixture
def with_queue(deployment):
    config = Config.from_settings(vars(settings) | {"REDIS_URL": deployment.server.url})

    async def run(test):
        async with connect(config) as redis:
            await test(Queue(redis, config))

    return lambda test: asyncio.run(run(test))


def messages(batch, count, **fields):
    tasks = ({"url": "http://a.test/", "key": n, "batch": batch, **fields} for n in range(count))
    return [json.dumps(task).encode() for task in tasks]


@pytest.mark.parametrize("is_sealed", [False, True])
@pytest.mark.parametrize("kind", ["list", "set", "zset"])
def test_sorters_that_race_sort_each_message_once_and_in_order(with_queue, kind, is_sealed):
    pushed = messages("b", 3 * SORT_AT_ONCE + 5)

    async def test(queue):
        if kind == "zset":
            await queue.redis.zadd(START, {one: -place for place, one in enumerate(pushed)})
        else:
            await (queue.redis.rpush if kind == "list" else queue.redis.sadd)(START, *pushed)
        if is_sealed:
            await queue.batches.act("b", "close", seconds=0)
        await queue.sort_with(lambda: sort_some(queue.scripts))
        await asyncio.gather(*(queue.sort_all() for _ in range(3)))
        line = await queue.line_of("b")
        assert (sorted(line) == sorted(pushed)) if kind == "set" else (line == pushed)
        assert (await queue.batches.get("b")).total == len(pushed)
        assert await queue.redis.keys("*seal*") == []

    with_queue(test)


def test_pushing_at_the_head_does_not_undo_a_sorters_work(with_queue):
    async def test(queue):
        await queue.redis.rpush(START, *messages("b", 3))
        await queue.sort_with(lambda: queue.redis.lpush(START, *messages("later", 1)))
        assert await queue.line_of("b") == messages("b", 3)
        assert await queue.redis.lrange(START, 0, -1) == messages("later", 1)

    with_queue(test)


def test_what_a_dead_sorter_was_shown_is_found_and_sorted_by_another(with_queue):
    async def test(queue):
        await queue.redis.rpush(START, *messages("b", 3))
        await queue.die_while_sorting()
        assert len((await find_pending(queue.client.queues, "2"))[0]) == 1
        await queue.redis.pexpire(queue.scripts.keys.sorting_duty, 60_000)
        assert await sort_some(queue.scripts, worker="other") == 0
        await queue.redis.delete(queue.scripts.keys.sorting_duty)
        assert await sort_some(queue.scripts, worker="other") == 3
        assert await queue.line_of("b") == messages("b", 3)

    with_queue(test)


def test_a_close_takes_in_what_a_sorter_has_been_shown(with_queue):
    async def test(queue):
        await queue.redis.rpush(START, *messages("b", 3))
        await queue.die_while_sorting()
        batch = await queue.batches.act("b", "close")
        assert (batch.state, batch.total) == ("closed", 3)

    with_queue(test)


def test_a_dead_sorter_of_an_unknown_queue_keeps_no_batch_from_being_done(with_queue):
    async def test(queue):
        queue.scripts = QueueScripts(queue.redis, queue.scripts.config, "html", "elsewhere")
        await queue.redis.rpush("elsewhere", *messages("b", 3))
        await queue.die_while_sorting()
        await queue.batches.change("empty", BatchChanges())
        assert (await queue.batches.act("empty", "close")).state == "done"

    with_queue(test)


@pytest.mark.parametrize(("size", "lookahead"), [(6000, None), (0, 300)])
def test_a_step_that_is_cut_short_still_finds_a_small_batch(with_queue, size, lookahead):
    async def test(queue):
        big = messages("big", 2000, padding="x" * size)
        await queue.redis.rpush(START, *big, *messages("small", 10))
        assert await sort_some(queue.scripts, lookahead=lookahead) < SORT_AT_ONCE
        assert await queue.line_of("small") == messages("small", 10)

    with_queue(test)


def test_a_small_batch_at_the_end_of_a_long_list_is_sorted_at_once(with_queue):
    async def test(queue):
        await queue.redis.rpush(START, *messages("big", 5 * SORT_AT_ONCE), *messages("small", 10))
        await queue.sort_with(lambda: sort_some(queue.scripts), "admit_newcomers")
        assert await queue.line_of("small") == messages("small", 10)
        # More than a few, and the end of a batch that has begun, wait their turn.
        for later in (messages("middling", 101), messages("big", 5, late=True)):
            await queue.redis.rpush(START, *later)
            await sort_some(queue.scripts)
        assert await queue.line_of("big") == messages("big", 4 * SORT_AT_ONCE)
        assert await queue.batches.get("middling") is None

    with_queue(test)


def test_a_step_is_bounded_in_bytes_and_keeps_little_of_a_huge_message(with_queue):
    async def test(queue):
        await queue.redis.rpush(START, *messages("b", 20, meta="x" * 2 * MAX_TASK_BYTES))
        assert await sort_some(queue.scripts) == 8
        stored = await queue.redis.hvals(queue.scripts.keys.messages)
        assert list(map(len, stored)) == [MAX_TASK_BYTES + 1] * 8

    with_queue(test)


def test_sorters_that_race_adopt_each_of_format_1s_tasks_once(with_queue):
    async def test(queue):
        for number, message in enumerate(messages("b", 250)):
            await queue.redis.hset(queue.scripts.keys.messages, number, message)
            await queue.redis.hset(queue.scripts.keys.states, number, '{"host": "a.test"}')
        await queue.redis.rpush("picspider:html:backlog:ready:a.test", *range(250))
        await queue.redis.zadd("picspider:html:backlog:hosts", {"a.test": 0})
        await queue.sort_with(lambda: sort_some(queue.scripts), "adopt_backlog")
        await queue.sort_all()
        assert await queue.line_of("b") == messages("b", 250)
        assert await queue.redis.keys("*backlog*") == []

    with_queue(test)


def test_a_task_that_only_its_spider_can_read_ends_in_its_own_batch_and_host(deployment, site):
    gateway = deployment.serve(
        spiders="own_batches", SPIDER_MODULES="tests.support.extensions", PYTHONPATH=ROOT
    )
    gateway.put(f"/sites/{site.host}", {"paused": True})
    (task,) = picture_tasks(site, 1, batch="spring")
    deployment.push(json.dumps(task)[::-1], spider="own_batches")
    (line,) = wait_for(lambda: deployment.redis.keys(f"*:ready:{site.host}"))
    assert line.decode().startswith("picspider:own_batches:batch:")
    assert (gateway.batch("spring")["total"], gateway.batch("default")["total"]) == (1, 0)
    assert site.visits == []
