"""A dataset follows its list."""

import hashlib
import json
import shutil
import subprocess
import threading

import pytest

from picspider.contract.signatures import unsigned
from tests.support.datasets import (
    all_files,
    picture_at,
    samples_in,
    shard_numbers,
    shard_paths,
    shards_in,
)
from tests.support.following import KeptDataset, numbered
from tests.support.lists import manifest, write_list
from tests.support.pictures import JPEG, jpeg
from tests.support.processes import BIN, ROOT, wait_for
from tests.support.site import cacheable, hang, reply, when


@pytest.fixture
def kept(deployment, site):
    return KeptDataset(deployment, site, "--shard-size", 4)


@pytest.mark.parametrize("format", ["webdataset", "parquet", "folder"])
@pytest.mark.long_after_first
def test_rows_are_added_edited_replaced_and_left(deployment, site, hugging_face, format):
    kept = KeptDataset(deployment, site, "--shard-size", 4, "--dataset-format", format)
    rows = numbered(10)
    assert kept.changes(rows) == {"new": 10}
    assert len(hugging_face(kept.folder)["train"]) == 10
    left = rows.pop()
    rows[0], rows[1] = ("k00", "/0.jpg", "=corrected"), ("k01", "/other.jpg", "caption 1")
    rows += numbered(1, 20)
    summary = kept.run(rows)
    assert (summary["samples"], summary["stored"], kept.fetched) == (
        11,
        10,
        ["/20.jpg", "/other.jpg"],
    )
    assert summary["changes"] == {
        "new": 1,
        "edited": 1,
        "changed": 1,
        "gone": 0,
        "unlisted": 1,
        "removed": 0,
    }
    assert kept.rows == sorted([*rows, left])
    assert {(line["change"], line["key"]) for line in kept.change_lines} == {
        ("new", "k20"), ("edited", "k00"), ("changed", "k01"), ("unlisted", "k09"),
    }  # fmt: skip
    assert all(
        (kept.folder / line["file"].partition("/")[0]).exists() for line in kept.change_lines
    )
    assert "=corrected" in [one["caption"] for one in hugging_face(kept.folder)["train"]]

    before = all_files(kept.folder)
    assert (kept.changes(None), kept.fetched) == ({"unlisted": 1}, [])
    assert all_files(kept.folder) == before
    assert (kept.changes(rows[6:], "--sync"), kept.fetched) == ({"removed": 7}, [])
    assert kept.rows == sorted(rows[6:])
    assert shard_numbers(kept.folder) == list(range(kept.show()["shards"]))
    assert "All 4 samples are whole" in kept.command("check")


def test_new_columns_are_written_with_no_request_and_what_pipelines_added_stays(
    kept, deployment, site
):
    site.serve("/gone", reply(status=404))
    urls = [site.url(path) for path in ("/1.jpg", "/2.jpg", "/gone")]
    pipeline = ["-s", 'ITEM_PIPELINES={"tests.support.extensions.LabellingPipeline": 300}']
    write_list(deployment, ["url,label", *(f"{url},cat" for url in urls)], "list.csv")
    kept.run(None, *pipeline, status=1, PYTHONPATH=ROOT)
    assert [one["txt"] for one in samples_in(kept.folder)] == [None, None]
    write_list(
        deployment,
        ["url,label,score,caption", *(f"{url},cat,0.5,a cat" for url in urls)],
        "list.csv",
    )
    changes = kept.changes(None, *pipeline, status=1, PYTHONPATH=ROOT)
    assert (changes, kept.fetched) == ({"edited": 2}, [])
    meta = {"label": "cat", "score": "0.5", "caption": "a cat", "checked": True}
    assert [(one["meta"], one["txt"]) for one in samples_in(kept.folder)] == [(meta, b"a cat")] * 2


@pytest.mark.long
def test_one_photograph_may_have_many_captions_and_its_url_may_be_corrected(kept):
    rows = [("k", "/a.jpg", f"caption {n}") for n in range(5)]
    assert kept.changes([*rows, rows[0]]) == {"new": 5}
    rows[2] = ("k", "/a.jpg", "corrected")
    assert (kept.changes(rows), kept.fetched) == ({"edited": 1}, [])
    rows.append(("k", "/back.jpg", "its back"))
    assert kept.changes(rows) == {"new": 1}
    rows = [(key, path.replace("/a", "/b"), caption) for key, path, caption in rows]
    assert (kept.changes(rows), kept.rows) == ({"changed": 5}, sorted(rows))


