"""The proxy toggle and the pool, against real proxies."""

import base64
import json
import signal
from collections import Counter

import pytest
import trustme

from picspider.contract.urls import parse_proxy
from picspider.transport.proxy_list import ProxyListError, read_proxy_file
from tests.support.pictures import JPEG
from tests.support.processes import FORBIDDEN, free_port, outcome, picture_tasks, wait_for
from tests.support.proxies import TlsFront
from tests.support.site import hang, hang_up, in_turn, page, redirect, reply, stream

DIRECT = "127.0.0.1"


def exits(site):
    return Counter(visit.client[0] for visit in site.visits)


def pool(*proxies):
    return {"PICSPIDER_PROXIES": ",".join(proxy.url for proxy in proxies)}


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
@pytest.mark.long_after_first
def test_all_three_spiders_go_through_every_kind_of_proxy(
    deployment, make_site, make_proxy, scheme
):
    # tinyproxy's configuration can't hold @ or : in a password; microsocks's can.
    proxy = make_proxy(scheme, "hush@a:b" if scheme == "socks5" else "hush")
    gateway = deployment.serve(spiders="picture_download,html,interface", **pool(proxy))
    for site in (make_site(), make_site(https=True)):
        record = gateway.download(site.serve("/a", in_turn(reply(status=503), reply(JPEG))))
        assert (outcome(record), record["parames"]["proxy_used"]) == ((1000, None), proxy.name)
        assert (
            gateway.act("interface", url=site.serve("/api", "hi"), proxy=1, method="POST")[
                "responseBody"
            ]
            == "hi"
        )
        site.serve("/data", "<hr>")
        html = "<body><script>fetch('/data').then(r => r.text()).then(t => document.body.innerHTML = t)</script>"
        assert (
            "<hr>" in gateway.act("html", url=site.serve("/", page(html)), proxy=1)["responseBody"]
        )
        assert exits(site) == {proxy.exit: 5}
        assert not any(visit.headers["Proxy-Authorization"] for visit in site.visits)

    site = make_site()
    site.serve("/events", stream(b"data: <hr>\n\n", 0.05, b"Content-Type: text/event-stream\r\n"))
    html = "<body><script>new EventSource('/events').onmessage = e => document.body.innerHTML = e.data</script>"
    assert (
        "<hr>"
        in gateway.act("html", url=site.serve("/", page(html)), proxy=1, waitFor="hr")[
            "responseBody"
        ]
    )
    gateway.download(site.url(), proxy=0)
    assert exits(site) == {proxy.exit: 2, DIRECT: 1}
    assert "hush" not in json.dumps(deployment.records()) + gateway.log


@pytest.mark.parametrize("written", ["p@ss:wörd", "p%40ss%3Aw%C3%B6rd"])
def test_an_http_proxy_gets_an_awkward_password_on_every_attempt(gateway, site, written):
    # The site plays the proxy: to it, a proxied request is one with a whole URL as its target.
    site.default = in_turn(reply(status=503), reply(JPEG))
    record = gateway.download(
        "http://pictures.test/a", proxyInfo=f"http://me:{written}@{site.host}"
    )
    assert (outcome(record), record["parames"]["proxy_used"]) == ((1000, None), site.origin)
    login = "Basic " + base64.b64encode("me:p@ss:wörd".encode()).decode()
    assert [(v.target, v.headers["Proxy-Authorization"]) for v in site.visits] == [
        ("http://pictures.test/a", login)
    ] * 2


@pytest.mark.parametrize(
    ("scheme", "fault"),
    [
        ("http", "dead"),
        ("socks5", "dead"),
        ("http", "password"),
        ("socks5", "password"),
        ("http", "frozen"),
    ],
)
def test_one_bad_proxy_of_three_costs_no_task_and_no_retry(
    deployment, make_site, make_proxy, scheme, fault
):
    good, other, bad = make_proxy("http"), make_proxy("socks5"), make_proxy(scheme, "right")
    if fault == "dead":
        bad.kill()
    elif fault == "frozen":
        bad.process.popen.send_signal(signal.SIGSTOP)
    else:
        bad.url = bad.url.replace("right", "wrong")
    worker = deployment.crawl(RETRY_TIMES=0, DOWNLOAD_TIMEOUT=3, **pool(bad, good, other))
    sites = make_site(), make_site(https=True)
    deployment.push(*(task for site in sites for task in picture_tasks(site, 30)))
    records = deployment.wait_for_records(60)
    assert {(outcome(record), record["parames"]["attempts"]) for record in records} == {
        ((1000, None), 1)
    }
    assert set(exits(sites[0]) + exits(sites[1])) == {good.exit, other.exit}
    assert f"The proxy {bad.name}" in worker.log
    assert "wrong" not in worker.log
    if fault == "dead":
        bad.start()
        wait_for(
            lambda: (
                deployment.result_of({"url": sites[0].url()})["parames"]["proxy_used"] == bad.name
            )
        )


