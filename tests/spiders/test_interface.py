"""API calls."""

import base64
import json

import pytest

from tests.support.pictures import JPEG
from tests.support.processes import free_port, outcome, wait_for
from tests.support.site import Site, hang, hang_up, in_turn, raw, redirect, reply


@pytest.mark.parametrize(
    ("fields", "target"),
    [
        ({"url": "/a/", "path": "/b"}, "/a/b"),
        ({"url": "/a", "path": "b c#d"}, "/a/b%20c%23d"),
        ({"url": "", "path": "@other.example/"}, "/@other.example/"),
        ({"url": "/a?s=%2F+", "path": "/b?x=1", "params": {"y": 2}}, "/a/b?s=%2F+&x=1&y=2"),
        (
            {"url": "/", "params": {"l": [1, "二"], "f": 1.5, "t": True, "n": None, "s": "a &=+"}},
            "/?l=1&l=%E4%BA%8C&f=1.5&t=true&s=a%20%26%3D%2B",
        ),
    ],
)
def test_path_and_params_are_added_to_the_url(gateway, site, fields, target):
    gateway.act("interface", **fields | {"url": site.origin + fields["url"]})
    assert site.visits[0].target == target


@pytest.mark.parametrize(
    ("fields", "body", "content_type"),
    [
        ({"method": "post", "data": {"词": [1]}}, '{"词":[1]}', "application/json"),
        ({"method": "Get", "data": {"query": {}}}, '{"query":{}}', "application/json"),
        ({"method": "PUT", "data": "a=词\n"}, "a=词\n", "text/plain; charset=utf-8"),
        (
            {"method": "PATCH", "data": "<a/>", "header": {"content-type": "text/xml"}},
            "<a/>",
            "text/xml",
        ),
        ({"method": "DELETE", "header": {"Content-Length": "99"}}, "", None),
        ({"method": "HEAD"}, "", None),
    ],
)
def test_methods_and_bodies(gateway, site, fields, body, content_type):
    assert gateway.act("interface", url=site.url(), **fields)["statusCode"] == 200
    (visit,) = site.visits
    assert (visit.method, visit.body.decode()) == (fields["method"].upper(), body)
    assert visit.headers.get_all("Content-Type") == (content_type and [content_type])


@pytest.mark.parametrize(
    ("content_type", "body", "charset", "text"),
    [
        (
            "application/json",
            '{"a": "<meta charset=gbk>词"}'.encode(),
            None,
            '{"a": "<meta charset=gbk>词"}',
        ),
        ("text/plain; charset=gbk", "词".encode("gbk"), None, "词"),
        ("text/plain; charset=utf-8", "词".encode("gbk"), "gbk", "词"),
        ("text/plain; charset=ISO-2022-JP", "日本語".encode("iso-2022-jp"), None, "日本語"),
        ("text/csv", "词".encode("utf-16"), None, "词"),
        ("application/octet-stream", b"plain", None, "plain"),
        (
            "text/html",
            b"<meta http-equiv=refresh content='0;url=/b'>",
            None,
            "<meta http-equiv=refresh content='0;url=/b'>",
        ),
        ("image/jpeg", JPEG, None, None),
        ("text/plain", JPEG, None, None),
        ("application/octet-stream", b"\xe0\xe1\xe2", None, None),
    ],
    ids=range(10),
)
def test_text_comes_as_text_and_the_rest_as_base64(
    gateway, site, content_type, body, charset, text
):
    url = site.serve("/", reply(body, headers={"Content-Type": content_type}))
    answer = gateway.act("interface", url=url, charset=charset)
    expected = (text, None) if text else (base64.b64encode(body).decode(), "base64")
    assert (answer["responseBody"], answer.get("encoding")) == expected


def test_any_status_is_a_reply_and_save_keeps_it(gateway, site):
    answer = gateway.act("interface", url=site.serve("/", reply("no", 418)), save=True)
    assert (answer["statusCode"], answer["responseBody"], "error" in answer) == (418, "no", False)
    record = gateway.get(f"/tasks/{answer['task_id']}").json
    assert (outcome(record), record["data"]["responseBody"]) == ((1002, "status"), "no")


