"""`push --dataset`, and datasets on S3."""

import json
import threading
import time

import pytest

from tests.support.datasets import keys_in, numbered_rows, shards_in
from tests.support.fleet import forward_to
from tests.support.lists import parquet, write_list
from tests.support.pictures import JPEG
from tests.support.processes import counts_of, wait_for
from tests.support.site import in_turn, reply, when

ON_S3 = [pytest.mark.fleet, pytest.mark.xdist_group("servers")]


@pytest.mark.long
def test_the_fleet_writes_each_row_once_through_kills_and_keeps_every_record(
    deployment, site, hugging_face
):
    gateway, folder = deployment.serve(workers=2), deployment.output / "datasets/set"
    site.default = reply(JPEG, delay=0.05)
    site.serve("/7.jpg", reply(status=404))
    command = [
        "push",
        write_list(deployment, numbered_rows(site, 400)),
        "--batch",
        "b",
        "--dataset",
        "set",
    ]
    command += ["--resize", 20, "--shard-size", 60]
    header, *rows = numbered_rows(site, 400)
    some = write_list(deployment, [header, *rows[10:]], "some.txt")
    # Until all is queued, since it is the living workers who tell `push` where datasets are.
    gateway.put("/batches/b", {})
    gateway.batch("b", "pause")
    assert deployment.run("push", some, *command[2:], "--part", "1/2").returncode == 0
    push = deployment.start(*command, "--wait", PICSPIDER_OUTPUT=deployment.folder / "elsewhere")
    push.wait_for_log("Queued")
    gateway.batch("b", "resume")
    for visits in (100, 250, 350):
        wait_for(lambda: len(site.visits) >= visits)  # noqa: B023
        for worker in gateway.workers("picture_download"):
            worker.kill()
    assert push.popen.wait(60) == 1, push.log
    assert counts_of(gateway.batch("b")) == (400, 0, 399, 1, 0)
    assert [len(shard) for shard in shards_in(folder).values()] == [60] * 6 + [39]

    site.serve("/7.jpg", JPEG)
    gateway.batch("b", "retry")
    gateway.wait_until_done("b")
    assert keys_in(folder) == list(range(400))
    assert len(hugging_face(folder)["train"]) == 400
    records = gateway.lines("/batches/b/records")
    assert sorted(int(record["data"]["key"]) for record in records) == list(range(400))
    assert (records[0]["data"]["dataset"], records[0]["data"]["src"]) == ("set", "")
    task, day = records[0]["task_id"], f"/results/default/{records[0]['@timestamp'][:10]}"
    assert (
        gateway.get(f"/tasks/{task}").json == gateway.get(f"{day}/{task}.json").json == records[0]
    )
    assert task in [one["task_id"] for one in gateway.get(f"{day}/?limit=1000").json["records"]]
    assert (deployment.records(), deployment.files("save"), deployment.files("backup")) == (
        [],
        [],
        [],
    )
    wait_for(lambda: not list(folder.glob(".picspider/segments/*")))

    assert deployment.run("verify").returncode == 0
    assert deployment.run("delete", "--bucket", "default", "--key", "7", "--yes").returncode == 0
    assert len(deployment.run("batch", "records", "b").stdout.splitlines()) == 399

    assert keys_in(folder) == [key for key in range(400) if key != 7]

    # What is in a shard is known even to a new Redis.
    deployment.redis.flushall()
    write_list(deployment, numbered_rows(site, 402))
    assert "has or awaits: 399" in deployment.run(*command, "--wait").stdout
    assert keys_in(folder) == list(range(402))
    assert "was begun with" in deployment.run(*command, "--quality", 50).stderr


def test_a_batch_is_done_only_once_its_shards_are_sealed(deployment, site):
    gateway, folder = deployment.serve(), deployment.output / "datasets/set"
    deployment.run("push", write_list(deployment, numbered_rows(site, 3)), "--dataset", "set")
    (folder / "00000.tar/in-the-way").mkdir(parents=True)
    task = {"url": site.url("/3.jpg"), "key": "3", "bucket": "default", "batch": "set"}
    gateway.submit([task | {"callback": site.serve("/hook", b"")}, task])
    assert gateway.download(site.url(), batch="set")["data"]["src"]
    gateway.batch("set", "close")
    gateway.wait_for_log("can't be packed for now")
    assert (gateway.batch("set")["state"], counts_of(gateway.batch("set"))) == (
        "closed",
        (6, 0, 6, 0, 0),
    )
    assert (
        "name another --batch"
        in deployment.run("push", "list.txt", "--batch", "set", "--dataset", "b").stderr
    )
    (folder / "00000.tar/in-the-way").rmdir()
    (folder / "00000.tar").rmdir()
    gateway.wait_until_done("set")
    assert keys_in(folder) == [0, 1, 2, 3]
    assert json.loads(site.visits_to("/hook")[0].body)["data"]["key"] == "3"


