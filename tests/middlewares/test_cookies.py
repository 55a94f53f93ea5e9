"""`cookies` and `session`, with Chromium as the judge of where a cookie goes."""

import json
import threading
import uuid
from functools import partial

import pytest
from playwright.sync_api import sync_playwright

from picspider.broker.cookies import SESSION_COOKIES
from picspider.transport.browser.chromium import find_program
from tests.support.processes import wait_for
from tests.support.site import page, redirect, reply, when

HOSTS = ["shop.co.uk", "www.shop.co.uk", "a.www.shop.co.uk", "myshop.co.uk", "me.github.io", "you.github.io"]  # fmt: skip
SET_BY = {
    "https://www.shop.co.uk/a/b": [
        "plain=1", "root=1; Path=/", "wide=1; Domain=.Shop.co.uk; Path=/", "self=1; Domain=www.shop.co.uk",
        "suffix=1; Domain=co.uk; Path=/", "foreign=1; Domain=myshop.co.uk; Path=/", "below=1; Domain=a.www.shop.co.uk",
        "secure=1; Secure; Path=/", "deep=1; Path=/a/b/", "relative=1; Path=x", 'quoted="a b"; Path=/; HttpOnly',
        "old=1; Expires=Thu, 01 Jan 1970 00:00:00 GMT", "young=1; Max-Age=99; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
        "gone=1", "gone=2; Max-Age=0", "twice=1; Path=/", "twice=2; Path=/a", "strict=1; SameSite=Strict",
        "none=1; SameSite=None", "__Host-bad=1; Secure; Path=/a", "__Host-good=1; Secure; Path=/", "__Secure-bad=1",
        "empty=", "equals=a=b", "huge=" + "x" * 5000, "nodate=1; Expires=never",
    ],
    "http://shop.co.uk/": ["insecure=1; Secure", "http=1"],
    "https://me.github.io/": ["private=1; Domain=github.io", "mine=1"],
}  # fmt: skip


def session():
    return {"bucket": uuid.uuid4().hex, "session": "me"}


@pytest.mark.long
def test_a_sessions_cookies_go_where_chromium_sends_them(gateway, make_site, nameserver, authority):
    nameserver.names |= dict.fromkeys(HOSTS, ["127.0.0.1"])  # noqa: RUF024
    sites = {"http": make_site(), "https": make_site(certificate=authority.issue_cert(*HOSTS))}

    def address(url):
        scheme, _, host, path = url.split("/", 3)
        return f"{scheme}//{host}:{sites[scheme[:-1]].port}/{path}"

    def answer(handler):
        url = f"{'https' if handler.server.tls else 'http'}://{handler.headers['Host'].split(':')[0]}{handler.path}"
        lines = SET_BY.get(url.removesuffix("?set"), ()) if "?set" in url else ()
        handler.answer(
            "<p>", 200, [("Content-Type", "text/html"), *(("Set-Cookie", line) for line in lines)]
        )

    def sent(visit, setter=None):
        for site in sites.values():
            site.default, site.visits = answer, []
        for url in SET_BY:
            visit(setter, url=address(url) + "?set")
        for url in (
            f"{scheme}://{host}{path}"
            for scheme in sites
            for host in HOSTS
            for path in ("/", "/a", "/ab", "/a/b/c")
        ):
            visit("interface", url=address(url))
        visits = [one for site in sites.values() for one in site.visits if "?set" not in one.target]
        return [
            (one.headers["Host"], one.target, sorted((one.headers["Cookie"] or "").split("; ")))
            for one in visits
        ]

    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=find_program(""), args=arguments)
        tab = browser.new_page(ignore_https_errors=True)
        chromiums = sent(lambda _, url: tab.goto(url))
    for setter in ("interface", "html"):
        assert sent(partial(gateway.act, **session()), setter) == chromiums, setter
    assert max(len(cookies) for *_, cookies in chromiums) > 12