@pytest.mark.parametrize("spider", ["interface", "html"])
def test_queued_tasks_and_bare_urls_keep_the_reply(shared, gateway, site, spider):
    url = site.serve(
        "/queued", reply("<p>hi", headers={"Content-Type": "text/html", "Set-Cookie": "hush=1"})
    )
    shared.push(url, {"url": url, "meta": {"a": 1}}, spider=spider)

    def both_records():
        records = [one for one in shared.records(spider) if one["parames"]["url"] == url]
        return len(records) == 2 and records

    for record in wait_for(both_records):
        assert (record["data"]["statusCode"], record["parames"]["proxy"]) == (200, 0)
        assert "<p>hi" in record["data"]["responseBody"]
        assert "hush" not in json.dumps(record)


@pytest.mark.parametrize(("status", "method", "body"), [(302, "GET", b""), (307, "POST", b"x")])
def test_redirects_treat_a_post_as_browsers_do(gateway, site, status, method, body):
    gateway.act("interface", url=site.serve("/a", redirect("/b", status)), method="POST", data="x")
    assert [(visit.method, visit.body) for visit in site.visits] == [("POST", b"x"), (method, body)]
    assert ("Content-Type" in site.visits[1].headers) == bool(body)


def test_an_idempotent_call_is_retried(gateway, site):
    url = site.serve("/", in_turn(reply("", 500), reply("fine")))
    assert gateway.act("interface", url=url, method="PUT", data="x")["responseBody"] == "fine"


@pytest.mark.parametrize("status", [500, 503])
def test_a_post_is_not_retried_for_its_status(gateway, site, status):
    answer = gateway.act("interface", url=site.serve("/", reply("busy", status)), method="POST")
    assert (answer["statusCode"], len(site.visits)) == (status, 1)


@pytest.mark.parametrize("method", ["POST", "PATCH"])
@pytest.mark.parametrize(
    "behaviour",
    [
        hang,
        hang_up,
        raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"),
        redirect("http://127.0.0.1:1/"),
    ],
    ids=["silence", "hang-up", "cut off", "redirect to nowhere"],
)
def test_a_post_that_may_have_arrived_is_not_sent_again(gateway, site, method, behaviour):
    gateway.act("interface", url=site.url())  # so that the call goes out on a used connection
    answer = gateway.act("interface", url=site.serve("/", behaviour), method=method, timeout=1)
    assert (answer["statusCode"], answer["task_result"]) == (0, 1003)
    assert answer["error"]["reason"] == "maybe_delivered"
    assert "may have been delivered" in answer["error"]["detail"]
    assert len(site.visits_to("/")) == 1


def test_a_post_that_never_left_is_retried(shared, gateway):
    port = free_port()
    shared.push(
        {"url": f"http://127.0.0.1:{port}/", "method": "POST", "bucket": "late"}, spider="interface"
    )
    wait_for(lambda: shared.redis.zcard("picspider:interface:delayed"))
    site = Site(port=port)
    (record,) = shared.wait_for_records(1, "late")
    site.close()
    assert (outcome(record), len(site.visits)) == ((1000, None), 1)


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_a_post_survives_neither_a_crash_nor_a_hand_back_but_a_get_does(deployment, site, stop):
    deployment.settings["PICSPIDER_LEASE_SECONDS"] = 1
    site.default = hang
    worker = deployment.crawl("interface")
    tasks = [{"url": site.url(f"/{m}"), "method": m, "key": m} for m in ("POST", "GET")]
    deployment.push(*tasks, spider="interface")
    wait_for(lambda: len(site.visits) == 2)
    getattr(worker, stop)()
    site.default = reply("fine")
    deployment.crawl("interface")
    outcomes = {record["data"]["key"]: outcome(record) for record in deployment.wait_for_records(2)}
    assert outcomes == {"POST": (1003, "maybe_delivered"), "GET": (1000, None)}
    assert len(site.visits_to("/POST")) == 1
