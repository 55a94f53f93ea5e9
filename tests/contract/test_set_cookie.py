"""Reading `Set-Cookie`, with Chromium as the judge."""

import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from picspider.contract.cookies import Cookie, CookieJar
from picspider.contract.set_cookie import parse_cookie_date
from picspider.contract.urls import parse_url
from picspider.transport.browser.chromium import find_program

HOST = "www.shop.test"
SOON = time.gmtime(time.time() + 100 * 86400)
DATES = [
    *(time.strftime(form, SOON) for form in (
        "%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y",
        "%d %B %Y %H:%M:%S +0800", "%H:%M:%S %Y %b %d", '"%d/%b/%Y 1:2:3"', "%d %b %Y",
        "%d %b %Y %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d %b %Y %H:%M:%S.123", "%d %b %Y 11:00:00 PM",
    )),
    "Wed, 31 Dec 1969 23:59:59 GMT", "Thu, 01-Jan-70 00:00:01 GMT", "Thu Jan  1 00:00:00 1970",
    "Thu, 01 Jan 1970 00:00:00 GMT", "Mon, 01 Jan 1900 00:00:00 GMT", "01 JAN 99 00:00:00",
    "Mon, 01 Jan 1601 00:00:00 GMT", "01 Jan 1600 00:00:00", "Mon, 01 Jan 0001 00:00:00 GMT",
    "01 Jan 00 00:00:00", "01 Jan 68 00:00:00", "01 Jan 69 00:00:00", "Fri, 31 Dec 9999 23:59:59 GMT",
    "Di, 01 Okt 2019 00:00:00 GMT", "01 十月 2019 00:00:00", "30 Feb 2020 00:00:00",
    "29 Feb 2020 00:00:00", "32 Jan 2020 00:00:00", "00 Jan 2020 00:00:00", "01 Jan 2020 24:00:00",
    "01 Jan 2020 00:60:00", "01 Jan 2020 00:00:61", "٠١ Jan 2020 00:00:00", "0", "-1", "", "never",
]  # fmt: skip
AGES = ["500", "0", "-1", "+500", "0500", "5_00", "500.5", "500s", '"500"', "٥٠٠", "", "-", "9" * 30, "-" + "9" * 30]  # fmt: skip
PAST = "Expires=Thu, 01 Jan 1970 00:00:00 GMT"
ATTRIBUTES = [
    *(f"Expires={date}" for date in DATES),
    *(f"Max-Age={age}" for age in AGES),
    f"Max-Age=500; {PAST}", f"{PAST}; Max-Age=500", f"Max-Age=x; {PAST}", "Max-Age=0; Max-Age=500",
    "Max-Age=500; Max-Age=x", f"{PAST}; Expires=x", "Max-Age", "Expires", " mAX-aGE = 500 ", ";;Secure;",
    "Path=/x; Path=/y", "Path=/x; Path=y", "Path=/x; Path", 'Path="/x"', "Path=/x y", "Path=/图", "Path=/x?y#z",
    "Path=/x/../y", "Path=//x", "Path=/%7e%zz", "Path=/" + "x" * 1023, "Path=/" + "x" * 1024,
    "Path=/x; Path=/" + "x" * 1024, "Domain=", "Domain=.", "Domain=..shop.test", "Domain=shop.test.",
    "Domain=shop.test; Domain=", "Domain=other.test; Domain=SHOP.test", "Domain=shop.test:443",
    'Domain="shop.test"', "Domain=test", "Domain=hop.test", "Domain=图.test", "Secure=no; HttpOnly=no",
    "SameSite=STRICT", "SameSite=Strict; SameSite=x", "SameSite=None", "SameSite=none; Secure",
    "Partitioned", "Version=1; Port=80; Comment=a,b", "Comment=\x01", "Comment=\x7f",
]  # fmt: skip
# Each `@` becomes a name of its own.
LINES = [
    *(f"@=1; {attributes}" for attributes in ATTRIBUTES),
    "@=", "@ \t= \ta b \t; Secure", "@ x=1", "@=a=b", '@="a;b"', '@="a', "@=a,b=c", "@=图", "图@=1", "@=1\u00a0",
    "@=a\tb", "@=a\x01b", "@=a\x7fb", "@[a]=1", "$@=1", "expires=1", "@=" + "x" * 4092, "@=" + "x" * 4093,
    "__Host-@=1; Secure", "__Host-@=1; Secure; Path=/", f"__Host-@=1; Secure; Path=/; Domain={HOST}",
    "__HOST-@=1", "__secure-@=1", "__Secure-@=1; Secure", "__Http-@=1; Secure", "__Http-@=1; HttpOnly",
    "__Http-@=1; Secure; HttpOnly", "__Host-Http-@=1; Secure; Path=/", "=", ";", "",
]  # fmt: skip


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=find_program(""), args=arguments)


