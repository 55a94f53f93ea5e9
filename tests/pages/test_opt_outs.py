"""Pictures that their sites opt out of AI datasets get into none, unless `--ignore-noai`."""

import pytest
from scrapy.http import Headers

from picspider.contract.product_tokens import names_of
from picspider.pages.opt_outs import headers_opt_out, markup_opts_out
from tests.support.datasets import shards_in
from tests.support.pictures import JPEG
from tests.support.processes import outcome
from tests.support.site import page, reply

NAMES = names_of("Mozilla/5.0 (compatible; ShopBot/2.1)")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("X-Robots-Tag", "noindex, NoImageAI", True),
        ("X-Robots-Tag", "picspider: noindex, noai", True),
        ("X-Robots-Tag", "ShopBot: noai", True),
        ("X-Robots-Tag", "max-image-preview: large, noai", True),
        ("X-Robots-Tag", "unavailable_after: Fri, 25 Jun 2010 15:00:00 PST, noai", True),
        ("X-Robots-Tag", "otherbot: noindex, noai", False),
        ("X-Robots-Tag", "noindex", False),
        ("TDM-Reservation", "1", True),
        ("TDM-Reservation", "0", False),
    ],
)
def test_reading_headers(name, value, expected):
    assert headers_opt_out(Headers({name: value}), NAMES) is expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<meta name="robots" content="index,noai">', True),
        ("<META NAME=ROBOTS CONTENT=NoImageAI>", True),
        ('<meta name="shopbot" content="noai, noimageai">', True),
        ('<meta name="tdm-reservation" content="1">', True),
        ('<meta name="tdm-reservation" content="0">', False),
        ('<meta name="otherbot" content="noai">', False),
        ('<meta name="keywords" content="noai"><p>On noai and noimageai', False),
        ('<!-- <meta name="robots" content="noai"> -->', False),
    ],
)
def test_reading_markup(html, expected):
    assert markup_opts_out(html, NAMES) is expected


@pytest.fixture
def links(site, shared):
    urls = [
        site.serve("/noai", reply(JPEG, headers={"X-Robots-Tag": "noai"})),
        site.serve("/reserved", reply(JPEG, headers={"tdm-reservation": "1"})),
        site.serve("/free", reply(JPEG, headers={"X-Robots-Tag": "noindex"})),
    ]
    (path := shared.folder / "opt-outs.txt").write_text("\n".join(urls))
    return path


def paths_in(folder):
    urls = [facts["url"] for shard in shards_in(folder).values() for facts in shard]
    return sorted(url.rpartition("/")[2] for url in urls)


@pytest.mark.parametrize(
    ("flags", "expected"), [([], ["free"]), (["--ignore-noai"], ["free", "noai", "reserved"])]
)
def test_every_way_to_a_dataset_honours_them(gateway, shared, links, tmp_path, flags, expected):
    name = f"opt-outs{len(flags)}"
    shared.run("push", links, "--dataset", name, "--wait", *flags)
    assert paths_in(shared.output / "datasets" / name) == expected

    own = ["--output", tmp_path / "output", "--workers", 1]
    shared.run("download", links, "--dataset", tmp_path / "downloaded", *own, *flags)
    assert paths_in(tmp_path / "downloaded") == expected

    # The service keeps originals whatever their sites say, and so does this second push.
    for _ in range(2):
        assert shared.run("push", links, "--bucket", f"{name}-all", "--wait").returncode == 0
    shared.run("export", tmp_path / "exported", "--bucket", f"{name}-all", *flags)
    assert paths_in(tmp_path / "exported") == expected


def test_a_page_opts_out_its_pictures(deployment, site):
    meta = '<meta name="robots" content="noimageai">'
    pages = {
        "meta": (page(f"{meta}<img src=/1.jpg>"), "http"),
        "rendered": (page(f"{meta}<img src=/2.jpg>"), "browser"),
        "header": (page("<img src=/3.jpg>", headers={"X-Robots-Tag": "noai"}), "http"),
        "free": (page("<img src=/4.jpg>"), "http"),
    }
    gateway = deployment.serve(spiders="picture_download,html", PICSPIDER_OBEY_NOAI=1)
    for name, (behaviour, engine) in pages.items():
        url = site.serve(f"/{name}", behaviour)
        task = {"url": url, "engine": engine, "pictures": {"bucket": "art", "key": name}}
        gateway.submit([task], "html")
    records = deployment.wait_for_records(4, "art")
    assert {record["data"]["key"]: outcome(record)[1] for record in records} == {
        "meta": "opted_out",
        "rendered": "opted_out",
        "header": "opted_out",
        "free": None,
    }