def test_with_no_keys_a_corrected_url_is_known_by_cells_that_no_other_row_has(kept):
    rows = [
        (None, "/1.jpg", "only this"),
        (None, "/2.jpg", "shared"),
        (None, "/3.jpg", "shared"),
        (None, "/4.jpg", ""),
    ]
    kept.run(rows)
    rows = [
        (None, path.replace(".jpg", "b.jpg") if path != "/3.jpg" else path, caption)
        for _, path, caption in rows
    ]
    assert kept.changes(rows) == {"changed": 1, "new": 2, "unlisted": 2}
    assert "/1.jpg" not in [path for _, path, _ in kept.rows]


def test_a_new_signature_is_the_same_sample_and_tries_an_expired_one_again(kept, site):
    site.serve(
        "/late.jpg", lambda one: one.answer(picture_at(one.path), 403 if "old" in one.path else 200)
    )

    def signed(signature):
        query = f"X-Amz-Date={signature}&X-Amz-Signature={signature}"
        return [(None, f"/a.jpg?w=1&{query}", "a"), (None, f"/late.jpg?{query}", "b")]

    assert kept.changes(signed("old"), status=1) == {"new": 1}
    assert (kept.changes(signed("new")), len(kept.fetched)) == ({"new": 1}, 1)
    assert not list(kept.deployment.output.glob(".download/list.*"))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:pw@a.test/x?w=1", "https://me@a.test/x?w=1"),
        ("https://a.test/x?Expires=1&Signature=s&Key-Pair-Id=k&w=1", "https://a.test/x?w=1"),
        ("https://a.test/x?sv=2&se=1&sp=r&sr=b&sig=s", "https://a.test/x"),
        (
            "https://a.test/x?x-oss-process=resize&OSSAccessKeyId=k&Expires=1&Signature=s",
            "https://a.test/x?x-oss-process=resize",
        ),
        ("https://a.test/x?id=1&api_key=k", "https://a.test/x?id=1"),
        # Each of these may be all that tells one picture from another.
        ("https://a.test/x?token=abc&expires=1", None),
        ("https://a.test/x?sig=5&key=abcdef0123456789abc&sp=2", None),
    ],
)
def test_what_counts_as_a_signature(url, expected):
    assert unsigned(url) == (expected or url)


@pytest.mark.parametrize(
    "differing", [("k00", "/0.jpg", "another"), ("k00", "/another.jpg", "caption 0")]
)
@pytest.mark.long_after_first
def test_another_list_that_differs_must_say_what_it_means(kept, differing):
    rows = numbered(3)
    kept.run(rows)
    assert kept.changes([rows[1], *numbered(1, 9)], name="spared.csv") == {"new": 1, "unlisted": 2}
    before, other = all_files(kept.folder), [differing, *numbered(1, 5)]
    error = kept.run(other, name="other.csv", status=2)
    assert all(text in error for text in ("row 2, key k00", "list.csv", "--sync", "--append"))
    piped = (kept.deployment.folder / "other.csv").read_text()
    assert "--append" in kept.run(None, name="-", input=piped, status=2)
    assert (all_files(kept.folder), kept.fetched) == (before, [])

    assert kept.changes(other, "--append", name="other.csv")["new"] == 2
    assert kept.rows == sorted([*rows, *numbered(1, 9), *other])
    # Each list now changes its own sample of that key, and not the other's.
    rows[0] = ("k00", "/0.jpg", "corrected")
    kept.run(rows)
    assert kept.rows == sorted([*rows, *numbered(1, 9), *other])
    kept.run([*other, rows[1]], "--sync", name="other.csv")
    assert kept.rows == sorted([*other, rows[1]])
    assert [one["name"] for one in kept.show()["lists"]] == ["other.csv"]
    assert kept.changes([*other, ("k01", "/1.jpg", "its own now")], name="other.csv") == {
        "edited": 1
    }


def test_an_old_picture_stays_until_its_replacement_is_safe(kept, site):
    rows = [*numbered(2), ("k01", "/second.jpg", "another of that key")]
    kept.run(rows)
    site.serve("/typo.jpg", reply(status=404))
    mistaken = [("k00", "/typo.jpg", "caption 0"), *rows[1:], ("k01", "/typo.jpg", "a third")]
    assert (kept.changes(mistaken, "--sync", status=1), kept.rows) == ({}, sorted(rows))

    failures = kept.deployment.output / "failures.csv"
    failures.write_text(failures.read_text().replace("typo", "mended"))
    assert "whole list" in kept.run(None, "--sync", name=failures, status=2)
    assert kept.changes(None, name=failures) == {"changed": 1, "new": 1}
    mended = [(key, path.replace("typo", "mended"), caption) for key, path, caption in mistaken]
    assert kept.rows == sorted(mended)
    assert (kept.changes(None, status=1), kept.fetched, kept.rows) == ({}, [], sorted(mended))
    assert (kept.changes(mended), kept.fetched) == ({}, [])


