"""A shop's pictures under its own names, and its failures as a list to mend."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.contract.templates import Template
from picspider.datasets.names import name_of
from tests.support.datasets import numbered_rows, shards_in
from tests.support.lists import manifest, write_list
from tests.support.pictures import JPEG, jpeg, png
from tests.support.site import in_turn, reply


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def test_names_and_failures_that_are_mended_and_given_back(deployment, download, site):
    gone, other = site.serve("/gone", reply(status=404)), jpeg(seed=1)
    rows = [
        "SKU,note,image1,image2,image3",
        f"A/1,=1+1,{site.url()},{gone},{site.serve('/p', png())}",
    ]
    rows += [
        f"B,,{site.url('/b')},,",
        f"B,,{site.serve('/other', other)},,",
        "C,,,,",
        "D,,htp://oops,,",
    ]
    flags, folder = (
        ["--name", "{SKU}_{n}.{ext}", "--keep-placeholders"],
        deployment.output / "pictures",
    )
    result = download(write_list(deployment, rows, "shop.csv"), *flags)
    assert "4 stored and 2 failed" in result.stdout and "no picture: 1" in result.stdout
    files = files_in(folder)
    assert (files.pop("A_1_1.jpg"), files.pop("A_1_3.png")) == (JPEG, png())
    assert ("B_1.jpg" in files, set(files.values())) == (True, {JPEG, other})
    assert [(row["row"], row["status"]) for row in manifest(deployment.output)] == [
        (2, "stored"), (2, "failed"), (2, "stored"), (3, "stored"), (4, "stored"), (5, "skipped"), (6, "failed"),
    ]  # fmt: skip

    failures = deployment.output / "failures.csv"
    with failures.open(encoding="utf-8-sig", newline="") as file:
        found = [
            (row["SKU"], row["note"], row["picspider_reason"], row["picspider_url"])
            for row in csv.DictReader(file)
        ]
    assert found == [("A/1", "'=1+1", "status 404", gone), ("D", "", "bad_url", "htp://oops")]
    failures.write_bytes(failures.read_bytes().replace(b"htp://oops", site.url("/d").encode(), 1))
    site.serve("/gone", JPEG)
    site.visits.clear()
    assert download(failures, *flags).returncode == 0
    assert sorted(visit.target for visit in site.visits) == ["/d", "/gone"]
    assert {"A_1_2.jpg", "D_1.jpg"} < files_in(folder).keys() and len(files_in(folder)) == 6
    assert len(manifest(deployment.output, "manifest-shop.jsonl")) == 7

    site.visits.clear()
    (folder / "A_1_3.png").unlink()
    download("shop.csv", *flags)
    assert ([visit.target for visit in site.visits], len(files_in(folder))) == (["/p"], 6)


@pytest.mark.parametrize("kind", ["typed", "two columns", "no header"])
@pytest.mark.long
def test_a_row_comes_back_from_its_failure_as_it_was(deployment, download, site, kind):
    good, bad = site.url(), site.serve("/bad", in_turn(reply(status=404), reply(JPEG)))
    typed = {"images": [good, bad], "id": 1, "ok": True, "tags": ["a"], "meta": {"caption": "cat"}}
    lines = {
        "typed": [json.dumps(typed)],
        "two columns": ["id,Image Src,Variant Image", *[f"0,{good},"] * 9, f"1,{good},{bad}"],
        "no header": [f"a cat\t{good}", f"a dog\t{bad}"],
    }[kind]
    assert (
        download(
            write_list(deployment, lines, "a.jsonl" if kind == "typed" else "a"), "--dataset", "set"
        ).returncode
        == 1
    )
    result = download(deployment.output / "failures.csv", "--dataset", "set")
    assert result.returncode == 0, result.stderr
    (mended,) = shards_in(deployment.folder / "set")["00001.tar"]
    assert (mended["url"], mended["meta"]) == (bad, {
        "typed": {"id": 1, "ok": True, "tags": ["a"], "caption": "cat"},
        "two columns": {"id": "1"},
        "no header": {"column1": "a dog"},
    }[kind])  # fmt: skip
    assert mended["caption"] == ("cat" if kind == "typed" else None)


@given(
    st.text(max_size=300) | st.sampled_from(["..", "../..", "/etc", ".picspider", "NUL", "é" * 300])
)
def test_any_text_stays_one_visible_name(text):
    template, url = Template("{SKU}/{SKU}{basename}.{ext}"), "https://a.test/x/..%2Fb.c.png?d"
    folder, file = name_of(template, {"SKU": text}, url, "png").split("/")
    assert file.endswith(".png")
    assert all(
        0 < len(part.encode()) < 230 and part[0] != "." and "\0" not in part
        for part in (folder, file)
    )


def test_a_rate_spaces_the_requests(deployment, download, site):
    assert download(write_list(deployment, numbered_rows(site, 9)), "--rate", 4).returncode == 0
    assert site.visits[-1].time - site.visits[0].time > 1.5
