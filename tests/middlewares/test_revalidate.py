"""`revalidate` asks a site whether a stored picture has changed."""

import json
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.contract.tasks import PictureTask
from picspider.storage.layout import picture_name_in
from picspider.storage.notes import PictureNote
from tests.support.pictures import JPEG, png
from tests.support.processes import fetch, outcome
from tests.support.site import cacheable, redirect, reply

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


def summary(record):
    return record["task_result"], record["http_code"], record["data"].get("duplicate")


@pytest.mark.parametrize(
    "validators",
    [{"ETag": '"a b%"'}, {"ETag": 'W/"1"'}, {"Last-Modified": DATE}, {"Last-Modified": "Monday"}],
)
def test_an_unchanged_picture_is_not_sent_and_a_changed_one_is_replaced(gateway, site, validators):
    url = site.serve("/a", cacheable(JPEG, validators))
    first = gateway.download(url, key="k", revalidate=True)
    again = gateway.download(url, key="k", revalidate=True)
    assert (summary(first), summary(again)) == ((1000, 200, False), (1000, 304, True))
    assert again["data"] == first["data"] | {"duplicate": True}

    site.serve("/a", cacheable(png(), {"ETag": '"2"'}))
    changed = gateway.download(url, key="k", revalidate=True)
    assert (summary(changed), fetch(changed["data"]["src"]).body) == ((1000, 200, False), png())
    assert fetch(first["data"]["src"]).status == 404
    assert summary(gateway.download(url, key="k", revalidate=True)) == (1000, 304, True)
    assert summary(gateway.download(url, key="k", revalidate=True, refresh=True))[1] == 200


def test_a_picture_without_validators_is_refreshed_and_gains_them(gateway, site):
    gateway.download(url := site.url("/a"), key="k")
    site.serve("/a", cacheable(JPEG, {"ETag": '"1"'}))
    codes = [gateway.download(url, key="k", revalidate=True)["http_code"] for _ in range(2)]
    assert codes == [200, 304]


def test_a_damaged_copy_is_fetched_whole_and_a_failure_keeps_a_good_one(gateway, shared, site):
    url = site.serve("/a", cacheable(JPEG, {"ETag": '"1"'}))
    src = gateway.download(url, key="k")["data"]["src"]
    (shared.output / "save" / picture_name_in(src)).write_bytes(JPEG[:900])
    assert summary(gateway.download(url, key="k", revalidate=True)) == (1000, 200, False)
    site.serve("/a", reply(status=404))
    assert outcome(gateway.download(url, key="k", revalidate=True)) == (1002, "status")
    assert fetch(src).body == JPEG


def test_validators_go_only_to_the_url_that_gave_them(gateway, site):
    site.serve("/one", cacheable(JPEG, {"ETag": '"same"'}))
    site.serve("/two", cacheable(png(), {"ETag": '"same"'}))
    gateway.download(url := site.serve("/a", redirect("/one")), key="k")
    unchanged = gateway.download(url, key="k", revalidate=True)
    assert (unchanged["http_code"], unchanged["data"]["final_url"]) == (304, site.url("/one"))
    site.serve("/a", redirect("/two"))
    assert gateway.download(url, key="k", revalidate=True)["data"]["format"] == "png"


def test_a_304_that_was_not_asked_for_confirms_nothing(gateway, site):
    gateway.download(url := site.serve("/a", cacheable(JPEG, {"ETag": '"1"'})), key="k")
    site.serve("/a", cacheable(png(), {"ETag": '"2"'}))
    record = gateway.download(url, key="k", revalidate=True, header={"If-None-Match": '"2"'})
    assert (outcome(record), record["http_code"]) == ((1002, "status"), 304)


def test_download_revalidates_a_list(deployment, site):
    site.default = cacheable(JPEG, {"ETag": '"1"'})
    rows = "".join(f"{site.url(f'/{number}')},no\n" for number in range(3))
    (deployment.folder / "list.csv").write_text(f"url,revalidate\n{rows}")
    command = ["download", "list.csv", "--workers", 1]
    assert deployment.run(*command).returncode == 0
    site.serve("/2", png())
    assert "Of the stored, 2 had not changed" in deployment.run(*command, "--revalidate").stdout
    manifest = (deployment.output / "manifest.jsonl").read_text().splitlines()
    assert [json.loads(row)["format"] for row in manifest] == ["jpeg", "jpeg", "png"]
    assert {record["meta"]["revalidate"] for record in deployment.records()} == {"no"}
    assert (deployment.run(*command).returncode, len(site.visits)) == (0, 6)


def test_what_is_ignored_is_warned_of_in_the_reply_and_the_record(gateway, site):
    record = gateway.download(site.url(), headers={"A": "b"}, colour="red")
    assert outcome(record) == (1000, None)
    (near_miss,) = record["warnings"]
    assert "did you mean `header`" in near_miss
    assert gateway.get(f"/tasks/{record['task_id']}").json["warnings"] == record["warnings"]
    assert "`header`" in gateway.act("interface", url=site.url(), headers={})["warnings"][0]
    task = {"url": site.url(), "key": "k", "bucket": "b", "time_out": 1}
    assert "`timeout`" in gateway.post("/picture_download", task).json["warnings"][0]
    assert PictureTask.from_fields(task | {"timeout": 1}).warnings == []


printable = st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=40)
dates = st.integers(0, 2**32).map(lambda seconds: formatdate(seconds, usegmt=True))


@given(st.sampled_from(["", "http://a.test/%20?-"]), printable | dates, printable)
def test_a_note_gives_back_what_the_site_said(url, date, etag):
    for note in (PictureNote(url, date, etag), PictureNote(url, "-", "-"), PictureNote(url, "1")):
        assert PictureNote.parse(str(note)) == note