def test_stricter_filters_need_a_sync(kept, site):
    site.serve("/large.jpg", jpeg(80, 80))
    rows = [*numbered(1), ("large", "/large.jpg", "")]
    kept.run(rows)
    assert kept.changes(rows, "--min-side", 10) == {}
    assert "--sync" in kept.run(rows, "--min-side", 64, status=2)
    assert (kept.changes(rows, "--min-side", 64, "--sync", status=1), kept.fetched) == (
        {"removed": 1},
        [],
    )
    assert [row["reason"] for row in manifest(kept.deployment.output)] == ["too_small", None]
    assert [one["key"] for one in samples_in(kept.folder)] == ["large"]


def test_a_hash_that_the_sample_does_not_have_is_not_called_stored(kept, deployment, site):
    kept.run(numbered(2))
    site.serve("/1.jpg", JPEG)
    lines = [
        f"k0{n},{site.url(f'/{n}.jpg')},caption {n},{hashlib.sha256(JPEG).hexdigest()}"
        for n in (0, 1)
    ]
    write_list(deployment, ["key,url,caption,sha256", *lines], "list.csv")
    for fetched in (2, 0):
        kept.run(None, status=1)
        assert [row["reason"] for row in manifest(deployment.output)] == ["hash_mismatch", None]
        assert len(kept.fetched) == fetched
    assert sorted(one["picture"] == JPEG for one in samples_in(kept.folder)) == [False, True]


def test_a_list_that_is_empty_cut_or_unreadable_removes_nothing(kept, deployment):
    rows, file = numbered(30), deployment.folder / "list.csv"
    kept.run(rows)
    whole, before = file.read_text(), all_files(kept.folder)
    for text, cause in {
        "": "no rows",
        "key,url,caption\n": "no rows",
        "".join(whole.splitlines(keepends=True)[:10]): "21 of the 30 pictures",
        whole.replace(".jpg", "-new.jpg"): "--yes",
        whole[: whole.index("/27.jpg") + 3]: "cut short",
        whole[: whole.index("caption 27") + 4]: "cut short",
        whole.replace("caption 5", "one,too,many"): "Row 7 can't be read",
    }.items():
        file.write_text(text)
        assert cause in kept.run(None, "--sync", status=2)
        assert (all_files(kept.folder), kept.fetched) == (before, [])
    file.write_text(whole.replace("k03,http", "k03,htp"))
    assert kept.changes(None, "--sync", status=1) == {}

    # What is meant goes ahead: a last row that is edited and has no line break, half, and most.
    file.write_text(whole[: whole.index("caption 27")] + "rewritten")
    assert kept.changes(None, "--sync") == {"edited": 1, "removed": 2}
    assert kept.changes(rows[:14], "--sync") == {"removed": 14}
    assert kept.changes(rows[:2], "--sync", "--yes") == {"removed": 12}
    assert (kept.rows, shard_numbers(kept.folder)) == (rows[:2], list(range(kept.show()["shards"])))


def test_revalidating(kept, site):
    rows = numbered(5)
    for n in (0, 1):
        site.serve(f"/{n}.jpg", cacheable(picture_at(f"/{n}.jpg"), {"ETag": '"first"'}))
    kept.run(rows)
    site.serve("/1.jpg", cacheable(JPEG, {"ETag": '"second"'}))
    site.serve("/3.jpg", reply(status=404))
    site.serve("/4.jpg", reply(status=403))
    assert kept.changes(rows, "--revalidate", status=1) == {"changed": 1, "gone": 1}
    assert site.visits_to("/0.jpg")[0].headers["If-None-Match"] == '"first"'
    assert "1 had not changed" in kept.result.stdout
    assert [row["status"] for row in manifest(kept.deployment.output)] == [
        *["stored"] * 4,
        "failed",
    ]
    assert [one["key"] for one in samples_in(kept.folder) if one["picture"] == JPEG] == ["k01"]
    assert (kept.run(rows)["stored"], kept.fetched) == (5, [])
    assert kept.changes(rows, "--revalidate", "--sync", status=1) == {"gone": 1, "removed": 1}
    assert sorted(one["key"] for one in samples_in(kept.folder)) == ["k00", "k01", "k02", "k04"]


