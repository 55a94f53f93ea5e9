"""`picspider dataset`, and the parts of a dataset that it rests on."""

import hashlib
import sys
import threading

import pytest

from picspider.config import ConfigError
from picspider.contract.datasets import Shaping
from picspider.datasets import catalog, leases, open_shard
from picspider.datasets.catalog import Catalog, Commit, ListState
from picspider.datasets.leases import Lease, holding
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.opening import new_spec, writing
from picspider.datasets.rewriting import ShardRewriter
from picspider.datasets.samples import BLANK_INFO, Sample
from picspider.datasets.upkeep import keeping_up
from picspider.storage.blocking import BlockingStore
from tests.support.datasets import all_files, picture_at, rows_in, shard_numbers
from tests.support.following import KeptDataset, numbered
from tests.support.lists import manifest, write_list
from tests.support.processes import wait_for
from tests.support.site import when


@pytest.fixture
def kept(deployment, site):
    return KeptDataset(deployment, site, "--shard-size", 4)


def has_a_copy(folder, row):
    _, path, caption = row
    traces = (picture_at(path), path.encode(), caption.encode())
    return any(trace in data for data in all_files(folder).values() for trace in traces)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--dataset-format", "parquet"],
        ["--dataset-format", "folder"],
        ["--name", "{key}.{ext}"],
    ],
)
@pytest.mark.long_after_first
def test_what_is_removed_leaves_no_copy_and_stays_out_until_it_is_allowed(deployment, site, flags):
    kept, rows = KeptDataset(deployment, site, "--shard-size", 4, *flags), numbered(10, 10)
    kept.run(rows)
    sha256 = hashlib.sha256(picture_at("/12.jpg")).hexdigest()
    named = ["--key", "k10", "--url", site.url("/11.jpg?Signature=any"), "--sha256", sha256.upper()]
    site.visits.clear()
    assert "Samples that match: 3." in kept.command("remove", *named, input="n\n", status=1)
    assert kept.show()["samples"] == 10
    kept.command("remove", *named, input="y\n")
    assert (kept.show()["samples"], site.visits) == (7, [])
    assert [has_a_copy(kept.folder, row) for row in rows[:4]] == [False, False, False, True]

    site.serve("/elsewhere.jpg", picture_at("/12.jpg"))
    more = [*rows, ("other", "/elsewhere.jpg", "")]
    for fetched in (["/12.jpg", "/elsewhere.jpg"], []):
        summary = kept.run(more)
        assert (summary["stored"], summary["skipped"], summary["samples"], kept.fetched) == (
            7,
            4,
            7,
            fetched,
        )
    assert [row["reason"] for row in manifest(deployment.output)[:4]] == [*["removed"] * 3, None]
    assert not any(has_a_copy(kept.folder, row) for row in rows[:3])
    kept.command("allow", "--key", "never", status=1)
    kept.command("allow", *named)
    assert kept.run(rows)["samples"] == 10
    kept.command("check")


def test_removing_rewrites_only_the_shards_concerned_and_leaves_no_gap(kept, deployment, site):
    kept.run(numbered(16))
    before = {path.name: path.stat().st_ino for path in kept.folder.glob("*.tar")}
    keys = {row["key"] for row in manifest(deployment.output) if "00001.tar" in row["file"]}
    kept.command("remove", "--key", keys.pop(), "--yes")
    assert [name for name in before if (kept.folder / name).stat().st_ino != before[name]] == [
        "00001.tar"
    ]
    assert "Nothing in" in kept.command("remove", "--key", "nobody", "--yes", status=1)
    kept.command("remove", "--from", write_list(deployment, keys, "keys.txt"), "--yes")
    assert (len(kept.rows), shard_numbers(kept.folder)) == (12, [0, 1, 2])
    assert "| train | 12 | 3 |" in (kept.folder / "README.md").read_text()

    (key, path, _), (_, hashed, _), (other, _, _) = kept.rows[:3]
    sha256 = hashlib.sha256(picture_at(hashed)).hexdigest()
    lines = ["Key,URL,sha256", f"{key},{site.url(path)},", f",,{sha256}", f"{other},,"]
    assert "match: 3." in kept.command(
        "remove", "--from", write_list(deployment, lines, "a.csv"), "--yes"
    )


def test_a_sample_that_is_removed_during_a_run_does_not_come_in_with_it(kept, deployment, site):
    released = threading.Event()
    site.serve("/2.jpg", when(released, site.default))
    run = deployment.start("download", kept.write(numbered(3)), *kept.flags)
    wait_for(lambda: len(site.visits) == 3)
    kept.command("remove", "--key", "k00", "--key", "k02", "--yes", status=1)
    released.set()
    assert (run.popen.wait(60), kept.rows) == (0, numbered(1, 1))


