"""Chromium is the judge: where it shows a whole picture, picspider stores the same bytes."""

import base64
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import sync_playwright

from picspider.transport.browser.chromium import find_program
from tests.support.odd_sites import address_cases, tls_cases, wire_cases
from tests.support.pictures import JPEG
from tests.support.processes import FORBIDDEN, fetch
from tests.support.site import page

# No other name resolves, so nothing leaves loopback.
NAMES = (
    "MAP *.web.test 127.0.0.1, MAP *.web.test. 127.0.0.1, MAP * ~NOTFOUND, "
    f"EXCLUDE 127.0.0.1, EXCLUDE {FORBIDDEN}, EXCLUDE ::1, EXCLUDE *.localhost"
)
SHOW = """url => new Promise(resolve => {
    const picture = document.querySelector("img");
    picture.onload = () => resolve(true);
    picture.onerror = () => resolve(false);
    picture.src = url;
})"""


@pytest.fixture
def table(make_site, nameserver, authority):
    plain, secure = wire_cases(make_site()), wire_cases(make_site(https=True))
    chains = tls_cases(make_site, nameserver, authority)
    return (
        plain
        | {f"{name}, over TLS": case for name, case in secure.items()}
        | address_cases(make_site, nameserver)
        | {name: case._replace(is_about_tls=True) for name, case in chains.items()}
    )


@pytest.fixture
def chromium(authority, tmp_path, site):
    """A function from a URL to the bytes of the picture that Chromium shows for it, or None."""
    (database := tmp_path / ".pki/nssdb").mkdir(parents=True)
    trust = ["-A", "-n", "tests", "-t", "C,,", "-i", authority.file]
    for arguments in (["-N", "--empty-password"], trust):
        subprocess.run(["certutil", "-d", f"sql:{database}", *arguments], check=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_program(os.environ.get("PICSPIDER_BROWSER", "")),
            args=[f"--host-resolver-rules={NAMES}", "--no-proxy-server"],
            env={"HOME": str(tmp_path), "PATH": os.environ["PATH"]},
        )
        tab = browser.new_page()
        tab.goto(site.serve("/page", page("<img>")))
        devtools, requests = tab.context.new_cdp_session(tab), []
        devtools.on("Network.requestWillBeSent", lambda event: requests.append(event["requestId"]))
        devtools.send("Network.enable")
        devtools.send("Network.setCacheDisabled", {"cacheDisabled": True})

        def shown(url):
            if not tab.evaluate(SHOW, url):
                return None
            found = devtools.send("Network.getResponseBody", {"requestId": requests[-1]})
            return base64.b64decode(found["body"]) if found["base64Encoded"] else found["body"]

        yield shown
        browser.close()


def for_each(cases, function):
    with ThreadPoolExecutor(12) as threads:
        return dict(zip(cases, threads.map(function, cases.values()), strict=True))


def stored(gateway, case, **fields):
    """The picture's bytes, or the reason that there are none."""
    task = {"url": case.url, "key": os.urandom(8).hex(), "bucket": "odd", "real": 1, "timeout": 8}
    record = gateway.post("/picture_download", task | fields).json
    return record["error"]["reason"] if record["error"] else fetch(record["data"]["src"]).body


def check(cases, results):
    surprises = [
        f"{name}: {str(result)[:40]}"
        for name, result in results.items()
        if result != (cases[name].refusal or JPEG)
    ]
    assert not surprises, "\n".join(surprises)


def test_what_chromium_shows_is_stored(deployment, table, chromium):
    gateway = deployment.serve("--allow-network", "::1")
    check(table, for_each(table, lambda case: stored(gateway, case)))
    shown = {name: body for name, case in table.items() if (body := chromium(case.url))}
    refused = {name for name, case in table.items() if case.refusal}
    assert refused & set(shown) == {name for name, case in table.items() if case.differs}
    whole = {name for name in set(shown) - refused if shown[name] == JPEG}
    # Chromium drops the second member, and shows a part of the picture.
    assert {name[:19] for name in set(shown) - refused - whole} == {"gzip in two members"}
    assert len({name.removesuffix(", over TLS") for name in whole}) > 130
    # Nothing is loosened. This cipher is the one way to connect that the browser lacks.
    loose = {name for name in set(table) - refused - whole if table[name].is_about_tls}
    assert loose == {"only CBC with SHA-2"}


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
@pytest.mark.long
def test_it_is_stored_through_each_kind_of_proxy(gateway, table, make_proxy, scheme):
    # An HTTP proxy reads and rewrites what is not in a tunnel, by rules of its own.
    cases = {
        name: case
        for name, case in table.items()
        if case.url.startswith("https") and not case.is_named and case.refusal in (None, "tls")
    }
    proxy = make_proxy(scheme).url
    check(cases, for_each(cases, lambda case: stored(gateway, case, proxyInfo=proxy)))


@pytest.mark.parametrize("command", ["interface", "html"])
def test_calls_and_the_http_engine_get_the_same_bytes(gateway, table, command):
    def body_of(case):
        reply = gateway.act(command, url=case.url, engine="http", header={"Accept": "image/*"})
        return (
            reply["error"]["reason"]
            if "error" in reply
            else base64.b64decode(reply["responseBody"])
        )

    cases = {
        name: case
        for name, case in table.items()
        if case.url.startswith("https") and case.refusal in (None, "tls")
    }
    check(cases, for_each(cases, body_of))
