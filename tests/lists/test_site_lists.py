"""Sitemaps, feeds and IIIF as lists, from files and from addresses."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.cli.options import checked_config
from picspider.contract.tasks import HtmlTask
from picspider.lists import xml_items
from picspider.lists.addresses import ListFetcher
from picspider.lists.rows import ListError
from tests.support.datasets import picture_at, pictures_by_address
from tests.support.lists import manifest, tasks_in
from tests.support.pictures import jpeg
from tests.support.shop_pages import merchant_feed, sitemap, sitemap_index
from tests.support.site import cacheable, in_turn, page, redirect, reply

A, B, C = (f"http://shop.test/{name}.jpg" for name in "abc")
FEED = merchant_feed([("007", A, f"{B}?w=1&amp;copy=2"), ("é", C), ("none",)])
FROM_FEED = [(A, "007"), (f"{B}?w=1&copy=2", "007"), (C, "é"), 3]


def brief(tasks, column):
    return [(one["url"], one["meta"][column]) if isinstance(one, dict) else one for one in tasks]


def with_images(page_url, *urls):
    return f"<loc>{page_url}</loc>" + "".join(
        f"<image:image><image:loc>{url}</image:loc></image:image>" for url in urls
    )


def files_in(deployment):
    folder = deployment.folder / "output/pictures"
    return {file.name: file.read_bytes() for file in folder.glob("*.jpg")}


@pytest.fixture
def read_address(nameserver):
    settings = {"PICSPIDER_ALLOW_NETWORKS": "127.0.0.0/8", "RETRY_TIMES": "1"}
    config = checked_config(settings | {"PICSPIDER_NAMESERVERS": nameserver.address})
    fetcher = ListFetcher(config=config, headers={}, header_for=())
    return lambda url, *kind, **options: tasks_in(url, *kind, fetcher=fetcher, **options)


@pytest.mark.parametrize(
    "saved",
    [
        FEED.encode(),
        gzip.compress(FEED.encode()),
        b"\xef\xbb\xbf\r\n\r\n" + FEED.replace("\n", "\r\n").encode(),
        FEED.encode("utf-16"),
        FEED.replace('"1.0"?>', '"1.0" encoding="ISO-8859-1"?>').encode("latin-1"),
        FEED.replace('"1.0"?>', '"1.0" encoding="utf-16"?>').encode(),
        FEED.replace("&amp;", "&").replace("Stool", "Stool&nbsp;& \x0b&#11;&bogus;").encode(),
        FEED.replace(f"{B}?w=1&amp;copy=2", f"\n <![CDATA[{B}?w=1&copy=2]]> ").encode(),
        FEED.replace("g:", "gm:").replace("xmlns:g", "xmlns:gm").encode(),
        FEED.replace(' xmlns:g="http://base.google.com/ns/1.0"', "").encode(),
        f"<!-- made at night -->{FEED}<!-- cached -->Warning: headers sent".encode(),
        FEED.replace("<rss version", "<feed v").replace("</rss", "</feed").replace("item>", "entry>").encode(),
    ],
    ids=range(12),
)  # fmt: skip
def test_a_merchant_feed_as_shops_save_it(read, saved):
    assert brief(read("feed", saved), "id") == FROM_FEED


@given(st.integers(1, 90))
def test_where_the_chunks_end_makes_no_difference(read, size):
    feed = FEED.replace("<title>Stool é", "<!-- a > & <![CDATA[ --><title><![CDATA[a > & b]]>")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xml_items, "_CHUNK", size)
        tasks = read("feed.xml", feed)
    assert (brief(tasks, "id"), tasks[2]["meta"]["title"]) == (FROM_FEED, "a > & b")


def test_a_merchant_feed_as_a_table(read):
    table = f"id\tlink\timage link\tadditional_image_link\n7\thttp://shop.test/7\t{A}\t{B},{C}\n"
    assert brief(read("feed.tsv", table), "id") == [(A, "7"), (B, "7"), (C, "7")]
    assert brief(read("feed.tsv", table, HtmlTask, of_pages=True), "id") == [
        ("http://shop.test/7", "7")
    ]


def test_rss_and_atom_give_the_largest_of_alternatives_and_nothing_but_pictures(read):
    rss = f"""<rss xmlns:m="http://search.yahoo.com/mrss/" xmlns:atom="http://www.w3.org/2005/Atom"><channel>
    <image><url>http://shop.test/logo.png</url></image>
    <item><title>One</title><link>http://shop.test/1</link><m:group>
      <m:content url="{B}" width="200" medium="image"/><m:content url="{A}" width="900" type="image/jpeg"/>
      </m:group><enclosure url="{B}" type="image/jpeg"/><enclosure url="http://shop.test/a.mp3" type="audio/mpeg"/>
      <m:content url="http://0.gravatar.com/avatar/1" medium="image"/><m:content url="http://shop.test/v.mp4"/></item>
    <item><title>Two</title><m:content url="{C}?width=140&amp;s=1" width="140"/><m:content url="{C}?width=460&amp;s=2" width="460"/>
      <enclosure url="{B}"/></item><item><title>Three</title></item></channel></rss>"""
    tasks = read("news.rss", rss)
    assert brief(tasks, "title") == [(A, "One"), (f"{C}?width=460&s=2", "Two"), (B, "Two"), 3]
    assert tasks[0]["meta"]["link"] == "http://shop.test/1"
    atom = """<feed xmlns="http://www.w3.org/2005/Atom" xml:base="http://shop.test/"><entry>
    <title type="html">A &lt;b&gt;stool&lt;/b&gt; &amp;amp; a desk</title><link rel="edit" href="edit"/><link href="1"/>
    <link rel="enclosure" type="image/jpeg" href="a.jpg"/></entry></feed>"""
    (task,) = read("news.atom", atom)
    assert (task["url"], task["meta"]) == (
        A,
        {"id": "", "title": "A stool & a desk", "link": "http://shop.test/1"},
    )


def canvas_3(label, body, motivation="painting"):
    annotation = {"type": "Annotation", "motivation": motivation, "body": body}
    return {"id": f"http://i.test/canvas/{label}", "type": "Canvas", "label": {"de": ["Seite"], "en": [label]}, "items": [{"items": [annotation]}]}  # fmt: skip


def manifest_3(*canvases):
    context = "http://iiif.io/api/presentation/3/context.json"
    return json.dumps({"@context": context, "items": canvases, "id": "http://i.test/m", "type": "Manifest", "label": {"none": ["Atlas"]}})  # fmt: skip


def test_a_iiif_manifest_gives_each_painted_image_at_its_largest(read):
    small = "http://i.test/1/full/200,/0/default.jpg"
    served = {
        "id": small,
        "type": "Image",
        "service": [{"id": "http://i.test/1", "type": "ImageService3"}],
    }
    choice = {"type": "Choice", "items": [{"id": A, "type": "Image"}, {"id": B, "type": "Image"}]}
    tasks = read("m.json", manifest_3(
        canvas_3("p1", served), canvas_3("p2", choice), canvas_3("p3", {"id": C, "type": "Sound"}),
        canvas_3("p4", {"id": C, "type": "Image"}, "commenting"),
    ))  # fmt: skip
    assert brief(tasks, "label") == [
        ("http://i.test/1/full/max/0/default.jpg", "p1"),
        (A, "p2"),
        (B, "p2"),
    ]
    assert tasks[0]["fallback_urls"] == [small]
    assert tasks[0]["meta"] == {
        "label": "p1",
        "manifest": "http://i.test/m",
        "title": "Atlas",
        "position": 1,
    }
    service = {"@id": "http://i.test/1/", "profile": "http://iiif.io/api/image/2/level1.json"}
    canvas = {"@id": "c", "@type": "sc:Canvas", "label": [{"@value": "f. 1r", "@language": "en"}], "images": [{"resource": {"@id": small, "@type": "dctypes:Image", "service": service}}]}  # fmt: skip
    version_2 = json.dumps(
        {"@type": "sc:Manifest", "sequences": [{"canvases": [canvas]}] * 2}, indent=1
    )
    assert brief(read("m.json", version_2), "label") == [
        ("http://i.test/1/full/full/0/default.jpg", "f. 1r")
    ]


def test_a_collection_is_followed_and_a_member_that_fails_is_a_row(read_address, site):
    site.serve("/m", manifest_3(canvas_3("p1", {"id": A, "type": "Image"})))
    site.serve("/gone", reply(status=404))
    members = [{"id": site.url(path), "type": "Manifest"} for path in ("/gone", "/m", "/all")]
    context = "http://iiif.io/api/presentation/3/context.json"
    url = site.serve(
        "/all", json.dumps({"@context": context, "type": "Collection", "items": members})
    )
    assert brief(read_address(url), "label") == [(1, "The site answered 404."), (A, "p1")]


def test_robots_txt_leads_through_indexes_to_each_image_once(read_address, site):
    packed = gzip.compress(gzip.compress(sitemap([with_images("http://shop.test/1", A, "b.jpg"), "http://shop.test/2"]).encode()))  # fmt: skip
    site.serve(
        "/1.xml.gz", in_turn(reply(status=503), reply(packed, headers={"Content-Encoding": "gzip"}))
    )
    site.serve("/old.xml", redirect("/index.xml"))
    site.serve("/pages.txt", "http://shop.test/3\r\n")
    site.serve("/index.xml", sitemap_index(map(site.url, ["/1.xml.gz", "/index.xml", "/old.xml", "/pages.txt"])))  # fmt: skip
    url = site.serve("/robots.txt", f"# Hello\r\nUser-agent: *\r\nDisallow: /cart\r\nSITEMAP: {site.url('/index.xml')} # all\r\n")  # fmt: skip
    assert brief(read_address(url), "page") == [
        (A, "http://shop.test/1"),
        (B, "http://shop.test/1"),
    ]
    pages = read_address(url, HtmlTask, of_pages=True)
    assert [one["url"] for one in pages] == [f"http://shop.test/{number}" for number in (1, 2, 3)]


LAUGHS = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f'<!DOCTYPE rss [<!ENTITY e0 "ha">{LAUGHS}]><rss><channel><item><title>&e11;', "entities are not expanded"),
        ('<!DOCTYPE rss [<!ENTITY x SYSTEM "file:///etc/passwd">]><rss>&x;</rss>', "entities are not expanded"),
        ("<rss>" + "<a>" * 1000, "nested over 100 deep"),
        (gzip.compress(b"<rss><channel><item><title>" + b" " * 20_000_000), "over 8 MiB"),
        (FEED[:-40], "cut off"),
        (FEED.replace("</title>", "</titel>"), "XML is broken"),
        ('<?xml version="1.0"?><catalog><a/></catalog>', "its root is <catalog>"),
        (sitemap(["http://shop.test/1"]), "Add --pages"),
        ("<!DOCTYPE html><html><img src=a.jpg>", "web page"),
        ('{"@type": "sc:Manifest", "a": ' + "[" * 1000, "nested over 100 deep"),
    ],
    ids=range(10),
)  # fmt: skip
def test_what_can_not_be_read_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(ListError, match=cause):
        read("list.xml", content)


def test_indexes_that_never_end_are_refused(read_address, site):
    site.default = lambda handler: handler.answer(sitemap_index([site.url(f"{handler.path}x")]))
    with pytest.raises(ListError, match="over 8 deep"):
        read_address(site.url("/s"))
    assert len(site.visits) == 9


@pytest.mark.long
def test_a_feed_night_after_night(deployment, download, site):
    def night(photos, *products):
        for name, seed in photos.items():
            site.serve(f"/{name}.jpg", cacheable(jpeg(seed=seed), {"ETag": f'"{seed}"'}))
        feed = [(id, *(site.url(f"/{name}.jpg") for name in names)) for id, names in products]
        url = site.serve("/feed.xml", merchant_feed(feed))
        result = download(url, "--name", "{id}_{n}.{ext}", "--revalidate", "--sync")
        assert result.returncode == 0, result.stderr
        return result.stdout

    night({"a": 1, "b": 2, "c": 3}, ("A1", "ab"), ("B2", "c"), ("C3", ""))
    assert files_in(deployment) == {f"{name}.jpg": jpeg(seed=n) for n, name in enumerate(["A1_1", "A1_2", "B2_1"], 1)}  # fmt: skip
    said = night({"b": 4}, ("A1", "ab"))
    assert files_in(deployment) == {"A1_1.jpg": jpeg(seed=1), "A1_2.jpg": jpeg(seed=4)}
    assert "Changes: 1 changed, 1 removed." in said


def test_sync_removes_nothing_while_a_child_sitemap_fails(deployment, download, site):
    site.default = pictures_by_address
    children = [site.serve(f"/{n}.xml", sitemap([with_images(site.url(f"/{n}"), site.url(f"/{n}.jpg"))])) for n in range(3)]  # fmt: skip
    (deployment.folder / "index.xml").write_text(sitemap_index(children))
    command = ["index.xml", "--name", "{basename}.{ext}", "--sync", "--yes"]
    assert download(*command).returncode == 0
    site.serve("/0.xml", page("<html>Under maintenance</html>"))
    site.serve("/1.xml", sitemap([with_images(site.url("/9"), site.url("/new.jpg"))]))
    result = download(*command)
    assert (result.returncode, f"{children[0]}: bad_response" in result.stdout) == (1, True)
    assert files_in(deployment).keys() == {"0.jpg", "1.jpg", "2.jpg", "new.jpg"}
    assert manifest(deployment.folder / "output")[0]["sitemap"] == children[0]
    site.serve("/0.xml", sitemap([]))
    assert download(*command).returncode == 0
    assert files_in(deployment) == {
        f"{n}.jpg": picture_at(site.url(f"/{n}.jpg")) for n in ("2", "new")
    }


def test_a_list_is_fetched_under_the_guard_and_its_login_stays_on_its_site(
    download, site, make_site, make_proxy
):
    other, proxy = make_site("127.0.0.2"), make_proxy()
    child = other.serve("/s.xml", sitemap([with_images(site.url("/1"), site.url(), other.url())]))
    url = site.serve("/index.xml", sitemap_index([child])) + "?token=hush"
    refused = download(url, PICSPIDER_ALLOW_NETWORKS="")
    assert (refused.returncode, site.visits, "hush" in refused.stderr) == (2, [], False)
    result = download(url, "-H", "Authorization: Bearer hush", "--proxy", proxy.url)
    assert (result.returncode, "hush" in result.stdout + result.stderr) == (0, False)
    assert [visit.headers["Authorization"] for visit in site.visits] == ["Bearer hush"] * 2
    assert [visit.headers["Authorization"] for visit in other.visits] == [None] * 2
    assert {visit.client[0] for visit in site.visits + other.visits} == {proxy.exit}
