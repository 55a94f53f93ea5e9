"""`scrapy crawl`: intake, shutdown, and the ways to extend it."""

import json
import signal
import subprocess
import threading

import pytest

from tests.support.extensions import WITH_USERS_PIPELINE
from tests.support.pictures import JPEG
from tests.support.processes import BIN, ROOT, free_port, outcome, picture_tasks, wait_for
from tests.support.site import hang, reply, when


def test_malformed_messages_get_records_and_stop_nothing(deployment, site):
    deployment.crawl()
    huge = json.dumps({"url": site.url(), "key": "k", "bucket": "b", "meta": {"a": "a" * 2**21}})
    bad = [b"", b"\xff\x00", b"{", b"[]", b"[" * 5000, huge, {"url": site.url(), "key": 1}]
    odd_shapes = [{"url": {}, "queueItem": 5}, {"queueItem": {"url": 1}}]
    named = [{"url": site.url(), "bucket": "b", "meta": {"row": 7}}, "ftp://example.org/a"]
    deployment.push(*bad, *odd_shapes, *named, site.url())
    deployment.wait_until_drained()

    assert [record["task_result"] for record in deployment.records("_invalid")] == [1005] * 9
    (keyless,) = deployment.records("b")
    assert (keyless["message"], keyless["meta"]) == ("parame error", {"row": 7})
    assert "`key`" in keyless["error"]["detail"]
    messages = {record["message"] for record in deployment.records("default")}
    assert messages == {"url unidentified", "successful"}


@pytest.mark.parametrize("kind", ["SET", "ZSET"])
def test_the_start_key_may_be_a_set_or_a_sorted_set(deployment, site, kind):
    deployment.crawl(**{f"REDIS_START_URLS_AS_{kind}": "true", "CONCURRENT_REQUESTS_PER_DOMAIN": 1})
    urls = {site.url("/low"): 1, site.url("/high"): 9}
    if kind == "SET":
        deployment.redis.sadd("picture_download:start_urls", *urls)
    else:
        deployment.redis.zadd("picture_download:start_urls", urls)
    assert {outcome(record) for record in deployment.wait_for_records(2)} == {(1000, None)}
    assert kind == "SET" or site.visits[0].target == "/high"


def test_it_holds_a_bounded_number_and_refills_past_a_slow_one(deployment, make_site):
    released, slow, stuck = threading.Event(), make_site(), make_site()
    slow.default, stuck.default = when(released, reply(JPEG)), hang
    deployment.push(stuck.url(), *picture_tasks(slow, 200))
    deployment.crawl(CONCURRENT_REQUESTS=8, PICSPIDER_LOOKAHEAD=50)
    wait_for(lambda: len(slow.visits) == 6)
    (held,) = deployment.redis.keys("picspider:picture_download:held:*")
    assert deployment.redis.scard(held) == 7  # the eighth slot is the fast lane's
    assert deployment.redis.llen("picture_download:start_urls") == 151
    released.set()
    assert len(deployment.wait_for_records(200)) == 200
    assert deployment.records("default") == []


def test_the_host_limit_holds_however_the_host_is_spelt(deployment, site):
    site.default = hang
    deployment.crawl(CONCURRENT_REQUESTS_PER_DOMAIN=3)
    hosts = ["127.0.0.1", "127.1", "0x7f.0.0.1", "me@127.0.0.1"]
    deployment.push(*(f"http://{host}:{site.port}/{n}" for n in range(3) for host in hosts))
    (ready,) = wait_for(lambda: deployment.redis.keys(f"*:ready:{site.host}"))
    wait_for(lambda: deployment.redis.llen(ready) == 9 and len(site.visits) >= 3)
    assert len(site.visits) == 3
    assert deployment.redis.keys("*:ready:*") == [ready]


def test_a_dead_workers_tasks_go_to_another(deployment, site):
    site.default = hang
    deployment.settings["PICSPIDER_LEASE_SECONDS"] = 1
    first = deployment.crawl()
    deployment.push(*picture_tasks(site, 10))
    wait_for(lambda: len(site.visits) == 10)
    first.kill()
    site.default = reply(JPEG)
    deployment.crawl()
    deployment.wait_until_drained()
    assert [outcome(record) for record in deployment.records()] == [(1000, None)] * 10


