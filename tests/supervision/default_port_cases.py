"""`serve` with no REDIS_URL. test_serve.py runs this file in a private network namespace."""

import json
from contextlib import suppress

import pytest
import redis

from tests.support.network_namespace import is_in_private_network
from tests.support.processes import Process, free_port, outcome, picture_tasks, wait_for

assert is_in_private_network(), "These tests use port 6379, so they need a network of their own."

GOOD = (1000, None)
DURABLE = ("--appendonly", "yes")


@pytest.fixture
def deployment(deployment):
    del deployment.settings["REDIS_URL"]
    return deployment


@pytest.fixture
def start_system_redis(deployment):
    """Start a Redis on the default port. With no options, it is as a distribution ships it."""

    def start(*options, password=None):
        (folder := deployment.folder / "system").mkdir()
        login = ["--requirepass", password] if password else []
        deployment.processes.append(Process(["redis-server", *options, *login], folder))
        client = redis.Redis(password=password, retry=None)

        def answers():
            with suppress(redis.RedisError):
                return client.ping()

        wait_for(answers)
        return client

    return start


def own_port(deployment):
    return int((deployment.output / "redis.port").read_text())


def stop(gateway):
    assert gateway.stop() == 0, gateway.log


def test_a_stock_redis_is_passed_over_and_everything_finds_the_services_own(
    deployment, start_system_redis, site
):
    stock = start_system_redis()
    stock.set("someone:else", "theirs")
    deployment.settings["PICSPIDER_TOKEN"] = "hush"
    gateway = deployment.serve(workers=0)
    port = own_port(deployment)
    assert f"would not keep tasks, so picspider starts its own on port {port}" in gateway.log
    assert "warnings" not in gateway.get("/healthz").json

    login = {"Authorization": "Bearer hush"}
    assert gateway.post("/picture_download", picture_tasks(site, 3), headers=login).status == 202
    assert deployment.run("push", "-", input=site.url("/pushed")).returncode == 0
    second = deployment.serve(workers=0)
    assert (f":{port}/0" in second.log, second.descendants()) == (True, [])
    stop(second)
    elsewhere = deployment.run("status", PICSPIDER_OUTPUT=deployment.folder / "elsewhere")
    assert "set PICSPIDER_OUTPUT" in elsewhere.stderr

    gateway.kill()
    wait_for(lambda: "redis.port" in deployment.run("status").stderr)
    deployment.serve(workers=0)
    assert (own_port(deployment), deployment.queue()["backlog"]) == (port, 4)
    deployment.crawl()
    assert list(map(outcome, deployment.wait_for_records(4))) == [GOOD] * 4
    assert stock.keys() == [b"someone:else"]


def test_the_queue_moves_along_when_its_port_is_taken(deployment, start_system_redis, site):
    gateway = deployment.serve(workers=0)
    assert "127.0.0.1:6379/0 (started by picspider)" in gateway.log
    gateway.submit(picture_tasks(site, 2))
    stop(gateway)

    start_system_redis()
    stop(deployment.serve(workers=0))
    taken = own_port(deployment)
    squatter = ["redis-server", "--port", taken, *DURABLE]
    deployment.processes.append(Process(squatter, deployment.folder / "system"))
    deployment.processes[-1].wait_for_log("Ready to accept")
    deployment.serve(workers=0)
    assert (own_port(deployment) != taken, deployment.queue()["backlog"]) == (True, 2)


def test_a_redis_with_an_unknown_password_is_passed_over(deployment, start_system_redis):
    start_system_redis(*DURABLE, password="theirs")
    assert "wants another password" in deployment.serve(workers=0).log


@pytest.mark.parametrize("why", ["durable", "named", "has a start key", "has our keys"])
def test_the_redis_on_the_default_port_is_used(deployment, start_system_redis, site, why):
    system = start_system_redis(*DURABLE if why == "durable" else ())
    if why == "named":
        deployment.settings["REDIS_URL"] = "redis://127.0.0.1:6379/0"
    elif why == "has a start key":
        system.rpush("html:start_urls", json.dumps({"url": site.url()}))
    elif why == "has our keys":
        system.hset("picspider:picture_download:counts", "bytes", 1)
    gateway = deployment.serve(workers=0)
    gateway.submit(picture_tasks(site, 2))
    assert system.hlen("picspider:picture_download:states") == 2
    assert ("warnings" in gateway.get("/healthz").json) == (why != "durable")
    assert not list(deployment.output.glob("redis*"))


def test_a_queue_that_a_durable_redis_displaces_is_named_and_can_be_run(
    deployment, start_system_redis, site
):
    gateway = deployment.serve(workers=0)
    gateway.submit(picture_tasks(site, 2))
    stop(gateway)
    start_system_redis(*DURABLE)
    gateway = deployment.serve(workers=0)
    assert "name a free port in REDIS_URL" in gateway.log
    stop(gateway)
    deployment.settings["REDIS_URL"] = f"redis://127.0.0.1:{free_port()}/0"
    deployment.serve(workers=0)
    assert deployment.queue()["backlog"] == 2


def test_a_second_service_in_another_folder_does_not_join_the_first(deployment):
    deployment.serve(workers=0)
    other = deployment.run("serve", "--port", free_port(), PICSPIDER_OUTPUT="other")
    assert (other.returncode, "with another store" in other.stderr) == (2, True)
