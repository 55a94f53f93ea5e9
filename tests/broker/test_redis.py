"""The kinds of Redis that people have: failing over, restricted, old, or plain wrong."""

import asyncio
import signal

import pytest
from redis.asyncio import Redis

from picspider.broker.bloom import SharedBloom
from picspider.config.sentinel_url import SentinelUrl
from tests.support.pictures import JPEG
from tests.support.processes import ROOT, RedisServer, free_port, outcome, picture_tasks, wait_for
from tests.support.proxies import PortForward
from tests.support.sentinel import SERVICE, SentinelGroup
from tests.support.site import reply

GOOD = (1000, None)


@pytest.fixture
def group(deployment):
    group = SentinelGroup(deployment.folder)
    deployment.settings["REDIS_URL"] = group.url
    yield group
    group.close()


@pytest.fixture
def make_redis(tmp_path):
    servers = []

    def make(*options, **choices):
        servers.append(RedisServer(tmp_path, *options, **choices))
        return servers[-1]

    yield make
    for server in servers:
        server.kill()


@pytest.mark.parametrize("how", ["killed", "frozen", "demoted"])
@pytest.mark.long
def test_a_sentinel_failover_loses_and_doubles_no_accepted_task(deployment, group, site, how):
    site.default = reply(JPEG, delay=0.1)
    gateway = deployment.serve()
    group.sentinels[0].kill()  # The others must do.
    old, accepted = group.primary, []

    def submit(count):
        for task in picture_tasks(site, len(accepted) + count)[len(accepted) :]:
            answer = gateway.post("/picture_download", task)
            assert answer.status in (202, 503)
            if answer.status == 202:
                accepted.append(answer.json["task_id"])

    submit(100)
    if how == "demoted":
        group.admin.sentinel_failover(SERVICE)
    else:
        old.process.popen.send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)
    wait_for(lambda: submit(1) or group.primary is not old)
    wait_for(lambda: submit(1) or gateway.get("/healthz").status == 200)
    submit(20)

    deployment.redis = group.primary.client
    deployment.wait_until_drained(seconds=60)
    records = {record["task_id"]: outcome(record) for record in deployment.records()}
    assert {task_id: records.get(task_id) for task_id in accepted} == dict.fromkeys(accepted, GOOD)
    assert len(records) == len(deployment.records())
    assert outcome(gateway.download(site.url())) == GOOD
    assert "redis-server" not in gateway.log


def test_a_replica_that_has_lost_its_link_stops_nothing_and_repeats_no_call(
    deployment, group, site
):
    gateway = deployment.serve(spiders="interface")
    primary, replica = group.servers
    replica.client.config_set("masterauth", "wrong")
    primary.client.client_kill_filter(_type="replica")
    assert gateway.act("interface", url=site.url(), method="POST")["statusCode"] == 200
    assert len(site.visits) == 1


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis+sentinel://a,b:1/main", ([("a", 26379), ("b", 1)], "main", {"db": 0}, {})),
        (
            "redis+sentinel://me:p%40@[::1]:2/main/3?sentinel_password=q",
            (
                [("::1", 2)],
                "main",
                {"db": 3, "username": "me", "password": "p@"},
                {"password": "q"},
            ),
        ),
    ],
)
def test_reading_a_sentinel_url(url, expected):
    assert SentinelUrl.parse(url) == expected


def test_workers_reconnect_when_their_address_leads_to_a_new_primary(deployment, site, make_redis):
    old, new = deployment.server, make_redis()
    address = PortForward(old.port)
    worker = deployment.crawl(REDIS_URL=f"redis://127.0.0.1:{address.port}")
    address.backend_port = new.port
    old.client.replicaof("127.0.0.1", new.port)
    deployment.redis = new.client
    assert outcome(deployment.result_of({"url": site.url()})) == GOOD
    assert "redis-server" not in worker.log
    address.listener.close()


def test_without_sentinel_too_a_task_is_accepted_only_once_a_replica_has_it(
    deployment, site, make_redis
):
    deployment.redis.config_set("repl-diskless-sync-delay", 0)
    replica = make_redis("--replicaof", "127.0.0.1", deployment.server.port)
    wait_for(lambda: deployment.redis.set("probe", 1) and deployment.redis.wait(1, 100))
    gateway = deployment.serve(workers=0)
    task = picture_tasks(site, 1)[0]
    task_id = gateway.submit(task)["task_id"]
    assert replica.client.hexists("picspider:picture_download:states", task_id)

    replica.process.popen.send_signal(signal.SIGSTOP)
    assert gateway.post("/picture_download", task).status == 503
    # A server that forbids waiting still takes tasks, and so does one whose replica is gone.
    deployment.redis.execute_command("ACL", "SETUSER", "default", "-wait")
    gateway.submit(task)
    deployment.redis.execute_command("ACL", "SETUSER", "default", "+wait")
    replica.kill()
    wait_for(lambda: gateway.post("/picture_download", task).status == 202)


