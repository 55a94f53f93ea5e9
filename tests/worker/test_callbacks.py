"""Hearing that a task or a batch is done."""

import base64
import json
import uuid

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.processes import FORBIDDEN, counts_of, outcome, picture_tasks, wait_for
from tests.support.site import hang, in_turn, redirect, reply

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, or so").decode()


@pytest.fixture
def hook(make_site):
    hook = make_site("127.0.0.2")
    hook.default = reply(status=204)
    return hook


def bodies(hook, count):
    wait_for(lambda: len(hook.visits) >= count, what=f"{count} callbacks")
    return [json.loads(visit.body) for visit in hook.visits]


def test_records_and_batches_are_sent_signed_each_time(deployment, site, hook):
    gateway = deployment.serve(PICSPIDER_CALLBACK_SECRET=SECRET)
    site.default = reply(status=404)
    gateway.put("/batches/job", {"callback": hook.url("/batch")})
    deployment.push(*picture_tasks(site, 1, "春", batch="job", callback=hook.url("/task")))
    assert bodies(hook, 1) == deployment.records()
    done = gateway.wait_until_done("job")
    assert bodies(hook, 2)[1] == done
    gateway.batch("job", "close")
    gateway.batch("job", "retry")
    bodies(hook, 4)
    wait_for(lambda: not deployment.redis.keys("picspider:callbacks*"))
    assert sorted(visit.target for visit in hook.visits) == ["/batch", "/batch", "/task", "/task"]
    assert len({visit.headers["webhook-id"] for visit in hook.visits}) == 4
    for visit in hook.visits:
        assert Webhook(SECRET).verify(visit.body, dict(visit.headers)) == json.loads(visit.body)
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(visit.body + b" ", dict(visit.headers))


def test_an_empty_batch_is_reported_with_no_worker_running(deployment, hook):
    gateway = deployment.serve(workers=0)
    gateway.put("/batches/empty", {"callback": hook.url().replace("//", "//me:hush@")})
    gateway.batch("empty", "close")
    assert counts_of(bodies(hook, 1)[0]) == (0, 0, 0, 0, 0)
    assert hook.visits[0].headers["Authorization"] == "Basic bWU6aHVzaA=="
    assert "webhook-signature" not in hook.visits[0].headers


def test_one_that_fails_is_sent_again_and_no_redirect_is_followed(gateway, site, hook):
    url = hook.serve("/hook/hush", in_turn(redirect("/elsewhere", 307), reply(status=200)))
    record = gateway.download(site.url(), callback=url)
    assert bodies(hook, 2) == [record, record]
    assert [visit.target for visit in hook.visits] == ["/hook/hush"] * 2
    assert len({visit.headers["webhook-id"] for visit in hook.visits}) == 1
    assert "It answered 307" in gateway.log
    assert "/hook/hush" not in gateway.log + json.dumps(record)


def test_one_survives_the_death_of_its_sender_and_of_redis(deployment, site, hook):
    hook.default = in_turn(hang, reply())
    worker = deployment.crawl()
    deployment.push(*picture_tasks(site, 1, callback=hook.url()))
    bodies(hook, 1)
    worker.kill()
    deployment.server.kill()
    deployment.server.start()
    deployment.crawl()
    assert bodies(hook, 2) == deployment.records() * 2


def test_a_dead_address_holds_up_no_download_and_no_other_callback(
    deployment, site, hook, make_site
):
    dead, refused = make_site("127.0.0.3"), make_site(FORBIDDEN)
    dead.default = hang
    worker = deployment.crawl()
    deployment.push(*picture_tasks(site, 300, "dead", callback=dead.url()))
    deployment.push(*picture_tasks(site, 1, "refused", callback=refused.url()))
    deployment.wait_until_drained()
    deployment.push(*picture_tasks(site, 20, callback=hook.url()))
    assert len(bodies(hook, 20)) == 20
    assert len(dead.visits) <= 48
    worker.wait_for_log("is not a public address")
    assert (refused.connections, deployment.counts()) == (0, {(1000, None): 321})


def test_only_one_that_has_failed_for_a_day_is_given_up_on(deployment, site, hook, make_site):
    gateway, dead = deployment.serve(workers=0), make_site("127.0.0.3")
    dead.default = hook.default = reply(status=500)
    for name, address in {"old": dead, "young": dead, "late": hook}.items():
        gateway.put(f"/batches/{name}", {"callback": address.url(f"/{name}")})
    gateway.stop()
    for name in ("old", "young", "late"):
        deployment.run("batch", "close", name)
    for field, text in deployment.redis.hgetall("picspider:callbacks").items():
        if not (callback := json.loads(text))["url"].endswith("young"):
            callback["queued"] -= 25 * 3600 * 1000
            deployment.redis.hset("picspider:callbacks", field, json.dumps(callback))
    hook.default = in_turn(reply(status=500), reply())
    deployment.crawl().wait_for_log("Gave up on 1 callbacks")
    bodies(hook, 2)
    wait_for(lambda: deployment.redis.hlen("picspider:callbacks") == 1)
    assert b"young" in deployment.redis.hvals("picspider:callbacks")[0]


def test_a_worker_that_stops_when_idle_sends_its_callbacks_first(deployment, site, hook):
    hook.default = reply(delay=3)
    deployment.push(*picture_tasks(site, 20, callback=hook.url()))
    assert deployment.crawl(MAX_IDLE_TIME_BEFORE_CLOSE=1).popen.wait(40) == 0
    assert (len(hook.visits), deployment.redis.hlen("picspider:callbacks")) == (20, 0)


def test_reply_to_gets_every_record_even_of_a_bad_task(gateway, shared, site):
    name, taken = uuid.uuid4().hex, uuid.uuid4().hex
    shared.redis.set(f"picspider:results:{taken}", "no list")
    assert outcome(gateway.download(site.url(), reply_to=taken)) == (1000, None)
    shared.push(*picture_tasks(site, 2, name, reply_to=name), {"bucket": name, "reply_to": name})
    shared.push(
        {"url": site.serve("/api", "{}"), "reply_to": name, "bucket": name}, spider="interface"
    )
    key = f"picspider:results:{name}"
    wait_for(lambda: shared.redis.llen(key) == 4)
    pushed = {one["task_id"]: one for one in map(json.loads, shared.redis.lrange(key, 0, -1))}
    assert pushed == {one["task_id"]: one for one in shared.records(name)}
    assert shared.redis.ttl(key) > 6 * 86_400
