"""Naming a job, watching it and steering it."""

import json
import threading
import uuid
from collections import Counter

import pytest

from tests.support.pictures import JPEG
from tests.support.processes import counts_of, outcome, picture_tasks, wait_for
from tests.support.site import hang, reply, when


@pytest.fixture
def name():
    return uuid.uuid4().hex


def test_a_batch_spans_spiders_and_buckets_and_is_done_once_closed(gateway, shared, site, name):
    gone = site.serve("/gone", reply(status=404))
    gateway.submit([*picture_tasks(site, 3, "one", batch=name), {"key": "no url", "batch": name}])
    shared.push({"url": gone, "key": "k", "bucket": "two", "batch": name})
    shared.push({"url": site.serve("/api", "{}"), "batch": name}, spider="interface")
    wait_for(lambda: counts_of(gateway.batch(name)) == (5, 0, 4, 1, 0))
    assert gateway.batch(name)["state"] == "open"
    assert gateway.batch(name, "close") == {
        "name": name,
        "state": "done",
        "priority": 0,
        "total": 5,
        "pending": 0,
        "succeeded": 4,
        "failed": 1,
        "cancelled": 0,
    }
    records = gateway.lines(f"/batches/{name}/records")
    assert Counter(one["bucket"] for one in records) == {"one": 3, "two": 1, "interface": 1}
    assert {one["batch"] for one in records} == {name}
    (failure,) = gateway.lines(f"/batches/{name}/records?failed=1")
    assert failure["parames"]["url"] == gone

    gateway.download(site.url(), batch=name)
    assert (gateway.batch(name)["state"], gateway.batch(name)["total"]) == ("open", 6)


@pytest.mark.parametrize("text", ["a/b/close", "春 100%", "..", "?#&\n", "x" * 900])
def test_a_name_is_any_text(gateway, shared, site, name, text):
    shared.push(*picture_tasks(site, 2, batch=name + text))
    assert gateway.wait_until_done(name + text)["name"] == name + text
    listed = json.loads(shared.run("batch", "show", name + text, "--json").stdout)
    assert counts_of(listed) == (2, 0, 2, 0, 0)


def test_the_default_is_the_bucket(gateway, site, name):
    assert "batch" not in gateway.download(site.url(), bucket=name)
    assert gateway.batch(name)["succeeded"] == len(gateway.lines(f"/batches/{name}/records")) == 1


def test_an_odd_message_is_counted_where_it_belongs(deployment, site):
    gateway = deployment.serve()
    big = 2**70
    deployment.push(
        *picture_tasks(site, 2, bucket=big), b'{"bucket": "caf\xe9", "url": "x"}', "junk"
    )
    deployment.push(b"\xef\xbb\xbf" + json.dumps(picture_tasks(site, 1, batch=12.0)[0]).encode())
    deployment.wait_until_drained()
    found = {one["name"]: counts_of(one) for one in gateway.get("/batches").json["batches"]}
    assert found == {str(big): (2, 0, 2, 0, 0), "default": (2, 0, 0, 2, 0), "12": (1, 0, 1, 0, 0)}
    assert len(gateway.lines("/batches/default/records")) == 2


def test_bad_requests_say_why(gateway, name):
    assert gateway.get(f"/batches/{name}").status == 404
    for action in ("close", "pause", "resume", "cancel", "retry"):
        assert gateway.post(f"/batches/{name}/{action}", b"").status == 404
    assert gateway.get(f"/batches/{name}/records").status == 404
    for body, cause in [
        ({"priority": "high"}, "`priority`"),
        ({"priority": 1.5}, "`priority`"),
        ({"callback": "ftp://a.test/"}, "http or https"),
        ({"prio": 1}, "`prio` is not a field"),
        ("{", "JSON"),
    ]:
        answer = gateway.put(f"/batches/{name}", body)
        assert (answer.status, cause in answer.json["error"]["detail"]) == (400, True)
    assert gateway.get(f"/batches/{name}").status == 404
    assert gateway.put(f"/batches/{'x' * 1001}", {}).status == 400
    assert gateway.post("/queues/nobody", [{}]).status == 404


def test_the_list_is_paged_newest_first(deployment):
    gateway = deployment.serve(workers=0)
    for number in range(7):
        assert gateway.put(f"/batches/{number}", {"priority": -number}).json["priority"] == -number
    names, path = [], "/batches?limit=3"
    while path:
        page = gateway.get(path.removeprefix(gateway.url)).json
        names, path = names + [one["name"] for one in page["batches"]], page["next"]
    assert names == list("6543210")
    assert len(deployment.run("batch", "list").stdout.splitlines()) == 8


