"""A task's body is freed when the task ends, however it ends.

The collector counts objects and not bytes, so a body in a reference cycle may stay for thousands
of tasks, outside the worker's budget.
"""

import gzip
import json

import pytest

from tests.support.extensions import WITH_USERS_PIPELINE
from tests.support.pictures import jpeg, png, png_declaring
from tests.support.processes import ROOT, outcome
from tests.support.site import hang, raw, redirect, reply

LIMIT = 2_000_000
BIG_JPEG, BIG_PNG = jpeg(800, 600), png(400, 300)
HALF_OF_A_BODY = b"HTTP/1.1 200 OK\r\nContent-Length: 800000\r\n\r\n" + bytes(400_000)


def half_then_hang(handler):
    handler.wfile.write(HALF_OF_A_BODY)
    hang(handler)


# For any spider: a site's behaviour, and the reason that the task ends with.
TRANSFERS = {
    "bomb": (
        reply(gzip.compress(bytes(2 * LIMIT)), headers={"Content-Encoding": "gzip"}),
        "too_large",
    ),
    "endless": (raw(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(2 * LIMIT)), "too_large"),
    "not-gzip": (reply(BIG_JPEG, headers={"Content-Encoding": "gzip"}), "bad_response"),
    "cut-off": (raw(HALF_OF_A_BODY), "cut_off"),
    "stalled": (half_then_hang, "timeout"),
    "missing": (reply(BIG_JPEG, 404), "status"),
    "busy": (reply(BIG_JPEG, 500), "status"),
}
PICTURES = TRANSFERS | {
    "jpeg": (reply(BIG_JPEG), None),
    "png": (reply(BIG_PNG), None),
    "moved": (redirect("/jpeg"), None),
    "cut-jpeg": (reply(BIG_JPEG[:-5000]), "damaged"),
    "small-cut-jpeg": (reply(BIG_JPEG[:250_000]), "damaged"),
    "cut-png": (reply(BIG_PNG[:-5000]), "damaged"),
    "pixels": (reply(png_declaring(60_000, 60_000) + bytes(400_000)), "too_many_pixels"),
    "text": (reply("words " * 100_000), "not_a_picture"),
    "drop": (reply(BIG_JPEG), "dropped"),
    "raise": (reply(BIG_JPEG), "pipeline"),
}
TEXTS = TRANSFERS | {
    "page": (reply("<title>A</title><p>" + "words " * 100_000), None),
    "json": (reply(json.dumps(["words " * 100_000])), None),
    "drop": (reply("words " * 100_000), "dropped"),
    "raise": (reply("words " * 100_000), "pipeline"),
}
# Playwright's own objects form cycles around a page that has loaded. The budget collects those.
RENDERED = {key: TRANSFERS[key] for key in ("bomb", "not-gzip", "cut-off")}
WATCHED = (
    *("-s", 'EXTENSIONS={"tests.support.garbage.GarbageWatcher": 0}'),
    *WITH_USERS_PIPELINE,
    *("-s", f"DOWNLOAD_MAXSIZE={LIMIT}"),
    *("-s", "RETRY_TIMES=1"),
)


@pytest.fixture
def watched(deployment):
    """A deployment whose worker must leave nothing large to the collector by the time it stops."""
    report = deployment.folder / "garbage.json"
    deployment.settings |= {"GARBAGE_FILE": report, "PYTHONPATH": ROOT}
    deployment.holders_in_cycles = lambda: json.loads(report.read_text())
    return deployment


def tasks_for(site, cases, **fields):
    return [
        {
            "url": site.serve(f"/{key}", behaviour),
            "key": key,
            "bucket": "b",
            "timeout": 1 if key == "stalled" else 30,
            **fields,
        }
        for key, (behaviour, _) in cases.items()
    ]


def reasons_in(cases):
    return {key: reason for key, (_, reason) in cases.items()}


@pytest.mark.parametrize(
    ("spider", "cases", "fields"),
    [
        pytest.param("picture_download", PICTURES, {}, id="pictures"),
        pytest.param("html", TEXTS, {"engine": "http"}, id="pages"),
        pytest.param("html", RENDERED, {"engine": "browser"}, id="rendered"),
        pytest.param("interface", TEXTS, {}, id="calls"),
    ],
)
def test_a_worker_leaves_no_body_to_the_collector(watched, site, spider, cases, fields):
    watched.push(*tasks_for(site, cases, **fields), spider=spider)
    worker = watched.crawl(spider, *WATCHED)
    records = watched.wait_for_records(len(cases))
    worker.stop()
    assert watched.holders_in_cycles() == []
    assert {one["data"]["key"]: outcome(one)[1] for one in records} == reasons_in(cases)


def test_a_dataset_run_leaves_no_body_to_the_collector(watched, site):
    rows = [json.dumps(task) for task in tasks_for(site, PICTURES)]
    (watched.folder / "list.jsonl").write_text("\n".join(rows))
    flags = ("--dataset", "set", "--resize", 256, "--workers", 1)
    run = watched.run("download", "list.jsonl", *flags, *WATCHED)
    assert "3 stored and 14 failed" in run.stdout + run.stderr
    assert watched.holders_in_cycles() == []


def test_a_failed_write_leaves_no_body_to_the_collector(watched, site):
    for root in ("save", "backup"):
        (watched.output / root).mkdir(parents=True)
        (watched.output / root / "b").write_text("a file in the way of the bucket's folder")
    watched.push(*tasks_for(site, {"jpeg": PICTURES["jpeg"]}))
    worker = watched.crawl("picture_download", *WATCHED)
    (record,) = watched.wait_for_records(1)
    worker.stop()
    assert watched.holders_in_cycles() == []
    assert outcome(record)[1] == "store"
