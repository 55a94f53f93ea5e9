"""From a page to its stored pictures, with both engines."""

import base64
import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from picspider.pages.documents import documents_in, parse_html
from picspider.pages.pictures import find_pictures
from picspider.pages.scripts import ServedPage
from picspider.transport.browser.chromium import find_program
from tests.support.pictures import JPEG, noise, saved
from tests.support.processes import counts_of, fetch, wait_for
from tests.support.shops import growing_shop, virtual_shop
from tests.support.site import in_turn, page, reply

DOT = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
LINKED_DATA = {
    "@graph": [
        {"@type": "Product", "image": ["ld1.jpg", {"@type": "ImageObject", "url": "ld2.jpg"}]},
        {"@type": "Article", "publisher": {"logo": {"@type": "ImageObject", "url": "no.jpg"}}},
        {"@type": "ImageObject", "contentUrl": "ld3.jpg", "url": "no.html"},
    ]
}
# Markup, and the pictures in it.
CASES = {
    '<meta property=og:image content="og.jpg"><meta property=og:title content="no.jpg">': "og.jpg",
    f'<script type="application/ld+json">{json.dumps(LINKED_DATA)}</script>': "ld1.jpg ld2.jpg ld3.jpg",
    '<script type="application/ld+json">{broken</script>': "",
    '<img src=" plain.jpg#top "><img src=plain.jpg alt="A bird">': "plain.jpg",
    '<img src=no.jpg srcset="no.jpg 320w,w_900,h_9/wide.jpg 900w, no2.jpg 640w">': "w_900,h_9/wide.jpg",
    '<img src=no.jpg srcset="no2.jpg, dense.jpg 2.5x, no3.jpg 2x">': "dense.jpg",
    '<picture><source srcset="no.webp 400w"><source srcset="big.jpg 1600w"><img src=no.jpg></picture>': "big.jpg",
    '<picture><source media="(max-width: 600px)" srcset=no.jpg><source media="(min-width: 1400px)" srcset=desk.jpg><img src=no2.jpg></picture>': "desk.jpg",
    f'<img src="{DOT}" data-src=lazy.jpg width=1 height=1><noscript><img src=lazy.jpg></noscript>': "lazy.jpg",
    '<img src=no.jpg data-original=original.jpg data-lazy=true>': "original.jpg",
    '<img src=no.gif data-src=no.jpg data-srcset="no.jpg 1x, lazy2.jpg 2x"><noscript><img src=no.jpg></noscript>': "lazy2.jpg",
    "<noscript><img src=fallback.jpg><img src=/tr?id=1 height=1 width=1></noscript>": "fallback.jpg",
    """<div style="background: #fff URL( 'back ground.jpg' ); cursor: url(no.png), auto"></div>""": "back%20ground.jpg",
    '<div data-bg=lazybg.jpg style="background: url(no.jpg)"></div><div data-src=/no.html></div>': "lazybg.jpg",
    "<video poster=poster.jpg src=no.mp4></video><template><img src=no.jpg></template>": "poster.jpg",
    "<div><template shadowrootmode=open><img src=shadow.jpg></template></div>": "shadow.jpg",
    f'<img src=spacer.gif><img src=ajax-loader.gif><img src=product-placeholder-2.png><img src=a.svg><img src="{DOT}"><img src=""><img>': "",
    '<img src=no.jpg width=1 height=1><img src=no.png style="width:0;height:0"><img src=/t?u=1 style="display:none">': "",
    "<img src=loading-dock.jpg><img src=pixel-8.png><img src=track.jpg>": "loading-dock.jpg pixel-8.png track.jpg",
    '<img src=slide.jpg style="display:none"><img src=photo?id=7 width=100%><img src=rule.png width=600 height=2>': "slide.jpg photo?id=7 rule.png",
    '<img src="javascript:void(0)"><img src="http://[bad"><img src=a.jpg?w=1&amp;h=2>': "a.jpg?w=1&h=2",
    '<img src=no.jpg srcset="no.jpg 20w" data-src=full.jpg><img src="{{ item.url }}">': "full.jpg",
    '<picture><source media="(max-width: 600px)" srcset="no.jpg 600w"><img src=wide2.jpg></picture>': "wide2.jpg",
    '<img src=no.jpg data-src="shop_{width}x.jpg" data-widths="[180, 1080, 720]">': "shop_1080x.jpg",
    '<img src=whole.jpg width=1600 srcset="no.jpg 300w, no2.jpg 768w"><img src=no.jpg width=900 srcset="no.jpg 300w, listed.jpg 768w">': "whole.jpg listed.jpg",
    '<img src=no.jpg width=900 srcset="twice.jpg 2x"><img src=no.jpg width=900 data-srcset="later.jpg 768w">': "twice.jpg later.jpg",
    f'<img src="{DOT}" data-img-src=one.jpg><img src="{DOT}" data-url=/b/two?id=2><img src=no.jpg data-fullsize=three.jpg>': "one.jpg two?id=2 three.jpg",
    """<div data-hero="url('hero.jpg')"></div><div data-slide-pic=slide2.webp></div><b data-url=/cart data-price=1.5></b>""": "hero.jpg slide2.webp",
    '<img src=no.jpg data-zoom-image=zoom.jpg><a href=linked.jpg><span><img src=no2.jpg></span></a><a href=/page><img src=inlink.jpg></a>': "zoom.jpg linked.jpg inlink.jpg",
    """<img src=real.jpg data-fallback=no.jpg onload="if (!this.naturalWidth) this.src = 'no-photo.jpg'">""": "real.jpg",
    '<meta itemprop=image data-src=no.jpg>': "",
    '<iframe srcdoc="<img src=written.jpg>"></iframe>': "written.jpg",
}  # fmt: skip


