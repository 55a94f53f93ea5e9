"""A task is settled exactly once, whatever added components do."""

import hashlib
import json
from collections import Counter

import pytest

from picspider.storage.layout import picture_name_in
from tests.support.processes import outcome

GOOD, INTERNAL, DROPPED = (1000, None), (1003, "internal"), (1006, "dropped")
PIPELINE = (2001, "pipeline")
EXPECTED = {
    "untouched": GOOD,
    "scheduled-ignored": DROPPED,
    "scheduled-raises": GOOD,
    "request-raises": INTERNAL,
    "request-cancels": INTERNAL,
    "request-times-out": INTERNAL,
    "request-stalls": INTERNAL,
    "request-ignored": DROPPED,
    "request-answered": GOOD,
    "request-made-anew": GOOD,
    "request-loops": INTERNAL,
    "request-put-off": GOOD,
    "response-raises": INTERNAL,
    "response-forgotten": INTERNAL,
    "input-raises": INTERNAL,
    "output-raises": INTERNAL,
    "output-stalls": INTERNAL,
    "output-dropped": DROPPED,
    "output-doubled": GOOD,
    "item-raises": PIPELINE,
    "item-cancels": INTERNAL,
    "item-times-out": PIPELINE,
    "item-stalls": INTERNAL,
    "item-string-error": DROPPED,
    "item-made-a-dict": GOOD,
    "item-shrunk": GOOD,
    "item-renamed": GOOD,
    "item-copied": GOOD,
    "item-meta-spoilt": PIPELINE,
    "item-spoilt": (1006, "not_a_picture"),
    "item-mistyped": PIPELINE,
    "record-raises": GOOD,
}
COMPONENTS = {
    "DOWNLOADER_MIDDLEWARES": {"DownloaderMiddleware": 300},
    "SPIDER_MIDDLEWARES": {"SpiderMiddleware": 300},
    "ITEM_PIPELINES": {"Pipeline": 300, "LatePipeline": 1100},
}


def crawl_with_components(deployment, **settings):
    arguments = []
    for setting, classes in COMPONENTS.items():
        paths = {f"tests.support.unruly.{name}": order for name, order in classes.items()}
        arguments += ["-s", f"{setting}={json.dumps(paths)}"]
    return deployment.crawl("picture_download", *arguments, **settings)


def test_each_task_gets_one_record_and_frees_its_slot(deployment, site):
    crawl_with_components(
        deployment, PICSPIDER_STALL_SECONDS=1, DOWNLOAD_TIMEOUT=2, CONCURRENT_REQUESTS_PER_DOMAIN=4
    )
    deployment.push(
        *(
            {"url": site.url(f"/{key}"), "key": key, "bucket": "b", "meta": {"a": 1}}
            for key in EXPECTED
        )
    )
    deployment.wait_until_drained()
    records = deployment.records()
    assert {record["data"]["key"]: outcome(record) for record in records} == EXPECTED
    assert deployment.counts() == Counter(map(outcome, records)) == Counter(EXPECTED.values())
    assert deployment.redis.keys("picspider:*:held:*") == []
    assert [record["meta"] for record in records] == [{"a": 1}] * len(EXPECTED)
    assert len(deployment.files("save/b/v1.2")) == 1
    assert site.visits_to("/scheduled-ignored") == []
    assert len(site.visits_to("/request-put-off")) == 1


def test_a_record_describes_the_bytes_that_a_pipeline_put_in(deployment, site):
    crawl_with_components(deployment)
    for is_duplicate in (False, True):
        deployment.push({"url": site.url(), "key": "item-shrunk", "bucket": "b"})
        deployment.wait_until_drained()
        (data,) = [
            r["data"] for r in deployment.records() if r["data"]["duplicate"] is is_duplicate
        ]
        for root in ("save", "backup"):
            stored = (deployment.output / root / picture_name_in(data["src"])).read_bytes()
            assert (data["sha256"], data["size"]) == (
                hashlib.sha256(stored).hexdigest(),
                len(stored),
            )
        assert (data["format"], data["width"], data["src"][-4:]) == ("png", 32, ".png")
    assert deployment.run("verify").stdout == "Pictures: 1 whole.\n"


def test_without_the_pipeline_that_writes_records_a_task_still_ends(deployment, site):
    removed = json.dumps({"picspider.pipelines.export.JsonExportPipeline": None})
    deployment.crawl("picture_download", "-s", f"ITEM_PIPELINES={removed}")
    record = deployment.result_of({"url": site.url()})
    assert (outcome(record), "ITEM_PIPELINES" in record["error"]["detail"]) == (PIPELINE, True)


def test_a_slow_pipeline_within_the_stall_limit_is_left_alone(deployment, site):
    crawl_with_components(deployment, PICSPIDER_STALL_SECONDS=10, DOWNLOAD_TIMEOUT=1)
    record = deployment.result_of({"url": site.url(), "key": "item-dawdles"})
    assert (outcome(record), len(site.visits)) == (GOOD, 1)


@pytest.mark.parametrize(
    "setting",
    [
        "ITEM_PROCESSOR=scrapy.pipelines.ItemPipelineManager",
        "DOWNLOADER=scrapy.core.downloader.Downloader",
    ],
)
def test_a_picture_that_was_not_written_is_no_success_with_scrapys_own_parts(
    deployment, site, setting
):
    (deployment.output / "save").mkdir(parents=True)
    (deployment.output / "save/b").write_text("a file where one bucket's folder should be")
    deployment.crawl("picture_download", "-s", setting)
    deployment.push({"url": site.url(), "key": "k", "bucket": "b"})
    assert outcome(deployment.result_of({"url": site.url()})) == GOOD
    assert outcome(deployment.wait_for_records(1, "b")[0]) == (2001, "store")
