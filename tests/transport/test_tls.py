"""Exceptions for named hosts, and fetching the certificates that a server leaves out."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from picspider.config import Config, ConfigError
from tests.support.certificates import Certified, issue, rsa_key, server_context
from tests.support.pictures import JPEG, jpeg
from tests.support.processes import FORBIDDEN, fetch, outcome
from tests.support.proxies import TlsFront
from tests.support.site import in_turn, page, raw, reply

HOME, GOOD, TLS = "127.0.0.1", (1000, None), (1003, "tls")


@pytest.fixture
def root(authority):
    return Certified.of(authority)


@pytest.fixture
def incomplete(make_site):
    """A site that leaves out its issuer's certificate, and says that it is at `address`."""
    return lambda issuer, address: make_site(
        tls=server_context(issue(issuer, HOME, issuers=[address]))
    )


def test_an_exception_is_for_its_hosts_and_its_kind_alone(deployment, make_site, nameserver, root):
    names = ("a.old.test", "a.odd.test", "old.test", "a.old.test.other.test")
    nameserver.names |= {name: [HOME] for name in names}
    old = make_site(tls=server_context(issue(root, *names, key=rsa_key(1024)), version="TLSv1"))
    strange = make_site(tls=server_context(issue(None, "elsewhere.test")))
    twin = make_site(tls=strange.tls)
    strange.default = in_turn(reply(JPEG), page("<p>Hello"))
    gateway = deployment.serve(
        spiders="picture_download,html",
        PICSPIDER_LEGACY_TLS_HOSTS="*.OLD.test",
        PICSPIDER_UNVERIFIED_HOSTS=f"a.odd.test:{strange.port},a.odd.test:{old.port}",
    )

    def passing(site):
        records = {name: gateway.download(site.url().replace(HOME, name)) for name in names}
        assert set(map(outcome, records.values())) <= {GOOD, TLS}
        return [name for name, record in records.items() if not record["error"]]

    assert (passing(old), passing(strange), passing(twin)) == (["a.old.test"], ["a.odd.test"], [])
    rendered = gateway.act("html", url=strange.url().replace(HOME, "a.odd.test"))
    assert "Hello" in rendered["responseBody"]
    assert "PICSPIDER_LEGACY_TLS_HOSTS" in gateway.download(old.url())["error"]["detail"]
    assert "PICSPIDER_UNVERIFIED_HOSTS" in gateway.download(twin.url())["error"]["detail"]


def test_a_sites_exception_is_not_its_proxys(deployment, make_site, make_proxy, authority):
    site = make_site("127.0.0.2", tls=server_context(issue(None, "elsewhere.test")))
    gateway = deployment.serve(PICSPIDER_UNVERIFIED_HOSTS="127.0.0.2", RETRY_TIMES=0)
    assert outcome(gateway.download(site.url(), proxyInfo=make_proxy("https").url)) == GOOD
    front = TlsFront(authority.issue_cert("elsewhere.test"), make_proxy().port)
    record = gateway.download(site.url(), proxyInfo=f"https://{HOME}:{front.port}")
    assert outcome(record) == (1003, "proxy")


def test_a_url_is_no_host_pattern():
    with pytest.raises(ConfigError, match="PICSPIDER_UNVERIFIED_HOSTS"):
        Config.from_settings({"REDIS_URL": "", "PICSPIDER_UNVERIFIED_HOSTS": "https://a.test/"})


def test_an_intermediate_is_fetched_once_for_all_its_sites(gateway, site, incomplete, root):
    issuer = issue(root, ca=True)
    address = site.serve("/issuer", reply(issuer.der, delay=0.2))
    urls = [incomplete(issuer, address).url() for _ in range(4)] * 3
    with ThreadPoolExecutor(6) as threads:
        assert set(map(outcome, threads.map(gateway.download, urls))) == {GOOD}
    assert len(site.visits) == 1


def test_the_guard_sees_the_way_to_an_intermediate(gateway, make_site, incomplete, root):
    issuer, private = issue(root, ca=True), make_site(FORBIDDEN)
    record = gateway.download(incomplete(issuer, private.serve("/issuer", issuer.der)).url())
    assert (outcome(record), private.connections) == (TLS, 0)
    assert "not a public address" in record["error"]["detail"]


def test_what_is_fetched_never_becomes_an_anchor(gateway, site, make_site, incomplete, root):
    stranger, issuer = issue(None, ca=True), issue(root, ca=True)
    both = site.serve("/both", issuer.pem + stranger.pem)
    known = incomplete(issuer, both)
    known.default = reply(JPEG, headers={"Connection": "close"})
    assert outcome(gateway.download(known.url())) == GOOD
    assert outcome(gateway.download(incomplete(stranger, both).url())) == TLS
    # The host that was helped before now has a stranger's certificate.
    known.tls = server_context(issue(stranger, HOME), stranger)
    assert outcome(gateway.download(known.url())) == TLS


def test_an_authority_that_is_briefly_down_fails_no_task(gateway, site, incomplete, root):
    issuer = issue(root, ca=True)
    address = site.serve("/issuer", in_turn(reply(status=503), reply(issuer.der)))
    shop = incomplete(issuer, address)
    answer = gateway.act("interface", url=shop.url(), method="POST", header={"Cookie": "a=1"})
    assert (answer["statusCode"], len(shop.visits)) == (200, 1)
    assert [visit.headers["Cookie"] for visit in site.visits] == [None, None]


@pytest.mark.parametrize("framing", ["none", "length", "chunks"])
def test_a_large_body_is_whole_though_the_server_closes_without_notice(gateway, make_site, framing):
    large, site = jpeg(1500, 1500, quality=95), make_site(https=True)
    rest = {
        "none": b"\r\n" + large,
        "length": b"Content-Length: %d\r\n\r\n%s" % (len(large), large),
        "chunks": b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(large), large),
    }[framing]
    url = site.serve("/", raw(b"HTTP/1.1 200 OK\r\nConnection: close\r\n" + rest))
    with ThreadPoolExecutor(8) as threads:
        records = list(threads.map(gateway.download, [url] * 16))
    assert {(*outcome(record), record["parames"]["attempts"]) for record in records} == {(*GOOD, 1)}
    assert fetch(records[0]["data"]["src"]).body == large
