"""A request that needs a proxy never goes direct, and one that is no task obeys the site rules."""

import json
import threading
import time
from ipaddress import ip_network

import pytest

from picspider.contract.urls import parse_url
from picspider.transport.guard import AllowedOnlyGuard
from picspider.transport.hops import TaskHeaders
from tests.support.pictures import JPEG
from tests.support.processes import FORBIDDEN, outcome, wait_for
from tests.support.route_parts import (
    WITH_MEDIA_PIPELINES,
    WITH_THESE_SPIDERS,
    serve_with_media_stores,
)
from tests.support.site import json_page, page, redirect, reply, when

GOOD, NO_PROXY, REFUSED = (1000, None), (1003, "proxy"), (1003, "address_refused")
DIRECT = "127.0.0.1"
LATE = {"tests.support.route_parts.LateMiddleware": 990}
SCRAPYS = {"scrapy.downloadermiddlewares.httpproxy.HttpProxyMiddleware": 995}


def exits(site, path):
    return [visit.client[0] for visit in site.visits_to(path)]


def test_a_demand_for_a_proxy_that_is_not_set_reaches_only_allowed_networks(
    gateway, site, make_site, nameserver
):
    outside = make_site(FORBIDDEN)
    nameserver.names |= {"inside.test": ["127.0.0.1"], "outside.test": [FORBIDDEN]}
    expected = {
        site.url(): GOOD,
        f"http://inside.test:{site.port}/a.jpg": GOOD,
        outside.url(): NO_PROXY,
        f"http://outside.test:{outside.port}/a.jpg": NO_PROXY,
        "http://unknown.test/a.jpg": NO_PROXY,
        site.serve("/out", redirect(outside.url())): NO_PROXY,
    }
    assert {url: outcome(gateway.download(url, proxy=1)) for url in expected} == expected
    call = gateway.act("interface", url=outside.url(), proxy=1, form="a=1")
    assert (call["error"]["reason"], outside.connections) == ("proxy", 0)
    # Left out, it goes direct, as far as the address guard lets it.
    assert outcome(gateway.download(outside.url())) == REFUSED

    html = f"<p>here<script src={outside.url('/a.js')}></script>"
    answer = gateway.act("html", url=site.serve("/page", page(html)), proxy=1)
    assert ("here" in answer["responseBody"], outside.host in answer["warnings"][0]) == (True, True)


def test_that_demand_is_refused_for_every_public_address():
    guard = AllowedOnlyGuard([ip_network("10.0.0.0/8")])
    addresses = ["10.1.2.3", "::ffff:10.1.2.3", "93.184.216.34", "2606:2800::1", "192.168.0.1"]
    assert [guard.permits(one) for one in addresses] == [True, True, False, False, False]


def test_with_no_allowed_network_the_name_is_not_even_looked_up(deployment, nameserver):
    deployment.crawl(PICSPIDER_ALLOW_NETWORKS="", ROBOTSTXT_OBEY=1)
    record = deployment.result_of({"url": "http://unasked.test/a.jpg", "proxy": 1})
    assert (outcome(record), "unasked.test" in nameserver.lookups) == (NO_PROXY, False)
    assert "`direct`" in record["error"]["detail"]


def test_an_operator_may_say_that_the_pool_is_direct(deployment, make_site):
    deployment.crawl(PICSPIDER_PROXIES="direct")
    assert outcome(deployment.result_of({"url": make_site().url(), "proxy": 1})) == GOOD
    assert outcome(deployment.result_of({"url": make_site(FORBIDDEN).url(), "proxy": 1})) == REFUSED


