"""`picspider download` and `push`, as a user runs them."""

import csv
import hashlib
import json
import os
import pty
import signal
import subprocess
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from picspider.bulk import capacity
from picspider.cli.options import load_settings
from picspider.config import Config
from tests.support.lists import manifest, write_list
from tests.support.pictures import JPEG, jpeg
from tests.support.processes import BIN, Process, free_port, is_gone, outcome, wait_for
from tests.support.site import hang, in_turn, reply, when


def start(deployment, *arguments):
    return deployment.start("download", "--workers", 1, *arguments)


def test_every_row_is_accounted_for_and_a_second_run_fetches_only_what_is_unsettled(
    deployment, download, site
):
    site.serve("/gone", reply(status=404))
    site.serve("/busy", in_turn(reply(status=500), reply(JPEG)))
    site.serve("/small", jpeg(8, 8))
    site.serve("/long", jpeg(400, 40))
    site.serve("/noai", reply(JPEG, headers={"X-Robots-Tag": "noai"}))
    site.default = lambda h: reply(JPEG, 200 if h.path in ("/a", "/b") else 404)(h)
    paths = ["/a", "/a", "/a", "/b", "/gone", "/gone?2", "/busy", "/small", "/long", "/noai"]
    captions = ["=1+1", "=1+1", "猫", *"bcdefgh"]
    lines = [f"{site.url(path)},{text},9" for path, text in zip(paths, captions, strict=True)]
    name = write_list(deployment, ["URL,caption,width", *lines, "nonsense,i,9"], "list.csv")
    flags = [name, "--bucket", "pets", "--retries", 0, "--min-side", 16, "--max-aspect-ratio", 5]

    first = download(*flags, "-H", "Referer: https://example.org/")
    assert (first.returncode, first.stderr.count("WARNING")) == (1, 0), first.stderr
    assert "4 stored and 7 failed, of 11 rows" in first.stdout
    assert f"2  status 404          {site.host}" in first.stdout
    assert "is gone. Add --retry-failed" in first.stdout
    assert "row 12: 'nonsense' is not an http" in first.stdout
    assert str(deployment.output / "save") in first.stdout
    assert {visit.headers["Referer"] for visit in site.visits} == {"https://example.org/"}
    assert len(site.visits_to("/a")) == 1
    assert not (deployment.output / "backup").exists()
    assert not deployment.redis.keys()

    rows = manifest(deployment.output)
    assert [row["row"] for row in rows] == list(range(2, 13))
    assert [row["reason"] for row in rows] == [
        *[None] * 4, *["status"] * 3, "too_small", "aspect_ratio", "opted_out", "bad_url",
    ]  # fmt: skip
    facts = [rows[0][name] for name in ("status", "format", "width", "height", "input_width")]
    assert facts == ["stored", "jpeg", 64, 48, "9"]
    assert rows[0]["sha256"] == hashlib.sha256(JPEG).hexdigest()
    assert (deployment.output / rows[0]["file"]).read_bytes() == JPEG
    record = json.loads((deployment.output / rows[2]["record"]).read_bytes())
    assert record["meta"] == {"caption": "猫", "width": "9"}
    with (deployment.output / "manifest.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["caption"] for row in csv.DictReader(file)][:3] == ["'=1+1", "'=1+1", "猫"]

    site.visits.clear()
    (deployment.output / rows[3]["file"]).unlink()
    assert "5 stored and 6 failed" in download(*flags).stdout
    assert sorted(visit.target for visit in site.visits) == ["/b", "/busy"]

    site.visits.clear()
    last = download(name, "--bucket", "pets", "--retry-failed", "--ignore-noai", "--backup", "copy")
    assert "8 stored and 3 failed" in last.stdout
    assert sorted(v.target for v in site.visits if v.target in paths) == [
        "/gone",
        "/gone?2",
        "/long",
        "/noai",
        "/small",
    ]
    assert len(list(deployment.folder.glob("copy/pets/*/*.jpg"))) == 6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_a_run_that_was_stopped_goes_on_where_it_was(deployment, download, site, number):
    released = threading.Event()
    slow = site.serve("/slow", when(released, reply(JPEG)))
    gone = site.serve("/gone", reply(status=404))
    name = write_list(deployment, [slow, gone, *(site.url(f"/{n}.jpg") for n in range(20))])
    run = start(deployment, name)
    deployment.wait_for_records(21)
    family = run.descendants()
    if number == signal.SIGINT:
        assert "Another download is using" in download(name).stderr
        assert run.stop() == 130
        assert "The next run goes on" in run.log
        assert [row["status"] for row in manifest(deployment.output)][:2] == ["pending", "failed"]
    else:
        run.stop(number)
    wait_for(lambda: all(map(is_gone, family)))
    site.visits.clear()
    released.set()
    assert "21 stored and 1 failed" in download(name).stdout
    assert [visit.target for visit in site.visits] == ["/slow"]
    assert len(deployment.records()) == 22


def test_it_outlives_its_worker_beside_another_run(deployment, download, site):
    released = threading.Event()
    site.default = when(released, reply(JPEG))
    run = start(deployment, write_list(deployment, [site.url(f"/{n}") for n in range(30)]))
    wait_for(lambda: len(site.visits) >= 16)
    other = download("-", "--output", "other", input=site.serve("/other", JPEG))
    assert (other.returncode, len(manifest(deployment.folder / "other"))) == (0, 1)
    for child in run.descendants():
        child.kill()
    released.set()
    assert run.popen.wait(60) == 0
    assert [outcome(record) for record in deployment.records()] == [(1000, None)] * 30


def test_a_terminal_gets_a_bar(deployment, site):
    ours, theirs = pty.openpty()
    name = write_list(deployment, [site.url(), site.serve("/slow", hang)])
    process = subprocess.Popen(
        [BIN / "picspider", "download", name, "--workers", "1", "--timeout", "4", "--retries", "0"],
        cwd=deployment.folder,
        env=deployment.environment(TERM="xterm", COLUMNS=100),
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert process.wait() == 1
    for part in ("━", "1 of 2 rows, 0 failed", "a second", "left", "raise --timeout"):
        assert part in shown.decode()


def test_a_dead_pool_ends_the_run_and_the_site_sees_nothing(deployment, download, site):
    flags = ["--proxy", f"127.0.0.1:{free_port()}", "-s", "PICSPIDER_PROXY_WAIT_SECONDS=5"]
    result = download(write_list(deployment, [site.url()]), *flags)
    assert (result.returncode, site.visits) == (1, [])
    assert "check --proxy" in result.stdout
    assert "0 of 1 rows, 0 failed" in result.stderr  # a plain line, as this is no terminal


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "missing.csv: It can't be read (No such file"),
        (["list.txt", "--output", "list.txt/out"], "Not a directory"),
        (["list.txt", "-H", "Referer"], "--header takes"),
        (["list.txt", "--encoding", "klingon"], "--encoding 'klingon' is unknown"),
        (["list.txt", "--manifest", "a.xlsx"], "--manifest must end in"),
        (["list.txt", "-s", 'ITEM_PIPELINES={"no.Such": 1}'], "keeps failing to start"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_could_not_run(deployment, download, site, arguments, cause):
    write_list(deployment, [site.url()])
    result = download(*arguments)
    assert (result.returncode, site.visits) == (2, [])
    assert cause in result.stderr


def test_a_disk_that_will_not_last_is_told_of(tmp_path, monkeypatch):
    config = Config.from_settings(load_settings({"PICSPIDER_OUTPUT": str(tmp_path / "new")}))
    free = SimpleNamespace(f_files=10**6, f_favail=5000, f_bavail=10**6, f_frsize=1000)
    monkeypatch.setattr(capacity.os, "statvfs", lambda _: free)
    assert capacity.shortages(config, 1000, 75_000) == {}
    (inodes,) = capacity.shortages(config, 1001, 0).values()
    assert "5,005 more inodes" in inodes
    (space,) = capacity.shortages(config, 1000, 1_000_000).values()
    assert "2.0 GB more" in space


def test_push_feeds_a_service_without_filling_redis(deployment, site):
    lines = [f"{site.url(f'/{n}.jpg')};00{n};cat {n}" for n in range(60)]
    name = write_list(deployment, ["url;key;caption", "oops;;", *lines], "list.csv")
    command = [BIN / "picspider", "push", name, "--bucket", "pets", "--max-backlog", 25]
    push = Process(command, deployment.folder, deployment.environment())
    deployment.processes.append(push)
    push.wait_for_log("The backlog is at 25")
    assert deployment.unfinished() == 25
    deployment.crawl()
    assert push.popen.wait(40) == 1
    assert "row 2: 'oops' is not" in push.log
    assert "Queued 60 tasks" in push.log
    records = deployment.wait_for_records(60, "pets")
    found = {record["data"]["key"]: record["meta"]["caption"] for record in records}
    assert found == {f"00{n}": f"cat {n}" for n in range(60)}


def test_push_to_another_spider_and_with_no_redis(deployment):
    task = {"url": "https://example.org/", "method": "POST", "data": {"a": 1}}
    arguments = ("push", "-", "--spider", "interface")
    assert deployment.run(*arguments, input=json.dumps(task)).returncode == 0
    queued = json.loads(deployment.redis.lpop("interface:start_urls"))
    assert queued.items() >= (task | {"bucket": "interface"}).items()
    deployment.server.kill()
    result = deployment.run(*arguments, input=json.dumps(task))
    assert (result.returncode, "picspider serve" in result.stderr) == (2, True)


def test_a_changed_list_or_filter_counts_on_the_next_run_and_in_its_export(
    deployment, download, site
):
    small, same = site.serve("/small", jpeg(20, 20)), site.url("/same")
    secret = site.url("/fresh").replace("//", "//me:s3cret@")

    def run(caption, *flags):
        rows = ["url,caption,refresh", f"{small},s,", f"{same},{caption},", f"{secret},f,true"]
        download(write_list(deployment, rows, "list.csv"), *flags)
        return [row["reason"] for row in manifest(deployment.output)]

    assert run("a cta") == [None] * 3
    assert run("a cat", "--min-side", 30) == ["too_small", None, None]
    assert [len(site.visits_to(path)) for path in ("/small", "/same", "/fresh")] == [1, 1, 2]
    assert "s3cret" not in (deployment.output / "manifest.csv").read_text()

    only_last = ("--format", "folder", "--manifest", "output/manifest.jsonl")
    assert deployment.run("export", "last", *only_last).returncode == 0
    assert sorted(file.read_text() for file in deployment.folder.glob("last/*/*.txt")) == [
        "a cat",
        "f",
    ]
    (deployment.output / manifest(deployment.output)[1]["record"]).write_text("{")
    assert deployment.run("export", "cut", *only_last).returncode == 1
