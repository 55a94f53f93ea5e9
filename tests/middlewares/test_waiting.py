"""Trouble that is a host's or the network's is waited out. Only a URL's own spends attempts."""

import asyncio
import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from picspider import settings
from picspider.broker.connection import connect
from picspider.broker.scripts import QueueScripts
from picspider.broker.stats import queue_stats
from picspider.config import Config
from tests.support.nameserver import Nameserver
from tests.support.pictures import JPEG
from tests.support.processes import free_port, outcome, picture_tasks, wait_for
from tests.support.site import hang, hang_up, in_turn, redirect, reply

GOOD = (1000, None)


def outcomes(deployment, bucket="b"):
    deployment.wait_until_drained(seconds=60)
    return Counter(map(outcome, deployment.records(bucket)))


def waiting_hosts(deployment):
    """As `status` has them, without a process for each look."""

    async def look():
        config = Config.from_settings(vars(settings) | {"REDIS_URL": deployment.server.url})
        async with connect(config) as redis:
            stats = await queue_stats(QueueScripts(redis, config, "picture_download"))
        return [asdict(host) for host in stats.waiting_hosts]

    with ThreadPoolExecutor(1) as thread:  # Playwright may have left a loop running in this one.
        return thread.submit(asyncio.run, look()).result()


def after_an_answer(deployment, site):
    """Makes it a host that has answered lately."""
    deployment.push(site.url("/first")), deployment.wait_until_drained()
    site.visits.clear()


@pytest.mark.parametrize(
    "trouble",
    [hang, hang_up, reply(status=502), reply(status=503)],
    ids=["hang", "hang-up", "502", "503"],
)
@pytest.mark.long_after_first
def test_an_outage_spends_no_attempt_and_is_probed_gently(deployment, site, trouble):
    deployment.crawl(DOWNLOAD_TIMEOUT=2, RETRY_TIMES=1)
    after_an_answer(deployment, site)
    site.default = trouble
    deployment.push(*picture_tasks(site, 300))
    wait_for(lambda: any(host["seconds"] >= 6 for host in waiting_hosts(deployment)))
    tried = [visit.target for visit in site.visits if visit.target.endswith(".jpg")]
    assert 16 < len(set(tried)) <= len(tried) < 100
    site.default = reply(JPEG)
    assert outcomes(deployment) == {GOOD: 300}
    assert Counter(record["parames"]["attempts"] for record in deployment.records("b"))[1] > 290
    assert waiting_hosts(deployment) == []


def test_a_stopped_host_is_waited_for_through_a_restart_and_operators_see_it(deployment, make_site):
    site, gateway = make_site(), deployment.serve(workers=0)
    first = deployment.crawl(LOG_LEVEL="DEBUG")
    after_an_answer(deployment, site)
    site.close()
    deployment.push(*picture_tasks(site, 300))
    wait_for(lambda: waiting_hosts(deployment))
    assert first.stop() == 0
    assert "with no attempt spent: host_down" in first.log
    deployment.crawl()

    # A host that had never answered would have been given up on by then.
    wait_for(lambda: waiting_hosts(deployment)[0]["seconds"] > 12)
    assert f"waiting for {site.host}: no answer (connection) for" in deployment.run("status").stdout
    metrics = gateway.get("/metrics").body.decode()
    assert 'picspider_waiting_hosts{spider="picture_download"} 1' in metrics
    assert f'picspider_host_waiting_seconds{{host="{site.host}",reason="connection"' in metrics
    make_site(port=site.port)
    assert outcomes(deployment) == {GOOD: 300}


def test_tasks_fail_once_patience_runs_out_and_a_retry_tries_them(deployment, make_site):
    site = make_site()
    deployment.crawl(PICSPIDER_HOST_PATIENCE_SECONDS=3)
    after_an_answer(deployment, site)
    site.close()
    stopped = time.time()
    deployment.push(*picture_tasks(site, 300))
    assert outcomes(deployment) == {(1003, "connection"): 300}
    assert min(file.stat().st_mtime for file in deployment.files("results/b")) > stopped + 2.9
    make_site(port=site.port)
    deployment.run("retry")
    assert outcomes(deployment)[GOOD] == 300


@pytest.mark.parametrize("outage", ["silent", "failing"])
def test_tasks_wait_for_the_resolver_but_a_name_that_does_not_exist_fails(deployment, site, outage):
    resolver = Nameserver()
    names = [f"host{number}.test" for number in range(50)]
    resolver.names, resolver.outage = {name: ["127.0.0.1"] for name in names}, outage
    deployment.crawl(PICSPIDER_NAMESERVERS=resolver.address, RETRY_TIMES=0, DOWNLOAD_TIMEOUT=3)
    deployment.push("http://absent.test/", *(f"http://{name}:{site.port}/" for name in names))
    wait_for(lambda: "waiting for the resolver: down" in deployment.run("status").stdout)
    assert deployment.records() == []
    resolver.outage = None
    assert outcomes(deployment, "default") == {GOOD: 50, (1003, "dns"): 1}
    resolver.close()


