"""SVG and PDF, which a task may accept, and JPEG 2000, which is a picture."""

import pytest

from tests.support.datasets import samples_in
from tests.support.lists import write_list
from tests.support.pictures import noise, saved
from tests.support.processes import fetch
from tests.support.site import page

SVG = b"""<?xml version="1.0"?><!-- Drawn --><!DOCTYPE svg [<!ENTITY ns "http://www.w3.org/2000/svg">]>
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 30 20"><script>alert(1)</script></svg>"""
PDF = saved(noise(), "PDF")
JP2 = saved(noise(), "JPEG2000")


@pytest.mark.parametrize(
    ("kind", "data", "width"), [("svg", SVG, 30), ("pdf", PDF, 0)], ids=["svg", "pdf"]
)
def test_an_accepted_file_is_checked_stored_as_it_is_and_never_served_to_run(
    gateway, site, kind, data, width
):
    url, cut = site.serve("/whole", data), site.serve("/cut", data[:-30])
    assert gateway.download(url)["error"]["reason"] == "not_a_picture"
    assert gateway.download(cut, accept=[kind])["error"]["reason"] == "damaged"
    html = site.serve("/page", page(f"<html>{SVG.decode()}</html>"))
    assert gateway.download(html, accept="svg,pdf")["error"]["reason"] == "not_a_picture"
    facts = gateway.download(url, accept=[kind])["data"]
    served = fetch(facts["src"])
    assert (facts["format"], facts["width"], served.body) == (kind, width, data)
    assert served.headers["Content-Disposition"] == "attachment"
    assert served.headers["Content-Security-Policy"].startswith("sandbox;")


def test_download_accepts_them_where_files_stay_as_they_are(deployment, download, site):
    files = {"a.svg": SVG, "b.pdf": PDF, "c.jp2": JP2}
    rows = write_list(deployment, [site.serve(f"/{name}", data) for name, data in files.items()])
    for _ in range(2):
        result = download(
            rows, "--accept", "svg,pdf", "--name", "{basename}.{ext}", "--min-side", 40
        )
        assert result.returncode == 0, result.stdout + result.stderr
    assert {
        name: (deployment.folder / "output/pictures" / name).read_bytes() for name in files
    } == files
    assert download(rows, "--accept", "svg", "--dataset", "shards").returncode == 2
    assert download(rows, "--accept", "svg", "--accept", "pdf", "--output", "o").returncode == 0
    assert deployment.run("verify", "--output", "o", PICSPIDER_BACKUP="").returncode == 0
    assert deployment.run("export", "set", "--output", "o", "--resize", 24).returncode == 0
    assert [one["original_format"] for one in samples_in(deployment.folder / "set")] == ["jp2"]


@pytest.mark.parametrize("options", [{}, {"no_jp2": True}])
def test_jpeg_2000_is_a_picture_and_a_cut_one_is_damaged(gateway, site, options):
    data = saved(noise(), "JPEG2000", **options)
    facts = gateway.download(site.serve("/whole", data))["data"]
    assert (facts["format"], facts["width"], facts["src"][-4:]) == ("jp2", 64, ".jp2")
    assert gateway.download(site.serve("/cut", data[:-500]))["error"]["reason"] == "damaged"
