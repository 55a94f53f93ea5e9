"""`picspider serve` as a supervisor."""

import asyncio
import shutil
import signal
import stat

import psutil
import pytest
import redis

from picspider.concurrency.cancelling import cancel_all
from picspider.supervision.child import ChildProcess
from picspider.supervision.cores import core_count, cpu_quotas
from picspider.supervision.supervisor import Supervisor
from tests.support.network_namespace import run_in_private_network
from tests.support.pictures import JPEG
from tests.support.processes import (
    ROOT,
    command_of,
    free_port,
    is_gone,
    outcome,
    picture_tasks,
    wait_for,
)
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


def test_the_token_is_its_redis_password_and_is_kept_nowhere(deployment, site):
    port, token = free_port(), 'a "tök/en@ #%41'
    deployment.settings |= {"REDIS_URL": f"redis://localhost:{port}/0", "PICSPIDER_TOKEN": token}
    (folder := deployment.output / "redis").mkdir(0o755, parents=True)
    gateway = deployment.serve(spiders="interface")
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(port=port, retry=None).keys()
    assert redis.Redis(port=port, password=token).ping()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    # scrapy-redis gives a spider a connection of its own.
    (deployment.folder / "pinging.py").write_text(
        "class Ping:\n    def open_spider(self, spider):\n        spider.server.set('pinged', 1)\n"
    )
    pipelines = 'ITEM_PIPELINES={"pinging.Ping": 1}'
    worker = deployment.crawl("picture_download", "-s", pipelines, PYTHONPATH=deployment.folder)
    assert redis.Redis(port=port, password=token).get("pinged") == b"1"
    pushed = deployment.run("push", "-", "--wait", input=site.url(), PICSPIDER_OUTPUT="elsewhere")
    assert pushed.returncode == 0, pushed.stderr
    assert "PICSPIDER_TOKEN" in deployment.run("status", PICSPIDER_TOKEN="").stderr

    texts = [gateway.log, worker.log, *map(command_of, gateway.descendants())]
    texts += [file.read_text(errors="replace") for file in deployment.files("")]
    assert [text for text in texts if "k/en@" in text] == []


@pytest.mark.long
def test_with_no_redis_url():
    run_in_private_network(ROOT / "tests/supervision/default_port_cases.py")


def test_a_named_redis_that_would_lose_tasks_is_used_and_shown(deployment, site):
    gateway = deployment.serve()
    assert gateway.get("/healthz").json == {"status": "ok", "missing": []}
    assert deployment.queue()["warnings"] == []
    deployment.redis.config_set("appendonly", "no")
    assert outcome(gateway.download(site.url())) == (1000, None)
    health = gateway.get("/healthz")
    (warning,) = health.json["warnings"]
    assert (health.status, "appendonly yes" in warning) == (200, True)
    assert deployment.queue()["warnings"] == [warning]
    assert warning in deployment.run("status").stdout


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, [2]),
        ("0::/", {"cpu.max": "50000 100000"}, [1]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a.slice/b", {"a.slice/cpu.max": "250000 100000", "a.slice/b/cpu.max": "max 1"}, [3]),
        # A container of cgroup v1 is told its path on the host, and has it mounted at the top.
        (
            "4:cpu,cpuacct:/docker/1f\n3:cpuset:/\n0::/",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        (None, {}, []),
    ],
)
def test_a_cpu_quota_limits_the_workers(tmp_path, monkeypatch, membership, files, quotas):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr("picspider.supervision.cores.cpu_quotas", lambda: cpu_quotas(tmp_path))
    assert core_count() == min([64, *quotas])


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
    assert supervisor._failed_starts[child] > 2000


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