def found(gateway, url, pictures=True, **fields):
    """The reply, once its pictures' batch is done."""
    batch = uuid.uuid4().hex
    answer = gateway.act("html", url=url, pictures=pictures, batch=batch, **fields)
    count = len(answer["pictures"]) + 1
    assert counts_of(gateway.wait_until_done(batch)) == (count, 0, count, 0, 0)
    return answer["pictures"]


def paths(pictures):
    return ["/" + picture["url"].split("/", 3)[3] for picture in pictures]


@pytest.mark.parametrize("engine", ["browser", "http"])
def test_it_finds_what_a_person_would_call_the_pictures(gateway, site, engine):
    url = site.serve("/a/page", page("<base href=/b/>" + "".join(CASES)))
    pictures = found(gateway, url, engine=engine)
    assert paths(pictures) == [f"/b/{name}" for name in " ".join(CASES.values()).split()]
    assert [picture["alt"] for picture in pictures if picture["alt"]] == ["A bird"]


@given(st.lists(st.sampled_from([*"".join(CASES).split(), "<", '"', ",", "url(", "\0", "é"])))
def test_any_markup_gives_whole_urls_once_each(words):
    urls = [one.url for one in find_pictures(documents_in(" ".join(words), "http://a.test/"))]
    assert len(set(urls)) == len(urls)
    assert all(url.startswith("http") for url in urls)
    served = ServedPage(parse_html(" ".join(words)), "http://a.test/")
    assert served.kind("a") != served.kind("b")
    assert not served.lacks(" ".join(words), set(urls))


def test_one_task_turns_a_scrolling_shop_into_its_stored_pictures(gateway, site):
    url = growing_shop(site)
    pictures = found(gateway, url, {"bucket": "shop", "key": "K"}, scroll=True, meta={"a": 1})
    assert paths(pictures) == [f"/p/{number}.jpg" for number in range(60)]
    assert sorted(v.target for v in site.visits if "/p/" in v.target) == sorted(paths(pictures))
    record = gateway.get(f"/tasks/{pictures[7]['task_id']}").json
    assert (record["bucket"], record["data"]["key"]) == ("shop", "K")
    assert record["meta"] == {"page": url, "alt": "Product 7", "a": 1}
    assert gateway.get(f"/tasks/{record['parent']}").json["data"]["pictures"] == pictures
    assert fetch(record["data"]["src"]).body == JPEG


def test_those_that_a_virtual_list_drops_are_found_without_their_stand_ins(gateway, site):
    pictures = found(gateway, virtual_shop(site), {"selector": "main"}, scroll=True)
    assert sorted(paths(pictures)) == sorted(f"/p/{number}.jpg" for number in range(40))


