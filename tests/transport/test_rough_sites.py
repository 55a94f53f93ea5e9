"""Sites that misbehave, one test for each kind of trouble."""

import gzip
import hashlib
import itertools
import time
import uuid
import zlib
from datetime import UTC, datetime
from email.utils import formatdate

import brotli
import pytest
import trustme

from picspider import __version__
from picspider.middlewares.retry import backoff, retry_after
from tests.support import pictures
from tests.support.pictures import JPEG, noise, saved
from tests.support.processes import fetch, free_port, outcome, picture_tasks, wait_for
from tests.support.site import hang, hang_up, in_turn, raw, redirect, reply, stream, when

CUT_OFF = raw(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(JPEG) + JPEG[:500])


@pytest.mark.parametrize(
    ("data", "content_type", "extension"),
    [
        (saved(noise(), "WEBP"), "image/jpeg", "webp"),
        (saved(noise(), "AVIF"), "text/plain", "avif"),
        (saved(noise(mode="1"), "TIFF", compression="group4"), "application/octet-stream", "tiff"),
        (saved(noise(mode="CMYK"), "JPEG"), "text/html", "jpg"),
        (pictures.jpeg(1500, 1500), "", "jpg"),
    ],
    ids=lambda value: str(value)[:5],
)
def test_the_bytes_decide_the_format_and_stay_unchanged(
    gateway, site, data, content_type, extension
):
    record = gateway.download(
        site.serve("/a.jpg", reply(data, headers={"Content-Type": content_type}))
    )
    assert record["data"]["src"].endswith(f".{extension}")
    assert fetch(record["data"]["src"]).body == data


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"<html>Sign in", "not_a_picture"),
        (b"", "not_a_picture"),
        (JPEG[: len(JPEG) // 2], "damaged"),
        (pictures.png_declaring(60_000, 60_000), "too_many_pixels"),
    ],
    ids=["html", "nothing", "half", "bomb"],
)
def test_a_bad_200_stores_nothing_and_a_later_good_one_is_stored(
    shared, gateway, site, body, reason
):
    url, key = site.serve("/a", in_turn(reply(body), reply(JPEG))), uuid.uuid4().hex
    assert outcome(gateway.download(url, key=key)) == (1006, reason)
    assert shared.files(f"save/b/{key}") == shared.files(f"backup/b/{key}") == []
    assert outcome(gateway.download(url, key=key)) == (1000, None)


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        (CUT_OFF, "cut_off"),
        (raw(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nab"), "cut_off"),
        (hang_up, "connection"),
        (raw(b"SSH-2.0-OpenSSH\r\n\r\n"), "bad_response"),
        (reply(JPEG, headers={"Content-Encoding": "gzip"}), "bad_response"),
    ],
    ids=["length", "chunked", "hang-up", "not http", "not gzip"],
)
def test_a_broken_exchange_is_retried_and_then_fails(gateway, site, behaviour, reason):
    record = gateway.download(site.serve("/a", behaviour))
    assert (outcome(record), record["parames"]["attempts"]) == ((1003, reason), 3)


def test_a_retry_can_succeed(gateway, site):
    record = gateway.download(site.serve("/a", in_turn(CUT_OFF, reply(status=502), reply(JPEG))))
    assert (outcome(record), record["parames"]["attempts"]) == ((1000, None), 3)