def test_an_export_is_a_dataset_too(kept, deployment, download, site):
    site.serve("/twin.jpg", picture_at("/0.jpg"))
    download(kept.write([*numbered(12), ("twin", "/twin.jpg", "")]))
    flags = ["--drop-identical", "--validation", 0.4, "--shard-size", 2]
    assert deployment.run("export", kept.folder, *flags).returncode == 0
    assert (kept.show()["samples"], kept.show()["complete"]) == (12, True)
    kept.command("remove", "--key", "twin", "--key", "k01", "--yes")
    assert len(rows_in(kept.folder / "train") + rows_in(kept.folder / "validation")) == 10
    kept.command("check")
    assert "made by `export`" in kept.run(None, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show"], "is not a dataset"),
        (["check"], "is not a dataset"),
        (["remove"], "Name the samples"),
        (["remove", "--key", ""], "must not be empty"),
        (["remove", "--url", "a.jpg"], "a whole URL"),
        (["remove", "--sha256", "abc"], "64 hexadecimal"),
        (["remove", "--from", "missing.txt"], "can't be read"),
    ],
)
def test_mistakes_are_refused(kept, arguments, cause):
    assert cause in kept.command(*arguments, status=2)
    assert not kept.folder.exists()


def test_a_shard_ends_at_its_limit_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(open_shard, "MAX_SHARD_BYTES", 400_000)
    shard = OpenShard(tmp_path, new_spec(Shaping(), has_captions=False))
    samples = (Sample(BLANK_INFO._replace(picture_id=str(n)), bytes(100_000)) for n in range(9))
    assert shard.append(samples).info.id == "3"
    assert 300_000 < shard.end_tar()[0] == shard.tar.stat().st_size <= 400_000


def test_racing_commits_all_count_and_a_checkpoint_spares_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_CHECKPOINT_EVERY", 25)
    store = BlockingStore(str(tmp_path))

    def commit_some(writer):
        own = Catalog(store)
        for number in range(10):
            own.commit(lambda: Commit(lists={f"{writer}-{number}": ListState()}))  # noqa: B023

    writers = [threading.Thread(target=commit_some, args=[writer]) for writer in range(4)]
    [writer.start() for writer in writers], [writer.join() for writer in writers]
    (tmp_path / ".picspider/log/0000000007.json").unlink()
    assert (Catalog(store).version, len(Catalog(store).lists)) == (40, 40)
    (tmp_path / ".picspider/log/0000000030.json").write_text("{")
    with pytest.raises(ConfigError, match=r"0000000030\.json is missing, damaged"):
        Catalog(store)


def test_which_writers_may_work_side_by_side(tmp_path, monkeypatch):
    store = BlockingStore(str(tmp_path))

    def is_refused(**fields):
        try:
            with holding(store, Lease(**fields)):
                return False
        except ConfigError:
            return True

    with holding(store, Lease(list_name="a", part=1, parts=2, machine="far")):
        assert is_refused(list_name="a", part=1, parts=2) and is_refused(list_name="a")
        assert not is_refused(list_name="a", part=2, parts=2) and not is_refused(list_name="b")
        monkeypatch.setattr(store, "has_atomic_create", lambda: False)
        assert is_refused(list_name="b") and not is_refused(list_name="b", machine="far")
        monkeypatch.setattr(leases, "_EXPIRY_SECONDS", 0)
        assert not is_refused(list_name="a")


def test_a_replaced_sample_stays_replaced_wherever_a_kill_falls(tmp_path, monkeypatch):
    """The third of these replaces the second, which replaces the first, in a later shard."""
    spec = new_spec(Shaping(shard_size=1), has_captions=False)
    with writing(str(tmp_path / "set"), Lease(), spec) as dataset:
        for serial, replaces in (("second", "first"), ("first", None), ("third", "second")):
            info = BLANK_INFO._replace(serial=serial, picture_id=serial, replaces=replaces)
            (shard := OpenShard(tmp_path, spec)).append([Sample(info, b"picture")])
            dataset.add(shard)
    with keeping_up(str(tmp_path / "set")) as upkeep, monkeypatch.context() as patch:
        patch.setattr(ShardRewriter, "retire", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            upkeep.reconcile()
    with keeping_up(str(tmp_path / "set")) as upkeep:
        upkeep.reconcile()
        assert upkeep.tables.all("SELECT serial FROM samples") == [("third",)]
