"""One suite of behaviour for both queues: the fleet's in Redis, and a list's in memory."""

import json
import threading
import time
from collections import Counter

import pytest

from tests.support.lists import write_list
from tests.support.pictures import JPEG
from tests.support.processes import ROOT, free_port, outcome, wait_for
from tests.support.site import hang, in_turn, reply, when

GOOD = (1000, None)


class Work:
    """Runs URLs through `serve` or through `download`, with the same settings."""

    def __init__(self, deployment, queue):
        self.deployment, self.queue = deployment, queue

    def start(self, urls, workers=1, **settings):
        self.count = len(urls)
        tasks = [
            one if isinstance(one, dict) else {"url": one, "key": n} for n, one in enumerate(urls)
        ]
        name = write_list(self.deployment, map(json.dumps, tasks), "list.jsonl")
        flags = [
            word
            for pair in settings.items()
            if pair[0] != "PYTHONPATH"
            for word in ("-s", "{}={}".format(*pair))
        ]
        environment = {name: settings[name] for name in settings.keys() & {"PYTHONPATH"}}
        if self.queue == "memory":
            self.process = self.deployment.start(
                "download", name, "--workers", workers, *flags, **environment
            )
        else:
            self.deployment.run("push", name)
            self.process = self.deployment.serve(*flags, workers=workers, **environment)

    def outcomes(self):
        records = self.deployment.wait_for_records(self.count, seconds=180)
        assert self.queue == "redis" or self.process.popen.wait(60) < 2
        return Counter(map(outcome, records))

    def run(self, urls, **settings):
        self.start(urls, **settings)
        return self.outcomes()


@pytest.fixture(params=["redis", "memory"])
def work(request, deployment):
    return Work(deployment, request.param)


def urls_of(site, count, path="/a.jpg"):
    return [site.url(f"{path}?{number}") for number in range(count)]


def test_hosts_take_turns_within_their_limits_and_none_hides_another(work, make_site):
    released, slow, quick = threading.Event(), [make_site(), make_site()], make_site()
    for site in slow:
        site.default = when(released, reply(JPEG))
    urls = [*urls_of(slow[0], 150), *urls_of(slow[1], 150), *urls_of(quick, 30)]
    work.start(urls, CONCURRENT_REQUESTS=16, CONCURRENT_REQUESTS_PER_DOMAIN=5)
    work.deployment.wait_for_records(30)
    wait_for(lambda: [len(site.visits) for site in slow] == [5, 5])
    assert {visit.target for visit in slow[0].visits} == {f"/a.jpg?{n}" for n in range(5)}
    released.set()
    assert work.outcomes() == {GOOD: 330}


def test_a_rate_holds_across_workers_and_the_hosts_that_share_it(work, make_site):
    limited, free = [make_site("127.0.0.21"), make_site("127.0.0.22")], make_site("127.0.0.3")
    urls = [*urls_of(limited[0], 20), *urls_of(limited[1], 20), *urls_of(free, 40)]
    assert work.run(urls, workers=2, PICSPIDER_HOST_RATES="127.0.0.2*=20") == {GOOD: 80}
    times = [visit.time for site in limited for visit in site.visits]
    assert max(times) - min(times) > 1.6


def test_retries_back_off_and_end(work, site):
    mended = site.serve("/mended", in_turn(reply(status=500), reply(JPEG)))
    urls = [
        mended,
        site.serve("/broken", reply(status=500)),
        site.serve("/gone", reply(status=404)),
    ]
    assert work.run(urls) == {GOOD: 1, (1002, "status"): 2}
    assert [len(site.visits_to(path)) for path in ("/mended", "/broken", "/gone")] == [2, 3, 1]
    first, second, third = (visit.time for visit in site.visits_to("/broken"))
    assert second - first >= 0.5 and third - second >= 1


@pytest.mark.parametrize("trouble", [hang, reply(status=503)], ids=["hang", "503"])
@pytest.mark.long_after_first
def test_an_outage_is_waited_out_with_few_requests(work, site, trouble):
    site.default = in_turn(*[reply(JPEG)] * 20, trouble)
    work.start(urls_of(site, 200), DOWNLOAD_TIMEOUT=1, RETRY_TIMES=1)
    wait_for(lambda: len(site.visits) > 20)
    time.sleep(5)
    assert len(site.visits) < 130
    site.default = reply(JPEG)
    assert work.outcomes() == {GOOD: 200}


def test_patience_ends_and_dead_hosts_spare_the_living(work, make_site):
    stopping, living, port = make_site(), make_site(), free_port()
    stopping.default = in_turn(*[reply(JPEG)] * 20, hang)
    dead = [f"http://127.0.0.2:{port}/{number}" for number in range(3)]
    urls = [*urls_of(stopping, 300), *dead, *urls_of(living, 20)]
    outcomes = work.run(urls, DOWNLOAD_TIMEOUT=1, PICSPIDER_HOST_PATIENCE_SECONDS=2)
    assert outcomes[1003, "connection"] == 3 and outcomes[1003, "timeout"] >= 280
    assert (len(stopping.visits) < 150, len(living.visits)) == (True, 20)


def test_a_run_of_bad_urls_fails_alone(work, site):
    site.serve("/refused", reply(status=503))
    urls = [*urls_of(site, 5), *urls_of(site, 40, "/refused"), *urls_of(site, 150, "/b.jpg")]
    assert work.run(urls) == {GOOD: 155, (1002, "status"): 40}


@pytest.mark.long
def test_a_picture_that_kills_its_worker_fails_alone(work, site):
    site.default = reply(JPEG, delay=0.3)
    urls = [{"url": site.serve("/poison", JPEG), "key": "poison"}, *urls_of(site, 3)]
    pipelines = '{"tests.support.extensions.UsersPipeline": 300}'
    assert work.run(urls, ITEM_PIPELINES=pipelines, PYTHONPATH=ROOT) == {
        GOOD: 3,
        (1003, "worker_died"): 1,
    }
    assert 4 <= work.process.log.count("was killed by signal 9") <= 6


def test_a_sink_of_ones_own_takes_the_pictures(work, deployment, site):
    file = deployment.settings["SINK_FILE"] = deployment.folder / "all.bin"
    urls = [*urls_of(site, 2), site.serve("/gone", reply(status=404))]
    outcomes = work.run(
        urls, PICSPIDER_SINK="tests.support.extensions.OneFileSink", PYTHONPATH=ROOT
    )
    assert (outcomes, file.read_bytes()) == ({GOOD: 2, (1002, "status"): 1}, JPEG * 2)
    assert {record["data"].get("offset") for record in deployment.records()} == {0, len(JPEG), None}
    assert deployment.files("save") == deployment.files("backup") == []
