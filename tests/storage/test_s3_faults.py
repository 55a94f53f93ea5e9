"""The S3 store against a real server, behind a front that throttles it or bends its rules."""

import asyncio
import math
import random
import time

import pytest

from picspider.storage import s3 as s3_module
from picspider.storage.locations import open_store
from picspider.storage.s3_files import S3Files
from tests.support.fleet import forward_to
from tests.support.processes import fetch
from tests.support.site import in_turn, reply

pytestmark = [pytest.mark.fleet, pytest.mark.xdist_group("servers")]

MIB = 1024 * 1024
SLOW_DOWN = reply(b"<Error><Code>SlowDown</Code></Error>", 503)
DENIED = reply(b"<Error><Code>AccessDenied</Code></Error>", 403)


@pytest.fixture
def front(make_site, s3, monkeypatch):
    """Every S3 client of the test goes through this site."""
    front = make_site()
    front.default = front.forward = forward_to(s3.origin)
    for name, value in (s3.environment | {"AWS_ENDPOINT_URL": front.origin}).items():
        monkeypatch.setenv(name, value)
    return front


@pytest.fixture
def store(front, s3):
    return open_store(s3.new_location())


def throttle(front, words, seconds):
    """Answer SlowDown to requests with these words in their path, for a time from the first."""
    refused = []

    def behave(handler):
        is_over = refused and time.monotonic() > refused[0] + seconds
        if words not in handler.path or is_over:
            return front.forward(handler)
        refused.append(time.monotonic())
        return SLOW_DOWN(handler)

    front.default = behave
    return refused


def test_a_throttled_part_is_waited_for_and_no_other_is_sent_again(front, store, s3, tmp_path):
    data = random.Random(0).randbytes(11 * MIB)
    (tmp_path / "shard").write_bytes(data)
    refused = throttle(front, "partNumber=2", seconds=3)
    asyncio.run(store.move_in("a.tar", tmp_path / "shard"))
    assert s3.read(store.location, "a.tar").body == data
    assert sum("partNumber" in visit.target for visit in front.visits) == 3 + len(refused) > 3


def test_a_folders_files_and_a_lists_reader_wait_too(front, store, s3, tmp_path):
    (tmp_path / "shard").mkdir()
    for name in ("a.jpg", "b.jpg", "metadata.jsonl"):
        (tmp_path / "shard" / name).write_text(name)
    refused = throttle(front, "b.jpg", seconds=2)
    asyncio.run(store.move_in("0", tmp_path / "shard"))
    assert refused
    assert s3.names(store.location) == ["0/a.jpg", "0/b.jpg", "0/metadata.jsonl"]

    refused = throttle(front, "b.jpg", seconds=2)
    bucket, _, prefix = store.location.removeprefix("s3://").partition("/")
    assert S3Files(bucket).read(f"{prefix}/0/b.jpg", 0, 5) == b"b.jpg"
    assert refused


def test_a_file_of_60_gib_fits_in_10000_parts_and_a_refusal_ends_its_upload(front, store, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(size := 60 * 1024 * MIB)
    front.default = lambda one: (DENIED if "partNumber" in one.path else front.forward)(one)
    with pytest.raises(OSError, match="AccessDenied"):
        asyncio.run(store.move_in("a.tar", tmp_path / "sparse"))
    part = next(visit for visit in front.visits if "partNumber" in visit.target)
    assert math.ceil(size / len(part.body)) <= 10_000
    assert any(visit.method == "DELETE" and "uploadId" in visit.target for visit in front.visits)
    (tmp_path / "sparse").unlink()


def test_a_file_in_larger_parts_arrives_whole(front, store, s3, tmp_path, monkeypatch):
    monkeypatch.setattr(s3_module, "_MOST_PARTS", 2)
    data = random.Random(0).randbytes(11 * MIB + 1)
    (tmp_path / "shard").write_bytes(data)
    asyncio.run(store.move_in("a.tar", tmp_path / "shard"))
    assert s3.read(store.location, "a.tar").body == data
    assert sum("partNumber" in visit.target for visit in front.visits) == 2


@pytest.mark.parametrize("server", ["ignores the header", "refuses it", "checks, then writes"])
def test_a_server_with_no_atomic_create_is_found_out_and_replaces_nothing(front, store, s3, server):
    def behave(handler):
        if "If-None-Match" not in handler.headers:
            return front.forward(handler)
        if server == "refuses it":
            return handler.answer(b"<Code>NotImplemented</Code>", 501)
        name = handler.path.split("/", 3)[3]
        if server == "checks, then writes" and s3.read(store.location, name).status == 200:
            return handler.answer(b"<Code>PreconditionFailed</Code>", 412)
        time.sleep(0.3)
        s3.write(store.location, name, handler.visit.body)
        return handler.answer(headers={"ETag": '"1"'})

    async def race():
        created = await asyncio.gather(*(store.create("a", bytes([n])) for n in range(4)))
        return created, await store.has_atomic_create()

    front.default = behave
    assert asyncio.run(race()) == ([True, False, False, False], False)
    assert not asyncio.run(open_store(store.location).create("a", b"late"))
    assert (s3.names(store.location), s3.read(store.location, "a").body) == (["a"], b"\0")


def test_the_server_is_tried_once_and_an_outage_is_no_verdict(front, store, s3):
    async def create_some():
        front.default = SLOW_DOWN
        with pytest.raises(OSError, match="SlowDown"):
            await store.has_atomic_create()
        front.default = front.forward
        assert await store.has_atomic_create()
        assert all(await asyncio.gather(*(store.create(str(n), b"x") for n in range(5))))

    asyncio.run(create_some())
    assert [visit.method for visit in front.visits if ".probe" not in visit.target] == ["PUT"] * 5
    assert sum(visit.method == "DELETE" for visit in front.visits) == 2


def test_one_of_many_clients_creates_each_name(store, s3):
    async def race():
        clients = [open_store(store.location) for _ in range(3)]
        for name in map(str, range(2)):
            writes = (one.create(name, bytes([n])) for n, one in enumerate(clients))
            created = await asyncio.gather(*writes)
            assert sum(created) == 1
            assert s3.read(store.location, name).body == bytes([created.index(True)])

    asyncio.run(race())


@pytest.mark.parametrize("fault", ["its answer is lost", "it meets a write that fails"])
def test_a_create_knows_that_it_won(front, store, s3, fault):
    def store_and_fail(handler):
        visit = handler.visit
        assert fetch(s3.origin + visit.target, visit.body, dict(visit.headers), "PUT").status == 200
        handler.answer(status=500)

    conflict = reply(b"<Code>ConditionalRequestConflict</Code>", 409)
    first = store_and_fail if fault == "its answer is lost" else conflict
    front.serve(f"/{store.location.removeprefix('s3://')}/a", in_turn(first, front.forward))
    assert asyncio.run(store.create("a", b"same"))
    assert not asyncio.run(open_store(store.location).create("a", b"same"))
    assert s3.read(store.location, "a").body == b"same"