@pytest.mark.parametrize(
    ("behaviour", "reason", "attempts"),
    [
        (stream(bytes(65536)), "too_large", 1),
        (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"), "too_large", 1),
        (
            reply(gzip.compress(bytes(50_000_000)), headers={"Content-Encoding": "gzip"}),
            "too_large",
            1,
        ),
        (
            reply(
                brotli.compress(bytes(50_000_000), quality=1), headers={"Content-Encoding": "br"}
            ),
            "too_large",
            1,
        ),
        (stream(b"x", pause=0.1), "timeout", 3),
        (hang, "timeout", 3),
    ],
    ids=["endless", "declared", "gzip bomb", "brotli bomb", "drip", "silence"],
)
def test_limits(gateway, site, behaviour, reason, attempts):
    record = gateway.download(
        site.serve("/a", behaviour), timeout=0.5 if reason == "timeout" else 20
    )
    assert (outcome(record), record["parames"]["attempts"]) == ((1003, reason), attempts)


@pytest.mark.parametrize(
    "behaviour",
    [
        reply(gzip.compress(JPEG), headers={"Content-Encoding": "gzip"}),
        reply(gzip.compress(JPEG), headers={"Content-Encoding": "GZIP"}),
        reply(brotli.compress(JPEG), headers={"Content-Encoding": "br"}),
        reply(zlib.compress(JPEG), headers={"Content-Encoding": "deflate"}),
        reply(JPEG, headers={"Content-Encoding": "utf-8"}),
        reply(JPEG, headers={"Content-Security-Policy": "x" * 30_000}),
        reply(JPEG, headers={"Content-Length": str(len(JPEG))}),
        raw(b"HTTP/1.0 200\nContent-Disposition: inline; filename=\xcd\xbc.jpg\n\n" + JPEG),
        raw(b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + JPEG),
        raw(
            b"HTTP/1.1 200 OK\r\nOdd Name: 1\r\nA: b\r\n folded\r\nConnection: close\r\n\r\n" + JPEG
        ),
    ],
    ids=[
        "gzip",
        "GZIP",
        "brotli",
        "deflate",
        "no encoding",
        "long header",
        "length twice",
        "ancient",
        "103",
        "odd headers",
    ],
)
def test_what_a_browser_copes_with(gateway, site, behaviour):
    record = gateway.download(site.serve("/a", behaviour))
    assert record["error"] is None
    assert record["data"]["sha256"] == hashlib.sha256(JPEG).hexdigest()


def test_an_odd_head_may_come_in_pieces_but_not_with_two_lengths(gateway, site):
    def in_pieces(handler):
        for piece in (b"HT", b"TP/1.1 200 OK\r\nno colon\r", b"\nConnection : close\r\n\r", b"\n"):
            handler.wfile.write(piece)
            time.sleep(0.02)
        raw(JPEG)(handler)

    assert outcome(gateway.download(site.serve("/a", in_pieces))) == (1000, None)
    two_lengths = reply(JPEG, headers={"Content-Length": "5"})
    assert outcome(gateway.download(site.serve("/b", two_lengths))) == (1003, "bad_response")


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirects_are_followed(gateway, site, status):
    record = gateway.download(site.serve("/a/b", redirect("../c d?e=%2F#f", status)))
    assert record["data"]["final_url"] == site.url("/c%20d?e=%2F")


def test_a_location_in_another_charset_goes_back_as_it_came(gateway, site):
    gateway.download(site.serve("/a", redirect("/图".encode("gbk").decode("latin-1"))))
    assert site.visits[1].target == "/%CD%BC"


def test_twenty_redirects_are_the_limit(gateway, site):
    for number in range(1, 22):
        site.serve(f"/{number}", redirect(f"/{number - 1}"))
    assert outcome(gateway.download(site.url("/20"))) == (1000, None)
    assert outcome(gateway.download(site.url("/21"))) == (1003, "too_many_redirects")


def test_a_cookie_lives_for_its_task_only(gateway, site):
    def wants_cookie(handler):
        has_it = "pass=a/b=" in handler.headers.get("Cookie", "")
        (reply(JPEG) if has_it else redirect("/a", headers={"Set-Cookie": "pass=a/b=; Path=/"}))(
            handler
        )

    url = site.serve("/a", wants_cookie)
    assert outcome(gateway.download(url)) == (1000, None)
    assert outcome(gateway.download(url, header={"cookie": "own=1"})) == (1000, None)
    cookies = [visit.headers["Cookie"] for visit in site.visits]
    assert cookies == [None, "pass=a/b=", "own=1", "own=1; pass=a/b="]


def test_referer_and_user_agent(gateway, site):
    gateway.download(site.serve("/a", redirect("/b")))
    gateway.download(site.url("/a"), header={"Referer": "http://page/", "user-agent": "mine"})
    ours = f"Mozilla/5.0 (compatible; picspider/{__version__})"
    sent = [
        (visit.headers["Referer"], visit.headers.get_all("User-Agent")) for visit in site.visits
    ]
    assert sent == [(None, [ours])] * 2 + [("http://page/", ["mine"])] * 2


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.2"], ids=["other port", "other host"])
def test_another_origin_gets_no_secret_header(gateway, site, make_site, address):
    other = make_site(address)
    site.serve("/a", redirect(other.serve("/b", redirect(site.url("/c")))))
    secrets = {"X-Api-Key": "hush", "Authorization": "Bearer hush", "Cookie": "id=hush"}
    assert outcome(gateway.download(site.url("/a"), header=secrets)) == (1000, None)
    gateway.download(f"http://me:hush@{site.host}/a")
    assert "hush" not in str(other.visits[0].headers)
    assert other.visits[1].headers["Authorization"] is None
    assert site.visits_to("/c")[0].headers["X-Api-Key"] == "hush"


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/ñ/图 1.jpg", "/%C3%B1/%E5%9B%BE%201.jpg"),
        ("/a%2Fb/%7e,;=@[1]?s=a%2Fb%7E+c&k=2&k=1&e&z=%zz|", None),
        ("//a//b?", None),
    ],
)
def test_only_what_is_illegal_in_a_url_is_escaped(gateway, site, given, sent):
    gateway.download(site.url(given))
    assert site.request_lines == [f"GET {sent or given} HTTP/1.1"]