def test_a_user_with_no_channels_gets_its_replies(deployment, site):
    rights = ["on", ">hush", "~picspider:*", "~*:start_urls", "resetchannels", "+@all", "-@admin"]
    deployment.redis.execute_command("ACL", "SETUSER", "crawler", *rights)
    gateway = deployment.serve(REDIS_URL=deployment.server.url.replace("//", "//crawler:hush@"))
    assert outcome(gateway.download(site.url())) == GOOD
    assert gateway.post("/picture_download", picture_tasks(site, 1)[0]).status == 202
    assert len(deployment.wait_for_records(2)) == 2
    assert "&picspider:*" in gateway.log


def test_only_a_port_where_nothing_listens_gets_advice_to_start_redis(deployment, site, make_redis):
    replica = make_redis("--replicaof", "127.0.0.1", deployment.server.port)
    for url, advice in [
        (f"redis://127.0.0.1:{free_port()}", "redis-server --appendonly"),
        (f"unix://{deployment.folder}/absent.sock", "redis-server --appendonly"),
        (deployment.server.url.replace("//", "//nobody:wrong@"), "password"),
        (replica.url, "It is a replica"),
        (f"redis://{site.host}", "Check REDIS_URL"),
        (f"redis+sentinel://127.0.0.1:{free_port()}/main", "check the Sentinels"),
        ("redis+sentinel://127.0.0.1", "REDIS_URL"),
    ]:
        said = deployment.run("push", "-", input=site.url(), REDIS_URL=url).stderr
        assert (advice in said, "Traceback" in said, "<redis." in said) == (True, False, False), (
            said
        )
        assert ("redis-server" in said) == ("redis-server" in advice)


def test_a_script_that_fails_is_logged_and_counted_and_loses_nothing(deployment, site):
    gateway = deployment.serve()
    deployment.redis.set("picspider:finished", "not a stream")
    deployment.push(site.url())
    gateway.wait_for_log("The queue script `finish` of picture_download failed")
    counter = b'picspider_script_errors_total{script="finish",spider="picture_download"}'
    wait_for(lambda: counter in gateway.get("/metrics").body)
    deployment.redis.delete("picspider:finished")
    deployment.wait_until_drained()
    assert deployment.counts() == {GOOD: 1}
    assert gateway.log.count("The queue script") == 1


def test_kept_failures_are_capped_by_their_bytes(deployment, site):
    site.default = reply(status=404)
    deployment.crawl(PICSPIDER_FAILURE_BYTES=5_000_000)
    deployment.push(*picture_tasks(site, 30, meta={"note": "x" * 1_000_000}))
    deployment.wait_until_drained()
    wait_for(lambda: deployment.redis.xlen("picspider:picture_download:failed") == 4)
    assert deployment.redis.memory_usage("picspider:picture_download:failed", 0) < 6_000_000
    site.default = reply(JPEG)
    assert "Queued again: 4." in deployment.run("retry").stdout
    assert deployment.redis.hget("picspider:picture_download:counts", "failed_bytes") == b"0"


def test_fetch_counts_are_capped_and_keep_the_urls_in_use(deployment, site):
    gateway = deployment.serve(spiders="html", PICSPIDER_FETCH_COUNT_BYTES=4000)
    site.default = reply("<p>")
    for number in range(1, 101):
        gateway.act("html", url=site.url(f"/{number}"), engine="http")
        if number % 10 == 0:
            answer = gateway.act("html", url=site.url("/often"), engine="http")
            assert answer["crawlerCount"] == number // 10
    assert sum(map(deployment.redis.hlen, deployment.redis.keys("picspider:fetch*"))) <= 40


@pytest.mark.fleet
def test_redis_6_is_refused_by_name(deployment, site, make_redis):
    deployment.settings["REDIS_URL"] = make_redis(program=old_redis("6.2")).url
    for command in (["crawl", "html"], ["status"], ["serve", "--port", free_port()]):
        result = deployment.run(*command)
        assert result.returncode != 0
        assert "7 or later" in result.stderr, result.stderr


@pytest.mark.fleet
def test_redis_7_2_4_takes_our_large_numbers(deployment, site, make_redis):
    server = make_redis(program=old_redis("7.2.4"))
    deployment.settings["REDIS_URL"], deployment.redis = server.url, server.client
    gateway = deployment.serve(PICSPIDER_TASK_SECONDS=100_000_000)
    assert outcome(gateway.download(site.url())) == GOOD

    async def mark_and_ask():
        async with Redis.from_url(server.url) as redis:
            bloom = SharedBloom(redis, "/store", 50_000_000)
            await bloom._set(bloom.keys[0], [[100_000_000]])
            return await bloom._are_set(bloom.keys[0], [[100_000_000], [200_000_000]])

    assert asyncio.run(mark_and_ask()) == [1, 0]
    assert not server.client.keys("*script_errors")


def old_redis(version):
    return ROOT / f".tools/redis-{version}/bin/redis-server"
