"""The gateway's routes."""

import json
import socket
import threading
import time
import uuid
from contextlib import suppress
from urllib.parse import urlencode

import pytest

from tests.support.pictures import JPEG
from tests.support.processes import fetch, outcome, picture_tasks, wait_for
from tests.support.site import reply, when

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def test_real_0_is_accepted_then_pending_then_done(gateway, site):
    released = threading.Event()
    task = {"url": site.serve("/a", when(released, reply(JPEG))), "key": "k", "bucket": "专利/1"}
    answer = gateway.post("/picture_download", task)
    accepted = answer.json
    assert (answer.status, accepted["task_result"], accepted["message"]) == (202, 0, "accepted")
    assert accepted["data"] == {"key": "k", "bucket": "专利/1", "src": "", "content": ""}
    assert accepted["parames"]["url"] == task["url"]
    assert gateway.get(f"/tasks/{accepted['task_id']}").status == 202

    released.set()
    wait_for(lambda: gateway.get(f"/tasks/{accepted['task_id']}").status == 200)
    record = gateway.get(f"/tasks/{accepted['task_id']}").json
    assert (outcome(record), record["task_id"]) == ((1000, None), accepted["task_id"])
    assert fetch(accepted["result_url"]).json == record
    assert gateway.get(f"/tasks/{uuid.uuid4()}").status == 404


