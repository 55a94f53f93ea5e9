"""Finding records by key, URL, id, batch or day."""

import json
import shutil
import uuid
from urllib.parse import urlencode

import pytest

from picspider.contract.records import today
from tests.support import release
from tests.support.processes import outcome, picture_tasks, wait_for
from tests.support.site import reply


def find(gateway, **query):
    answer = gateway.get(f"/records?{urlencode(query)}")
    assert answer.status == 200, answer.body
    return answer.json["records"]


def pages(gateway, path):
    while path:
        page = gateway.get(path.removeprefix(gateway.url)).json
        yield from page["records"]
        path = page["next"]


def test_a_record_is_found_at_once_and_the_newest_comes_first(gateway, site):
    bucket, key = uuid.uuid4().hex, f" 专利/{uuid.uuid4().hex}' OR 1 "
    urls = [site.url("/a b.jpg"), site.serve("/gone", reply(status=404)), site.url("/c.jpg")]
    first, failed, last = (gateway.download(url, bucket=bucket, key=key) for url in urls)
    elsewhere = gateway.download(urls[0], key=key)
    assert find(gateway, bucket=bucket, key=key) == [last, failed, first]
    assert list(pages(gateway, f"/records?{urlencode({'key': key, 'limit': 1})}")) == [
        *(elsewhere, last, failed, first)
    ]
    assert find(gateway, url=site.url("/a%20b.jpg")) == [elsewhere, first]
    assert find(gateway, task_id=failed["task_id"]) == [failed]
    assert find(gateway, key=key.strip()) == []
    assert gateway.get(f"/records?bucket={bucket}").status == 400
    assert "`after`" in gateway.get("/records?key=k&after=x").json["error"]["detail"]
    day = gateway.lines(f"/results/{bucket}/{today()}.jsonl")
    assert day == sorted([first, failed, last], key=lambda record: record["task_id"])


def test_a_large_record_comes_whole(gateway, site):
    bucket, text = uuid.uuid4().hex, "a line\u2028\n" * 50_000
    urls = [site.serve("/small", "a"), site.serve("/large", text), site.url("/small")]
    gateway.submit([{"url": url, "bucket": bucket, "key": "k"} for url in urls], "interface")
    gateway.wait_until_done(bucket)
    for records in (
        gateway.lines(f"/batches/{bucket}/records"),
        find(gateway, bucket=bucket, key="k"),
    ):
        assert sorted(one["data"]["responseBody"] for one in records) == ["a", "a", text]


def test_the_first_releases_records_are_found_and_a_damaged_one_hides_none(deployment):
    release.restore_sample(deployment)
    records = deployment.records("专利")
    (next(deployment.output.glob("results/专利/*")) / "damaged.json").write_text("{")
    gateway = deployment.serve(workers=0)
    for record in records:
        assert find(gateway, bucket="专利", key=record["data"]["key"]) == [record]
    assert len(gateway.lines("/batches/%E4%B8%93%E5%88%A9/records")) == len(records) == 8


def test_a_large_day_is_paged_in_order_and_the_index_mends_itself(deployment, site):
    gateway = deployment.serve()
    record = gateway.download(site.url())
    gateway.stop()
    folder = deployment.output / "results/b/2026-01-02"
    folder.mkdir()
    ids = sorted(str(uuid.uuid4()) for _ in range(2500))
    for task_id in ids:
        (folder / f"{task_id}.json").write_text(json.dumps(record | {"task_id": task_id}))
    shutil.rmtree(deployment.output / "index")
    gateway = deployment.serve(workers=0)
    assert [one["task_id"] for one in gateway.lines("/results/b/2026-01-02.jsonl")] == ids
    assert [one["task_id"] for one in pages(gateway, "/results/b/2026-01-02/?limit=999")] == ids

    # Redis loses the names that the gateway has not read, and a record is removed by hand.
    (folder / f"{ids[0]}.json").rename(folder / "new.json")
    (folder / "new.json").write_text(json.dumps(record | {"task_id": "new"}))
    deployment.redis.flushall()
    assert (find(gateway, task_id=ids[0]), len(find(gateway, task_id="new"))) == ([], 1)
    deployment.server.kill()
    assert find(gateway, task_id=record["task_id"]) == [record]


def test_a_gateway_with_no_index_says_so_and_still_pages(deployment, site):
    deployment.settings["PICSPIDER_INDEX"] = ""
    gateway = deployment.serve()
    gateway.download(site.url())
    assert "PICSPIDER_INDEX" in gateway.get("/records?key=k").json["error"]["detail"]
    assert len(list(pages(gateway, f"/results/b/{today()}/"))) == 1
    assert outcome(json.loads(deployment.run("batch", "records", "b").stdout)) == (1000, None)
    assert not (deployment.output / "index").exists()


@pytest.mark.fleet
@pytest.mark.xdist_group("servers")
@pytest.mark.long
def test_two_gateways_on_s3_agree_through_a_delete(deployment, site, s3, tmp_path):
    places = {"PICSPIDER_STORE": s3.new_location(), "PICSPIDER_RESULTS": s3.new_location()}
    deployment.settings |= places | s3.environment | {"PICSPIDER_FAILURES_KEPT": 2}
    site.default, good = reply(status=404), site.default
    first = deployment.serve()
    first.submit(picture_tasks(site, 30))
    assert first.wait_until_done("b")["failed"] == 30
    wait_for(lambda: deployment.redis.xlen("picspider:picture_download:failed") == 2)
    site.default, second = good, deployment.serve(workers=0, PICSPIDER_INDEX=tmp_path)
    second.batch("b", "retry")
    assert second.wait_until_done("b")["succeeded"] == 30
    for gateway in (first, second):
        assert list(map(outcome, gateway.lines("/batches/b/records"))) == [(1000, None)] * 30
        assert list(map(outcome, find(gateway, key="7"))) == [(1000, None), (1002, "status")]

    assert deployment.run("delete", "--bucket", "b", "--key", "7", "--yes").returncode == 0
    assert find(first, key="7") == find(second, key="7") == []
    assert len(s3.names(places["PICSPIDER_STORE"])) == len(deployment.files("backup")) == 29
    assert len(second.lines(f"/results/b/{today()}.jsonl")) == 58
