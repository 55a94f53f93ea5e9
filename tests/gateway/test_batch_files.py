"""A list into a batch over HTTP, and its pictures and failed rows out again."""

import gzip
import hashlib
import io
import json
import subprocess
import uuid
import zipfile

import openpyxl
import pytest

from tests.support.callers import Caller, rows_in
from tests.support.pictures import JPEG
from tests.support.processes import outcome
from tests.support.site import in_turn, page, reply


@pytest.fixture
def caller(gateway):
    return Caller(gateway)


@pytest.fixture
def name():
    return uuid.uuid4().hex


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def test_a_spreadsheet_becomes_an_archive_named_from_its_columns(caller, shared, site, name):
    sheet = workbook(
        ("SKU", "Image 1", "Image 2", "Note"),
        ("007", site.url("/a.jpg"), site.url("/b.jpg"), "+1"),
        ("a/b: c?", site.url("/c.jpg"), None, "@x"),
        ("CON", site.url("/d.jpg"), None, None),
        ("none", None, None, None),
    )
    preview = caller.upload(name, sheet, "Spring.xlsx", bucket=name, preview=1)
    assert (preview.status, preview.json["url_columns"]) == (200, ["Image 1", "Image 2"])
    assert preview.json["rows"][0]["url"] == site.url("/a.jpg")
    assert (caller.get(f"/batches/{name}").status, site.visits) == (404, [])

    summary = caller.upload(name, sheet, "Spring.xlsx", bucket=name, close=1).json
    assert (summary["queued"], summary["skipped"]) == (4, 1)
    assert caller.finished(name)["state"] == "done"
    archive = caller.archive(name, "{SKU}_{n}.{ext}")
    files = sorted(set(archive.namelist()) - {"manifest.csv"})
    assert files[:3] == ["007_1.jpg", "007_2.jpg", "CON_1.jpg"]
    assert (len(files), set(files[3]) & set("/:?")) == (4, set())
    assert {archive.read(file) for file in files} == {JPEG}
    manifest = rows_in(archive.read("manifest.csv"))
    assert sorted(row["file"] for row in manifest) == files
    assert {row["Note"] for row in manifest} == {"'+1", "'@x", ""}

    plain = caller.archive(name, "{SKU}.{ext}").namelist()
    assert len({file.casefold() for file in plain}) == 5
    assert "CON.jpg" not in plain
    unknown = caller.get(f"/batches/{name}/pictures.zip?name={{colour}}.{{ext}}")
    assert (unknown.status, "SKU" in unknown.json["error"]["detail"]) == (400, True)

    assert caller.get(f"/batches/{name}/pictures.zip?name={{SKU}}.{{EXT}}").status == 400

    assert shared.run("batch", "download", name, "--name", "{SKU}_{n}.{ext}").returncode == 0
    saved = shared.folder / f"{name}.zip"
    assert sorted(zipfile.ZipFile(saved).namelist()) == sorted(archive.namelist())
    subprocess.run(["unzip", "-tq", saved], check=True, capture_output=True)


def test_failed_rows_come_back_as_a_list_that_can_be_mended_and_sent_again(caller, site, name):
    gone = site.serve("/gone.jpg", reply(status=404))
    rows = f"sku,photo,photo 2\nA,{site.url()},{gone}\nB,htp:/typo,\n"
    assert caller.upload(name, rows, bucket=name).status == 202
    assert caller.finished(name)["failed"] == 2
    failures = caller.get(f"/batches/{name}/failures.csv").body
    assert sorted(row["sku"] for row in rows_in(failures)) == ["A", "B"]

    mended = failures.replace(b"gone.jpg", b"found.jpg").replace(
        b"htp:/typo", site.url("/b").encode()
    )
    assert caller.upload(name, mended, "failures.csv", bucket=name).json["queued"] == 2
    assert caller.finished(name)["succeeded"] == 3
    names = caller.archive(name, "{sku}_{n}.{ext}").namelist()
    assert sorted(names) == ["A_1.jpg", "A_2.jpg", "B_1.jpg", "manifest.csv"]


