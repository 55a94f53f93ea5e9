"""What release 0.2 stored carries on: nothing is doubled, and nothing settled is fetched again."""

import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from operator import itemgetter

import pytest

from tests.support import release
from tests.support.datasets import picture_at, pictures_by_address, rows_in, samples_in
from tests.support.datasets import shard_numbers as numbers_in
from tests.support.following import KeptDataset, numbered
from tests.support.processes import counts_of, wait_for
from tests.support.site import reply, when


@pytest.fixture(scope="module")
def former(tmp_path_factory):
    return release.check_out(tmp_path_factory.mktemp("format-2"), release.FORMAT_2)


def run_former(kept, former, rows, *flags, status=0):
    result = kept.deployment.run("download", kept.write(rows), *kept.flags, *flags, **former)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.mark.parametrize("kind", ["webdataset", "parquet", "folder"])
@pytest.mark.long_after_first
def test_a_dataset_is_taken_over_and_then_follows_its_list(
    deployment, site, former, hugging_face, kind
):
    kept = KeptDataset(deployment, site, "--dataset-format", kind, "--shard-size", 3)
    site.serve("/7.jpg", reply(status=404))
    rows = numbered(8)
    run_former(kept, former, rows, status=1)
    before = samples_in(kept.folder)

    assert (kept.changes(None, status=1), kept.fetched, kept.rows) == ({}, [], rows[:7])
    # Each sample is as it was, and has gained its columns.
    for old, new in zip(
        *(sorted(one, key=itemgetter("key")) for one in (before, samples_in(kept.folder))),
        strict=True,
    ):
        assert new.items() >= (old | {"input_caption": old["caption"]}).items()
    assert len(hugging_face(kept.folder)["train"]) == 7

    rows[0], rows[1] = ("k00", "/0.jpg", "mended"), ("k01", "/other.jpg", "caption 1")
    changes = kept.changes([*rows[:6], *numbered(1, 8)], "--sync")
    assert changes == {"new": 1, "edited": 1, "changed": 1, "removed": 1}
    assert (kept.fetched, kept.rows) == (["/8.jpg", "/other.jpg"], [*rows[:6], *numbered(1, 8)])
    kept.command("check")
    # It must not write beside the catalog.
    run_former(kept, former, numbered(12), status=2)
    assert len(kept.rows) == 7


@pytest.mark.long
def test_the_shards_of_parts_are_numbered_anew_without_their_outputs(deployment, site, former):
    kept, rows = KeptDataset(deployment, site, "--shard-size", 3), numbered(10)
    for part in (1, 2):
        run_former(kept, former, rows, "--part", f"{part}/2", "--output", f"part{part}")
    count = len(list(kept.folder.glob("p00[12]-*.tar")))
    assert (kept.changes(None), kept.fetched, kept.rows) == ({}, [], rows)
    assert (numbers_in(kept.folder), list(kept.folder.glob("p0*"))) == (list(range(count)), [])


@pytest.mark.long
def test_rows_without_keys_and_with_signed_urls_are_known_again(deployment, site, former):
    kept = KeptDataset(deployment, site)
    signed = "?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Signature=0123abcd"
    rows = [(None, "/0.jpg", "a"), (None, "/0.jpg", "b"), (None, f"/1.jpg{signed}", "c")]
    run_former(kept, former, rows)
    assert (kept.changes(None), kept.fetched, len(kept.rows)) == ({}, [], 3)
    rows[2] = (None, f"/1.jpg{signed}ef", "c")
    assert (kept.changes(rows), kept.fetched, len(kept.rows)) == ({}, [], 3)


def test_named_files_are_taken_over(deployment, site, former):
    kept, rows = KeptDataset(deployment, site, "--name", "{key}.{ext}"), numbered(4)
    run_former(kept, former, rows)

    def files():
        return {path.name: path.read_bytes() for path in kept.folder.glob("*.jpg")}

    assert (kept.changes(None), kept.fetched) == ({}, [])
    rows[0] = ("k00", "/other.jpg", "caption 0")
    assert (kept.changes(rows), kept.fetched) == ({"changed": 1}, ["/other.jpg"])
    assert files() == {f"{key}.jpg": picture_at(path) for key, path, _ in rows}
    kept.command("check")


@pytest.mark.parametrize("flags", [["--dataset", "set", "--shard-size", 4], []])
@pytest.mark.long
def test_a_killed_run_goes_on(deployment, site, former, flags):
    kept, rows, never = KeptDataset(deployment, site), numbered(8), threading.Event()
    kept.flags = ["--workers", 1, *flags]
    site.serve("/6.jpg", reply(status=404))
    site.serve("/7.jpg", when(never, pictures_by_address))
    run = deployment.start("download", kept.write(rows), *kept.flags, **former)
    wait_for(lambda: site.visits_to("/7.jpg") and settled_in_ledger(deployment) == 7)
    release.kill_family(run)

    site.pages.clear()
    summary = kept.run(None, status=1)
    assert (summary["stored"], summary["failed"], kept.fetched) == (7, 1, ["/7.jpg"])
    if flags:
        assert kept.rows == [*rows[:6], rows[7]]
        kept.command("check")
    else:
        assert (len(deployment.records()), len(deployment.files("save"))) == (8, 7)


def settled_in_ledger(deployment):
    """Reads a copy, since its run has it locked."""
    shutil.rmtree(copy := deployment.folder / "ledger", ignore_errors=True)
    copy.mkdir()
    for file in deployment.output.rglob("ledger.sqlite*"):
        shutil.copy(file, copy)
    with suppress(sqlite3.Error), closing(sqlite3.connect(copy / "ledger.sqlite")) as db:
        return db.execute("SELECT count(outcome) FROM tasks").fetchone()[0]


def test_a_half_done_batch_of_the_fleet_is_finished(deployment, site, former):
    kept, rows, never = KeptDataset(deployment, site), numbered(12), threading.Event()
    folder = deployment.output / "datasets/set"
    for _, path, _ in rows[7:]:
        site.serve(path, when(never, pictures_by_address))
    gateway = deployment.serve(PICSPIDER_LEASE_SECONDS=2, **former)
    push = ["push", kept.write(rows), "--batch", "b", "--dataset", "set", "--shard-size", 5]
    assert deployment.run(*push, **former).returncode == 0
    wait_for(lambda: counts_of(gateway.batch("b"))[2] == 7 and list(folder.glob("*.tar")))
    release.kill_family(gateway)

    site.pages.clear()
    site.visits.clear()
    gateway = deployment.serve()
    gateway.batch("b", "close")
    gateway.wait_until_done("b")
    assert (rows_in(folder), kept.fetched) == (rows, sorted(path for _, path, _ in rows[7:]))
    assert len(gateway.lines("/batches/b/records")) == 12

    site.visits.clear()
    rows[0] = ("k00", "/0.jpg", "mended")
    assert deployment.run(*push, "--wait").returncode == 0
    kept.write([*rows, *numbered(1, 12)])
    assert deployment.run(*push, "--wait").returncode == 0
    assert (rows_in(folder), kept.fetched) == ([*rows, *numbered(1, 12)], ["/12.jpg"])
    assert deployment.run("dataset", "check", folder).returncode == 0