def test_those_that_steps_replace_or_leave_behind_are_found(gateway, site):
    slides = """<div style="height: 2000px"></div><img id=slide src=/slide0.jpg>
        <script>n = 0; onkeydown = () => slide.src = `/slide${++n}.jpg`</script>"""
    site.serve("/2", page(f"<img src=/2.jpg>{slides}"))
    url = site.serve("/1", page("<img src=/1.jpg><a class=next target=_blank href=/2>next</a>"))
    actions = [{"click": ".next", "repeat": 5}, *[{"press": "a"}] * 2]
    names = ("1", "2", "slide0", "slide1", "slide2")
    assert paths(found(gateway, url, actions=actions)) == [f"/{name}.jpg" for name in names]


def test_a_panel_that_redraws_scrolls_by_its_stylesheet_and_has_an_end(gateway, site):
    site.serve(
        "/a.css", reply("#v {height: 500px; overflow: auto}", headers={"Content-Type": "text/css"})
    )
    html = """<!doctype html><link rel=stylesheet href=/a.css><div id=v><div id=rows style="height: 2000px"></div></div>
        <script>(v.onscroll = () => rows.innerHTML = [0, 1, 2, 3, 4].map((place) =>
            `<img src=/${Math.floor(v.scrollTop / 100) + place}.jpg>`).join(''))()</script>"""
    task = {"url": site.serve("/", page(html)), "scroll": True, "pictures": True}
    answer = gateway.act("html", **task)
    assert (len(answer["pictures"]), answer.get("warnings")) == (20, None)


def test_frames_shadow_roots_and_a_selector(gateway, site, make_site):
    other = make_site("127.0.0.2")
    frame = other.serve("/f/", page("<img src=framed.jpg>"))
    html = f"""<meta property=og:image content=/og.jpg><img src=/logo.jpg><main><div id=host></div>
        <iframe src={frame}></iframe></main><iframe srcdoc="<img src=/ad.jpg>"></iframe>
        <script>host.attachShadow({{mode: 'open'}}).innerHTML = '<img src=/sha' + 'dow.jpg>'</script>"""
    url = site.serve("/", page(html))
    assert paths(found(gateway, url, {"selector": "main"})) == ["/shadow.jpg", "/f/framed.jpg"]
    assert other.visits_to("/f/framed.jpg")[0].headers["Referer"] == frame
    assert len(found(gateway, url, engine="auto")) == 5
    assert paths(found(gateway, url, {"selector": "[src*=logo]"}, engine="http")) == ["/logo.jpg"]
    for engine in ("browser", "http"):
        error = gateway.act("html", url=url, pictures={"selector": "<<"}, engine=engine)["error"]
        assert (error["reason"], "`pictures.selector`" in error["detail"]) == ("bad_field", True)


def test_the_referer_is_the_one_that_chromium_sends(gateway, site, make_site):
    other = make_site("127.0.0.2")
    markups = [
        "",
        "<meta name=referrer content=no-referrer>",
        "<meta name=Referrer content=unsafe-url>",
    ]
    urls = []
    for number, markup in enumerate(markups * 2):
        html = f"""{markup}<img src=/{number}a.jpg><img src={other.url(f"/{number}b.jpg")}>
            <img src=/{number}c.jpg referrerpolicy=origin>"""
        headers = {"Referrer-Policy": "same-origin"} if number >= len(markups) else {}
        urls.append(site.serve(f"/{number}", page(html, headers=headers)) + "?q=1#top")

    def referers():
        visits, site.visits, other.visits = site.visits + other.visits, [], []
        return {one.target: one.headers["Referer"] for one in visits if one.target.endswith("jpg")}

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=find_program("")).new_page()
        for url in urls:
            tab.goto(url)
    chromiums = referers()
    for url in urls:
        found(gateway, url, engine="http")
    assert (referers(), len(chromiums)) == (chromiums, 18)