def test_a_live_worker_keeps_a_task_for_longer_than_its_lease(deployment, site):
    deployment.settings["PICSPIDER_LEASE_SECONDS"] = 2
    deployment.crawl(), deployment.crawl()
    record = deployment.result_of({"url": site.serve("/slow", reply(JPEG, delay=5))})
    assert (outcome(record), len(site.visits)) == ((1000, None), 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_finishes_what_it_can_and_hands_back_the_rest(deployment, site, number):
    released = threading.Event()
    worker = deployment.crawl(RETRY_TIMES=0)
    deployment.push(site.serve("/soon", when(released, reply(JPEG))), site.serve("/never", hang))
    wait_for(lambda: len(site.visits) == 2)
    threading.Timer(1, released.set).start()
    assert worker.stop(number) == 0
    assert [record["parames"]["url"] for record in deployment.records()] == [site.url("/soon")]
    assert deployment.redis.keys("picspider:picture_download:held:*") == []
    assert "ERROR" not in worker.log

    site.serve("/never", JPEG)
    deployment.crawl(RETRY_TIMES=0)
    records = deployment.wait_for_records(2)
    assert [(outcome(r), r["parames"]["attempts"]) for r in records] == [((1000, None), 1)] * 2


def test_it_closes_when_idle_and_feeds_get_the_records(deployment, site):
    feed = deployment.folder / "items.jsonl"
    deployment.push(*picture_tasks(site, 50), "junk")
    worker = deployment.crawl("picture_download", "-o", feed, MAX_IDLE_TIME_BEFORE_CLOSE=1)
    assert worker.popen.wait(30) == 0

    def by_id(records):
        return {record["task_id"]: record for record in records}

    assert len(deployment.records()) == 51
    assert by_id(map(json.loads, feed.read_text().splitlines())) == by_id(deployment.records())
    assert "51 tasks, 1 failed (1 not_json)" in worker.log
    assert len(worker.log.partition("Dumping Scrapy stats")[0].splitlines()) < 10


def test_start_up_is_not_idle_time(deployment, site):
    deployment.push(site.url())
    deployment.server.kill()
    worker = deployment.crawl(wait=False, MAX_IDLE_TIME_BEFORE_CLOSE=1)
    worker.wait_for_log("is not usable")
    threading.Event().wait(1.5)
    deployment.server.start()
    assert worker.popen.wait(30) == 0
    assert [outcome(record) for record in deployment.records()] == [(1000, None)]


def test_with_no_redis_it_says_how_to_start_one_and_keeps_trying(deployment, site):
    deployment.server.kill()
    worker = deployment.crawl(wait=False)
    worker.wait_for_log("redis-server --appendonly yes")
    deployment.server.start()
    assert outcome(deployment.result_of({"url": site.url()})) == (1000, None)


@pytest.mark.long
def test_list_shell_and_fetch_need_no_redis(deployment, site):
    def scrapy(*arguments):
        environment = deployment.environment(REDIS_URL=f"redis://127.0.0.1:{free_port()}")
        command = [BIN / "scrapy", *arguments]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=True)

    url = site.serve("/", reply("<title>hi</title>", headers={"Content-Type": "text/html"}))
    listed = scrapy("list")
    assert (listed.stdout.split(), listed.stderr) == (
        [b"html", b"interface", b"picture_download"],
        b"",
    )
    assert scrapy("fetch", url).stdout == b"<title>hi</title>\n"
    assert scrapy("shell", url, "-c", "response.css('title::text').get()").stdout == b"hi\n"


def test_a_users_pipeline_sees_the_bytes_and_cannot_lose_a_task(deployment, site):
    deployment.crawl("picture_download", *WITH_USERS_PIPELINE)
    keys = ["keep", "drop", "raise", "forget", "odd"]
    deployment.push(*({"url": site.url(), "key": key, "bucket": "b"} for key in keys))
    records = {record["data"]["key"]: record for record in deployment.wait_for_records(5)}
    assert {key: outcome(record) for key, record in records.items()} == {
        "keep": (1000, None),
        "drop": (1006, "dropped"),
        "raise": (2001, "pipeline"),
        "forget": (2001, "pipeline"),
        "odd": (2001, "pipeline"),
    }
    assert records["keep"]["data"]["seen"] == len(JPEG)
    assert "not wanted" in records["drop"]["error"]["detail"]
    assert deployment.files("save/b/drop") == []


def test_redis_key_and_make_request_from_data_are_extension_points(deployment, site):
    deployment.crawl("own_messages", "-s", "SPIDER_MODULES=tests.support.extensions")
    deployment.redis.rpush("elsewhere", site.url()[::-1], "skip")
    assert sorted(record["task_result"] for record in deployment.wait_for_records(2)) == [
        1000,
        1005,
    ]
