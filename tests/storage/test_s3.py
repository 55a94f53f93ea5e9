"""Workers and gateways on S3. test_stores.py has the store's own behaviour."""

import time

import pytest

from picspider.storage.layout import picture_name_in
from tests.support.fleet import forward_to
from tests.support.pictures import JPEG, jpeg, png
from tests.support.processes import fetch, outcome, picture_tasks, wait_for
from tests.support.site import cacheable, hang, hang_up, redirect, reply

pytestmark = [pytest.mark.fleet, pytest.mark.xdist_group("servers")]


@pytest.fixture
def front(make_site, s3, deployment):
    """The deployment's store is S3, behind this site."""
    front = make_site()
    front.default = forward_to(s3.origin)
    front.location = s3.new_location()
    deployment.settings |= s3.environment
    deployment.settings |= {"AWS_ENDPOINT_URL": front.origin, "PICSPIDER_STORE": front.location}
    return front


def test_a_new_picture_costs_no_look_up_and_a_known_one_no_fetch(deployment, front, site, s3):
    deployment.crawl()
    tasks = picture_tasks(site, 40, "专利/2018")
    tasks[0]["url"] = site.serve("/moved", redirect("/here.jpg"))
    deployment.push(tasks[0])
    deployment.wait_for_records(1)
    front.visits.clear()
    deployment.push(*tasks[1:])
    names = [picture_name_in(record["data"]["src"]) for record in deployment.wait_for_records(40)]
    assert [visit.method for visit in front.visits] == ["PUT"] * 39
    assert s3.names(front.location) == sorted(names)
    stored = s3.read(front.location, names[0])
    assert (stored.body, stored.headers["Content-Type"]) == (JPEG, "image/jpeg")

    site.visits.clear()
    deployment.push(*tasks)
    again = [one["data"] for one in deployment.wait_for_records(80) if one["data"]["duplicate"]]
    assert (len(again), site.visits) == (40, [])
    assert site.url("/here.jpg") in [data["final_url"] for data in again]


def test_any_gateway_serves_any_workers_files(deployment, front, site, s3, tmp_path):
    deployment.settings["PICSPIDER_RESULTS"] = s3.new_location()
    deployment.crawl(PICSPIDER_OUTPUT=tmp_path / "worker")
    gateway = deployment.serve(workers=0, PICSPIDER_OUTPUT=tmp_path / "gateway")
    record = gateway.download(site.url(), key="a b/ü?#%", real=2)
    assert record["data"]["content"]
    assert gateway.get("/save/" + record["data"]["src"].partition("/save/")[2]).body == JPEG
    assert gateway.get(f"/tasks/{record['task_id']}").json["data"]["src"] == record["data"]["src"]

    url = gateway.post("/picture_download", picture_tasks(site, 1)[0]).json["result_url"]
    wait_for(lambda: fetch(url).status == 200)
    folder = url.rpartition("/")[0]
    assert len(fetch(f"{folder}/").json["records"]) == 2
    assert len(fetch(f"{folder}/?after=../%00").json["records"]) == 2
    assert [path.name for path in (tmp_path / "gateway").iterdir()] == ["index"]


@pytest.mark.parametrize(
    "outage", [reply(b"<Code>SlowDown</Code>", 503), reply(status=500), hang_up], ids=range(3)
)
@pytest.mark.long_after_first
def test_an_outage_delays_tasks_and_fails_none(deployment, front, site, s3, outage):
    results = deployment.settings["PICSPIDER_RESULTS"] = s3.new_location()
    worker = deployment.crawl()
    deployment.push(site.url()), deployment.wait_until_drained()
    working, front.default = front.default, outage
    deployment.push(*picture_tasks(site, 200))
    worker.wait_for_log("Intake is paused")
    front.default = working
    deployment.wait_until_drained()
    assert deployment.counts() == {(1000, None): 201}
    assert len(s3.names(front.location)) == len(s3.names(results)) == 201


def test_throttling_that_spares_the_probe_fails_no_task(deployment, front, site, s3):
    working, refusals = front.default, iter(range(600))

    def throttle(handler):
        is_refused = "/b/" in handler.path and next(refusals, None) is not None
        (reply(b"<Code>SlowDown</Code>", 503) if is_refused else working)(handler)

    deployment.crawl()
    front.default = throttle
    deployment.push(*picture_tasks(site, 40))
    assert {outcome(record) for record in deployment.wait_for_records(40)} == {(1000, None)}
    assert next(refusals, None) is None


def test_a_callers_picture_outlives_an_outage_in_the_backup(deployment, front, site, s3):
    gateway = deployment.serve()
    assert outcome(gateway.download(site.url())) == (1000, None)
    working, front.default = front.default, reply(b"<Code>SlowDown</Code>", 503)
    record = gateway.download(site.url())
    assert outcome(record) == (2001, "store")
    assert "S3 answered SlowDown" in record["error"]["detail"]
    front.default = working

    assert deployment.run("verify").returncode == 1
    assert "1 repaired" in deployment.run("verify", "--repair").stdout
    assert [s3.read(front.location, name).body for name in s3.names(front.location)] == [JPEG] * 2
    assert deployment.run("verify").returncode == 0


def test_a_callers_two_copies_are_written_at_once(deployment, front, site):
    gateway, working = deployment.serve(), front.default

    def after_the_backup(handler):
        has_backup = wait_for(lambda: any(deployment.output.glob("backup/b/*/*.jpg")), seconds=20)
        return has_backup and working(handler)

    front.default = after_the_backup
    assert outcome(gateway.download(site.url())) == (1000, None)

    # The backup fails first, and the record still names the store.
    front.default = reply(b"<Code>AccessDenied</Code>", 403, delay=0.3)
    (deployment.output / "backup/b/k").write_text("a file where a folder should be")
    assert outcome(gateway.download(site.url(), key="k")) == (2001, "store")


