"""`engine: auto` gives a browser's content, and uses one only where it must."""

import hashlib

import pytest

from tests.support.site import in_turn, page, redirect, reply

TEXT = "<p>" + "A bird sat on a branch. " * 10
ANALYTICS = "<script>window.layer = []; layer.push({page: 'NUMBER'})</script>"


def ask(gateway, site, html, path="/", **fields):
    answer = gateway.act("html", url=site.serve(path, page(html)), engine="auto", **fields)
    return answer["engine"], answer["responseBody"]


@pytest.mark.parametrize(
    ("html", "fields"),
    [
        ("<p>short", {}),
        ('<script type="application/ld+json">{}</script>', {}),
        (f"<div id=app><b class=price>1</b></div>{ANALYTICS}", {"waitFor": "#app .price"}),
    ],
)
def test_a_page_that_plainly_has_its_content_is_not_rendered(gateway, site, html, fields):
    assert ask(gateway, site, html, **fields) == ("http", html)


@pytest.mark.parametrize(
    ("html", "fields"),
    [
        ("<div id=app></div><script>app.append(6 * 7)</script>", {}),
        (f"{TEXT}<b id=price></b><script src=/price.js></script>", {}),
        ('<body onload="document.body.append(6 * 7)">', {}),
        (
            "<template><i></i></template><p><script>document.write('<i>' + 6 * 7)</script>",
            {"waitFor": "i"},
        ),
        ("<meta http-equiv=Refresh content='0; url=/end'>", {}),
        ("<body>", {"actions": [{"evaluate": "document.body.append(6 * 7)"}]}),
    ],
)
@pytest.mark.long
def test_a_page_that_needs_the_browser_always_gets_it_for_one_request(gateway, site, html, fields):
    site.serve("/price.js", reply("price.append(6 * 7)"))
    site.serve("/end", page("42"))
    for _ in range(2):
        engine, body = ask(gateway, site, html, **fields)
        assert (engine, "42" in body) == ("browser", True)
    assert len(site.visits_to("/")) == 2


def test_it_learns_each_kind_of_page_and_checks_again(shared, gateway, site):
    def plain(number):
        html = f"{TEXT} {number}{ANALYTICS.replace('NUMBER', str(number))}<script src=/site.js></script>"
        return ask(gateway, site, html, f"/{number}")[0]

    site.serve("/site.js", reply(""))
    assert [plain(number) for number in range(53)] == ["browser", *["http"] * 50, "browser", "http"]
    shell = f"<div id=app></div>{ANALYTICS}<script src=/site.js></script>"
    assert ask(gateway, site, shell)[0] == "browser"

    site.serve("/site.js", reply("document.body.append('new')"))
    assert [plain(number) for number in range(2)] == ["browser"] * 2
    assert all(
        0 < shared.redis.ttl(key) <= 3600 for key in shared.redis.keys("picspider:page_kind:*")
    )


@pytest.mark.parametrize("first", [reply(status=503), reply("")], ids=["fails", "has nothing"])
@pytest.mark.parametrize("text", ["", TEXT], ids=["shell", "article"])
def test_one_render_that_adds_nothing_by_chance_does_not_make_a_kind_plain(
    gateway, site, first, text
):
    site.serve("/price", in_turn(first, reply("42")))
    html = f"{text}<b id=price></b><script>fetch('/price').then(r => r.text()).then(t => price.append(t))</script>"
    assert ["42" in ask(gateway, site, html)[1] for _ in range(2)] == [False, True]


_FIND = (
    "fetch('/reviews' + location.pathname).then(r => r.text()).then(t => document.body.append(t))"
)


@pytest.mark.parametrize(
    ("markup", "file"),
    [
        (f"<script>{_FIND}</script>", ""),
        ("<script src=/a.js></script>", _FIND),
        ("<script src=/a.js></script>", _FIND.replace("fetch", "self['fet' + 'ch']")),
        ("<script src=/a.js></script>", f"if (location.pathname == '/2') {_FIND}"),
        (
            "<script src=/a.js></script>",
            "document.head.appendChild(document.createElement('script')).src = '/jsonp' + location.pathname",
        ),
        (
            "<script>reviews = DATA</script><script src=/a.js></script>",
            "document.write(...reviews)",
        ),
        (
            "<p data-reviews='DATA'>x</p><script src=/a.js></script>",
            "document.write(...JSON.parse(document.querySelector('[data-reviews]').dataset.reviews))",
        ),
    ],
    ids=["inline", "file", "disguised", "only at times", "jsonp", "inline data", "attribute"],
)
def test_the_second_page_of_a_template_has_the_reviews_that_the_first_lacked(
    gateway, site, markup, file
):
    site.pages |= {"/a.js": reply(file), "/reviews/1": reply(""), "/reviews/2": reply("Superb")}
    site.pages |= {"/jsonp/1": reply(""), "/jsonp/2": reply("document.body.append('Superb')")}
    ask(gateway, site, TEXT + markup.replace("DATA", "[]"), "/1")
    _, body = ask(gateway, site, TEXT + markup.replace("DATA", '["\\u0053uperb"]'), "/2")
    assert "Superb" in body


def test_analytics_and_an_idle_library_leave_a_kind_plain(gateway, site, make_site):
    other = make_site("127.0.0.2")
    other.serve("/analytics.js", reply(f"fetch('{other.url('/collect')}')"))
    cached = {"Cache-Control": "max-age=600"}
    site.serve("/jquery-3.7.1.min.js", reply("$ = () => new XMLHttpRequest()", headers=cached))
    html = f"""{TEXT}<script src=/jquery-3.7.1.min.js></script>
        <script async src={other.url("/analytics.js")}></script>"""
    assert [ask(gateway, site, html)[0] for _ in range(3)] == ["browser", "http", "http"]
    assert (len(site.visits_to("/jquery-3.7.1.min.js")), len(other.visits)) == (2, 2)


def test_a_verdict_of_the_earlier_rules_is_not_trusted(shared, gateway, site):
    traits = [str((site.host, 200, False, False)), "src /a.js", "thin False"]
    kind = hashlib.sha256("\n".join(traits).encode()).hexdigest()[:32]
    shared.redis.set(f"picspider:page_kind:{kind}", 50, ex=3600)
    site.serve("/a.js", reply("document.write(6 * 7)"))
    assert "42" in ask(gateway, site, f"{TEXT}<script src=/a.js></script>")[1]


@pytest.mark.parametrize(("script", "renders"), [("", 1), ("document.write(6 * 7)", 6)])
def test_pages_of_a_new_kind_wait_for_its_first_render(gateway, site, script, renders):
    url = site.serve("/", page(f"{TEXT}<script>{script}</script>"))
    gateway.submit([{"url": url, "engine": "auto", "batch": site.host}] * 6, "html")
    assert gateway.wait_until_done(site.host)["succeeded"] == 6
    engines = [one["data"]["engine"] for one in gateway.lines(f"/batches/{site.host}/records")]
    assert engines.count("browser") == renders


def test_the_browser_takes_over_after_the_redirects_with_their_cookies(gateway, site):
    site.serve(
        "/end", page("<body><script>document.body.append(document.cookie + location.hash)</script>")
    )
    url = site.serve("/", redirect("/end", headers={"Set-Cookie": "a=1"}))
    answer = gateway.act("html", url=f"{url}#b", engine="auto")
    assert ("a=1#b" in answer["responseBody"], answer["finalUrl"]) == (True, site.url("/end#b"))
    assert [visit.target for visit in site.visits] == ["/", "/end"]