def test_a_rule_and_a_page_pass_their_demand_on(gateway, shared, make_site):
    ruled, plain, outside = make_site("127.0.0.31"), make_site(), make_site(FORBIDDEN)
    gateway.put(f"/sites/{ruled.host}", {"proxy": 1})
    try:
        assert outcome(gateway.download(ruled.url(), proxy=0)) == GOOD
        away = ruled.serve("/out", redirect(outside.url()))
        assert outcome(gateway.download(away, proxy=0)) == NO_PROXY
    finally:
        shared.run("site", "unset", ruled.host)
    url = plain.serve("/", page(f"<img src={outside.url()}>"))
    for name, fields, result in (("demands", {"proxy": 1}, NO_PROXY), ("plain", {}, REFUSED)):
        gateway.act("html", url=url, engine="http", pictures={"bucket": f"page {name}"}, **fields)
        assert outcome(shared.wait_for_records(1, f"page*{name}")[0]) == result


def test_a_redirect_from_a_direct_host_takes_the_proxy_that_its_target_needs(
    deployment, make_site, make_proxy
):
    proxy = make_proxy()
    site, exempt, ruled = make_site(), make_site("127.0.0.2"), make_site("127.0.0.3")
    gateway = deployment.serve(http_proxy=proxy.url, no_proxy="127.0.0.2")
    gateway.put(f"/sites/{ruled.host}", {"proxy": 1})
    records = [
        gateway.download(exempt.serve("/a", redirect(site.url("/a"))), proxy=1),
        gateway.download(site.serve("/b", redirect(ruled.url("/b"))), proxy=0),
        gateway.download(exempt.serve("/c", redirect(site.url("/c"))), proxy=0),
    ]
    assert [one["parames"]["proxy_used"] for one in records] == [proxy.name, proxy.name, None]
    assert exits(exempt, "/a") + exits(site, "/b") + exits(site, "/c") == [DIRECT] * 3
    assert exits(site, "/a") + exits(ruled, "/b") == [proxy.exit] * 2


def test_a_middleware_may_name_a_proxy_but_cannot_undo_one(deployment, make_site, make_proxy):
    proxy, locked = make_proxy(), make_proxy(password="hush")
    site, secure, outside = make_site(), make_site(https=True), make_site(FORBIDDEN)
    middlewares = f"DOWNLOADER_MIDDLEWARES={json.dumps(LATE | SCRAPYS)}"
    deployment.crawl("picture_download", "-s", middlewares)

    def fetched(url, **fields):
        record = deployment.result_of({"url": url, **fields})
        return outcome(record), record["parames"]["proxy_used"]

    assert fetched(site.url(f"/named?via={proxy.url}"), proxy=1) == (GOOD, proxy.name)
    assert fetched(site.url("/kept?forget=1"), proxyInfo=proxy.url) == (GOOD, proxy.name)
    replaced = site.url(f"/first?instead={site.url('/second')}")
    assert fetched(replaced, proxyInfo=proxy.url) == (GOOD, proxy.name)
    assert [exits(site, path) for path in ("/named", "/kept", "/second")] == [[proxy.exit]] * 3
    assert fetched(outside.url("/a?forget=1"), proxy=1) == (NO_PROXY, None)
    assert fetched(site.url(f"/a?instead={outside.url()}"), proxy=1) == (NO_PROXY, None)
    assert fetched(site.url("/bad?via=ftp://a")) == (NO_PROXY, None)
    assert fetched(site.url("/forged"), scrapyProxy=proxy.url) == ((1005, "bad_field"), None)

    assert fetched(secure.url(f"/a?via={locked.url}")) == (GOOD, locked.name)
    assert [visit.headers["Proxy-Authorization"] for visit in secure.visits] == [None]