def test_a_store_with_no_conditional_put_and_no_bulk_delete_works(deployment, front, site, s3):
    working = front.default

    def plain_store(handler):
        is_new = "If-None-Match" in handler.headers or handler.command == "POST"
        (reply(b"<Code>NotImplemented</Code>", 501) if is_new else working)(handler)

    front.default = plain_store
    results = s3.new_location()
    # Its site has one picture for every address, as one with a placeholder would.
    worker = deployment.crawl(PICSPIDER_RESULTS=results, PICSPIDER_KEEP_PLACEHOLDERS="true")
    for body in (JPEG, png()):
        site.default = reply(body)
        deployment.push(*picture_tasks(site, 5, refresh=True)), deployment.wait_until_drained()
    assert (deployment.counts(), len(site.visits)) == ({(1000, None): 10}, 10)
    assert [name[-3:] for name in s3.names(front.location)] == ["png"] * 5
    assert len(s3.names(results)) == 10
    assert worker.log.count("has no conditional PUT") == 1


def test_the_crawls_proxy_is_not_the_stores(deployment, front, site, make_site):
    proxy = make_site()
    deployment.crawl(http_proxy=proxy.origin, HTTP_PROXY=proxy.origin, all_proxy=proxy.origin)
    assert outcome(deployment.result_of({"url": site.url(), "proxy": 1})) == (1000, None)
    assert [visit.target for visit in proxy.visits] == [site.url()]

    proxy.default = reply(b"<Code>AskedTheProxy</Code>", 403)
    assert (
        "AskedTheProxy" in deployment.run("verify", "--repair", AWS_PROXY_URL=proxy.origin).stderr
    )


def test_download_and_export_on_s3(deployment, front, site, s3):
    deployment.settings["PICSPIDER_RESULTS"] = s3.new_location()
    (deployment.folder / "list.txt").write_text(f"{site.url('/1')}\n{site.url('/2')}\n")
    wrong = deployment.run("download", "list.txt", AWS_SECRET_ACCESS_KEY="wrong")
    assert (wrong.returncode, wrong.stderr.count("\n")) == (2, 1)
    assert "SignatureDoesNotMatch" in wrong.stderr
    for _ in range(2):
        assert deployment.run("download", "list.txt", "--workers", 1).returncode == 0
    assert len(site.visits) == 2
    assert deployment.run("export", "dataset", "--format", "folder").returncode == 0
    assert [file.read_bytes() for file in deployment.folder.glob("dataset/*/*.jpg")] == [JPEG] * 2


def test_a_refresh_by_another_node_is_neither_damage_nor_undone(
    deployment, front, site, s3, tmp_path
):
    task = picture_tasks(site, 1, refresh=True)[0]
    first = deployment.crawl()
    deployment.push(task), deployment.wait_until_drained(), first.stop()
    deployment.crawl(PICSPIDER_BACKUP=tmp_path)
    working, refreshed = front.default, jpeg(seed=1)

    def refresh_then_answer(handler):
        front.default, site.default = working, reply(refreshed)
        time.sleep(1.1)  # S3 keeps whole seconds.
        deployment.push(task), deployment.wait_until_drained()
        working(handler)

    front.default = refresh_then_answer
    assert "1 changed meanwhile" in deployment.run("verify", "--repair").stdout
    assert [s3.read(front.location, name).body for name in s3.names(front.location)] == [refreshed]
    assert "Pictures: 1 whole." in deployment.run("verify").stdout
    assert "No record" in deployment.run("verify", "--since", "2999-01-01").stdout


def test_a_worker_stops_while_s3_hangs_and_keeps_no_task(deployment, front, site, s3):
    worker = deployment.crawl(PICSPIDER_RESULTS=s3.new_location())
    wait_for(lambda: deployment.redis.keys("picspider:bloom:*") and len(front.visits) > 1)
    front.default = hang
    deployment.push(*picture_tasks(site, 5))
    wait_for(lambda: site.visits)
    assert worker.stop() == 0
    assert (deployment.unfinished(), deployment.redis.keys("picspider:*:held:*")) == (5, [])


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:1", "AWS_ENDPOINT_URL must be a URL"),
        ("AWS_ACCESS_KEY_ID", "tester\r", "AWS_ACCESS_KEY_ID holds a line break"),
        ("PICSPIDER_RESULTS", "s3://my bucket/a", "PICSPIDER_RESULTS"),
        ("PICSPIDER_RESULTS", "s3://pictures/a//b", "PICSPIDER_RESULTS"),
        ("PICSPIDER_RESULTS", "s3://pictures/../b", "PICSPIDER_RESULTS"),
        ("PICSPIDER_RESULTS", "s3://absent/a", "NoSuchBucket: 's3://absent/a'"),
    ],
)
def test_a_mistake_is_named(deployment, front, name, value, words):
    result = deployment.run("verify", **{name: value})
    assert (result.returncode, result.stderr.count("\n"), words in result.stderr) == (2, 1, True)


def test_validators_are_kept_with_a_picture(deployment, front, site):
    url = site.serve("/a", cacheable(JPEG, {"ETag": '"a b"'}))
    gateway = deployment.serve()
    codes = [gateway.download(url, key="k", revalidate=True)["http_code"] for _ in range(2)]
    assert codes == [200, 304]