def test_named_files_keep_their_names_and_none_goes_stale(deployment, download, site):
    KeptDataset(deployment, site)
    folder = deployment.output / "pictures"

    def files_after(rows, *flags):
        lines = [f"{sku},{note},{'|'.join(map(site.url, paths))}" for sku, note, *paths in rows]
        write_list(deployment, ["SKU,note,images", *lines], "shop.csv")
        site.visits.clear()
        result = download("shop.csv", "--name", "{SKU}/{SKU}_{n}.{ext}", *flags)
        assert result.returncode == 0, result.stderr
        paths = {picture_at(path): path for path in ("/a", "/b", "/c", "/d")}
        return {file.name: paths.get(file.read_bytes()) for file in folder.glob("[!.]*/*")}

    assert files_after([("A", "", "/a", "/b"), ("B", "", "/c")]) == {
        "A_1.jpg": "/a",
        "A_2.jpg": "/b",
        "B_1.jpg": "/c",
    }
    assert files_after([("A", "", "/d", "/b"), ("B", "", "/c")]) == {
        "A_1.jpg": "/d",
        "A_2.jpg": "/b",
        "B_1.jpg": "/c",
    }
    assert files_after([("A", "new", "/b", "/d"), ("C", "", "/c")]) == {
        "A_1.jpg": "/b",
        "A_2.jpg": "/d",
        "C_1.jpg": "/c",
    }
    assert site.visits == []
    (folder / "C/C_1.jpg").write_bytes(b"cut")
    (folder / "A/mine.txt").write_text("not picspider's")
    assert files_after([("A", "new", "/d"), ("C", "", "/c")], "--sync") == {
        "A_1.jpg": "/d",
        "C_1.jpg": "/c",
        "mine.txt": None,
    }
    assert (len(site.visits), (folder / "B").exists()) == (1, False)


@pytest.mark.long
def test_workers_and_parts_number_their_shards_with_no_gap_and_add_one_short_one(deployment, site):
    kept, rows = KeptDataset(deployment, site, "--shard-size", 7, "--per-host", 2), numbered(60)
    kept.run(rows, "--workers", 3, "--part", "1/2")
    sizes = sorted(map(len, shards_in(kept.folder).values()))
    assert set(sizes[1:]) == {7}
    assert (kept.show()["complete"], kept.show()["lists"][0]["unfinished"]) == (False, [2])
    assert "Parts: 2/2" in kept.command("check", status=1)
    first = kept.rows
    kept.run(rows, "--part", "2/2")
    assert (kept.rows, kept.show()["complete"]) == (rows, True)

    # A corrected URL may belong to the other part, and a sync touches only its own.
    second = sorted(set(rows) - set(first))
    moved = [(key, f"/moved{path}", caption) for key, path, caption in first[1:9]]
    wanted = sorted([*moved, *first[9:], *second[1:]])
    kept.run(wanted, "--part", "1/2", "--sync")
    assert sorted(key for key, *_ in kept.rows) == sorted(key for key, *_ in [*wanted, second[0]])
    for part in (1, 2, 3):
        kept.run(wanted, "--part", f"{part}/3", "--sync")
    assert (kept.rows, shard_numbers(kept.folder)) == (wanted, list(range(kept.show()["shards"])))


def test_lists_may_run_at_once_but_not_one_list_twice(kept, deployment, site):
    released, shared = threading.Event(), numbered(3, 80)
    site.default = when(released, site.default)
    lists = {"a.csv": numbered(20) + shared, "b.csv": numbered(20, 20) + shared}
    runs = [
        deployment.start(
            "download", kept.write(rows, name), *kept.flags, "--output", name[0], "--per-host", 30
        )
        for name, rows in lists.items()
    ]
    wait_for(lambda: len(site.visits) == 46)
    assert "Another run of a.csv" in kept.run(None, name="a.csv", status=2)
    assert [one["running"] for one in kept.show()["lists"]] == [[1], [1]]
    released.set()
    assert [run.popen.wait(60) for run in runs] == [0, 0]
    assert (kept.changes(None, name="a.csv"), kept.fetched) == ({"unlisted": 20}, [])
    assert kept.rows == numbered(40) + shared


