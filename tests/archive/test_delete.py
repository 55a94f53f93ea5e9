"""`picspider delete`."""

import asyncio
import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from picspider.archive.deletion import Deletion
from picspider.cli.options import load_settings
from picspider.config import Config
from picspider.storage.local import LocalStore
from tests.support.processes import outcome


@pytest.fixture
def gateway(deployment, site):
    gateway = deployment.serve()
    for bucket, key, path in [
        ("b", "a/1", "/1"),
        ("b", "a/1", "/2"),
        ("b", "a", "/1"),
        ("bb", "a/1", "/1"),
    ]:
        gateway.download(site.url(path), bucket=bucket, key=key)
    return gateway


def left(deployment):
    return [len(deployment.files(root)) for root in ("save", "backup", "results")]


def test_it_asks_first_and_removes_only_what_it_said(deployment, gateway, site):
    command = ("delete", "--bucket", "b", "--key", "a/1")
    dry = deployment.run(*command, "--dry-run", "--yes")
    assert [line.split()[:2] for line in dry.stdout.splitlines()[1:]] == [
        *(["2", "pictures"], ["2", "backups"], ["2", "records"])
    ]
    for answer in ("n\n", ""):
        assert deployment.run(*command, input=answer).returncode == 1
    assert deployment.run("delete", "--bucket", "b", "--key", "", "--yes").returncode == 2
    assert "Nothing in" in deployment.run("delete", "--bucket", "..", "--yes").stdout
    assert left(deployment) == [4, 4, 4]

    assert deployment.run(*command, input="y\n").returncode == 0
    assert [one["bucket"] for one in gateway.get("/records?key=a/1").json["records"]] == ["bb"]
    assert deployment.run("verify", "--repair").returncode == 0
    assert left(deployment) == [2, 2, 2]
    assert [folder.name for folder in (deployment.output / "save/b").iterdir()] == ["a"]
    again = gateway.download(site.url("/1"), key="a/1")
    assert (outcome(again), again["data"]["duplicate"]) == ((1000, None), False)

    gateway.stop()
    deployment.server.kill()
    assert deployment.run("delete", "--bucket", "b", "--yes").returncode == 0
    remaining = [path for name in ("b", "bb") for path in deployment.output.glob(f"*/{name}")]
    assert sorted(path.parent.name for path in remaining) == ["backup", "results", "save"]


def test_an_old_picture_that_was_asked_for_lately_stays(deployment, gateway, site):
    then = datetime.now(UTC) - timedelta(days=40)
    for file in deployment.files("results"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"@timestamp": then.isoformat()}))
    recent = gateway.download(site.url("/2"), key="a/1")
    for name, age in (("old.jpg", 40), ("new.jpg", 0)):
        (unrecorded := deployment.output / "save/b/a" / name).touch()
        os.utime(unrecorded, (0, time.time() - age * 86_400))
    assert "Nothing in" in deployment.run("delete", "--bucket", "b", "--older-than", 41).stdout
    deployment.run("delete", "--bucket", "b", "--older-than", 30, "--yes")
    assert deployment.records("b") == [recent]
    assert [file.name for file in deployment.files("save/b")] == [
        *("new.jpg", recent["data"]["src"].rpartition("/")[2])
    ]


@pytest.mark.parametrize("files", [1, 4, 7])
def test_it_can_be_run_again_wherever_it_was_interrupted(deployment, gateway, monkeypatch, files):
    allowed, delete = iter(range(files)), LocalStore.delete

    async def delete_a_few(store, name):
        if next(allowed, None) is None:
            await asyncio.sleep(0.1)
            raise OSError("interrupted")
        await delete(store, name)

    async def interrupted():
        config = Config.from_settings(load_settings({"PICSPIDER_OUTPUT": str(deployment.output)}))
        deletion = Deletion(config, "b", None, time.time())
        assert await deletion.plan() == (3, 3, 3)
        await deletion.carry_out(lambda names: asyncio.sleep(0))

    monkeypatch.setattr(LocalStore, "delete", delete_a_few)
    with pytest.raises(OSError, match="interrupted"):
        asyncio.run(interrupted())
    assert sum(left(deployment)) == 12 - files
    deployment.run("delete", "--bucket", "b", "--older-than", 0, "--yes")
    assert left(deployment) == [1, 1, 1]