def test_forms_and_json_under_any_content_type(gateway, site):
    task = {"url": site.url("/图?a=1&b=2"), "key": "专利", "bucket": "b", "real": "1"}
    parts = (
        f'--x\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{v}\r\n' for n, v in task.items()
    )
    for body, headers in [
        (urlencode(task | {"header": '{"Referer": "http://a/"}'}), FORM),
        (json.dumps(task, ensure_ascii=False), FORM),
        ("".join(parts) + "--x--\r\n", {"Content-Type": "multipart/form-data; boundary=x"}),
    ]:
        record = gateway.post("/picture_download", body, headers=headers).json
        assert (outcome(record), record["data"]["key"]) == ((1000, None), "专利")
    assert [(v.target, v.headers["Referer"]) for v in site.visits] == [
        ("/%E5%9B%BE?a=1&b=2", "http://a/")
    ]
    unbounded = gateway.post(
        "/picture_download", "x", headers={"Content-Type": "multipart/form-data"}
    )
    assert (unbounded.status, outcome(unbounded.json)[1]) == (400, "not_json")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"url": "ftp://a/b", "key": "k", "bucket": "b"}, (1004, "bad_url")),
        ({"url": "http://a/b", "bucket": "b", "real": 1}, (1005, "bad_field")),
        (b"{", (1005, "not_json")),
        (b"[{", (1005, "not_json")),
        (b"", (1005, "not_json")),
        ({"meta": {"a": "a" * 3_000_000}}, (1005, "task_too_large")),
        ([{}] * 1001, (1005, "task_too_large")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_task_gets_400_and_a_stored_record(gateway, body, expected):
    answer = gateway.post("/picture_download", body)
    assert (answer.status, outcome(answer.json)) == (400, expected)
    assert gateway.get(f"/tasks/{answer.json['task_id']}").json == answer.json


def test_a_batch_gets_one_answer_for_each_task_and_its_records_are_listed(shared, gateway, site):
    bucket = uuid.uuid4().hex
    tasks = picture_tasks(site, 25, bucket)
    tasks[3]["real"], tasks[5]["url"] = 1, "nonsense"
    answer = gateway.post("/picture_download", tasks)
    assert answer.status == 202
    assert [one["data"]["key"] for one in answer.json] == [task["key"] for task in tasks]
    assert [one["task_result"] for one in answer.json[:6]] == [0, 0, 0, 1005, 0, 1004]
    shared.wait_for_records(25, bucket)

    address, listed = answer.json[0]["result_url"].rpartition("/")[0] + "/?limit=10", []
    while address:
        page = fetch(address).json
        listed, address = listed + page["records"], page["next"]
    assert [entry["task_id"] for entry in listed] == sorted(one["task_id"] for one in answer.json)
    assert fetch(listed[0]["result_url"]).json["task_id"] == listed[0]["task_id"]
    assert gateway.post("/picture_download", [{}, 5]).status == 400


def test_a_picture_is_served_with_its_type_and_etag(gateway, site):
    data = gateway.download(site.url())["data"]
    headers = fetch(data["src"]).headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == ("image/jpeg", "nosniff")
    assert headers["ETag"] == f'"{data["sha256"]}"'
    assert fetch(data["src"], headers={"If-None-Match": headers["ETag"]}).status == 304
    assert fetch(data["src"], method="HEAD").headers["Content-Length"] == str(len(JPEG))


@pytest.mark.parametrize(
    "path",
    [
        "/save/../backup/outside.jpg",
        "/save/%2E%2E/backup/outside.jpg",
        "/save/b/..%2F..%2Fbackup/outside.jpg",
        "/save/b/k/a%00.jpg",
        f"/save/b/{'k' * 300}/a.jpg",
        "/results/../backup/",
        "/results/%2E%2E/backup/outside.json",
    ],
    ids=lambda path: path[:45],
)
def test_no_path_leaves_its_root(shared, gateway, site, path):
    gateway.download(site.url())
    for name in ("outside.jpg", "outside.json"):
        (shared.output / "backup" / name).write_bytes(JPEG)
    assert gateway.get(path).status == 404


def test_a_slow_task_gets_504_and_goes_on(deployment, site):
    released = threading.Event()
    gateway = deployment.serve(PICSPIDER_REPLY_SECONDS=0.5)
    url = site.serve("/a", when(released, reply(JPEG)))
    answer = gateway.post("/picture_download", {"url": url, "key": "k", "bucket": "b", "real": 1})
    assert answer.status == 504
    released.set()
    assert deployment.wait_for_records(1)[0]["task_id"] == answer.json["task_id"]


def test_the_api_is_documented(gateway):
    assert gateway.get("/docs").headers["Content-Type"].startswith("text/html")
    document = gateway.get("/openapi.json").json
    operation = document["paths"]["/picture_download"]["post"]
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    one, several = schema["anyOf"]
    assert one == several["items"] == {"$ref": "#/components/schemas/PictureTask"}
    required = document["components"]["schemas"]["PictureTask"]["required"]
    assert set(required) == {"url", "key", "bucket"}


def start_body(gateway, length):
    connection = socket.create_connection(("127.0.0.1", gateway.port))
    connection.sendall(
        b"POST /picture_download HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n" % length
    )
    return connection


def test_a_stalled_body_is_cut_off_and_a_slow_steady_one_is_not(deployment, site):
    gateway = deployment.serve(workers=0, PICSPIDER_BODY_SECONDS=2)
    body = json.dumps(picture_tasks(site, 1, meta={"note": "x" * 800_000})[0]).encode()
    with start_body(gateway, 100) as stalled, start_body(gateway, len(body)) as steady:
        for start in range(0, len(body), 100_000):
            steady.sendall(body[start : start + 100_000])
            time.sleep(0.4)
        assert (stalled.recv(12), steady.recv(12)) == (b"HTTP/1.1 408", b"HTTP/1.1 202")


def test_large_bodies_take_turns_and_small_ones_pass_them(deployment, site):
    gateway, mib = deployment.serve(workers=0), 2**20
    connections, sent = [start_body(gateway, 30 * mib) for _ in range(6)], []

    def send_most(connection):
        with suppress(OSError):
            connection.sendall(b"[" + b" " * 29 * mib)
            sent.append(connection)

    for connection in connections:
        threading.Thread(target=send_most, args=(connection,), daemon=True).start()
    wait_for(lambda: len(sent) >= 3)
    assert gateway.post("/picture_download", picture_tasks(site, 1)[0]).status == 202
    time.sleep(1)
    assert len(sent) == 3
    for connection in sent[:3]:
        connection.close()
    wait_for(lambda: len(sent) == 6)
    for connection in connections:
        connection.close()
