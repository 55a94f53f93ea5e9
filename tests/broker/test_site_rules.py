"""Changing how a site is treated, while the fleet runs."""

import json
import threading

import pytest

from picspider.contract.sites import SiteRule, SiteRules, site_pattern
from tests.support.pictures import JPEG
from tests.support.processes import outcome, picture_tasks, wait_for
from tests.support.site import page, redirect, reply, when


def test_a_rate_comes_and_goes_for_its_site_alone(deployment, site, make_site):
    other, gateway = make_site("127.0.0.2"), deployment.serve(workers=2)
    done = deployment.run("site", "set", "127.0.0.1", "--rate", 0.001)
    assert done.stdout == "127.0.0.1: 0.001 a second\n"
    gateway.submit(picture_tasks(site, 40, "slow") + picture_tasks(other, 40, "free"))
    gateway.wait_until_done("free")
    assert len(site.visits) == 1
    gateway.put("/sites/127.0.0.1", {"rate": 10})
    wait_for(lambda: len(site.visits) > 11)
    assert site.visits[11].time - site.visits[1].time > 0.7
    assert deployment.run("site", "unset", "127.0.0.1").returncode == 0
    assert gateway.wait_until_done("slow")["succeeded"] == 40
    assert deployment.run("site", "unset", "127.0.0.1").returncode == 2


def test_concurrency_is_the_whole_fleets_and_may_exceed_the_setting(deployment, make_site):
    released, sites = threading.Event(), [make_site(f"127.0.0.{n}") for n in (11, 12, 2)]
    *ruled, free = sites
    for site in ruled:
        site.default = when(released, reply(JPEG))
    gateway = deployment.serve(workers=2, CONCURRENT_REQUESTS_PER_DOMAIN=2)
    wait_for(lambda: deployment.redis.zcard("picspider:picture_download:workers") == 2)

    def visits():
        return sum(len(site.visits) for site in ruled)

    gateway.put("/sites/127.0.0.1*", {"concurrency": 3})
    gateway.submit([task for site in sites for task in picture_tasks(site, 30, site.host)])
    gateway.wait_until_done(free.host)
    assert visits() == 3
    gateway.put("/sites/127.0.0.1*", {"concurrency": 20})
    wait_for(lambda: visits() >= 20)
    gateway.download(free.url())
    assert visits() == 20
    released.set()
    deployment.wait_until_drained()
    wait_for(lambda: not deployment.redis.exists("picspider:sites:slots"))


def test_a_paused_site_waits_unless_a_closer_rule_spares_it(deployment, site, make_site):
    spared, gateway = make_site("127.0.0.2"), deployment.serve(PICSPIDER_REPLY_SECONDS=1)
    deployment.run("site", "set", "*", "--paused")
    gateway.put(f"/sites/{spared.host}", {"paused": False})
    gateway.submit(picture_tasks(site, 5, "held") + picture_tasks(spared, 5, "spared"))
    gateway.wait_until_done("spared")
    call = {"url": site.url(), "key": "k", "bucket": "held", "real": 1}
    assert (gateway.post("/picture_download", call).status, site.visits) == (504, [])
    deployment.run("site", "set", "*", "--no-paused")
    assert gateway.wait_until_done("held")["succeeded"] == 6


def test_headers_go_to_their_own_hosts_and_are_shown_nowhere(deployment, site, make_site):
    cdn = make_site("127.0.0.2")
    gateway = deployment.serve(spiders="picture_download,html", LOG_LEVEL="DEBUG")
    shown = [
        gateway.put(
            f"/sites/{site.host}", {"header": {"X-Key": "hush", "user-agent": "ruled"}}
        ).body,
        deployment.run("site", "set", "127.0.0.2", "-H", "X-Cdn: hush too").stdout.encode(),
        gateway.get(f"/sites/{site.host}", body={"rate": 99}, method="PATCH").body,
        gateway.put(f"/sites/{site.host}", {"header": {"X-Key": "hush\nX: y"}}).body,
    ]
    record = gateway.download(site.serve("/", redirect(cdn.url())))
    assert outcome(record) == (1000, None)
    first, second = site.visits[0].headers, cdn.visits[0].headers
    assert (first["X-Key"], first.get_all("User-Agent"), first["X-Cdn"]) == (
        "hush",
        ["ruled"],
        None,
    )
    assert (second["X-Key"], second["X-Cdn"]) == (None, "hush too")
    gateway.download(site.url(), header={"x-key": "mine"})
    assert site.visits[-1].headers.get_all("X-Key") == ["mine"]
    gateway.act("html", url=site.serve("/page", page(f"<script src={cdn.url('/s.js')}></script>")))
    assert cdn.visits_to("/s.js")[0].headers["X-Cdn"] == "hush too"

    assert gateway.get("/sites").json["sites"][0] == {
        "pattern": site.host,
        "rate": 99,
        "header": {"X-Key": "(hidden)", "user-agent": "(hidden)"},
    }
    shown += [gateway.get(path).body for path in ("/sites", "/dashboard/overview")]
    shown += [deployment.run("site", "list", *flags).stdout.encode() for flags in ([], ["--json"])]
    assert (
        b"hush" not in b"".join(shown) + (gateway.log + json.dumps(deployment.records())).encode()
    )


def test_a_rule_turns_the_proxy_on_or_off_whatever_the_task_says(deployment, site, make_proxy):
    proxy = make_proxy()
    gateway = deployment.serve(PICSPIDER_PROXIES=proxy.url)
    for toggle, used in ((1, proxy.name), (0, None)):
        gateway.put(f"/sites/{site.host}", {"proxy": toggle})
        assert gateway.download(site.url(), proxy=1 - toggle)["parames"]["proxy_used"] == used


def test_a_bad_rule_is_refused_with_its_cause(deployment):
    gateway = deployment.serve(workers=0)
    for pattern, rule, cause in [
        ("a.test", {"rate": 0}, "`rate`"),
        ("a.test", {"concurrency": 1.5}, "`concurrency`"),
        ("a.test", {"headers": {}}, "`headers` is not a field"),
        ("a.test", {"header": {"X": "x" * 70_000}}, "64 KiB"),
        ("https://a.test/", {}, "not a host pattern"),
    ]:
        answer = gateway.put(f"/sites/{pattern}", rule)
        assert (answer.status, cause in answer.json["error"]["detail"]) == (400, True)
    statuses = [gateway.put(f"/sites/*.{n}.test", {"rate": 1}).status for n in range(101)]
    assert statuses == [200] * 100 + [400]
    assert gateway.put("/sites/*.0.test", {"rate": 2}).status == 200
    assert "--rate: " in deployment.run("site", "set", "a.test", "--rate", -1).stderr


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (" *.Example.ORG ", "*.example.org"),
        ("*.münchen.de", "*.xn--mnchen-3ya.de"),
        ("[::1]:8", "[::1]:8"),
    ],
)
def test_a_pattern_is_spelt_as_hosts_are(given, kept):
    assert site_pattern(given) == kept


def test_each_field_comes_from_the_closest_rule_that_has_it():
    rules = SiteRules(
        {
            "*": SiteRule(header={"A": "all", "B": "all"}, proxy=0),
            "*.a.test": SiteRule(header={"b": "wide"}, proxy=1),
            "x.a.test": SiteRule(header={"C": "own"}),
        }
    )
    assert rules.headers_for("x.a.test:81") == {"A": "all", "b": "wide", "C": "own"}
    assert [rules.proxy_for(host) for host in ("x.a.test", "a.test", "x.a.test.b")] == [1, 0, 0]