@pytest.mark.parametrize("kind", ["list", "set", "zset"])
def test_close_and_cancel_take_in_the_start_key_and_no_later_task(deployment, site, kind):
    deployment.settings |= {f"REDIS_START_URLS_AS_{kind.upper()}": 1}
    add = {
        "list": deployment.redis.rpush,
        "set": deployment.redis.sadd,
        "zset": lambda key, *messages: deployment.redis.zadd(key, dict.fromkeys(messages, 0)),
    }[kind]

    def push(count, bucket, batch):
        tasks = picture_tasks(site, count, bucket, batch=batch)
        add("picture_download:start_urls", *map(json.dumps, tasks))

    gateway = deployment.serve(workers=0)
    push(450, "early", "mistake")
    push(3, "kept", "good")
    assert gateway.post("/batches/nobody/close", b"").status == 404
    push(50, "early too", "mistake")
    assert counts_of(gateway.batch("mistake", "cancel")) == (500, 500, 0, 0, 0)
    push(2, "late", "mistake")
    assert gateway.batch("good", "close")["state"] == "closed"

    deployment.crawl()
    deployment.wait_until_drained()
    assert (gateway.batch("good")["state"], gateway.batch("mistake")["state"]) == ("done", "open")
    assert counts_of(gateway.batch("mistake")) == (502, 0, 2, 0, 500)
    records = gateway.lines("/batches/mistake/records")
    assert Counter(map(outcome, records)) == {(1003, "cancelled"): 500, (1000, None): 2}
    assert len(site.visits) == 5
    assert counts_of(gateway.batch("mistake", "retry")) == (502, 0, 2, 0, 500)


def test_pause_and_cancel_stop_their_own_batch_alone(deployment, site, make_site):
    released, other = threading.Event(), make_site()
    site.default = when(released, reply(JPEG))
    gateway = deployment.serve(CONCURRENT_REQUESTS_PER_DOMAIN=4)
    gateway.submit(picture_tasks(site, 40, "big"))
    wait_for(lambda: len(site.visits) == 4)
    assert gateway.batch("big", "pause")["state"] == "paused"
    released.set()
    gateway.submit(picture_tasks(site, 5, "beside") + picture_tasks(other, 1, "big"))
    assert gateway.wait_until_done("beside")["succeeded"] == 5
    assert outcome(gateway.download(site.url(), bucket="big")) == (1000, None)
    wait_for(lambda: counts_of(gateway.batch("big")) == (42, 37, 5, 0, 0))

    released.clear()
    assert gateway.batch("big", "resume")["state"] == "open"
    wait_for(lambda: len(site.visits) + len(other.visits) == 10 + 5)
    gateway.batch("big", "cancel")
    wait_for(lambda: gateway.batch("big")["cancelled"] == 32)
    assert gateway.batch("big")["state"] == "closed"
    released.set()
    assert counts_of(gateway.wait_until_done("big")) == (42, 0, 10, 0, 32)
    assert len(site.visits) == 14


def test_cancelling_ends_tasks_whose_site_is_paused_or_that_wait_for_a_retry(gateway, site, name):
    site.serve("/0.jpg", reply(status=500, headers={"Retry-After": "2"}))
    gateway.submit(picture_tasks(site, 1, name))
    wait_for(lambda: site.visits)
    gateway.put(f"/sites/{site.host}", {"paused": True})
    gateway.submit(picture_tasks(site, 5, name))
    gateway.batch(name, "pause")
    gateway.batch(name, "cancel")
    assert counts_of(gateway.wait_until_done(name)) == (6, 0, 0, 0, 6)
    assert len(site.visits) == 1
    gateway.get(f"/sites/{site.host}", method="DELETE")


def order_of_batches(site):
    return "".join(visit.target.partition("?")[2] for visit in site.visits)


def tagged(site, tag, count):
    return [{"url": site.url(f"/{n}?{tag}"), "key": n, "bucket": tag} for n in range(count)]


@pytest.mark.parametrize("limit", [{"CONCURRENT_REQUESTS_PER_DOMAIN": 1}, {"DOWNLOAD_DELAY": 0.02}])
def test_higher_goes_first_and_equals_share(deployment, site, limit):
    gateway = deployment.serve(workers=0)
    for tag in "labcu":
        gateway.submit(tagged(site, tag, 20))
    gateway.put("/batches/u", {"priority": 10**9})
    assert deployment.run("batch", "set", "l", "--priority", "-1").returncode == 0
    deployment.crawl(**limit)
    deployment.wait_until_drained()
    order = order_of_batches(site)
    assert order[:22].count("u") == 20
    assert order[-22:].count("l") == 20
    assert all(7 <= order[20:50].count(tag) <= 13 for tag in "abc")


def test_a_small_batch_does_not_wait_for_a_big_one_to_be_sorted(deployment, site):
    site.default = reply(JPEG, delay=0.01)
    deployment.push(*tagged(site, "b", 30_000), *tagged(site, "s", 10))
    deployment.crawl(PICSPIDER_LOOKAHEAD=1000, CONCURRENT_REQUESTS=16)
    deployment.wait_for_records(10, "s")
    assert order_of_batches(site).rindex("s") < 100


