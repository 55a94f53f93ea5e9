"""`picspider serve` as a supervisor."""

import asyncio
import shutil
import signal

import psutil
import pytest
import redis

from picspider.cancelling import cancel_all
from picspider.supervision.child import ChildProcess
from picspider.supervision.supervisor import Supervisor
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


async def restarted(child, supervisor):
    """Returns once the supervisor has started the child again, and raises what it raises."""
    supervisor.redis, first = child, child.process
    watch = asyncio.create_task(supervisor.watch(None))
    async with asyncio.timeout(30):
        while child.process is first and not watch.done():
            await asyncio.sleep(0.01)
    if watch.done():
        watch.result()
    await cancel_all([watch])
    await supervisor.stop()


def test_a_child_that_has_failed_to_start_for_hours_is_still_started(monkeypatch):
    monkeypatch.setattr("picspider.supervision.supervisor._LONGEST_RESTART_SECONDS", 0.01)
    child, supervisor = ChildProcess("child", ["false"]), Supervisor()
    supervisor._failed_starts[child] = 2000
    asyncio.run(restarted(child, supervisor))
    assert supervisor.failed_starts > 2000


def test_a_child_that_cannot_be_started_at_first_is_tried_again(tmp_path, caplog):
    (program := tmp_path / "program").symlink_to(shutil.which("sh"))
    child = ChildProcess("child", [str(program)])
    child.process.wait()
    program.unlink()

    async def bring_it_back():
        restarting = asyncio.create_task(restarted(child, Supervisor()))
        while "can't be started" not in caplog.text and not restarting.done():
            await asyncio.sleep(0.01)
        program.symlink_to(shutil.which("sh"))
        await restarting

    asyncio.run(bring_it_back())