@pytest.mark.parametrize("status", [404, 410, 403])
def test_a_final_status_is_not_retried_nor_its_body_awaited(gateway, site, status):
    def endless_error(handler):
        handler.wfile.write(b"HTTP/1.1 %d No\r\n\r\nand so on" % status)
        hang(handler)

    record = gateway.download(site.serve("/a", endless_error))
    assert (outcome(record), record["http_code"], len(site.visits)) == ((1002, "status"), status, 1)


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (503, True)])
def test_retry_after_holds_that_host_alone_and_no_slot(deployment, make_site, status, as_date):
    busy, other = make_site(), make_site("127.0.0.2")
    deployment.crawl(CONCURRENT_REQUESTS=1)
    asked = formatdate(time.time() + 4, usegmt=True) if as_date else "3"
    busy.default = in_turn(reply(status=status, headers={"Retry-After": asked}), reply(JPEG))
    deployment.push(*picture_tasks(busy, 3))
    wait_for(lambda: busy.visits)
    deployment.push(other.url())
    assert {outcome(record) for record in deployment.wait_for_records(4)} == {(1000, None)}
    assert busy.visits[1].time - busy.visits[0].time > 2
    assert other.visits[0].time < busy.visits[1].time


def test_a_rate_limited_host_costs_no_task(deployment, site):
    allowance = itertools.cycle([reply(JPEG)] * 6 + [None])
    closed_until = [0]

    def limited(handler):
        if time.monotonic() >= closed_until[0] and (behaviour := next(allowance)):
            return behaviour(handler)
        closed_until[0] = max(closed_until[0], time.monotonic() + 0.1)
        return reply(status=429, headers={"Retry-After": "0.5"})(handler)

    site.default = limited
    deployment.crawl()
    deployment.push(*picture_tasks(site, 40))
    assert {outcome(record) for record in deployment.wait_for_records(40)} == {(1000, None)}


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (b"7", 7),
        (b"86400", 60),
        (b"Wed, 21 Oct 2015 07:28:00 GMT", 0),
        (b"soon", None),
        (b"-1", None),
        (None, None),
    ],
)
def test_reading_retry_after(header, seconds):
    assert retry_after(header) == seconds


def test_a_retry_after_in_asctime_form_is_in_gmt(monkeypatch):
    header = time.asctime(time.gmtime(time.time() + 30)).encode()
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CST-8")
        time.tzset()
        seconds = retry_after(header)
    time.tzset()
    assert 20 < seconds <= 30


def test_back_off_doubles_with_jitter_up_to_a_minute():
    waits = [{backoff(attempts) for _ in range(20)} for attempts in (1, 2, 99)]
    assert 0.5 <= min(waits[0]) < max(waits[0]) <= 1 <= min(waits[1]) < max(waits[1]) <= 2
    assert waits[2] == {60}


@pytest.mark.parametrize("fault", ["unknown CA", "expired", "another name"])
def test_a_bad_certificate_names_the_setting(gateway, make_site, authority, fault):
    certificate = {
        "unknown CA": lambda: trustme.CA().issue_cert("127.0.0.1"),
        "expired": lambda: authority.issue_cert(
            "127.0.0.1", not_after=datetime(2020, 1, 1, tzinfo=UTC)
        ),
        "another name": lambda: authority.issue_cert("other.test"),
    }[fault]()
    site = make_site(certificate=certificate)
    record = gateway.download(site.url())
    assert outcome(record) == (1003, "tls")
    assert "DOWNLOAD_VERIFY_CERTIFICATES=false" in record["error"]["detail"]
    assert site.visits == []


def test_that_setting_allows_it_and_placeholders_can_be_listed(deployment, make_site):
    site = make_site(certificate=trustme.CA().issue_cert("other.test"))
    placeholder = pictures.png()
    deployment.crawl(
        DOWNLOAD_VERIFY_CERTIFICATES="false",
        PICSPIDER_PLACEHOLDER_HASHES=hashlib.sha256(placeholder).hexdigest(),
    )
    assert outcome(deployment.result_of({"url": site.url()})) == (1000, None)
    deleted = site.serve("/deleted", redirect(site.serve("/removed.png", placeholder)))
    assert outcome(deployment.result_of({"url": deleted})) == (1006, "placeholder")


