"""A spider's crawl, night after night: its items' pictures, and what a caller's task carries."""

import pytest

from tests.support.pictures import jpeg
from tests.support.processes import fetch
from tests.support.site import cacheable, page

SPIDER = """
from picspider.spiders.page import PageSpider

class Shop(PageSpider):
    name = "shop"

    def parse(self, response):
        yield {"seen": {name: response.meta.get(name) for name in ("shop", "proxy")}}
        yield from response.follow_all(css="a", callback=self.product)

    def product(self, response):
        for box in response.css("div"):
            urls = box.css("img::attr(src)").getall()
            yield {"key": box.attrib["id"], "price": box.attrib["title"], "image_urls": urls}
"""


@pytest.fixture
def service(deployment):
    (deployment.folder / "shop.py").write_text(SPIDER)
    deployment.settings |= {"PYTHONPATH": ".", "SPIDER_MODULES": "shop"}
    return deployment.serve(spiders="picture_download,shop")


def night(deployment, site, *flags, seed, price=9, second="/b.jpg"):
    site.serve("/a.jpg", cacheable(jpeg(seed=seed), {"ETag": f'"{seed}"'}))
    site.serve("/p", page(f"<div id=A title={price}><img src=/a.jpg><img src={second}></div><div id=B title=5><img src=/a.jpg></div>"))  # fmt: skip
    url = site.serve("/", page("<a href=/p>Stools</a>"))
    result = deployment.run("push", "-", "--spider", "shop", "--wait", *flags, input=url)
    assert "5 succeeded and 0 failed" in result.stdout, result.stderr


def test_the_next_night_follows_the_links_again_and_stores_what_has_changed(
    deployment, service, site
):
    night(deployment, site, seed=1)
    night(deployment, site, "--revalidate", seed=2)
    records = [one for one in deployment.records() if one["parames"]["url"].endswith("/a.jpg")]
    assert (
        sorted((one["data"]["key"], one["meta"]["price"]) for one in records)
        == [("A", "9")] * 2 + [("B", "5")] * 2
    )
    assert {fetch(one["data"]["src"]).body for one in records} == {jpeg(seed=2)}


@pytest.mark.long
def test_a_spiders_items_name_the_files_of_a_dataset_which_follows_the_shop(
    deployment, service, site
):
    def files():
        return {
            one.name: one.read_bytes()
            for one in (deployment.folder / "output/datasets/d").glob("*.jpg")
        }

    flags = ["--dataset", "d", "--name", "{key}_{n}.{ext}"]
    night(deployment, site, *flags, seed=1)
    assert files() == {"A_1.jpg": jpeg(seed=1), "A_2.jpg": jpeg(), "B_1.jpg": jpeg(seed=1)}
    site.serve("/c.jpg", jpeg(seed=3))
    night(deployment, site, *flags, seed=2, price=8, second="/c.jpg")
    assert files() == {"A_1.jpg": jpeg(seed=2), "A_2.jpg": jpeg(seed=3), "B_1.jpg": jpeg(seed=2)}


def test_a_tasks_meta_is_in_the_responses_but_chooses_no_proxy(
    deployment, service, site, make_site
):
    trap = make_site("127.0.0.2")
    task = {
        "url": site.serve("/", page("Nothing")),
        "meta": {"shop": "Hearth", "proxy": trap.origin},
    }
    record = deployment.result_of(task, "shop")
    assert (record["data"]["items"], trap.visits) == (
        [{"seen": {"shop": "Hearth", "proxy": None}}],
        [],
    )