def test_when_all_are_dead_the_queue_waits_and_a_caller_is_told(deployment, site, make_proxy):
    proxies = make_proxy("http"), make_proxy("socks5")
    for proxy in proxies:
        proxy.kill()
    gateway = deployment.serve(**pool(*proxies))
    deployment.push(*picture_tasks(site, 100, "queued"))
    wait_for(lambda: deployment.redis.llen("picspider:picture_download:parked") == 100)
    assert outcome(gateway.download(site.url())) == (1003, "proxy")
    assert "100 tasks are waiting for a proxy" in deployment.run("status").stdout
    assert (site.connections, deployment.records("queued")) == (0, [])
    assert outcome(deployment.result_of({"url": site.url(), "proxy": 0})) == (1000, None)

    proxies[1].start()
    assert {outcome(record) for record in deployment.wait_for_records(100, "queued")} == {
        (1000, None)
    }
    assert exits(site) == {proxies[1].exit: 100, DIRECT: 1}


def test_the_wait_for_a_dead_pool_can_be_bounded(deployment, site):
    deployment.crawl(PICSPIDER_PROXIES=f"127.0.0.1:{free_port()}", PICSPIDER_PROXY_WAIT_SECONDS=1)
    assert outcome(deployment.result_of({"url": site.url()})) == (1003, "proxy")
    assert site.connections == 0


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_lone_endpoint_is_never_rested_for_a_sites_fault(deployment, site, make_proxy, scheme):
    worker = deployment.crawl(RETRY_TIMES=0, DOWNLOAD_TIMEOUT=1, **pool(make_proxy(scheme)))
    nowhere = f"127.0.0.1:{free_port()}"
    faults = [reply(status=status) for status in (401, 403, 404, 502)] + [hang, hang_up]
    urls = [site.serve(f"/{number}", fault) for number, fault in enumerate(faults)]
    deployment.push(*urls, f"http://{nowhere}/", f"https://{nowhere}/", f"https://{site.host}/")
    records = deployment.wait_for_records(9)
    assert {outcome(record)[0] for record in records} == {1002, 1003}
    assert "proxy" not in {outcome(record)[1] for record in records}
    assert outcome(deployment.result_of({"url": site.url()})) == (1000, None)
    assert "rests" not in worker.log


def test_a_new_host_that_hangs_behind_a_proxy_is_given_up_on(deployment, site, make_proxy):
    site.default = hang
    deployment.crawl(DOWNLOAD_TIMEOUT=1, PICSPIDER_HOST_PATIENCE_SECONDS=3, **pool(make_proxy()))
    deployment.push(*picture_tasks(site, 1000))
    assert {outcome(record) for record in deployment.wait_for_records(1000)} == {(1003, "timeout")}
    assert len(site.visits) < 200


@pytest.mark.parametrize(("new_connection", "connections"), [("false", 1), ("true", 3)])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_setting_opens_a_connection_for_each_request(
    deployment, make_site, make_proxy, scheme, new_connection, connections
):
    site = make_site(https=True)
    deployment.crawl(PICSPIDER_PROXY_NEW_CONNECTION=new_connection, **pool(make_proxy(scheme)))
    assert [outcome(deployment.result_of({"url": site.url()})) for _ in range(3)] == [
        (1000, None)
    ] * 3
    assert site.connections == connections


def test_a_ban_is_retried_through_another_exit(deployment, site, make_proxy):
    banned, welcome = make_proxy("socks5"), make_proxy("http")
    site.default = lambda handler: reply(
        JPEG, 451 if handler.client_address[0] == banned.exit else 200
    )(handler)
    deployment.crawl(RETRY_TIMES=1, PICSPIDER_PROXY_BAN_STATUSES="451", **pool(banned, welcome))
    deployment.push(*picture_tasks(site, 20))
    assert {record["parames"]["proxy_used"] for record in deployment.wait_for_records(20)} == {
        welcome.name
    }
    assert exits(site)[banned.exit] > 0