def test_lookups_are_cached_expire_and_do_not_block_each_other(deployment, site, nameserver):
    name = f"{uuid.uuid4().hex}.test"
    stuck = [f"stuck{number}.test" for number in range(100)]
    nameserver.names |= {name: ["127.0.0.1"]} | dict.fromkeys(stuck)
    site.default = reply(JPEG, headers={"Connection": "close"})
    deployment.crawl(PICSPIDER_DNS_SECONDS=3, RETRY_TIMES=0)
    deployment.push(*(f"http://{host}/" for host in stuck))
    wait_for(lambda: set(stuck) <= set(nameserver.lookups))
    task = {"url": f"http://{name}:{site.port}/"}
    assert [outcome(deployment.result_of(task)) for _ in range(3)] == [(1000, None)] * 3
    assert (deployment.records("default"), nameserver.lookups.count(name)) == ([], 1)
    wait_for(lambda: deployment.result_of(task) and nameserver.lookups.count(name) > 1)


def test_a_plainly_dead_host_fails_its_tasks_without_trying_each(deployment, site, make_site):
    site.default = hang
    deployment.crawl(DOWNLOAD_TIMEOUT=3)
    deployment.push(*picture_tasks(site, 500), make_site().url())
    deployment.wait_for_records(501)
    assert {outcome(record) for record in deployment.records("b")} == {(1003, "timeout")}
    assert len(site.visits) < 100
    assert outcome(deployment.records("default")[0]) == (1000, None)
    site.default = reply(JPEG)
    wait_for(lambda: outcome(deployment.result_of({"url": site.url()})) == (1000, None))


def test_robots_txt_and_opt_outs(deployment, make_site):
    site, other, broken = make_site(), make_site("127.0.0.2"), make_site("127.0.0.3")
    site.serve(
        "/robots.txt",
        "User-agent: compatible\nDisallow: /\n\nUser-agent: picspider\nDisallow: /private\n",
    )
    other.serve("/robots.txt", reply(status=404))
    broken.serve("/robots.txt", reply(status=500))
    gateway = deployment.serve(
        spiders="picture_download,html", ROBOTSTXT_OBEY=1, PICSPIDER_OBEY_NOAI=1
    )
    for url, expected in [
        (site.url("/public"), (1000, None)),
        (site.url("/private/a"), (1003, "robots")),
        (other.url("/private/a"), (1000, None)),
        (other.serve("/moved", redirect(site.url("/private/b"))), (1003, "robots")),
        (broken.url(), (1003, "robots")),
        (f"http://127.0.0.1:{free_port()}/", (1003, "connection")),
        (other.serve("/art", reply(JPEG, headers={"X-Robots-Tag": "noai"})), (1006, "opted_out")),
    ]:
        assert outcome(gateway.download(url)) == expected
    assert [visit.target for visit in site.visits] == ["/robots.txt", "/public"]
    assert gateway.act("html", url=other.url("/moved"))["error"]["reason"] == "robots"


def test_neither_is_obeyed_unless_asked(gateway, site):
    url = site.serve("/art", reply(JPEG, headers={"X-Robots-Tag": "noai"}))
    assert (outcome(gateway.download(url)), len(site.visits)) == ((1000, None), 1)


def test_a_slow_hosts_backlog_holds_up_neither_other_hosts_nor_a_caller(deployment, make_site):
    slow, other = make_site(), make_site("127.0.0.2")
    slow.default = hang
    deployment.push(*picture_tasks(slow, 50_000, "slow"))
    deployment.push(*picture_tasks(other, 20))
    gateway = deployment.serve()
    assert {outcome(record) for record in deployment.wait_for_records(20, "b", seconds=20)} == {
        (1000, None)
    }
    assert outcome(gateway.download(slow.serve("/urgent", JPEG))) == (1000, None)
    assert len(slow.visits) == 17
    (held,) = deployment.redis.keys("picspider:picture_download:held:*")
    assert deployment.redis.scard(held) == 16


def test_a_caller_gets_a_slot_when_the_backlog_has_all_it_may(deployment, make_site):
    sites = [make_site() for _ in range(3)]
    gateway = deployment.serve(CONCURRENT_REQUESTS=16)
    for site in sites:
        site.default = when(site.closing, reply(JPEG))
    deployment.push(*(task for site in sites for task in picture_tasks(site, 50)))
    wait_for(lambda: sum(len(site.visits) for site in sites) == 14)
    assert sorted(len(site.visits) for site in sites) == [4, 5, 5]
    assert outcome(gateway.download(sites[0].serve("/urgent", JPEG), bucket="urgent")) == (
        1000,
        None,
    )
    assert deployment.records("b") == []
