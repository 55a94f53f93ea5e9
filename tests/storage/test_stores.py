"""One suite for every kind of store."""

import asyncio
import errno
import os
import subprocess
import sys

import pytest

from picspider.storage.commit import writer_name
from picspider.storage.layout import escape
from picspider.storage.locations import open_store

ON_S3 = pytest.param("s3", marks=[pytest.mark.fleet, pytest.mark.xdist_group("servers")])


@pytest.fixture(params=["local", ON_S3])
def store(request, tmp_path, monkeypatch):
    if request.param == "local":
        return open_store(str(tmp_path / "store"))
    server = request.getfixturevalue("s3")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return open_store(server.new_location())


def in_event_loop(test):
    def run(store):
        asyncio.run(test(store))

    return run


async def everything(store, folder=""):
    return sorted([name async for names in store.walk(folder) for name in names])


@in_event_loop
async def test_put_replaces_and_keeps_a_note(store):
    name = "专利%2F1/a b+~[#]/c.jpg"
    await store.put(name, b"one", note="http://example.org/?a=%2F")
    assert await store.get(name) == (b"one", "http://example.org/?a=%2F")
    await store.put(name, b"two")
    assert await store.get(name) == (b"two", "")
    assert await everything(store) == [name]


@in_event_loop
async def test_every_escaped_name_is_listed(store):
    names = sorted(
        f"{escape(text)}/{escape(text)}/c.jpg" for text in ("\uffff", "a.versions", "&<")
    )
    await asyncio.gather(*(store.put(name, b"") for name in names))
    assert await everything(store) == names


@in_event_loop
async def test_a_note_too_long_to_keep_does_not_cost_the_file(store):
    await store.put("a/b/c.jpg", b"one", note="x" * 16_000)
    assert (await store.get("a/b/c.jpg")).data == b"one"


@in_event_loop
async def test_a_folder_of_more_than_one_listing(store):
    files = [f"{number:04}.jpg" for number in range(1100)]
    await asyncio.gather(*(store.put(f"a/b/{file}", b"") for file in files))
    assert len(await everything(store)) == 1100
    assert await store.page("a/b", after="0050.jpg", limit=1001) == files[51:1052]
    assert await store.find("a/b/1099") == ("a/b/1099.jpg", 0)


@in_event_loop
async def test_a_rename_may_be_made_again(store):
    await store.put("staged/one.tar", b"new")
    await store.put("00000.tar", b"older")
    for _ in range(2):
        await store.rename("staged/one.tar", "00000.tar")
        assert (await store.get("00000.tar")).data == b"new"
    assert await store.sizes_of(["staged/one.tar", "00000.tar"]) == [None, 3]


@in_event_loop
async def test_a_renamed_folder_takes_the_place_of_another(store):
    for name in ("staged/one/a.jpg", "staged/one/metadata.jsonl", "00000/b.jpg"):
        await store.put(name, b"12")
    for _ in range(2):
        await store.rename("staged/one", "00000", is_folder=True)
        assert await store.sizes_in("00000") == {"a.jpg": 2, "metadata.jsonl": 2}
    await store.delete_folder("00000")
    assert await everything(store) == []


@in_event_loop
async def test_exactly_one_create_wins(store):
    created = await asyncio.gather(*(store.create("a/b/c", bytes([n])) for n in range(4)))
    assert sum(created) == 1
    assert await store.has_atomic_create()
    assert not await store.create("a/b/c", b"late")
    assert (await store.get("a/b/c")).data == bytes([created.index(True)])


@in_event_loop
async def test_find_and_delete(store):
    await store.put("b/k/one.webp", b"123")
    await store.put("b/k/two.jpg", b"1")
    assert await store.find("b/k/one") == ("b/k/one.webp", 3)
    assert await store.find("b/k/on") is None
    await store.delete("b/k/one.webp")
    await store.delete("b/k/one.webp")
    assert await store.find("b/k/one") is None
    assert await store.get("b/k/one.webp") is None


@in_event_loop
async def test_listing(store):
    assert await store.is_empty()
    await store.probe()
    assert await store.is_empty()
    names = ["a/1/x", "a/1/y", "a/1/z", "a/2/x", "ab%25/1/x"]
    await asyncio.gather(*(store.put(name, b"") for name in names))
    assert await everything(store) == names
    assert await everything(store, "a") == names[:4]
    assert await store.folders() == ["a", "ab%25"]
    assert await store.folders("a") == ["1", "2"]
    assert await store.page("a/1", limit=2) == ["x", "y"]
    assert await store.page("a/1", after="y", limit=2) == ["z"]
    assert await store.page("nothing/here", limit=2) == []


def test_a_disk_with_no_hard_links_says_that_its_creates_are_not_atomic(tmp_path, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EPERM, "as exFAT does")

    monkeypatch.setattr(os, "link", refuse)
    store = open_store(str(tmp_path))
    assert not asyncio.run(store.has_atomic_create())
    assert [asyncio.run(store.create("a", data)) for data in (b"1", b"2")] == [True, False]
    assert ((tmp_path / "a").read_bytes(), list((tmp_path / ".tmp").iterdir())) == (b"1", [])


def test_one_bad_write_spares_its_batch_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "blocked").write_text("")
    store = open_store(str(tmp_path))

    async def write():
        names = ["a/1", "a/2", "blocked/3", "a/4", "a/5"]
        return await asyncio.gather(*(store.put(n, b"x") for n in names), return_exceptions=True)

    assert [isinstance(result, OSError) for result in asyncio.run(write())] == [0, 0, 1, 0, 0]
    assert list((tmp_path / ".tmp").iterdir()) == []


def test_data_is_flushed_before_its_name_appears_and_the_name_after(tmp_path, monkeypatch):
    file, visible_at_flush, fsync = tmp_path / "a" / "b", [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (visible_at_flush.append(file.exists()), fsync(fd)))
    asyncio.run(open_store(str(tmp_path)).put("a/b", b"x"))
    assert visible_at_flush == [False, True, True]


def test_only_the_temporary_files_of_the_dead_are_swept(tmp_path):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    (tmp_path / ".tmp").mkdir()
    kept = {f"{writer_name(os.getpid())}-1", "elsewhere@1-1"}
    for name in (*kept, f"{writer_name(ended.pid)}-1", "elsewhere@1-old"):
        (tmp_path / ".tmp" / name).write_text("")
    os.utime(tmp_path / ".tmp" / "elsewhere@1-old", (0, 0))
    asyncio.run(open_store(str(tmp_path)).sweep())
    assert {path.name for path in (tmp_path / ".tmp").iterdir()} == kept