def test_tasks_wait_for_the_uplink_though_their_host_has_never_answered(deployment, make_site):
    *known, new = sites = [make_site(f"127.0.0.{number}") for number in range(1, 6)]
    deployment.crawl(RETRY_TIMES=0)
    deployment.push(*(site.url() for site in known)), deployment.wait_until_drained()
    for site in sites:
        site.close()
    deployment.push(*picture_tasks(new, 50))
    wait_for(lambda: "waiting for the uplink: down" in deployment.run("status").stdout)
    for site in reversed(sites):
        make_site(*site.server_address)
    assert outcomes(deployment) == {GOOD: 50}


@pytest.mark.parametrize("has_answered", [False, True])
@pytest.mark.long_after_first
def test_urls_that_hang_fail_alone_even_at_the_head_of_the_queue(deployment, site, has_answered):
    deployment.crawl(DOWNLOAD_TIMEOUT=2)
    if has_answered:
        after_an_answer(deployment, site)
    url = site.serve("/hang", hang)
    hanging = [{"url": f"{url}?{n}", "key": n, "bucket": "hanging"} for n in range(40)]
    deployment.push(*hanging, *picture_tasks(site, 500))
    assert outcomes(deployment) == {GOOD: 500}
    assert outcomes(deployment, "hanging") == {(1003, "timeout"): 40}


def test_a_list_of_dead_hosts_ends_without_waiting_and_spares_the_living(deployment, site):
    deployment.crawl()
    port = free_port()
    refusing = [f"http://127.0.0.{n}:{port}/{m}" for n in range(2, 102) for m in range(3)]
    unknown = [f"http://dead{n}.test/" for n in range(200)]
    deployment.push(*refusing, *unknown, *picture_tasks(site, 20))
    assert outcomes(deployment, "default") == {(1003, "connection"): 300, (1003, "dns"): 200}
    assert outcomes(deployment) == {GOOD: 20}


@pytest.mark.parametrize("status", [429, 503])
def test_one_url_that_is_always_refused_holds_back_no_other(deployment, site, status):
    gateway = deployment.serve(RETRY_TIMES=3)
    after_an_answer(deployment, site)
    deployment.push(site.serve("/refused", reply(status=status)))
    while len(deployment.records("default")) < 2:
        assert outcome(gateway.download(site.url())) == GOOD
        assert not deployment.redis.keys("picspider:pause:*")
        assert not deployment.redis.zcard("picspider:picture_download:waiting")
    assert outcomes(deployment, "default") == {GOOD: 1, (1002, "status"): 1}


def test_a_lone_refused_url_is_not_taken_for_its_host(deployment, site):
    deployment.crawl()
    after_an_answer(deployment, site)
    record = deployment.result_of({"url": site.serve("/refused", reply(status=503))})
    assert (outcome(record), record["parames"]["attempts"]) == ((1002, "status"), 3)


def test_a_tenth_of_a_hosts_urls_being_refused_fails_only_those(deployment, site):
    deployment.crawl()
    tasks = picture_tasks(site, 300)
    for task in tasks[5::10]:
        task["url"] = site.serve(f"/refused{task['key']}", reply(status=503))
    deployment.push(*tasks)
    assert outcomes(deployment) == {GOOD: 270, (1002, "status"): 30}


@pytest.mark.long
def test_a_host_that_refuses_most_is_slowed_and_then_sped_up(deployment, site):
    last = [0.0]

    def five_a_second(handler):
        is_due = time.monotonic() > last[0] + 0.2
        last[0] = time.monotonic() if is_due else last[0]
        (reply(JPEG) if is_due else reply(status=429))(handler)

    site.default = five_a_second
    deployment.crawl()
    deployment.push(*picture_tasks(site, 1000))
    wait_for(lambda: [host["state"] for host in waiting_hosts(deployment)] == ["slowed"])
    deployment.wait_for_records(25)
    assert len(site.visits) < 200
    site.default = reply(JPEG)
    assert outcomes(deployment) == {GOOD: 1000}
    assert waiting_hosts(deployment) == []


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "1"}])
@pytest.mark.long
def test_a_run_of_refused_urls_at_the_head_holds_back_no_other(deployment, site, headers):
    deployment.crawl()
    after_an_answer(deployment, site)
    url = site.serve("/refused", reply(status=503, headers=headers))
    refused = [{"url": f"{url}?{n}", "key": n, "bucket": "refused"} for n in range(100)]
    deployment.push(*refused, *picture_tasks(site, 500))
    assert outcomes(deployment) == {GOOD: 500}
    assert outcomes(deployment, "refused") == {(1002, "status"): 100}