def test_a_failed_row_keeps_its_hashes_its_login_and_its_place(caller, site, name):
    closed = site.serve("/closed", in_turn(reply(status=403), reply(JPEG)))
    rows = [
        {"url": site.url(), "Shop": name, "SKU": "A", "sha256": "0" * 64},
        {"url": site.url(), "Shop": name, "SKU": "B", "sum": "0" * 32},
        {"url": closed, "Shop": name, "SKU": "C", "header": {"Authorization": "hush"}},
        {"url": "", "Shop": name, "SKU": "D"},
    ]
    flags = {"bucket_column": "Shop", "key_column": "SKU", "md5_column": "sum"}
    caller.upload(name, json.dumps(rows), "list.json", **flags)
    assert caller.finished(name)["failed"] == 4
    failures = caller.get(f"/batches/{name}/failures.csv").body
    assert b"hush" not in failures + caller.get(f"/batches/{name}/records").body
    assert b"It has no URL" in failures

    caller.upload(f"{name}-2", failures.replace(b"\n,D,", f"\n{site.url()},D,".encode()))
    caller.finished(f"{name}-2")
    records = caller.records(f"{name}-2")
    assert {(one["bucket"], one["data"]["key"], outcome(one)[1]) for one in records} == {
        (name, "A", "hash_mismatch"),
        (name, "B", "hash_mismatch"),
        (name, "C", None),
        (name, "D", None),
    }
    assert site.visits_to("/closed")[-1].headers["Authorization"] == "hush"
    assert b"picspider_" not in caller.archive(f"{name}-2").read("manifest.csv")


def test_a_page_becomes_its_main_pictures(caller, site, name):
    product = '{"@type": "Product", "sku": "S-1", "image": ["/front.jpg", "/back.jpg"]}'
    markup = f'<img src="/logo.jpg"><script type="application/ld+json">{product}</script>'
    url = site.serve("/shoe", page(markup))
    summary = caller.upload(name, None, url=f" {url}", bucket=name, pages=1, engine="http").json
    assert (summary["spider"], summary["queued"]) == ("html", 1)
    caller.finished(name)
    names = caller.archive(name, "{sku}_{n}.{ext}").namelist()
    assert sorted(names) == ["S-1_1.jpg", "S-1_2.jpg", "manifest.csv"]


def test_a_picture_that_failed_beside_a_page_is_stored_when_both_come_back(caller, site, name):
    picture = site.serve("/own.jpg", in_turn(reply(status=404), reply(JPEG)))
    shoe = site.serve("/shoe", in_turn(reply(status=404), page('<main><img src="/shoe.jpg">')))
    caller.upload(name, f"sku,url\nA,{picture}\n", bucket=name)
    caller.upload(name, f"sku,url\nB,{shoe}\n", bucket=name, pages=1, engine="http")
    assert caller.finished(name)["failed"] == 2
    caller.upload(f"{name}-2", caller.get(f"/batches/{name}/failures.csv").body)
    caller.finished(f"{name}-2")
    names = caller.archive(f"{name}-2", "{sku}_{n}.{ext}").namelist()
    assert sorted(names) == ["A_1.jpg", "B_1.jpg", "manifest.csv"]


@pytest.fixture
def mixed_failures(caller, site, name):
    """The failures.csv of a page and two pictures. One picture never matches its hash."""
    right, wrong = (hashlib.sha256(content).hexdigest() for content in (JPEG, b"another"))
    late = site.serve("/late.jpg", in_turn(reply(status=404), reply(JPEG)))
    shoe = site.serve("/shoe", reply(status=404))
    pictures = f"key,url,sha256,alt\nright,{late},{right},red\nwrong,{site.url()},{wrong},blue\n"
    caller.upload(name, pictures, bucket=name)
    caller.finished(name)
    caller.upload(name, f"key,url\npage,{shoe}\n", bucket=name, pages=1, engine="http")
    assert caller.finished(name)["failed"] == 3
    site.serve("/shoe", page('<main><img src="/shoe.jpg">'))
    return caller.get(f"/batches/{name}/failures.csv").body


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 1, 0)])
def test_a_picture_that_failed_beside_a_page_keeps_its_hash(caller, name, mixed_failures, order):
    header, *rows = mixed_failures.splitlines(keepends=True)
    caller.upload(f"{name}-2", b"".join([header, *(rows[at] for at in order)]), engine="http")
    caller.finished(f"{name}-2")
    records = [one for one in caller.records(f"{name}-2") if one["spider_name"] != "html"]
    assert {one["data"]["key"]: (outcome(one)[1], one["meta"]["alt"]) for one in records} == {
        "page": (None, ""),
        "right": (None, "red"),
        "wrong": ("hash_mismatch", "blue"),
    }