@pytest.mark.long
def test_no_number_of_batches_that_must_wait_hides_one_that_need_not(deployment, site, make_site):
    site.default, good = hang, make_site()
    gateway = deployment.serve(DOWNLOAD_TIMEOUT=300)
    for priority in range(1, 100):
        gateway.put(f"/batches/{priority}", {"priority": priority})
    gateway.submit([{"url": site.url(f"/{n}"), "key": "k", "bucket": n} for n in range(1000)])
    gateway.submit(picture_tasks(good, 100, "zz"))
    assert gateway.wait_until_done("zz")["succeeded"] == 100
    site.close()
    make_site(port=site.port)
    deployment.wait_until_drained(seconds=60)
    assert deployment.counts() == {(1000, None): 1100}


def test_every_failure_is_retried_though_redis_keeps_few(deployment, site):
    def guarded(handler):
        handler.answer(JPEG, 200 if is_open and handler.headers["X-Key"] == "hush" else 403)

    is_open, site.default = False, guarded
    gateway = deployment.serve(workers=2, PICSPIDER_FAILURES_KEPT=5, PICSPIDER_BATCHES_KEPT=2)
    tasks = picture_tasks(site, 150, batch="job", header={"X-Key": "hush"})
    deployment.push(*tasks, {"batch": "job"}, *picture_tasks(site, 20, "other"))
    assert counts_of(gateway.wait_until_done("job")) == (151, 0, 0, 151, 0)
    wait_for(lambda: deployment.redis.xlen("picspider:picture_download:failed") <= 5)

    gateway.batch("job", "retry")
    assert counts_of(gateway.wait_until_done("job")) == (151, 0, 0, 151, 0)
    assert len(site.visits) == 320
    is_open = True
    wait_for(lambda: deployment.redis.xlen("picspider:picture_download:failed") <= 5)
    assert deployment.run("batch", "retry", "job").returncode == 0
    assert counts_of(gateway.wait_until_done("job")) == (151, 0, 150, 1, 0)
    printed = deployment.run("batch", "records", "job").stdout.splitlines()
    assert Counter(outcome(json.loads(line)) for line in printed) == {
        (1000, None): 150,
        (1005, "bad_field"): 1,
    }
    assert counts_of(gateway.batch("other")) == (20, 0, 0, 20, 0)

    for newer in "xy":
        gateway.put(f"/batches/{newer}", {})
    wait_for(lambda: not deployment.files("results/.failures"))
    assert gateway.get("/batches/job").status == 404
    assert len(gateway.lines("/batches/job/records")) == 151


def test_a_batch_with_work_left_is_never_forgotten(deployment, site):
    gateway = deployment.serve(workers=0, PICSPIDER_BATCHES_KEPT=1)
    gateway.submit(picture_tasks(site, 1, "busy"))
    for number in range(5):
        gateway.put(f"/batches/{number}", {})
    assert [one["name"] for one in gateway.get("/batches").json["batches"]] == ["4", "busy"]


def test_the_retry_command_moves_a_batchs_counts_too(gateway, shared, site, name):
    site.default = reply(status=404)
    gateway.submit(picture_tasks(site, 3, name))
    assert gateway.wait_until_done(name)["failed"] == 3
    site.default = reply(JPEG)
    shared.run("retry", "--bucket", name)
    assert counts_of(gateway.wait_until_done(name)) == (3, 0, 3, 0, 0)


def test_push_waits_and_exits_as_download_does(gateway, shared, site, name, tmp_path):
    listed = tmp_path / "list.csv"
    listed.write_text(f"url,batch\n{site.url('/1.jpg')},mine\n{site.url('/2.jpg')},mine\n")
    done = shared.run("push", listed, "--batch", name, "--priority", 3, "--wait")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        0,
        "2 succeeded and 0 failed, of 2 tasks.",
    )
    assert (gateway.batch(name)["state"], gateway.batch(name)["priority"]) == ("done", 3)
    assert gateway.lines(f"/batches/{name}/records")[0]["meta"] == {"batch": "mine"}

    listed.write_text(site.serve("/gone", reply(status=404)))
    failed = shared.run("push", listed, "--batch", name, "--wait")
    assert (failed.returncode, f"batch retry {name}" in failed.stdout) == (1, True)
    assert "--callback: must be" in shared.run("push", listed, "--callback", "x").stderr
    assert shared.run("batch", "show", "no such batch").returncode == 2


def test_push_waits_behind_no_other_batch_and_stops_when_cancelled(deployment, site):
    gateway = deployment.serve(workers=0)
    gateway.submit(picture_tasks(site, 50, "big"))
    (deployment.folder / "list.txt").write_text("\n".join(site.url(f"/{n}") for n in range(30)))
    pusher = deployment.start("push", "list.txt", "--batch", "small", "--max-backlog", 10)
    pusher.wait_for_log("feeding it as it drains")
    assert gateway.batch("small", "cancel")["total"] == 10
    assert pusher.popen.wait(20) == 2
    assert "has been cancelled" in pusher.log
    assert (gateway.batch("small")["state"], gateway.batch("small")["total"]) == ("closed", 10)