@pytest.mark.parametrize("batch", ["b", "another"])
@pytest.mark.long
def test_a_long_run_of_urls_that_hang_is_skipped(deployment, site, batch):
    deployment.crawl(DOWNLOAD_TIMEOUT=2)
    after_an_answer(deployment, site)
    url = site.serve("/hang", hang)
    hanging = [{"url": f"{url}?{n}", "key": n, "bucket": "h", "batch": batch} for n in range(200)]
    deployment.push(*hanging, *picture_tasks(site, 600))
    deployment.wait_for_records(300, "b")
    assert len(site.visits_to("/hang")) < 100


def test_hosts_that_hang_leave_a_good_one_its_share_of_the_slots(deployment, make_site):
    good, *hanging = [make_site(f"127.0.0.{number}") for number in range(1, 10)]
    good.default = reply(JPEG, delay=0.01)
    for site in hanging:
        site.default = hang
        deployment.push(*picture_tasks(site, 40, "hanging"))
    deployment.push(*picture_tasks(good, 200))
    deployment.crawl(CONCURRENT_REQUESTS=40, DOWNLOAD_TIMEOUT=100)
    deployment.wait_for_records(200, "b")


@pytest.mark.parametrize("status", [502, 503])
@pytest.mark.long
def test_a_cache_that_still_answers_does_not_hide_an_outage(deployment, site, status):
    site.serve("/first", JPEG)
    deployment.crawl()
    after_an_answer(deployment, site)
    site.default = reply(status=status)
    deployment.push(*picture_tasks(site, 100))
    wait_for(lambda: any(host["seconds"] >= 5 for host in waiting_hosts(deployment)))
    site.default = reply(JPEG)
    assert outcomes(deployment) == {GOOD: 100}


def test_a_front_page_that_still_answers_does_not_hide_an_apis_outage(deployment, site):
    url = site.serve("/api", "{}")
    deployment.crawl("interface")
    deployment.result_of({"url": url}, "interface")
    site.serve("/api", reply(status=502))
    calls = [{"url": f"{url}?{n}", "bucket": "b"} for n in range(60)]
    deployment.push(*calls, spider="interface")
    wait_for(lambda: any(h["seconds"] >= 5 for h in deployment.queue("interface")["waiting_hosts"]))
    site.serve("/api", "{}")
    assert Counter(map(outcome, deployment.wait_for_records(60, "b"))) == {GOOD: 60}


def test_tasks_wait_for_the_host_that_they_are_redirected_to(deployment, make_site):
    shop, cdn = make_site(), make_site("127.0.0.2")
    moved = shop.serve("/moved", redirect(cdn.url()))
    deployment.crawl()
    deployment.result_of({"url": moved})
    cdn.close()
    tasks = picture_tasks(shop, 200)
    for task in tasks[::2]:
        task["url"] = f"{moved}?{task['key']}"
    deployment.push(*tasks)
    deployment.wait_for_records(100, "b")
    wait_for(lambda: any(host["seconds"] >= 5 for host in waiting_hosts(deployment)))
    assert [host["host"] for host in waiting_hosts(deployment)] == [cdn.host]
    assert len(deployment.records("b")) == 100
    make_site(*cdn.server_address)
    assert outcomes(deployment) == {GOOD: 200}


def test_a_new_host_whose_redirects_all_hang_is_given_up_on(deployment, make_site):
    shop, cdn = make_site(), make_site("127.0.0.2")
    shop.default, cdn.default = redirect(cdn.url()), hang
    deployment.crawl(DOWNLOAD_TIMEOUT=1)
    deployment.push(*picture_tasks(shop, 1000))
    assert outcomes(deployment) == {(1003, "timeout"): 1000}
    assert len(cdn.visits) < 200


@pytest.mark.parametrize("retries", [0, 2])
def test_a_lone_task_waits_out_a_spell_of_refusals(deployment, site, retries):
    deployment.crawl(RETRY_TIMES=retries)
    after_an_answer(deployment, site)
    site.default = reply(status=503, headers={"Retry-After": "1"})
    deployment.push(*picture_tasks(site, 1))
    wait_for(lambda: len(site.visits_to("/0.jpg")) > 4)
    site.default = reply(JPEG)
    assert outcomes(deployment) == {GOOD: 1}