def test_download_takes_each_kind_of_such_rows_in_a_run_of_its_own(
    download, deployment, site, mixed_failures
):
    def causes_after(*flags):
        download("output/failures.csv", "--retry-failed", *flags)
        return {row["key"]: row["picspider_reason"] for row in rows_in(failures.read_bytes())}

    deployment.output.mkdir()
    (failures := deployment.output / "failures.csv").write_bytes(mixed_failures)
    mended, as_pages = site.pages["/shoe"], ("--pages", "--engine", "http")
    site.serve("/shoe", reply(status=404))
    assert causes_after(*as_pages) == {
        "page": "status 404",
        "right": "bad_field",
        "wrong": "bad_field",
    }
    assert causes_after() == {"page": "bad_field", "wrong": "hash_mismatch"}
    assert b"It is a page; send it with --pages." in failures.read_bytes()
    site.serve("/shoe", mended)
    assert causes_after(*as_pages) == {"wrong": "bad_field"}
    stored = {one["data"]["key"] for one in deployment.records() if not one["error"]}
    assert stored == {"page", "right"}


def test_pictures_that_turn_out_to_be_pages_can_be_given_back_as_pages(caller, site, name):
    caller.upload(name, site.serve("/shoe", page('<main><img src="/shoe.jpg">')), bucket=name)
    assert caller.finished(name)["failed"] == 1
    failures = caller.get(f"/batches/{name}/failures.csv").body
    assert caller.upload(f"{name}-2", failures, pages=1, engine="http").json["spider"] == "html"
    assert caller.finished(f"{name}-2")["succeeded"] == 2


@pytest.mark.parametrize("engine", ["http", "browser"])
@pytest.mark.parametrize("choice", [True, {"main": True}])
def test_a_page_that_is_a_picture_queues_itself(caller, site, name, engine, choice):
    task = {"url": site.url(), "bucket": name, "engine": engine, "pictures": choice}
    caller.post("/queues/html", task)
    assert caller.finished(name)["succeeded"] == 2
    assert caller.archive(name, "{n}.{ext}").read("1.jpg") == JPEG


def test_a_list_that_can_not_be_read_whole_queues_nothing(caller, site, name):
    rows = "".join(f"{site.url(f'/{number}.jpg')}\n" for number in range(5000))
    answer = caller.upload(name, gzip.compress(rows.encode())[:-200], "list.txt.gz", bucket=name)
    assert (answer.status, caller.get(f"/batches/{name}").status) == (400, 404)
    assert "/tmp" not in answer.json["error"]["detail"]
    assert caller.upload(name, None, bucket=name).status == 400
    assert "colour" in caller.upload(name, rows, colour="red").json["error"]["detail"]
    headers = {
        "Content-Length": str(2 * 1024**3),
        "Content-Type": "multipart/form-data; boundary=x",
    }
    assert caller.call("POST", f"/batches/{name}/list", b"--x\r\n", headers).status == 413


def test_an_uploaded_list_reads_no_local_file(caller, site, name, tmp_path):
    (local := tmp_path / "local.txt").write_text(site.url("/from-disk.jpg"))
    (picture := tmp_path / "a.jpg").write_bytes(JPEG)
    for url in (local, local.as_uri()):
        assert caller.upload(name, None, url=url, bucket=name).status == 400
    entries = "".join(f"<sitemap><loc>{one}</loc></sitemap>" for one in (local, local.as_uri()))
    caller.upload(name, f"<sitemapindex>{entries}</sitemapindex>", "index.xml", bucket=name)
    caller.upload(name, f"url\n{picture}\n{picture.as_uri()}\n{site.url()}\n", bucket=name)
    assert caller.finished(name)["succeeded"] == 1
    assert [visit.target for visit in site.visits] == ["/a.jpg"]