def test_a_worker_that_leaves_when_idle_packs_first(deployment, site):
    deployment.run("push", write_list(deployment, numbered_rows(site, 3)), "--dataset", "set")
    worker = deployment.crawl(MAX_IDLE_TIME_BEFORE_CLOSE=1)
    deployment.wait_until_drained()
    time.sleep(2)
    deployment.run("batch", "close", "set")
    assert worker.popen.wait(40) == 0
    assert keys_in(deployment.output / "datasets/set") == [0, 1, 2]


@pytest.fixture
def fetched(s3, deployment, tmp_path):
    """A copy of what is on S3, made without picspider."""
    deployment.settings |= s3.environment

    def copy(location):
        folder = tmp_path / location.replace("/", "-").replace(":", "")
        for name in s3.names(location):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(s3.read(location, name).body)
        return folder

    return copy


class TestOnS3:
    pytestmark = ON_S3

    @pytest.mark.long
    def test_a_stalled_bucket_pauses_the_fetching_and_loses_nothing(
        self, deployment, site, make_site, s3, fetched
    ):
        front, released, location = make_site(), threading.Event(), s3.new_location()
        front.default = forward_to(s3.origin)
        first_shard = f"{location.removeprefix('s3:/')}/00000.tar"
        front.serve(first_shard, when(released, in_turn(*[reply(status=503)] * 5, front.default)))
        command = [
            "download",
            write_list(deployment, numbered_rows(site, 2500)),
            "--dataset",
            location,
        ]
        run = deployment.start(
            *command, "--shard-size", 200, "--workers", 1, AWS_ENDPOINT_URL=front.origin
        )
        wait_for(lambda: len(site.visits) > 1200, 55)
        wait_for(lambda: site.visits[-1].time < time.monotonic() - 1.5)
        assert len(site.visits) < 2000
        released.set()
        assert run.popen.wait(120) == 0, run.log
        assert (keys_in(fetched(location)), len(site.visits)) == (list(range(2500)), 2500)

    def test_lists_exports_and_folders(self, deployment, download, site, s3, fetched, hugging_face):
        lists, folders, export = s3.new_location(), s3.new_location(), s3.new_location()
        for part in range(2):
            rows = [{"key": n, "url": site.url(f"/{n}")} for n in range(part, 6, 2)]
            s3.write(lists, f"part-{part}.parquet", parquet(rows))
        s3.write(lists, "_SUCCESS", b"ok")
        flags = ["--dataset", folders, "--dataset-format", "folder", "--shard-size", 2]
        assert "3 stored" in download(f"{lists}/part-0.parquet", *flags).stdout
        assert "had finished 3" in download(f"{lists}/part-*", *flags, "--output", "other").stdout
        assert len(hugging_face(fetched(folders))["train"]) == 6
        assert "6 stored" in download(lists).stdout
        assert deployment.run("export", export, "--shard-size", 4).returncode == 0
        assert (keys_in(fetched(export)), list(deployment.folder.glob("s3*"))) == (
            list(range(6)),
            [],
        )
        assert "is not empty" in deployment.run("export", export).stderr

    def test_the_fleet(self, deployment, site, s3, fetched):
        root = deployment.settings["PICSPIDER_DATASETS"] = s3.new_location()
        deployment.settings["PICSPIDER_RESULTS"] = s3.new_location()
        deployment.settings["PICSPIDER_STORE"] = s3.new_location()
        deployment.crawl(PICSPIDER_OUTPUT=deployment.folder / "one")
        deployment.crawl(PICSPIDER_OUTPUT=deployment.folder / "two")
        rows = write_list(deployment, numbered_rows(site, 50))
        assert (
            deployment.run(
                "push", rows, "--dataset", "set", "--shard-size", 20, "--wait"
            ).returncode
            == 0
        )
        wait_for(lambda: not any("segments" in name for name in s3.names(root)))
        assert keys_in(fetched(root) / "set") == list(range(50))
        assert len(deployment.run("batch", "records", "set").stdout.splitlines()) == 50