@pytest.mark.parametrize("format", ["webdataset", "parquet", "folder"])
@pytest.mark.long_after_first
def test_only_what_is_lost_of_a_damaged_shard_is_fetched_again(deployment, site, format):
    kept = KeptDataset(deployment, site, "--shard-size", 4, "--dataset-format", format)
    rows = numbered(12)
    kept.run(rows)
    first, second, third = shard_paths(kept.folder)
    shutil.rmtree(first) if format == "folder" else first.unlink()
    cut = next(second.glob("*.jpg")) if format == "folder" else second
    cut.write_bytes(cut.read_bytes()[: 7000 if format == "webdataset" else 100])
    kept.run(None)
    assert (kept.rows, len(kept.fetched)) == (
        rows,
        {"webdataset": 6, "parquet": 8, "folder": 5}[format],
    )

    # Damage that leaves the size as it was takes `check` to find.
    changed = next(third.glob("*.jpg")) if format == "folder" else third
    data = bytearray(changed.read_bytes())
    data[data.index(b"\xff\xd8\xff") + 30] ^= 1
    changed.write_bytes(data)
    assert f"{third.name} is damaged" in kept.command("check", status=1)
    assert not kept.show()["complete"]
    kept.run(None)
    assert (kept.rows, 0 < len(kept.fetched) <= 4, kept.show()["complete"]) == (rows, True, True)

    shutil.rmtree(kept.folder / ".picspider/index")
    assert (kept.changes(None), kept.fetched, kept.rows) == ({}, [], rows)


@pytest.mark.long
def test_a_shard_that_another_list_has_lost_leaves_that_list_unfinished(kept):
    kept.run(numbered(4))
    kept.run(numbered(4, 10), name="b.csv")
    (kept.folder / "00000.tar").unlink()
    kept.run(None, name="b.csv")
    assert "The run of list.csv is unfinished" in kept.command("check", status=1)
    assert (kept.changes(None)["new"], kept.show()["complete"]) == (4, True)


def test_an_open_shard_that_is_damaged_gives_up_only_whole_samples(kept, deployment, site):
    rows, released = [*numbered(3), ("slow", "/slow.jpg", "")], threading.Event()
    site.serve("/slow.jpg", when(released, site.default))
    run = deployment.start("download", kept.write(rows), *kept.flags)
    (log,) = wait_for(
        lambda: [
            one for one in deployment.output.rglob("*.log") if one.read_text().count("\n") == 3
        ]
    )
    data = log.with_suffix(".tar").read_bytes()
    start = data.rindex(b"\xff\xd8\xff")
    log.with_suffix(".tar").write_bytes(data[: start + 100] + data[start + 400 :])
    released.set()
    assert run.popen.wait(60) == 0
    assert (kept.rows, 4 < len(site.visits) < 8) == (rows, True)


def test_a_list_that_changes_while_it_is_read_stops_the_run(kept, deployment, site):
    site.default = hang
    name = kept.write([(n, f"/{n}.jpg", "x" * 200) for n in range(5000)])
    # Reading pauses while the worker starts, which a module of settings here holds up.
    (deployment.folder / "slow.py").write_text(
        "import os, time\nfrom picspider.settings import *\n"
        "if 'PICSPIDER_WORKER_PART' in os.environ:\n"
        "    open('starting', 'w').close()\n"
        "    while not os.path.exists('sorted'): time.sleep(0.02)\n"
    )
    run = deployment.start(
        "download", name, *kept.flags, "--timeout", 1, PYTHONPATH=".", SCRAPY_SETTINGS_MODULE="slow"
    )
    wait_for((deployment.folder / "starting").exists)
    header, *lines = (deployment.folder / name).read_text().splitlines(keepends=True)
    (deployment.folder / name).write_text("".join([header, *sorted(lines)]))
    (deployment.folder / "sorted").touch()
    assert run.popen.wait(60) == 2
    assert "changed while it was being read" in run.log
    assert not kept.show()["complete"]


def test_a_first_run_that_fails_to_start_fixes_no_flag(kept):
    broken = ["--resize", 8, "-s", 'ITEM_PIPELINES={"no.Such": 1}']
    result = kept.deployment.run("download", kept.write(numbered(1)), *kept.flags, *broken)
    assert (result.returncode, "failing to start" in result.stderr) == (2, True)
    kept.run(None)
    assert "was begun with" in kept.run(None, "--resize", 8, status=2)


def test_it_needs_nothing_on_the_path(deployment, site):
    write_list(deployment, [site.url()])
    for flags in ([], ["--dataset", "set"]):
        environment = deployment.environment(PATH="", REDIS_URL="redis://127.0.0.1:1")
        command = [BIN / "picspider", "download", "list.txt", *flags]
        result = subprocess.run(
            command, cwd=deployment.folder, env=environment, capture_output=True, text=True
        )
        assert (result.returncode, "1 stored" in result.stdout) == (0, True), result.stderr


