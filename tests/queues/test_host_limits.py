"""Limits that many workers keep together."""

import asyncio
import time
from bisect import bisect_right

import pytest

from picspider import settings
from picspider.broker.client import QueueClient, new_ticket
from picspider.broker.connection import connect
from picspider.broker.queue import RedisQueue
from picspider.config import Config
from picspider.queues.interface import Capacity
from tests.support.pictures import JPEG
from tests.support.processes import outcome, picture_tasks, wait_for
from tests.support.site import in_turn, reply


@pytest.fixture(scope="module")
def fleet(make_deployment):
    fleet = make_deployment()
    rates = "127.0.0.2=20"
    workers = [fleet.crawl(wait=False, PICSPIDER_HOST_RATES=rates) for _ in range(10)]
    wait_for(lambda: all("Waiting for tasks" in worker.log for worker in workers), 120)
    yield fleet
    fleet.close()


@pytest.mark.fleet
@pytest.mark.xdist_group("scrapyd")
@pytest.mark.long
class TestTenWorkers:
    def test_they_keep_to_one_rate_and_other_hosts_do_not_wait(self, fleet, make_site):
        limited, free = make_site("127.0.0.2"), make_site("127.0.0.3")
        pushed = time.monotonic()
        fleet.push(*picture_tasks(limited, 100, "limited"), *picture_tasks(free, 100, "free"))
        fleet.wait_for_records(100, "limited")
        # A busy machine can only make a request later, so this bound is never a matter of luck.
        times = sorted(visit.time for visit in limited.visits)
        assert all(bisect_right(times, at) <= 2 + (at - pushed) * 20 for at in times)
        assert len({visit.client for visit in limited.visits}) > 3
        assert len(free.visits) == 100
        assert free.visits[50].time < limited.visits[-1].time

    def test_one_workers_429_stops_them_all(self, fleet, site):
        site.default = in_turn(reply(status=429, headers={"Retry-After": "3"}), reply(JPEG))
        first, *others = picture_tasks(site, 60, "paused")
        fleet.push(first)
        wait_for(lambda: fleet.redis.exists(f"picspider:pause:{site.host}"))
        fleet.push(*others)
        assert {outcome(record) for record in fleet.wait_for_records(60, "paused")} == {
            (1000, None)
        }
        assert site.visits[1].time - site.visits[0].time >= 2.99


@pytest.mark.parametrize(
    ("rates", "hosts", "started"),
    [
        ("a.test=0.01", ["a.test", "a.test:8080", "aXtest", "b.a.test"], 1 + 3 + 3),
        ("a.test:8080=0.01", ["a.test", "a.test:8080"], 3 + 1),
        ("*.a-b.test=0.01", ["x.a-b.test", "y.z.a-b.test", "a-b.test"], 1 + 3),
        ("*=0.01", ["a.test", "b.test", "[::1]:80"], 3),
        ("A.test=100000,*=0.01", ["a.test", "b.test"], 3 + 1),
    ],
)
def test_which_hosts_share_an_allowance(deployment, rates, hosts, started):
    changed = {"REDIS_URL": deployment.server.url, "PICSPIDER_HOST_RATES": rates}
    config = Config.from_settings(vars(settings) | changed)

    async def claim_as_two_workers():
        async with connect(config) as redis:
            client = QueueClient(redis, config)
            await client.submit("html", [new_ticket(b"", host, batch="b") for host in hosts * 3])
            room = Capacity(100, 100, {}, {}, holds_backlog=False, has_proxies=True)
            claims = [await RedisQueue(client.queues["html"]).claim(room) for _ in range(2)]
            return sum(len(claim.tickets) for claim in claims)

    assert asyncio.run(claim_as_two_workers()) == started