@pytest.mark.parametrize("login", ["form", "browser", "browser to JSON"])
def test_a_login_that_redirects_is_kept_for_every_spider_and_no_other_bucket(
    shared, gateway, site, login
):
    after = reply("{}", headers={"Content-Type": "application/json", "Set-Cookie": "last=hush2"})
    site.serve(
        "/home", after if "JSON" in login else page("<p>", headers={"Set-Cookie": "last=hush2"})
    )
    site.serve("/login", redirect("/home", 303, {"Set-Cookie": "id=hush1; HttpOnly; Path=/"}))
    form = site.serve("/", page("<form method=post action=/login><input name=user></form>"))
    ours = session()
    if login == "form":
        gateway.act(
            "interface", queueItem={"url": site.url("/login")}, form={"user": "a b&词"}, **ours
        )
    else:
        actions = [{"fill": "input", "value": "a b&词"}, {"press": "Enter"}]
        assert gateway.act("html", url=form, actions=actions, **ours)["actionResults"] == [
            None,
            None,
        ]
    (posted,) = site.visits_to("/login")
    assert (posted.method, posted.body) == ("POST", b"user=a+b%26%E8%AF%8D")
    assert posted.headers["Content-Type"] == "application/x-www-form-urlencoded"

    site.visits.clear()
    gallery = site.serve("/gallery", page("<img src=/child.jpg>"))
    gateway.download(site.url(), **ours)
    gateway.act("html", url=gallery, pictures=True, **ours)
    wait_for(lambda: site.visits_to("/child.jpg"))
    assert [sorted(v.headers["Cookie"].split("; ")) for v in site.visits] == [
        ["id=hush1", "last=hush2"]
    ] * 3

    gateway.act("html", url=gallery, pictures={"bucket": "elsewhere"}, engine="http", **ours)
    wait_for(lambda: len(site.visits) == 5)
    for other in ({"bucket": "elsewhere"}, {"session": "you"}, {"session": None}):
        gateway.act("interface", url=site.url(), **ours | other)
    assert [visit.headers["Cookie"] for visit in site.visits[4:]] == [None] * 4
    assert "hush" not in json.dumps(shared.records(ours["bucket"])) + gateway.log


def test_a_page_can_set_and_remove_its_sessions_cookies(gateway, site):
    ours = session()
    script = (
        "document.cookie = 'new=' + document.cookie.length; document.cookie = 'old=; max-age=0'"
    )
    url = site.serve("/", page(f"<script>{script}</script>"))
    gateway.act("html", url=url, cookies={"old": 1}, **ours)
    gateway.act("interface", url=url, **ours)
    assert [visit.headers["Cookie"] for visit in site.visits] == ["old=1", "new=5"]


@pytest.mark.parametrize("spider", ["interface", "html"])
def test_a_tasks_cookies_go_to_its_own_host_only(gateway, site, make_site, spider):
    other = make_site("127.0.0.2")
    other.serve("/", redirect(site.serve("/end", page("<p>"))))
    url = site.serve("/", redirect(other.url("/")))
    gateway.act(spider, url=url, cookies={"a": "1", "b": 2}, header={"Cookie": "c=3"})
    assert [sorted(v.headers["Cookie"].split("; ")) for v in site.visits] == [
        ["a=1", "b=2", "c=3"]
    ] * 2
    assert other.visits[0].headers["Cookie"] is None


def test_tasks_side_by_side_keep_each_others_cookies(gateway, site):
    released, ours = threading.Event(), session()
    site.serve("/slow", when(released, reply(headers={"Set-Cookie": "slow=1"})))
    gateway.act("interface", url=site.url(), cookies={"id": "old"}, **ours)
    gateway.submit({"url": site.url("/slow"), **ours}, "interface")
    wait_for(lambda: site.visits_to("/slow"))
    gateway.act(
        "interface", url=site.serve("/renew", reply(headers={"Set-Cookie": "id=new"})), **ours
    )
    released.set()
    gateway.wait_until_done(ours["bucket"])
    gateway.act("interface", url=site.url(), **ours)
    assert sorted(site.visits[-1].headers["Cookie"].split("; ")) == ["id=new", "slow=1"]


def test_a_full_jar_keeps_the_cookies_in_use_and_expires_when_idle(shared, gateway, site):
    def flood(handler):
        path = f"/unused{handler.path.partition('?')[2]}"
        handler.answer(headers=[("Set-Cookie", f"c{n}=1; Path={path}") for n in range(90)])

    ours, before = session(), set(shared.redis.keys("picspider:session:*"))
    gateway.act("interface", url=site.url(), cookies={"id": "1"}, **ours)
    for number in range(7):
        gateway.act("interface", url=f"{site.serve('/flood', flood)}?{number}", **ours)
    (key,) = set(shared.redis.keys("picspider:session:*")) - before
    assert (shared.redis.hlen(key), site.visits[-1].headers["Cookie"]) == (SESSION_COOKIES, "id=1")
    assert 86_000 < shared.redis.ttl(key) <= 86_400
