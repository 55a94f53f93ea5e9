"""A picture task from end to end: its files, its record and its duplicates."""

import base64
import hashlib
import json
import re
import uuid
from datetime import datetime

import pytest

from picspider.storage.layout import picture_name_in
from tests.support.pictures import JPEG, jpeg, png
from tests.support.processes import fetch, free_port, outcome, picture_tasks
from tests.support.site import redirect, reply


def copies(deployment, record):
    name = picture_name_in(record["data"]["src"])
    return deployment.output / "save" / name, deployment.output / "backup" / name


def test_a_pushed_task_gives_a_picture_its_backup_and_its_record(shared, gateway, site):
    bucket = uuid.uuid4().hex
    task = {
        "key": "CN1",
        "bucket": bucket,
        "url": site.url(),
        "real": 1,
        "meta": {"题": [1, 10**20]},
    }
    shared.redis.lpush("picture_download:start_urls", json.dumps(task))
    (record,) = shared.wait_for_records(1, bucket)

    (file,) = shared.files(f"results/{bucket}")
    assert file.name == f"{uuid.UUID(record['task_id'])}.json"
    assert file.parent.name == record["@timestamp"][:10]
    assert file.read_text().count("\n") == 1
    assert "题" in file.read_text()
    assert [path.read_bytes() for path in copies(shared, record)] == [JPEG, JPEG]
    assert fetch(record["data"]["src"]).body == JPEG

    parames = record.pop("parames")
    assert re.fullmatch(
        rf"{gateway.url}/save/{bucket}/CN1/[0-9a-f-]{{36}}\.jpg", record["data"].pop("src")
    )
    assert datetime.fromisoformat(record.pop("@timestamp")).tzinfo
    assert record == {
        "spider_name": "picture_download",
        "platform_name": "picture",
        "http_code": 200,
        "message": "successful",
        "task_result": 1000,
        "bucket": bucket,
        "data": {
            "key": "CN1",
            "bucket": bucket,
            "content": "",
            "format": "jpeg",
            "width": 64,
            "height": 48,
            "size": len(JPEG),
            "sha256": hashlib.sha256(JPEG).hexdigest(),
            "final_url": site.url(),
            "duplicate": False,
        },
        "task_id": record["task_id"],
        "error": None,
        "meta": task["meta"],
    }
    for name in ("spider_start_time", "spider_end_time"):
        assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", parames.pop(name))
    assert type(parames.pop("spider_used_time")) is type(parames.pop("spider_used_ms")) is int
    assert re.fullmatch(r"[\d.]+", parames.pop("server_host"))
    assert parames == {"url": site.url(), "real": 1, "proxy": 1, "attempts": 1, "proxy_used": None}


def test_times_are_in_the_workers_zone(deployment, site):
    deployment.crawl(TZ="CST-8")
    record = deployment.result_of({"url": site.url()})
    assert record["@timestamp"].endswith("+08:00")
    assert record["@timestamp"][:19].replace("T", " ") == record["parames"]["spider_end_time"]


@pytest.mark.parametrize("real", [2, 3])
def test_content_is_in_the_reply_and_not_in_the_record(gateway, site, real):
    record = gateway.download(site.url(), real=real)
    assert base64.b64decode(record["data"]["content"]) == JPEG
    assert gateway.get(f"/tasks/{record['task_id']}").json["data"]["content"] == ""


def test_a_duplicate_is_not_fetched_and_its_record_is_as_full(gateway, site):
    url = site.serve("/old", redirect("/new.jpg"))
    first, second = gateway.download(url, key="k"), gateway.download(url, key="k", real=2)
    assert len(site.visits) == 2
    assert first["data"]["final_url"] == site.url("/new.jpg")
    content = base64.b64encode(JPEG).decode()
    assert second["data"] == first["data"] | {"duplicate": True, "content": content}
    assert second["task_id"] != first["task_id"]


def test_twins_in_flight_together_are_fetched_once(shared, gateway, site):
    bucket = uuid.uuid4().hex
    shared.push(
        *[{"url": site.serve("/a", reply(JPEG, delay=0.2)), "key": "k", "bucket": bucket}] * 9
    )
    records = shared.wait_for_records(9, bucket)
    assert sorted(record["data"]["duplicate"] for record in records) == [False] + [True] * 8
    assert len(site.visits) == 1


def test_another_key_or_url_is_another_picture(gateway, site):
    tasks = [("/a", "one"), ("/b", "one"), ("/a", "other")]
    assert (
        len({gateway.download(site.url(path), key=key)["data"]["src"] for path, key in tasks}) == 3
    )


def test_a_duplicate_restores_its_backup(shared, gateway, site):
    _, backup = copies(shared, gateway.download(site.url(), key="k"))
    backup.unlink()
    assert gateway.download(site.url(), key="k")["data"]["duplicate"]
    assert backup.read_bytes() == JPEG