def test_a_site_that_drops_every_head_is_not_taken_for_down(deployment, site):
    site.default = lambda handler: (hang_up if handler.command == "HEAD" else reply(JPEG))(handler)
    deployment.crawl()
    after_an_answer(deployment, site)
    record = deployment.result_of({"url": site.serve("/bad", reply(status=502))})
    assert (outcome(record), record["parames"]["attempts"]) == ((1002, "status"), 3)


def test_one_server_of_many_names_is_not_taken_for_the_uplink(deployment, site):
    resolver = Nameserver()
    resolver.names = {f"host{number}.test": ["127.0.0.1"] for number in range(5)}
    urls = [f"http://{name}:{site.port}/" for name in resolver.names]
    worker = deployment.crawl(PICSPIDER_NAMESERVERS=resolver.address)
    deployment.push(*urls), deployment.wait_until_drained()
    site.close()
    deployment.push(*(f"{url}{number}" for url in urls for number in range(5)))
    wait_for(lambda: len(waiting_hosts(deployment)) == 5)
    assert "uplink" not in worker.log
    resolver.close()


def test_a_caller_is_tried_at_once_while_the_backlog_waits(deployment, site):
    gateway = deployment.serve()
    after_an_answer(deployment, site)
    site.default = reply(status=502)
    deployment.push(*picture_tasks(site, 100))
    wait_for(lambda: waiting_hosts(deployment))
    record = gateway.download(site.url("/broken"))
    assert (outcome(record), len(site.visits_to("/broken"))) == ((1002, "status"), 3)
    assert outcome(gateway.download(site.serve("/whole", JPEG))) == GOOD


def test_a_caller_is_told_at_once_of_a_retry_after_that_covers_it(deployment, site):
    site.default = reply(status=429, headers={"Retry-After": "50"})
    gateway = deployment.serve()
    assert gateway.download(site.url("/one"))["parames"]["attempts"] == 1
    # One URL's word does not cover another.
    assert outcome(gateway.download(site.serve("/other", JPEG))) == GOOD

    deployment.push(*picture_tasks(site, 20))
    wait_for(lambda: waiting_hosts(deployment))
    record = gateway.download(site.url("/covered"))
    assert (outcome(record), record["http_code"]) == ((1002, "status"), 429)
    assert "Retry-After" in record["error"]["detail"]
    assert site.visits_to("/covered") == []


@pytest.mark.parametrize("lookahead", [0, 1000])
def test_no_backlog_hides_another_hosts_task(deployment, make_site, lookahead):
    limited, other = make_site("127.0.0.2"), make_site("127.0.0.3")
    deployment.push(*picture_tasks(limited, 120_000, "limited"), other.url())
    deployment.crawl(PICSPIDER_HOST_RATES="127.0.0.2=1", PICSPIDER_LOOKAHEAD=lookahead)
    assert outcome(deployment.wait_for_records(1, "default")[0]) == GOOD


@pytest.mark.long
def test_no_run_of_rows_hides_another_hosts_row_from_download(deployment, make_site):
    limited, other = make_site("127.0.0.2"), make_site("127.0.0.3")
    urls = [limited.url(f"/{number}") for number in range(60_000)] + [other.url()]
    (deployment.folder / "list.txt").write_text("\n".join(urls))
    deployment.start("download", "list.txt", "--workers", 1, PICSPIDER_HOST_RATES="127.0.0.2=1")
    wait_for(lambda: other.visits)


def test_download_says_what_it_waits_for_and_keeps_to_its_patience(deployment, site):
    site.default = in_turn(*itertools.repeat(reply(JPEG), 20), hang_up)
    (deployment.folder / "list.txt").write_text("\n".join(site.url(f"/{n}") for n in range(200)))
    result = deployment.run("download", "list.txt", "--workers", 1, "--patience", 8)
    assert f"waiting for {site.host}: no answer (connection) for" in result.stderr
    assert "20 stored and 180 failed" in result.stdout


def test_every_retry_leaves_a_stat_and_a_debug_line(deployment, site):
    deployment.push(site.serve("/a", in_turn(reply(status=500), reply(status=502), reply(JPEG))))
    arguments = ("picture_download", "-s", "STATS_DUMP=1")
    worker = deployment.crawl(*arguments, LOG_LEVEL="DEBUG", MAX_IDLE_TIME_BEFORE_CLOSE=1)
    assert worker.popen.wait(40) == 0
    assert worker.log.count("Retrying task") == 2
    for stat in ("count': 2", "reason_count/status_500': 1", "reason_count/status_502': 1"):
        assert f"'retry/{stat}" in worker.log
