"""POST /act, as the older services' callers use it."""

import json
import os
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.support.processes import ROOT, fetch, free_port, wait_for
from tests.support.site import page, reply, when

ROLE = {"role": "crawler.plugin.downloader"}


def test_the_real_seneca_client(gateway, site):
    site.serve("/page", page("<script>document.write('内' + '容')</script>"))
    site.serve("/api", reply('{"ok": true}', headers={"Content-Type": "application/json"}))
    site.serve("/gone", page("<p>gone", 404))
    dead = f"http://127.0.0.1:{free_port()}/"
    messages = [
        {"cmd": "html", "queueItem": {"url": site.url("/page"), "crawlerCount": 4}},
        {
            "cmd": "interface",
            "url": site.origin,
            "path": "/api",
            "method": "post",
            "data": {"a": 1},
        },
        {"cmd": "html", "queueItem": {"url": site.url("/gone")}, "engine": "phantom"},
        {"cmd": "interfaces", "url": site.url("/gone")},
        {"cmd": "html", "url": dead},
        {"cmd": "interface", "url": dead},
        {"cmd": "html"},
    ]
    printed = subprocess.check_output(
        [
            "node",
            ROOT / "tests/seneca/client.js",
            str(gateway.port),
            json.dumps([ROLE | m for m in messages]),
        ],
        env=os.environ | {"NODE_PATH": str(ROOT / ".tools/seneca/node_modules")},
        timeout=25,  # less than the client's own, so that a hang can't pass as an error
    )
    *ran, refused = json.loads(printed)
    assert [result["error"] for result in ran] == [None] * 6
    replies = [result["reply"] for result in ran]
    assert [reply["statusCode"] for reply in replies] == [200, 200, 404, 404, 0, 0]
    assert "内容" in replies[0]["responseBody"]
    assert replies[0]["crawlerCount"] == 5
    assert replies[1]["responseBody"] == '{"ok": true}'
    assert site.visits_to("/api")[0].body == b'{"a":1}'
    assert all("gone" in reply["responseBody"] for reply in replies[2:4])
    assert [(r["task_result"], r["error"]["reason"]) for r in replies[4:]] == [
        (1003, "connection")
    ] * 2
    assert "400" in refused["error"] or "Bad Request" in refused["error"]


def test_the_wire_format(gateway, site):
    url = site.serve(
        "/", reply("hi", headers=[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("X-Y", "z")])
    )
    echoed = {"seneca-id": "abc/def", "seneca-origin": "o/1/2/3.38.0/-"}
    message = ROLE | {"cmd": "html", "engine": "request", "url": url, "custom$": {}, "tx$": "def"}
    answer = gateway.post("/act", message, headers=echoed)
    assert (answer.status, answer.headers["Content-Type"]) == (200, "application/json")
    assert {name: answer.headers[name] for name in echoed} == echoed
    body = answer.json
    header, task_id = body.pop("header"), body.pop("task_id")
    assert body == {"statusCode": 200, "responseBody": "hi", "crawlerCount": 1, "finalUrl": url}
    assert (header["x-y"], header["set-cookie"]) == ("z", ["a=1", "b=2"])

    wait_for(lambda: "responseBody" not in gateway.get(f"/tasks/{task_id}").json["data"])
    record = gateway.get(f"/tasks/{task_id}").json
    assert (record["spider_name"], record["bucket"], record["task_result"]) == (
        "html",
        "html",
        1000,
    )
    assert "set-cookie" not in record["data"]["header"]


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ({"cmd": "html", "url": "http://a/"}, "`role`"),
        (ROLE | {"cmd": "dance"}, "`cmd`"),
        (ROLE | {"cmd": "html"}, "`url`"),
        (ROLE | {"cmd": "html", "url": "http://a/", "engine": "steam"}, "`engine`"),
        (ROLE | {"cmd": "html", "url": "http://a/", "charset": "hex"}, "`charset`"),
        (ROLE | {"cmd": "interface", "url": "http://a/", "method": "GET /"}, "`method`"),
        (ROLE | {"cmd": "interface", "url": "file:///a"}, "URL"),
        ([ROLE], "JSON object"),
    ],
)
def test_a_bad_message_gets_400_and_an_error(gateway, message, field):
    answer = gateway.post("/act", message, headers={"seneca-id": "a/b"})
    assert (answer.status, answer.headers["seneca-id"]) == (400, "a/b")
    assert field in answer.json["error"]["detail"]


def test_plain_curl(gateway, site):
    message = ROLE | {
        "cmd": "interface",
        "url": site.origin,
        "path": "/index/_analyze",
        "method": "get",
        "params": {"text": "中华人民共和国MN", "tokenizer": "ik_smart"},
    }
    site.serve("/index/_analyze", "{}")
    command = [
        "curl",
        "-sS",
        "--noproxy",
        "*",
        f"{gateway.url}/act",
        "-d",
        json.dumps(message, ensure_ascii=False),
    ]
    assert json.loads(subprocess.check_output(command))["responseBody"] == "{}"
    assert (site.visits[0].method, site.visits[0].target) == (
        "GET",
        "/index/_analyze?text=%E4%B8%AD%E5%8D%8E%E4%BA%BA%E6%B0%91%E5%85%B1%E5%92%8C%E5%9B%BDMN"
        "&tokenizer=ik_smart",
    )


def test_a_reply_that_its_caller_never_got_is_kept_for_a_while(shared, gateway, site):
    released = threading.Event()
    url = site.serve("/", when(released, reply("precious")))
    with suppress(TimeoutError):
        fetch(
            f"{gateway.url}/act",
            ROLE | {"cmd": "interface", "url": url, "bucket": "hung-up"},
            timeout=0.5,
        )
    released.set()
    (record,) = shared.wait_for_records(1, "hung-up")
    assert "responseBody" not in record["data"]
    wait_for(lambda: gateway.get(f"/tasks/{record['task_id']}").status == 200)
    assert gateway.get(f"/tasks/{record['task_id']}").json["data"]["responseBody"] == "precious"
