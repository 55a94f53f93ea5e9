"""Nothing is lost or doubled, whatever dies or fills up."""

import asyncio
import logging
import re
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress

import psutil
import pytest
import uvloop
from redis.exceptions import RedisError

from picspider.broker.connection import connect
from picspider.cli.options import load_config
from tests.support.pictures import JPEG
from tests.support.processes import ROOT, outcome, picture_tasks, wait_for
from tests.support.site import hang, reply, when


@pytest.mark.fleet
@pytest.mark.long
def test_the_fault_drill_in_short():
    drill = [sys.executable, "-m", "benchmarks.drill", "--tasks=2000", "--kills=4", "--restarts=1"]
    drill += ["--host-outage=12", "--dns-outage=6", "--s3-outage=4", "--timeout=3"]
    result = subprocess.run(drill, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "20 that hang failed; 0 lost, 0 doubled, 0 others failed, 0 bad files" in result.stdout
    assert "0 wrong counts, 0 callbacks missing" in result.stdout


def test_workers_and_callers_wait_out_a_redis_restart(deployment, site):
    released, replies = threading.Event(), []
    site.default = when(released, reply(JPEG))
    gateway = deployment.serve(workers=2, PICSPIDER_LEASE_SECONDS=2)
    caller = threading.Thread(
        target=lambda: replies.append(gateway.download(site.url(), bucket="waited"))
    )
    caller.start()
    deployment.push(*picture_tasks(site, 20))
    wait_for(lambda: len(site.visits) == 21)

    deployment.server.kill()
    for task in picture_tasks(site, 1, real=0) + picture_tasks(site, 1, real=1):
        assert gateway.post("/picture_download", task).status == 503
    released.set()
    wait_for(lambda: len(list(deployment.output.glob("backup/*/*/*.jpg"))) == 21)
    threading.Event().wait(2.5)  # longer than the lease
    deployment.server.start()

    caller.join()
    deployment.wait_until_drained()
    assert outcome(replies[0]) == outcome(gateway.download(site.url())) == (1000, None)
    assert (len(site.visits), len(deployment.records())) == (22, 22)
    assert "dead worker" not in gateway.log


@pytest.mark.parametrize("loop_turns", range(1, 9))
def test_a_connection_reset_at_any_step_of_opening_is_a_redis_error(caplog, loop_turns):
    caplog.set_level(logging.DEBUG)  # as Scrapy leaves the root logger

    async def ping_a_port_that_closes():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"redis://127.0.0.1:{listener.getsockname()[1]}/0"
            redis = connect(load_config({"REDIS_URL": url}))
            ping = asyncio.ensure_future(redis.ping())
            for _ in range(loop_turns):
                await asyncio.sleep(0)
        async with redis:
            await ping

    with pytest.raises(RedisError):
        uvloop.run(ping_a_port_that_closes())


def test_a_record_written_just_before_a_crash_is_the_only_one(deployment, site):
    released = threading.Event()
    deployment.settings["PICSPIDER_LEASE_SECONDS"] = 1
    worker = deployment.crawl()
    deployment.push(site.serve("/gone", when(released, reply(status=404))))
    wait_for(lambda: site.visits)
    deployment.server.kill()
    released.set()
    (record,) = deployment.wait_for_records(1)
    worker.kill()
    deployment.server.start()
    site.serve("/gone", JPEG)
    deployment.crawl()
    deployment.wait_until_drained()
    assert (deployment.records(), len(site.visits)) == ([record], 1)
    assert "1 status" in deployment.run("status").stdout


def test_a_worker_that_stalls_past_its_lease_doubles_nothing(deployment, site):
    released = threading.Event()
    deployment.settings["PICSPIDER_LEASE_SECONDS"] = 1
    site.default = when(released, reply(JPEG))
    stalled = deployment.crawl()
    deployment.push(*picture_tasks(site, 5))
    wait_for(lambda: len(site.visits) == 5)
    stalled.popen.send_signal(signal.SIGSTOP)
    released.set()
    deployment.crawl()
    deployment.wait_until_drained()
    before = {file: file.read_bytes() for file in deployment.files("results")}
    stalled.popen.send_signal(signal.SIGCONT)
    assert stalled.stop() == 0
    assert {file: file.read_bytes() for file in deployment.files("results")} == before
    assert deployment.redis.hget("picspider:picture_download:counts", "result:1000:") == b"5"


def test_a_task_outlives_the_gateway_that_took_it(deployment, site):
    released = threading.Event()
    gateway = deployment.serve(workers=0)
    deployment.crawl()

    def call():
        with suppress(OSError):
            gateway.download(site.serve("/a", when(released, reply(JPEG))))

    threading.Thread(target=call).start()
    wait_for(lambda: site.visits)
    gateway.kill()
    released.set()
    assert [outcome(record) for record in deployment.wait_for_records(1)] == [(1000, None)]


def test_suspects_run_in_groups_and_within_their_hosts_limit(deployment, make_site):
    sites = [make_site(f"127.0.0.{number}") for number in range(1, 9)]
    deployment.settings |= {"PICSPIDER_LEASE_SECONDS": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 8}
    for site in sites:
        site.default = hang
        deployment.push(*picture_tasks(site, 8, site.port))

    def visits():
        return [len(site.visits) for site in sites]

    for death in (1, 2):
        worker = deployment.crawl()
        wait_for(lambda: visits() == [8 * death] * 8)  # noqa: B023
        worker.kill()
    released = threading.Event()
    for site in sites:
        site.default = when(released, reply(JPEG))
    deployment.crawl(CONCURRENT_REQUESTS_PER_DOMAIN=3)
    wait_for(lambda: sum(visits()) >= (16 + 3) * 8)
    assert visits() == [16 + 3] * 8
    released.set()
    deployment.wait_until_drained()
    assert deployment.counts() == {(1000, None): 64}


def test_a_full_disk_hands_tasks_back_and_shows_in_healthz(deployment, site):
    gateway = deployment.serve()
    gateway.download(site.url())
    (worker,) = gateway.workers("picture_download")
    # No file may grow now, which is what a full disk means to a process.
    limits = worker.rlimit(psutil.RLIMIT_FSIZE)
    worker.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    deployment.push(*picture_tasks(site, 100, "queued"))
    wait_for(lambda: gateway.get("/healthz").status == 503)
    details = [problem["detail"] for problem in gateway.get("/healthz").json["problems"]]
    assert "PICSPIDER_STORE can't be written (File too large)." in details
    wait_for(lambda: not deployment.redis.keys("picspider:*:held:*"))
    worker.rlimit(psutil.RLIMIT_FSIZE, limits)
    deployment.wait_until_drained()
    assert deployment.counts() == {(1000, None): 101}
    wait_for(lambda: gateway.get("/healthz").status == 200)


@pytest.mark.parametrize("root", ["save", "backup", "results"])
def test_a_broken_disk_pauses_intake_until_it_is_mended(deployment, site, root):
    deployment.output.mkdir()
    (deployment.output / root).write_text("a file where a folder should be")
    gateway = deployment.serve(workers=0)
    worker = deployment.crawl(CONCURRENT_REQUESTS=8)
    deployment.push(*picture_tasks(site, 200))
    worker.wait_for_log("Intake is paused")
    wait_for(lambda: "PAUSED" in deployment.run("status").stdout)
    assert len(site.visits) < 40
    assert (
        "can't be written (Not a directory)"
        in gateway.get("/healthz").json["problems"][0]["detail"]
    )
    (deployment.output / root).unlink()
    deployment.wait_until_drained()
    assert [outcome(record) for record in deployment.records()] == [(1000, None)] * 200
    assert len(deployment.files("save")) == len(deployment.files("backup")) == 200


def test_a_full_redis_refuses_new_tasks_and_still_drains(deployment, site):
    gateway = deployment.serve(workers=0)
    deployment.push(*picture_tasks(site, 50))
    deployment.redis.config_set("maxmemory", 1)
    assert gateway.post("/picture_download", picture_tasks(site, 1)).status == 503
    deployment.crawl()
    assert {outcome(record) for record in deployment.wait_for_records(50)} == {(1000, None)}


def test_start_up_warns_of_a_redis_that_could_lose_the_queue(deployment):
    assert "WARNING" not in deployment.crawl().log
    deployment.redis.config_set(
        "appendonly", "no", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"
    )
    log = deployment.crawl().log
    assert "noeviction" in log
    assert "appendonly yes" in log


def test_what_redis_keeps_of_finished_tasks_is_capped_or_expires(deployment, site):
    site.serve("/gone", reply(status=404))
    deployment.crawl(PICSPIDER_FAILURES_KEPT=10, PICSPIDER_BATCHES_KEPT=5)
    deployment.push(*({"url": site.url(), "key": "k", "bucket": n} for n in range(60)))
    deployment.wait_until_drained()
    deployment.push(*[site.url("/gone")] * 50)
    deployment.wait_until_drained()
    redis, prefix = deployment.redis, "picspider:picture_download:"
    wait_for(lambda: redis.xlen(f"{prefix}failed") == 10 and not redis.exists(f"{prefix}turns:0"))
    lasting = [key.decode().removeprefix(prefix) for key in redis.keys("*") if redis.ttl(key) == -1]
    kinds = Counter(re.sub(r":(\d+|default)$", "", key) for key in lasting if ":bloom:" not in key)
    assert kinds == {
        **dict.fromkeys(("counts", "workers", "reports", "failed", "failed_hosts"), 1),
        **dict.fromkeys(("failed_reasons", "failed_statuses", "picspider:finished"), 1),
        **{f"picspider:{name}": 1 for name in ("batches", "batches:idle", "batches:serial")},
        "picspider:galleries": 1,
        "picspider:gallery": 20,
        "picspider:batch_spills": 1,
        "picspider:batch": 5,
        "picspider:batch_queues": 5,
    }
    assert redis.zscore(f"{prefix}failed_reasons", "status") == 10


def test_shutdown_does_not_wait_for_a_dead_redis(deployment, site):
    worker = deployment.crawl()
    deployment.push(site.serve("/a", hang))
    wait_for(lambda: site.visits)
    deployment.server.kill()
    assert worker.stop() == 0
