"""A worker finds what its link, its resolver and its core can carry."""

import asyncio
import socket
import threading
import time
from contextlib import ExitStack

import pytest

from picspider.concurrency.pacing import IS_URGENT
from picspider.transport.lookups import LookupWindow
from picspider.transport.traffic import Survey
from picspider.worker.concurrency import DownloadLimit, Reading
from tests.support.lists import manifest, write_list
from tests.support.network_namespace import run_in_private_network
from tests.support.pictures import JPEG
from tests.support.processes import ROOT, wait_for
from tests.support.site import reply

PICTURE = 100_000


def limit_after_a_minute(link, host, ceiling=2048, lag=0):
    """Run the rule against a link and hosts that each give so many bytes a second."""
    limit, received = DownloadLimit(ceiling, cores=2), 0
    for step in range(240):
        active = limit.value
        rate = min(link, host * active)
        received += rate / 4
        seconds = PICTURE * active / rate
        lingering, slow = (round(active * max(1 - age / seconds, 0)) for age in (0.25, 1.5))
        survey = Survey(active, lingering, slow, received)
        limit.adjust(Reading(step / 4, survey, received, lag, wants_more=True))
    return limit.value


@pytest.mark.parametrize("link", [250_000, 1_000_000, 2_500_000])
def test_a_narrow_link_is_filled_and_no_body_takes_long(link):
    limit = limit_after_a_minute(link, host=200_000)
    assert limit * 200_000 >= link and PICTURE * limit / link < 3


def test_slow_hosts_on_a_wide_link_get_all_up_to_the_ceiling():
    assert limit_after_a_minute(link=10**9, host=20_000) > 1800
    # At the ceiling it keeps trying whether fewer would bring as much.
    assert 75 <= limit_after_a_minute(link=10**9, host=20_000, ceiling=100) <= 100


def test_a_busy_core_gets_no_more_and_an_overloaded_one_fewer():
    assert limit_after_a_minute(link=10**9, host=10**7, lag=0.1) == 32
    assert limit_after_a_minute(link=10**9, host=10**7, lag=1) == 2


def test_the_lookups_shrink_for_a_full_resolver_but_not_for_a_few_slow_names():
    window = LookupWindow()
    for seconds in ([0.1] * 15 + [4]) * 10:
        window.note_answer(seconds)
    assert window.size == 16
    for seconds in [0.1, 2.1] * 80:
        window.note_answer(seconds)
    assert window.size == 4


def test_only_a_waiting_callers_lookup_goes_ahead_of_a_full_window():
    async def names_asked():
        window, asked = LookupWindow(), []

        async def look_up(name):
            IS_URGENT.set(name == "urgent")
            async with window.turn():
                asked.append(name)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(look_up(name)) for name in (*range(30), "urgent")]
        await asyncio.sleep(0)
        assert not any(task.done() for task in tasks)
        return list(asked)

    assert asyncio.run(names_asked()) == [*range(16), "urgent"]


@pytest.mark.long
def test_slow_hosts_get_more_downloads_and_the_progress_names_the_limit(deployment, make_site):
    released, sites = threading.Event(), [make_site() for _ in range(40)]
    for site in sites:
        site.default = lambda handler: released.wait(90) and handler.answer(JPEG)
    name = write_list(deployment, [site.url(f"/{n}.jpg") for site in sites for n in range(17)])
    run = deployment.start("download", name, "--workers", 1, "--timeout", 90, "--keep-placeholders")
    wait_for(lambda: sum(len(site.visits) for site in sites) == 40 * 16)
    run.wait_for_log("limited by one host, 127.0.0.1:")
    released.set()
    assert run.popen.wait(60) == 0


def silent_port(stack):
    """Return a listener whose queue is full, so that the kernel drops what else comes."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    stack.enter_context(socket.create_connection(listener.getsockname()))
    return listener


def test_a_silent_host_is_given_up_and_a_slow_or_late_one_is_spared(deployment, make_site):
    slow = make_site()
    slow.default = reply(JPEG, delay=21)
    with ExitStack() as stack:
        dead, late = silent_port(stack), silent_port(stack)
        ports = {"dead": dead.getsockname()[1], "late": late.getsockname()[1], "slow": slow.port}
        rows = [f"{who},http://127.0.0.1:{ports[who]}/{n}" for who in ports for n in range(3)]
        name = write_list(deployment, ["who,url", *rows], "list.csv")
        run = deployment.start("download", name, "--workers", 1, "--retries", 9)
        wait_for(lambda: slow.visits)
        time.sleep(12)
        late.close()
        make_site(port=ports["late"])
        # Ten attempts at each of the dead host's rows would take two minutes.
        assert run.popen.wait(60) == 1
    statuses = {(row["who"], row["status"]) for row in manifest(deployment.output)}
    assert statuses == {("dead", "failed"), ("late", "stored"), ("slow", "stored")}


@pytest.mark.fleet
@pytest.mark.long
def test_on_a_narrow_link():
    run_in_private_network(ROOT / "tests/worker/narrow_link_cases.py")
