"""dnsmasq answers REFUSED when it is busy or has no upstream, which is not "no such host"."""

import shutil
import time

import pytest

from tests.support.nameserver import Nameserver
from tests.support.processes import Process, free_port, is_listening, outcome, wait_for


@pytest.fixture
def upstream():
    server = Nameserver()
    yield server
    server.close()


def start_dnsmasq(deployment, port, *options):
    program = shutil.which("dnsmasq") or "/usr/sbin/dnsmasq"
    command = [program, "--no-daemon", "--conf-file=", "--no-resolv", "--no-hosts"]
    command += ["--bind-interfaces", "--listen-address=127.0.0.1", f"--port={port}", *options]
    deployment.processes.append(process := Process(command, deployment.folder))
    wait_for(lambda: is_listening(port))
    return process


def tasks_for(upstream, site, count):
    names = [f"host{number}.test" for number in range(count)]
    upstream.names |= {name: ["127.0.0.1"] for name in names}
    return [
        {"url": f"http://{name}:{site.port}/a.jpg", "key": "k", "bucket": "b"} for name in names
    ]


def test_a_busy_resolver_loses_no_task_and_a_missing_name_still_fails(deployment, upstream, site):
    port, upstream.delay = free_port(), 0.2
    forward = f"--server={upstream.address.replace(':', '#')}"
    dnsmasq = start_dnsmasq(deployment, port, forward, "--dns-forward-max=30")
    missing = {"url": "http://missing.test/a.jpg", "key": "k", "bucket": "missing"}
    deployment.push(*tasks_for(upstream, site, 100), missing)
    deployment.crawl(PICSPIDER_NAMESERVERS=f"127.0.0.1:{port}", RETRY_TIMES=0)
    assert {outcome(record) for record in deployment.wait_for_records(100, "b")} == {(1000, None)}
    assert outcome(deployment.wait_for_records(1, "missing")[0]) == (1003, "dns")
    assert "Maximum number of concurrent DNS queries" in dnsmasq.log


def test_tasks_wait_while_it_has_no_upstream(deployment, upstream, site):
    port = free_port()
    alone = start_dnsmasq(deployment, port)
    worker = deployment.crawl(PICSPIDER_NAMESERVERS=f"127.0.0.1:{port}", RETRY_TIMES=0)
    deployment.push(*tasks_for(upstream, site, 6))
    worker.wait_for_log("The resolver is down")
    time.sleep(1)
    alone.kill()
    start_dnsmasq(deployment, port, f"--server={upstream.address.replace(':', '#')}")
    assert {outcome(record) for record in deployment.wait_for_records(6)} == {(1000, None)}
