"""Pictures that are written out in their URL."""

import base64
import json

from tests.support.pictures import JPEG, jpeg
from tests.support.processes import fetch, outcome


def data_url(picture):
    return "data:image/jpeg;base64," + base64.b64encode(picture).decode()


def test_it_is_a_task_like_any_other_and_its_record_is_short(gateway):
    large = jpeg(900, 900)
    first, again = (gateway.download(data_url(large), key="inline") for _ in range(2))
    assert fetch(first["data"]["src"]).body == large
    assert (first["data"]["duplicate"], again["data"]["duplicate"]) == (False, True)
    assert first["parames"]["url"].startswith("data:image/jpeg;base64,/9j/")
    assert len(json.dumps(first)) < 1200
    # The two differ only far beyond what a record shows.
    other = gateway.download(data_url(large + b"\0"), key="inline")
    assert other["data"]["src"] != first["data"]["src"]


def test_what_is_no_picture_is_refused(gateway):
    assert outcome(gateway.download("data:image/png,hello")) == (1006, "not_a_picture")
    assert outcome(gateway.download(data_url(JPEG[:900]))) == (1006, "damaged")
    for url in (
        "data:text/html,<p>",
        "data:image/png;base64",
        "data:image/png;base64," + "!" * 9999,
    ):
        record = gateway.post("/picture_download", {"url": url, "key": "k", "bucket": "b"}).json
        assert (outcome(record), len(json.dumps(record)) < 1500) == ((1004, "bad_url"), True)
    assert gateway.post("/act", {"cmd": "html", "url": data_url(JPEG)}).status == 400


def test_no_limit_or_proxy_that_is_meant_for_sites_holds_it_back(deployment):
    deployment.crawl(DOWNLOAD_DELAY=600, ROBOTSTXT_OBEY=True, PICSPIDER_PROXY_REQUIRED=True)
    deployment.push(*(data_url(jpeg(seed=seed)) for seed in range(3)))
    assert [outcome(record) for record in deployment.wait_for_records(3)] == [(1000, None)] * 3
    assert "3 whole" in deployment.run("verify").stdout


def test_lists_may_hold_them(deployment, site):
    large, small = data_url(jpeg(400, 400)), data_url(JPEG)
    lists = {
        "a.txt": f"{large}\n{small}\n{site.url()}\n",
        "b.csv": f'caption,picture\none,"{large}"\ntwo,"{small}"\nthree,{site.url()}\n',
    }
    for name, text in lists.items():
        (deployment.folder / name).write_text(text)
        done = deployment.run("download", name, "--workers", 1)
        assert done.stdout.startswith("3 stored and 0 failed"), done.stdout + done.stderr
        assert len((deployment.output / "manifest.csv").read_text()) < 2000
