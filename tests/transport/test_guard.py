"""The address guard: its ranges as a pure function, and its place in the transport."""

from ipaddress import ip_network

import pytest

from picspider.transport.guard import AddressGuard
from tests.support.processes import FORBIDDEN, outcome
from tests.support.site import redirect


@pytest.mark.parametrize(
    "address",
    [
        "0.0.0.0",
        "0.1.2.3",
        "10.0.0.1",
        "100.64.0.1",
        "127.0.0.1",
        "127.255.0.1",
        "169.254.169.254",
        "172.16.0.1",
        "172.31.255.255",
        "192.0.0.8",
        "192.0.2.1",
        "192.168.1.1",
        "198.18.0.1",
        "203.0.113.9",
        "224.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "::127.0.0.1",
        "::ffff:10.0.0.1",
        "::ffff:7f00:1",
        "64:ff9b::a9fe:a9fe",
        "64:ff9b:1::1",
        "2002:7f00:1::",
        "2001::1",
        "2001:db8::1",
        "fc00::1",
        "fd00:ec2::254",
        "fe80::1",
        "fe80::1%eth0",
        "fec0::1",
        "ff02::1",
    ],
)
def test_addresses_that_are_not_public(address):
    assert not AddressGuard([]).permits(address)


@pytest.mark.parametrize(
    "address",
    [
        "1.1.1.1",
        "100.128.0.1",
        "172.32.0.1",
        "2606:4700::1",
        "::ffff:1.1.1.1",
        "64:ff9b::101:101",
        "2002:101:101::",
    ],
)
def test_public_addresses(address):
    assert AddressGuard([]).permits(address)


def test_an_allowed_network_covers_its_ipv6_forms_and_nothing_else():
    guard = AddressGuard([ip_network("10.1.0.0/16")])
    assert guard.permits("10.1.2.3")
    assert guard.permits("::ffff:10.1.2.3")
    assert not guard.permits("10.2.0.1")


@pytest.mark.parametrize("host", [FORBIDDEN, "0x7f.200", "2130706632", "[::ffff:127.0.0.200]"])
def test_a_refused_address_is_never_touched_and_the_record_says_how_to_allow_it(
    gateway, make_site, host
):
    target = make_site(FORBIDDEN)
    record = gateway.download(f"http://{host}:{target.port}/")
    assert outcome(record) == (1003, "address_refused")
    assert "`--allow-network 127.0.0.200/32`" in record["error"]["detail"]
    assert "`-s PICSPIDER_ALLOW_NETWORKS=127.0.0.200/32`" in record["error"]["detail"]
    assert record["parames"]["attempts"] == 1
    assert target.connections == 0


def test_a_name_is_judged_by_its_addresses(gateway, make_site, nameserver):
    target = make_site(FORBIDDEN)
    neighbour = make_site("127.0.0.2", target.port)
    nameserver.names |= {"inside.test": [FORBIDDEN], "both.test": [FORBIDDEN, "127.0.0.2"]}
    refused = gateway.download(f"http://inside.test:{target.port}/")
    assert outcome(refused) == (1003, "address_refused")
    assert outcome(gateway.download(f"http://both.test:{target.port}/")) == (1000, None)
    assert (target.connections, neighbour.connections) == (0, 1)


def test_every_hop_is_guarded(gateway, site, make_site):
    target = make_site(FORBIDDEN)
    for location in (target.url(), "file:///etc/hosts", f"ftp://{target.host}/"):
        record = gateway.download(site.serve("/moved", redirect(location)))
        assert outcome(record) == (1003, "address_refused")
    assert target.connections == 0


def test_loopback_is_refused_by_default_and_the_advice_works(deployment, site):
    deployment.settings["PICSPIDER_ALLOW_NETWORKS"] = ""
    worker = deployment.crawl()
    for url in (site.url(), f"http://localhost:{site.port}/"):
        assert outcome(deployment.result_of({"url": url})) == (1003, "address_refused")
    assert site.connections == 0
    worker.stop()
    deployment.crawl("picture_download", "-s", "PICSPIDER_ALLOW_NETWORKS=127.0.0.1/32")
    assert outcome(deployment.result_of({"url": site.url()})) == (1000, None)