def test_what_a_page_gives_rise_to_takes_its_route(deployment, site, make_proxy):
    proxy, other = make_proxy(), make_proxy()
    serve_with_media_stores(deployment, WITH_MEDIA_PIPELINES, spiders="plain,picture_download")

    def listing(name, **more):
        item = {"image_urls": [site.url(f"/{name}.jpg")], "file_urls": [site.url(f"/{name}.pdf")]}
        return site.serve(f"/{name}", json_page(item=item, **more))

    context = {"playwright_context_kwargs": {"proxy": {"server": other.url}}}
    requests = [
        (listing("named"), {"proxy": other.url}),
        (listing("context"), context),
        (listing("own"), {"picspider": {"proxyInfo": other.url}}),
        (listing("direct"), {}),
    ]
    deployment.push(
        {"url": listing("start", requests=requests)},
        {"url": listing("given", requests=[(listing("child"), {})]), "proxyInfo": proxy.url},
        spider="plain",
    )
    assert {outcome(record) for record in deployment.wait_for_records(14)} == {GOOD}
    expected = dict.fromkeys(("named", "context", "own"), other.exit)
    expected |= {"direct": DIRECT, "given": proxy.exit, "child": proxy.exit}
    for name, exit in expected.items():
        # A picture is fetched by the pipeline, and by its own task.
        seen = [exits(site, f"/{name}{ending}") for ending in ("", ".jpg", ".pdf")]
        assert seen == [[exit], [exit, exit], [exit]], name


def test_a_pipelines_requests_obey_their_sites_rule(deployment, site, make_site):
    slow, released = make_site("127.0.0.2"), threading.Event()
    slow.default = when(released, reply(JPEG))
    gateway = serve_with_media_stores(deployment, PICSPIDER_STALL_SECONDS=1, DOWNLOAD_TIMEOUT=2)
    gateway.put(f"/sites/{slow.host}", {"paused": True, "concurrency": 2, "rate": 10})
    # The page's own site has one slot, which the page must not keep from its file.
    gateway.put(f"/sites/{site.host}", {"concurrency": 1})
    urls = [slow.url(f"/{number}.jpg") for number in range(6)]
    item = {"image_urls": urls, "file_urls": [site.url("/a.pdf")]}
    deployment.push(site.serve("/", json_page(item=item)), spider="files")
    wait_for(lambda: site.visits)
    time.sleep(3.5)  # For longer than a task may be stuck.
    assert (slow.visits, deployment.records()) == ([], [])

    gateway.put(f"/sites/{slow.host}", {"concurrency": 2, "rate": 10})
    wait_for(lambda: len(slow.visits) >= 2)
    time.sleep(0.4)
    assert len(slow.visits) == 2
    released.set()
    began = time.monotonic()
    (record,) = deployment.wait_for_records(1)
    (item,) = record["data"]["items"]
    assert (outcome(record), len(item["images"]), len(item["files"])) == (GOOD, 6, 1)
    assert slow.visits[-1].time - began > 0.25
    assert len(site.visits_to("/")) == 1


@pytest.mark.long
def test_a_page_whose_pictures_wait_is_given_back_when_its_worker_stops(deployment, site):
    gateway = serve_with_media_stores(deployment)
    gateway.put("/sites/paused.test", {"paused": True})
    item = {"image_urls": ["http://paused.test/a.jpg"]}
    deployment.push(site.serve("/", json_page(item=item)), spider="files")
    wait_for(lambda: site.visits)
    assert gateway.stop() == 0
    assert (deployment.records(), deployment.unfinished("files")) == ([], 1)


def test_a_referer_of_the_tasks_own_site_is_cut_when_a_redirect_leaves_it():
    def sent(referrer, url):
        headers = TaskHeaders({"Referer": referrer}, parse_url("https://shop.test/a.jpg"))
        return headers.for_url(parse_url(url), {}).get("Referer")

    own = "https://shop.test/orders?id=7"
    assert sent(own, "https://shop.test/b.jpg") == own
    assert sent(own, "https://cdn.test/b.jpg") == "https://shop.test/"
    assert sent(own, "http://cdn.test/b.jpg") is None
    assert sent("https://other.test/page", "http://cdn.test/b.jpg") == "https://other.test/page"