@pytest.mark.parametrize("source", ["file", "vendor"])
def test_a_list_is_reread(deployment, site, make_site, make_proxy, source):
    first, second, vendor = make_proxy("http"), make_proxy("socks5"), make_site(FORBIDDEN)
    file = deployment.folder / "proxies.txt"
    url = vendor.serve("/list", lambda handler: handler.answer(file.read_bytes())) + "?key=hush"
    file.write_text(f"127.0.0.1:{first.port}\r\n")
    worker = deployment.crawl(
        PICSPIDER_PROXIES=f"@{file if source == 'file' else url}",
        PICSPIDER_PROXY_REFRESH_SECONDS=0.1,
    )

    def used():
        return deployment.result_of({"url": site.url()})["parames"]["proxy_used"]

    assert used() == first.name
    file.write_text('{"error": "out of credit"}')
    worker.wait_for_log("the last good list stays in use")
    assert used() == first.name
    file.write_text(second.url)
    wait_for(lambda: used() == second.name)
    assert DIRECT not in exits(site)
    assert "hush" not in worker.log


def test_reading_a_proxy_file(tmp_path):
    file = tmp_path / "proxies.txt"
    file.write_bytes(b"\xef\xbb\xbfa:1\r\n\r\n# spare\r\n  socks5://u:p@b:2 \r\nnonsense here\r\n")
    assert read_proxy_file(str(file)) == [parse_proxy("a:1"), parse_proxy("socks5://u:p@b:2")]
    file.write_text("a:1", encoding="utf-16")
    with pytest.raises(ProxyListError, match="not UTF-8"):
        read_proxy_file(str(file))


def test_a_missing_proxy_file_stops_start_up(deployment):
    result = deployment.run("serve", PICSPIDER_PROXIES="@nowhere.txt")
    assert (result.returncode, "PICSPIDER_PROXIES: nowhere.txt" in result.stderr) == (2, True)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_tasks_own_proxy_passes_the_guard(gateway, site, make_site, make_proxy, scheme):
    proxy, inside = make_proxy(scheme), make_site(FORBIDDEN)
    assert gateway.act("interface", url=site.url(), proxyInfo=proxy.url)["statusCode"] == 200
    assert exits(site) == {proxy.exit: 1}
    for url, proxy_info in [
        (site.url(), f"{scheme}://{inside.host}"),
        (inside.url(), proxy.url),
        (site.serve("/moved", redirect(inside.url())), proxy.url),
    ]:
        assert outcome(gateway.download(url, proxyInfo=proxy_info)) == (1003, "address_refused")
    assert inside.connections == 0
    dead = gateway.download(site.url(), proxyInfo=f"{scheme}://127.0.0.1:{free_port()}")
    assert outcome(dead) == (1003, "proxy")


def test_the_operators_pool_is_trusted(deployment, make_site):
    inside = make_site(FORBIDDEN)
    deployment.crawl(PICSPIDER_PROXIES=inside.host)
    assert outcome(deployment.result_of({"url": "http://pictures.test/a"})) == (1000, None)


def test_an_https_proxy_with_a_bad_certificate_is_not_used(gateway, site, make_proxy):
    front = TlsFront(trustme.CA().issue_cert("127.0.0.1"), make_proxy().port)
    record = gateway.download(site.url(), proxyInfo=f"https://127.0.0.1:{front.port}")
    assert (outcome(record), site.connections) == ((1003, "proxy"), 0)


def test_with_no_pool_the_environment_counts_for_proxy_1_only(deployment, make_site, make_proxy):
    proxy, site, exempt = make_proxy(), make_site(), make_site("127.0.0.2")
    deployment.crawl(http_proxy=proxy.url, no_proxy="127.0.0.2")
    tasks = [{"url": site.url()}, {"url": site.url(), "proxy": 0}, {"url": exempt.url()}]
    assert [deployment.result_of(task)["parames"]["proxy_used"] for task in tasks] == [
        proxy.name,
        None,
        None,
    ]
    assert exits(site) == {proxy.exit: 1, DIRECT: 1}


def test_with_no_proxy_at_all_it_says_so_once_or_fails_if_told_to(deployment, site):
    worker = deployment.crawl()
    assert [outcome(deployment.result_of({"url": site.url()})) for _ in range(2)] == [
        (1000, None)
    ] * 2
    assert worker.log.count("go direct") == 1
    worker.stop()
    deployment.crawl(PICSPIDER_PROXY_REQUIRED="true")
    assert outcome(deployment.result_of({"url": site.url()})) == (1003, "proxy")
    assert outcome(deployment.result_of({"url": site.url(), "proxy": 0})) == (1000, None)
