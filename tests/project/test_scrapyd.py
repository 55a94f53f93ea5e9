"""The project as an egg under scrapyd."""

import subprocess

import pytest

from tests.support.fleet import ScrapydNode, clean_clone
from tests.support.pictures import JPEG
from tests.support.processes import outcome, picture_tasks, wait_for
from tests.support.site import hang, page, reply

pytestmark = [pytest.mark.fleet, pytest.mark.xdist_group("scrapyd")]


@pytest.fixture(scope="module")
def service(make_deployment):
    service = make_deployment()
    yield service
    service.close()


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    checkout = clean_clone(tmp_path_factory.mktemp("checkout"))
    # A mark that only the egg has.
    settings = checkout / "picspider/settings.py"
    settings.write_text(settings.read_text().replace("Mozilla/5.0", "FromTheEgg/5.0"))
    subprocess.run(["git", "add", "-A"], cwd=checkout, check=True)
    return checkout


@pytest.fixture(scope="module")
def node(service, checkout):
    node = ScrapydNode(service)
    assert node.deploy(checkout)["spiders"] == 3
    return node


@pytest.fixture
def schedule(node, service):
    jobs = []

    def schedule(spider, **settings):
        jobs.append(node.schedule(spider, PICSPIDER_RESULTS=service.output / "results", **settings))
        return jobs[-1]

    yield schedule
    for job in jobs:
        node.call("cancel", ("job", job))
        wait_for(lambda job=job: node.state_of(job) == "finished")
        assert "Traceback" not in node.log_of(job)


def test_deploying_leaves_the_clone_clean(node, checkout):
    changed = ["git", "ls-files", "--modified", "--others", "--exclude-standard"]
    assert subprocess.check_output(changed, cwd=checkout) == b""


def test_every_spider_runs_from_the_egg_with_its_settings(node, service, schedule, site):
    schedule("picture_download", PICSPIDER_PUBLIC_URL="http://pictures.test", JOBDIR="jobs")
    schedule("html")
    schedule("interface", USER_AGENT="Overridden")

    picture = service.result_of({"url": site.url("/a.jpg")})
    assert picture["data"]["src"].startswith("http://pictures.test/save/")
    assert [file.read_bytes() for file in node.folder.glob("output/save/*/*/*")] == [JPEG]
    assert site.visits[-1].headers["User-Agent"].startswith("FromTheEgg/")

    url = site.serve("/page", page("<script>document.write(6 * 7)</script>"))
    assert "42" in service.result_of({"url": url}, "html")["data"]["responseBody"]

    call = service.result_of({"url": site.serve("/api", "hello")}, "interface")
    assert call["data"]["responseBody"] == "hello"
    assert site.visits[-1].headers["User-Agent"] == "Overridden"


@pytest.mark.parametrize("spider", ["picture_download", "html", "interface"])
@pytest.mark.long
def test_a_cancelled_job_hands_its_tasks_back(node, service, schedule, site, spider):
    site.default = hang
    # With a lease this long, only a hand-back can give the tasks to the next job in time.
    job = schedule(spider, PICSPIDER_LEASE_SECONDS=600)
    service.push(*picture_tasks(site, 3, spider, engine="http"), spider=spider)
    wait_for(lambda: len(site.visits) == 3)
    node.call("cancel", ("job", job))
    wait_for(lambda: node.state_of(job) == "finished")
    assert (service.records(spider), service.unfinished(spider)) == ([], 3)

    site.default = reply(JPEG)
    schedule(spider)
    records = service.wait_for_records(3, spider)
    assert [(*outcome(one), one["parames"]["attempts"]) for one in records] == [(1000, None, 1)] * 3


@pytest.mark.long
def test_a_job_ends_when_an_installed_copy_hides_its_egg(deployment, checkout, tmp_path):
    node = ScrapydNode(deployment, PYTHONPATH=clean_clone(tmp_path))
    node.deploy(checkout)
    job = node.schedule("interface")
    wait_for(lambda: node.state_of(job) == "finished")
    assert "instead of the deployed egg" in node.log_of(job)
    assert "Waiting for tasks" not in node.log_of(job)
