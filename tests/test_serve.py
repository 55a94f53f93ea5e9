"""`picspider serve` as a supervisor."""

import signal

import psutil
import pytest
import redis

from tests.support.pictures import JPEG
from tests.support.processes import free_port, is_gone, outcome, picture_tasks, wait_for
from tests.support.site import hang, reply


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_starts_its_own_redis_and_leaves_no_process_behind(deployment, site, number):
    port = free_port()
    gateway = deployment.serve(workers=2, REDIS_URL=f"redis://:p%22w%20d@127.0.0.1:{port}/0")
    assert outcome(gateway.download(site.url())) == (1000, None)
    assert redis.Redis(port=port, password='p"w d').config_get("appendonly") == {
        "appendonly": "yes"
    }
    for expected in (f"curl {gateway.url}/picture_download", str(deployment.output / "save")):
        assert expected in gateway.log
    assert "p%22w" not in gateway.log

    family = gateway.descendants()
    assert len(family) == 3
    status = gateway.stop(number)
    if number == signal.SIGKILL:
        wait_for(lambda: all(map(is_gone, family)))
    else:
        assert status == 0
        assert all(map(is_gone, family))
        assert "Traceback" not in gateway.log


def test_its_own_redis_keeps_the_queue_through_a_kill_and_a_restart(deployment, site):
    deployment.settings["REDIS_URL"] = f"redis://127.0.0.1:{free_port()}/0"
    gateway = deployment.serve(workers=0)
    assert gateway.post("/picture_download", picture_tasks(site, 5)).status == 202
    (server,) = gateway.descendants()
    server.kill()
    gateway.wait_for_log("Redis was killed")
    wait_for(lambda: gateway.get("/healthz").status == 200)
    gateway.stop()
    deployment.serve()
    assert len(deployment.wait_for_records(5)) == 5


def test_a_dead_worker_is_replaced_without_waiting_for_its_lease(deployment, site):
    gateway = deployment.serve(PICSPIDER_LEASE_SECONDS=600)
    deployment.push(site.serve("/a", hang))
    wait_for(lambda: site.visits)
    site.serve("/a", reply(JPEG))
    gateway.workers("picture_download")[0].kill()
    assert outcome(deployment.wait_for_records(1)[0]) == (1000, None)


def test_healthz_says_what_is_missing(deployment):
    gateway = deployment.serve(PICSPIDER_LEASE_SECONDS=1)
    worker: psutil.Process = gateway.workers("picture_download")[0]
    worker.suspend()
    wait_for(lambda: gateway.get("/healthz").status == 503)
    assert gateway.get("/healthz").json["missing"] == ["picture_download"]
    deployment.server.kill()
    assert gateway.get("/healthz").json["missing"] == ["redis"]


def test_a_port_in_use_is_a_plain_error(deployment, site):
    result = deployment.run("serve", "--port", site.port)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "--port" in result.stderr