@pytest.fixture
def keep(browser, make_site, authority):
    """Send headers to Chromium and to a jar, and return the cookies that each then has."""
    sites = {"http": make_site(), "https": make_site(certificate=authority.issue_cert(HOST))}
    tab, jar = browser.new_page(ignore_https_errors=True), CookieJar()

    def keep(lines, scheme="https", path="/a/b"):
        # The server writes headers as Latin-1.
        headers = [("Set-Cookie", line.encode().decode("latin-1")) for line in lines]
        site = sites[scheme]
        site.serve(path, lambda handler: handler.answer("<p>", 200, headers))
        url = f"{scheme}://{HOST}:{site.port}{path}"
        tab.goto(url)
        jar.receive([line.encode() for line in lines], parse_url(url))
        chromiums = [
            Cookie(
                name=one["name"],
                value=one["value"],
                domain=one["domain"],
                path=one["path"],
                expires=one["expires"],
                secure=one["secure"],
                http_only=one["httpOnly"],
                same_site=one["sameSite"],
            )
            for one in tab.context.cookies()
        ]
        return jar.cookies, chromiums

    return keep


def is_alike(ours, chromiums):
    """Compare two cookies, or Nones. Chromium fills in `SameSite`, and has its own `now`."""
    if not (ours and chromiums):
        return ours == chromiums
    filled = ours._replace(same_site=ours.same_site or "Lax", expires=chromiums.expires)
    return filled == chromiums and abs(ours.expires - chromiums.expires) < 30


def test_each_line_gives_the_cookie_that_chromium_keeps(keep):
    names = [f"c{number:03}" for number in range(len(LINES))]
    lines = [line.replace("@", name) for line, name in zip(LINES, names, strict=True)]
    ours, chromiums = keep(lines, path="/b")
    differences = []
    for line, name in zip(LINES, names, strict=True):
        pair = [next((one for one in kept if name in one.name), None) for kept in (ours, chromiums)]
        if not is_alike(*pair):
            differences.append((line, *pair))
    assert not differences, "\n".join(map(str, differences))
    assert len(ours) == len(chromiums) > 60


def test_plain_http_cannot_replace_or_shadow_a_secure_cookie(keep):
    names = ("same", "removed", "wider", "deeper", "above", "beside")
    keep([*(f"{name}=safe; Secure; Path=/a" for name in names), "plain=old; Path=/a"])
    lines = [
        "same=1", "removed=; Max-Age=0", "wider=1; Domain=shop.test", "deeper=1; Path=/a/b",
        "above=1; Path=/", "beside=1; Path=/ab", "plain=new",
    ]  # fmt: skip
    ours, chromiums = ({(one.identity, one.value) for one in kept} for kept in keep(lines, "http"))
    assert ours == chromiums
    assert len(ours) == 9


@given(st.integers(0, 4_000_000_000))
def test_an_http_date_is_read_to_the_second(seconds):
    assert parse_cookie_date(formatdate(seconds, usegmt=True)) == seconds
    assert parse_cookie_date(time.asctime(time.gmtime(seconds))) == seconds


WORDS = st.sampled_from([*DATES, *AGES, "/", ".", "[", "\\", "%", "Jan", "9" * 5000, "1:1:1", HOST])
VALUES = st.lists(WORDS.map(str.encode) | st.binary(max_size=4), max_size=4).map(b" ".join)
KEYS = st.sampled_from([b"; Expires=", b"; Max-Age=", b"; Domain=", b"; Path=/", b";", b"="])


@given(
    st.lists(st.lists(st.tuples(KEYS, VALUES).map(b"".join), max_size=3), min_size=5, max_size=10),
    st.sampled_from([f"https://{HOST}/a/b", "http://127.0.0.1/", "http://[::1]:8/a?b/c"]),
)
def test_no_line_raises_or_gives_a_cookie_that_cannot_be_sent(attribute_lists, address):
    for attributes in attribute_lists:
        jar = CookieJar()
        jar.receive([start + b"".join(attributes) for start in (b"", b"a=1")], parse_url(address))
        for cookie in jar.for_url(parse_url(address)):
            assert not any(letter < " " or letter == ";" for letter in cookie.name + cookie.value)
            assert not cookie.goes_to(parse_url("https://other.test/a/b"))