def test_a_spider_loses_none_of_its_pictures_and_no_field_in_silence(deployment, site):
    unused = json.dumps({"proxy": {"server": "http://127.0.0.1:1"}})
    refusal = deployment.run(
        "crawl", "files", "-s", f"PLAYWRIGHT_LAUNCH_OPTIONS={unused}", **WITH_THESE_SPIDERS
    )
    assert (refusal.returncode, "PICSPIDER_PROXIES" in refusal.stderr) == (2, True)

    deployment.crawl("files", **WITH_THESE_SPIDERS)

    def parsed(fields, **content):
        task = {"url": site.serve("/", json_page(**content)), **fields}
        return deployment.result_of(task, spider="files")

    assert (outcome(parsed({"scroll": True})), site.visits) == ((1005, "bad_field"), [])
    item = {"image_urls": [f"/{number}.jpg" for number in range(1005)]}
    assert len(parsed({}, item=item)["data"]["pictures"]) == 1005
    heavy = {"meta": {"text": "a" * 900_000}}
    requests = [(site.url(f"/{number}"), {}) for number in range(80)]
    for content in ({"item": item}, {"requests": requests}):
        assert outcome(parsed(heavy, **content)) == (1003, "too_large")


def test_a_pages_socket_takes_the_proxy_that_its_host_needs(deployment, make_site, make_proxy):
    proxy, site, ruled = make_proxy(), make_site(), make_site("127.0.0.3")
    gateway = deployment.serve(spiders="html", PICSPIDER_PROXIES=proxy.url)
    gateway.put(f"/sites/{ruled.host}", {"proxy": 1})
    script = f"new WebSocket('ws://{ruled.host}/socket').onerror = () => document.body.id = 'over'"
    url = site.serve("/", page(f"<body><script>{script}</script>"))
    gateway.act("html", url=url, waitFor="#over")
    assert (exits(site, "/"), exits(ruled, "/socket")) == ([DIRECT], [proxy.exit])


def test_tasks_that_format_2_accepted_go_on_as_they_would_have(deployment, site, make_site):
    outside, gateway = make_site(FORBIDDEN), deployment.serve(spiders="picture_download,html")
    gateway.put("/sites/*", {"paused": True})
    picture = {"url": site.url(), "bucket": "b"}
    gateway.submit([picture | {"key": key} for key in ("unfit", "toggled", "demands", "wrong")])
    gateway.submit({"url": site.url(), "bucket": "b", "key": "page"}, spider="html")
    listing = site.serve("/", page(f"<img src={outside.url()}>"))
    plain_page = {"url": listing, "bucket": "b", "engine": "http"}
    as_accepted = {
        "unfit": picture | {"expected_md5": "a" * 31, "callback": "hook", "session": "s"},
        "toggled": picture | {"proxy": 0, "proxyInfo": "127.0.0.1:1"},
        "demands": picture | {"url": outside.url(), "proxy": 1},
        "wrong": picture | {"proxyInfo": "ftp://a"},
        "page": plain_page | {"scroll": True, "proxy": 1, "pictures": {"key": "child"}},
    }
    for states in deployment.redis.keys("picspider:*:states"):
        messages = states.replace(b":states", b":messages")
        for task_id, text in deployment.redis.hgetall(states).items():
            key = json.loads(deployment.redis.hget(messages, task_id))["key"]
            state = {name: value for name, value in json.loads(text).items() if name != "format"}
            deployment.redis.hset(states, task_id, json.dumps(state))
            deployment.redis.hset(messages, task_id, json.dumps(as_accepted[key] | {"key": key}))
    gateway.put("/sites/*", {"paused": False})
    records = {record["data"]["key"]: record for record in deployment.wait_for_records(6)}
    # A refusal by the address guard shows that the task went direct.
    assert {key: outcome(record) for key, record in records.items()} == {
        "unfit": GOOD,
        "toggled": GOOD,
        "demands": REFUSED,
        "wrong": (1005, "bad_field"),
        "page": GOOD,
        "child": REFUSED,
    }
    ignored = [text.split("`")[1] for text in records["unfit"]["warnings"]]
    assert ignored == ["callback", "expected_md5"]