@pytest.mark.parametrize(
    "harm", [lambda path: path.unlink(), lambda path: path.write_bytes(JPEG[:900])]
)
def test_a_deleted_or_damaged_file_is_fetched_again(shared, gateway, site, harm):
    stored, _ = copies(shared, gateway.download(site.url(), key="k"))
    harm(stored)
    assert not gateway.download(site.url(), key="k")["data"]["duplicate"]
    assert stored.read_bytes() == JPEG


def test_refresh(shared, gateway, site):
    url = site.url("/a")
    first = gateway.download(url, key="k")
    site.serve("/a", reply(b"<html>", 200))
    assert outcome(gateway.download(url, key="k", refresh=True)) == (1006, "not_a_picture")
    assert fetch(first["data"]["src"]).body == JPEG

    site.serve("/a", png())
    second = gateway.download(url, key="k", refresh=True)
    assert [path.read_bytes() for path in copies(shared, second)] == [png(), png()]
    assert not any(path.exists() for path in copies(shared, first))
    assert gateway.download(url, key="k")["data"]["format"] == "png"


def test_the_expected_hash(gateway, site):
    other = jpeg(seed=1)
    wanted = hashlib.sha256(other).hexdigest().upper()
    gateway.download(site.url("/a"), key="k")
    assert outcome(gateway.download(site.url("/a"), key="k", sha256=wanted)) == (
        1006,
        "hash_mismatch",
    )
    record = gateway.download(site.serve("/a", other), key="k", sha256=wanted)
    assert fetch(record["data"]["src"]).body == other


@pytest.mark.parametrize(
    "text", ["专利/2018", "..", "../../x", "a b", "%2F?#", "x" * 2000, "a\0\n"], ids=len
)
def test_any_text_is_a_key_or_a_bucket(shared, gateway, site, text):
    record = gateway.download(site.url(), key=text, bucket=text)
    assert (record["data"]["key"], record["bucket"]) == (text, text)
    assert fetch(record["data"]["src"]).body == JPEG
    assert copies(shared, record)[0].resolve().parents[2] == shared.output / "save"


def test_failures_have_the_whole_envelope(gateway, site):
    for url, code, message, http_code in [
        (site.serve("/gone", reply(status=404)), 1002, "status_code error: 404", 404),
        (f"http://127.0.0.1:{free_port()}/", 1003, "request error", 0),
        (site.serve("/text", "hello"), 1006, "decode error", 200),
    ]:
        record = gateway.download(url, key="k", real=2)
        assert (record["task_result"], record["message"], record["http_code"]) == (
            code,
            message,
            http_code,
        )
        assert record["data"] == {"key": "k", "bucket": "b", "src": "", "content": ""}


@pytest.mark.parametrize(
    ("broken", "expected", "survivor"),
    [
        (["backup"], (1001, "backup"), "save"),
        (["save"], (2001, "store"), "backup"),
        (["save", "backup"], (2001, "store"), None),
    ],
)
def test_both_copies_are_attempted(shared, gateway, site, broken, expected, survivor):
    bucket = uuid.uuid4().hex
    gateway.download(site.url())
    for root in broken:
        (shared.output / root / bucket).write_text("a file where a folder should be")
    record = gateway.download(site.url(), bucket=bucket)
    assert outcome(record) == expected
    assert record["message"] == {1001: "write error", 2001: "save error"}[expected[0]]
    assert record["data"]["src"] == ""
    assert record["data"]["sha256"] == hashlib.sha256(JPEG).hexdigest()
    if survivor:
        assert [file.read_bytes() for file in shared.files(f"{survivor}/{bucket}")] == [JPEG]
    for root in broken:
        (shared.output / root / bucket).unlink()


def test_secrets_reach_the_site_but_no_record_or_log(shared, gateway, site):
    site.serve("/a", reply(JPEG, headers={"Set-Cookie": "id=hush-cookie"}))
    url = f"http://me:hush%40pass@{site.host}/a?sig=public"
    record = gateway.download(url, header={"x-api-KEY": "hush-header"})
    assert ("x-api-KEY", "hush-header") in site.visits[0].headers.items()
    assert (
        site.visits[0].headers["Authorization"]
        == "Basic " + base64.b64encode(b"me:hush@pass").decode()
    )
    assert record["parames"]["url"] == f"http://me@{site.host}/a?sig=public"
    assert "hush" not in json.dumps(record) + gateway.log


def test_connections_are_reused(gateway, make_site):
    site = make_site(https=True)
    assert {outcome(gateway.download(site.url())) for _ in range(5)} == {(1000, None)}
    assert site.connections == 1


def test_a_lost_or_full_filter_costs_no_download_and_no_picture(deployment, site):
    deployment.crawl(PICSPIDER_BLOOM_CAPACITY=2)
    tasks = picture_tasks(site, 60)
    deployment.push(*tasks)
    deployment.wait_until_drained()
    assert len(deployment.files("save")) == 60

    assert deployment.redis.delete(*deployment.redis.keys("picspider:bloom:*")) == 1
    deployment.push(*tasks[:1])
    deployment.wait_until_drained()
    deployment.push(*tasks)
    deployment.wait_until_drained()
    assert len(site.visits) == 60
    assert sum(record["data"]["duplicate"] for record in deployment.records()) == 61