@pytest.mark.parametrize("flags", ["--dataset set --output small/out", "--dataset small/set"])
@pytest.mark.long
def test_a_full_disk_gives_one_sentence_and_a_rerun_goes_on(deployment, site, flags):
    site.default = reply(jpeg(200, 200))
    write_list(deployment, [site.url(f"/{n}") for n in range(100)])
    (deployment.folder / "small").mkdir()
    download = f"{BIN / 'picspider'} download list.txt --workers 1 --shard-size 60 {flags}"
    script = f"""
        mount -t tmpfs -o size=1m tmpfs small
        {download} 2>first.log; echo $? >first.status
        mount -o remount,size=50m small && {download} --summary second.json
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    subprocess.run(
        command, cwd=deployment.folder, env=deployment.environment(), check=True, timeout=120
    )
    said = [
        line
        for line in (deployment.folder / "first.log").read_text().splitlines()
        if " rows, " not in line
    ]
    assert (deployment.folder / "first.status").read_text() == "2\n"
    assert len(said) == 1 and "No space left on device); free some space" in said[0], said
    assert json.loads((deployment.folder / "second.json").read_text())["samples"] == 100
    assert len(site.visits) < 190


@pytest.mark.long
def test_mending_one_of_a_keys_failures_replaces_only_that_picture(kept, deployment, site):
    kept.run([("k", "/back.jpg", "back")])
    kept.run([("k", "/front.jpg", "front"), ("k", "/back.jpg", "back")])
    for path in ("/bad1.jpg", "/bad2.jpg"):
        site.serve(path, reply(status=404))
    kept.run([("k", "/bad1.jpg", "front"), ("k", "/bad2.jpg", "back")], status=1)
    failures = deployment.output / "failures.csv"
    failures.write_bytes(failures.read_bytes().replace(b"/bad2", b"/new"))
    kept.run(None, name=failures, status=1)
    assert kept.rows == [("k", "/front.jpg", "front"), ("k", "/new.jpg", "back")]


@pytest.mark.parametrize(
    "flags",
    [
        ["--shard-size", 2],
        pytest.param(["--name", "{key}-{caption}.{ext}"], marks=pytest.mark.long),
    ],
)
@pytest.mark.long
def test_an_interrupted_edit_can_be_undone(deployment, site, flags):
    kept, rows = KeptDataset(deployment, site, *flags), numbered(6)
    kept.run(rows)
    site.serve("/new3.jpg", hang)
    edited = [(key, f"/new{path[1:]}", caption) for key, path, caption in rows[:4]]
    run = deployment.start("download", kept.write(edited + rows[4:]), *kept.flags, "--per-host", 1)
    wait_for(lambda: site.visits_to("/new3.jpg"))
    wait_for(
        lambda: (
            sum(
                path.read_bytes().count(b"}")
                for path in deployment.output.rglob("*.jsonl")
                if ".download" in path.parts
            )
            == 3
        )
    )
    run.stop()
    # The first key has both pictures now, and the others are as they were.
    rows.append((*edited[0][:2], "another"))
    assert (kept.run(rows)["stored"], kept.show()["samples"]) == (7, 7)
    assert kept.fetched in ([], ["/new0.jpg"])
    kept.command("remove", "--key", "k05", "--yes")
    assert (kept.run(rows)["stored"], kept.fetched) == (6, [])
    pictures = [path.read_bytes() for path in kept.folder.glob("*.jpg")]
    pictures += [one["picture"] for one in samples_in(kept.folder)]
    assert sorted(pictures) == sorted(picture_at(path) for key, path, _ in rows if key != "k05")


def test_a_list_that_is_cut_in_a_cell_edits_nothing(kept, deployment):
    kept.run(rows := numbered(3))
    path = deployment.folder / "list.csv"
    whole = path.read_text()
    path.write_text(whole[: whole.index("caption 1") + 3])
    assert "cut short" in kept.run(None, status=2)
    assert kept.rows == rows
    path.write_text(whole[: whole.index("caption 2") + 3])
    assert kept.changes(None) == {"edited": 1}


def test_show_notices_a_missing_shard(kept):
    kept.run(numbered(2))
    (kept.folder / "00000.tar").unlink()
    assert (kept.show()["damaged"], kept.show()["complete"]) == (["00000"], False)