def test_a_picture_gets_the_pages_headers_and_cookies_only_where_they_belong(
    gateway, site, make_site
):
    other = make_site("127.0.0.2")
    inline = "data:image/png;base64," + base64.b64encode(saved(noise(64, 64), "PNG")).decode()
    html = f"<img src=/own.jpg><img src={other.url()}><img src={inline}>"
    url = site.serve("/", page(html, headers={"Set-Cookie": "set=hush"}))
    fields = {"header": {"X-Key": "hush", "User-Agent": "mine"}, "cookies": {"given": "hush"}}
    assert len(found(gateway, url, engine="http", **fields)) == 3
    own, foreign = site.visits_to("/own.jpg")[0].headers, other.visits[0].headers
    assert (own["X-Key"], sorted(own["Cookie"].split("; "))) == ("hush", ["given=hush", "set=hush"])
    assert ("hush" in str(foreign), foreign["User-Agent"]) == (False, "mine")


def test_the_limit_spares_the_first_thousand_and_an_error_page_queues_none(deployment, site):
    deployment.crawl("html")
    html = "".join(f"<img src=/{number}.jpg>" for number in range(1005))
    task = {"engine": "http", "pictures": True}
    missing = deployment.result_of(task | {"url": site.serve("/gone", page(html, 404))}, "html")
    record = deployment.result_of(task | {"url": site.serve("/", page(html))}, "html")
    deployment.wait_until_drained("html")
    assert ("pictures" in missing["data"], len(record["data"]["pictures"])) == (False, 1000)
    assert "Only 1,000 of its 1,005 pictures" in record["warnings"][0]
    assert record["data"]["incomplete"]
    assert deployment.unfinished() == 1000


@pytest.mark.parametrize("order", [900, 1100], ids=["before its record", "after its record"])
def test_children_are_queued_once_though_the_page_is_redelivered(deployment, site, order):
    versions = [page(f"<img src=/same.jpg><img src=/{name}.jpg>") for name in ("first", "second")]
    pipeline = json.dumps({"tests.support.extensions.DyingPipeline": order})
    deployment.settings["PICSPIDER_LEASE_SECONDS"] = 1
    gateway = deployment.serve(workers=0)
    doomed = deployment.crawl("html", "-s", f"ITEM_PIPELINES={pipeline}")
    task = {"url": site.serve("/", in_turn(*versions)), "pictures": True, "engine": "http"}
    gateway.submit(task | {"batch": "job"}, "html")
    gateway.batch("job", "close")
    doomed.popen.wait(30)
    deployment.crawl("html")
    deployment.wait_until_drained("html")
    assert (gateway.batch("job")["state"], counts_of(gateway.batch("job"))) == (
        "closed",
        (3, 2, 1, 0, 0),
    )
    deployment.crawl()
    wait_for(lambda: gateway.batch("job")["state"] == "done")
    records = {record["task_id"]: record for record in deployment.records()}
    (listed,) = [one["data"]["pictures"] for one in records.values() if "parent" not in one]
    assert paths(listed) == ["/same.jpg", "/second.jpg" if order < 1000 else "/first.jpg"]
    assert [records[one["task_id"]]["parames"]["url"] for one in listed] == [
        one["url"] for one in listed
    ]
    assert (len(records), deployment.redis.keys("picspider:children:*")) == (3, [])


def test_the_children_of_a_cancelled_page_are_cancelled(gateway, site):
    url = site.serve("/", reply("<img src=/a.jpg>", headers={"Content-Type": "text/html"}, delay=2))
    gateway.submit({"url": url, "pictures": True, "engine": "http", "batch": site.host}, "html")
    wait_for(lambda: site.visits)
    gateway.batch(site.host, "cancel")
    wait_for(lambda: gateway.batch(site.host)["state"] == "done")
    assert (counts_of(gateway.batch(site.host)), len(site.visits)) == ((2, 0, 1, 0, 1), 1)


def test_push_gives_every_page_of_a_list_its_fields(shared, gateway, site):
    url = site.serve("/", page("<main><img src=/a.jpg></main><img src=/b.jpg>"))
    push = ["push", "-", "--spider", "html", "--batch", site.host, "--wait", "--field=engine=http"]
    pushed = shared.run(*push, '--field=pictures={"selector": "main"}', input=url)
    assert "2 succeeded and 0 failed" in pushed.stdout
    for wrong, said in (("scroll=maybe", "`scroll`"), ("actions=[", "JSON"), ("scrol=1", "NAME")):
        refused = shared.run(*push, "--field", wrong, input=url)
        assert (refused.returncode, said in refused.stderr) == (2, True)
    assert [visit.target for visit in site.visits] == ["/", "/a.jpg"]
