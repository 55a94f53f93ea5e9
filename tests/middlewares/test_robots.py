"""robots.txt, against RFC 9309."""

import pytest

from picspider.middlewares.robots_file import PARSED_BYTES, RobotsFile
from picspider.settings import USER_AGENT
from tests.support.processes import outcome
from tests.support.site import redirect, reply

PATHS = ("/", "/a", "/a/b", "/b", "/c")
RULES = "User-agent: picspider\nDisallow: /a\n"


def forbidden(text, agent=USER_AGENT, paths=PATHS):
    rules = RobotsFile(text.encode() if isinstance(text, str) else text)
    return " ".join(path for path in paths if not rules.allowed(f"http://a.test{path}", agent))


@pytest.mark.parametrize(
    ("agent", "ours", "others"),
    [
        (
            USER_AGENT,
            ["picspider", "PicSpider", "picspider/1.0", "picspider # us", "picspider*"],
            ["pic", "p", "pic*", "spider", "picspider-news", "picspider2", "Mozilla", "compatible", ""],
        ),
        ("ShopBot/2.0 (+https://example.org/bot)", ["shopbot"], ["shop", "example", "picspider"]),
        ("Shop-Images/1", ["shop-images"], ["shop", "images"]),
    ],
)  # fmt: skip
def test_a_group_is_matched_by_the_whole_product_token(agent, ours, others):
    for group in ours + others:
        text = f"User-agent: {group}\nDisallow: /b\n\nUser-agent: *\nDisallow: /c\n"
        assert forbidden(text, agent) == ("/b" if group in ours else "/c"), group


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{RULES}User-agent: x\nDisallow: /b\nUser-agent: PICSPIDER/2\nDisallow: /c", "/a /a/b /c"),
        ("User-agent: *\nDisallow: /b\nUser-agent: x\nAllow: /\nUser-agent: *\nDisallow: /c", "/b /c"),
        ("User-agent: *\nDisallow: /\nUser-agent: picspider\nDisallow:", ""),
        ("User-agent: *\nDisallow: /\nUser-agent: picspider", ""),
        ("User-agent: picspider\nDisallow:\nUser-agent: x\nDisallow: /", ""),
        ("User-agent: x\nDisallow: /", ""),
        ("Disallow: /b\nUser-agent: *\nDisallow: /c", "/c"),
        ("User-agent: picspider\n\nUser-agent: x\n\nDisallow: /b\n\nDisallow: /c", "/b /c"),
        ("User-agent: picspider\nSitemap: /s\nCrawl-delay: 1\nUser-agent: x\nDisallow: /b", "/b"),
        ("USER-AGENT : *\r\n\tdisALLOW:/b # no\rDisallow: /C", "/b"),
        ("User agent *\nDissallow /b\nUseragent: x\nDisallow: /c", "/b"),
        ("User-agent: * # a\u2028Disallow: /b\nDisallow: /c", "/c"),
        (f"{RULES}Allow: /a/", "/a"),
        (f"{RULES}Allow: /a", ""),
        ("User-agent: *\nDisallow: /*b$", "/a/b /b"),
        ("<html><p>No such page", ""),
        (b"# caf\xe9\n" + RULES.encode(), "/a /a/b"),
        (RULES.encode("utf-8-sig"), "/a /a/b"),
        (RULES.encode("utf-16"), "/a /a/b"),
    ],
)  # fmt: skip
def test_groups_and_rules(text, expected):
    assert forbidden(text) == expected


def test_paths_are_compared_whatever_their_escaping():
    text = "User-agent: *\nDisallow: /ツ\nDisallow: /%62az\nDisallow: /s-%2A\nDisallow: /q?a=1\n"
    paths = ["/%E3%83%84", "/baz", "/s-*", "/s-x", "/q?a=1", "/q?a=2"]
    assert forbidden(text, paths=paths) == "/%E3%83%84 /baz /s-* /q?a=1"
    assert forbidden("User-agent: *\nDisallow: /", paths=["/", "/robots.txt"]) == "/"


def test_500_kib_are_read_and_a_rule_that_the_limit_cuts_is_not():
    start = "User-agent: *\n".ljust(500 * 1024 - 14, "#") + "\nDisallow: /b\n"
    cut = "\nDisallow: /"
    assert forbidden(start.ljust(PARSED_BYTES - len(cut), "#") + cut + "private\n") == "/b"


def test_a_spider_can_read_the_crawl_delay():
    rules = RobotsFile(b"User-agent: pic\nAllow: /\nCrawl-delay: 9\nUser-agent: *\nCrawl-delay: 2")
    assert (rules.crawl_delay("pic"), rules.crawl_delay(USER_AGENT)) == (9, 2)


def test_redirects_statuses_and_large_files(deployment, make_site):
    huge = (RULES + "# more\n" * 700_000).encode()

    def in_ranges(handler):
        if not (asked := handler.headers["Range"]):
            return handler.answer(huge)
        last = int(asked.removeprefix("bytes=0-"))
        span = {"Content-Range": f"bytes 0-{last}/{len(huge)}"}
        return handler.answer(huge[: last + 1], 206, span)

    elsewhere = make_site("127.0.0.2")
    moved = elsewhere.serve("/rules", RULES)
    for number in range(4):
        moved = elsewhere.serve(f"/{number}", redirect(moved))
    stored, refused = (1000, None), (1003, "robots")
    gateway = deployment.serve(ROBOTSTXT_OBEY=1)
    for name, behaviour, expected in [
        ("five redirects", redirect(moved), [refused, stored]),
        ("a loop", redirect("/robots.txt"), [stored, stored]),
        ("403", reply(RULES, 403), [stored, stored]),
        ("huge", in_ranges, [refused, stored]),
        ("huge, and only whole", reply(huge), [refused, refused]),
    ]:
        site = make_site()
        site.serve("/robots.txt", behaviour)
        found = [outcome(gateway.download(site.url(path))) for path in ("/a", "/b")]
        assert found == expected, name
    assert len(site.visits) == 2
