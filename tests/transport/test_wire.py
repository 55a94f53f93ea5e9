"""Limits after decompression, chunks, bot checks, and the bound on idle connections."""

import asyncio
import gzip
import io
import threading

import brotli
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.transport.aiohttp_adapter import DnsResolver
from picspider.transport.chunks import ChunkCleaner
from picspider.transport.compression import decoders_for, zstd
from picspider.transport.lookups import LookupWindow
from tests.support.nameserver import Nameserver
from tests.support.odd_sites import encoded
from tests.support.pictures import JPEG
from tests.support.processes import outcome, wait_for
from tests.support.site import page, reply, when

PACKERS = {
    "gzip": gzip.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
}


@pytest.mark.parametrize("names", ["br", "zstd", "gzip, br", "zstd, zstd, gzip"])
def test_the_size_limit_holds_after_every_kind_of_decompression(gateway, site, names):
    body = bytes(50_000_000)
    for name in names.split(", "):
        body = PACKERS[name](body)
    assert outcome(gateway.download(site.serve("/", encoded(body, names)))) == (1003, "too_large")


@given(st.sampled_from(list(PACKERS)), st.binary(min_size=1), st.sampled_from([1, 99, 300_000]))
def test_decoders_give_back_what_was_packed_a_piece_at_a_time(name, text, times):
    data = (text * times)[:2_000_000]
    [decoder] = decoders_for(name.encode())
    pieces = list(decoder(PACKERS[name](data)))
    assert b"".join(pieces) == data
    assert max(map(len, pieces)) < 1_000_000


@given(st.lists(st.binary(min_size=1)), st.sampled_from([b"\n", b"\r\n"]), st.integers(1, 40))
def test_chunks_are_read_alike_wherever_the_packets_end(parts, end, step):
    wire = b"".join(b"%X ;x" % len(part) + end + part + end for part in parts)
    wire += b"0" + end + b"odd" + end * 2
    cleaner, body = ChunkCleaner(), b""
    clean = io.BytesIO(
        b"".join(cleaner.clean(wire[at : at + step]) for at in range(0, len(wire), step))
    )
    while size := int(clean.readline(), 16):
        body += clean.read(size + 2)[:-2]
    assert (body, clean.read()) == (b"".join(parts), b"\r\n")


@pytest.mark.parametrize(
    ("behaviour", "vendor"),
    [
        (page("", 403, {"cf-mitigated": "challenge"}), "Cloudflare"),
        (page("<script src=//geo.captcha-delivery.com/c.js>", 403), "DataDome"),
        (page("<script id=anubis_challenge>"), "Anubis"),
        (reply(gzip.compress(b"_cf_chl_opt"), 503, {"Content-Encoding": "gzip"}), "Cloudflare"),
        (page("Forbidden", 403, {"Server": "cloudflare"}), None),
    ],
)
def test_a_bot_check_is_named_and_a_plain_refusal_is_not(gateway, site, behaviour, vendor):
    detail = gateway.download(site.serve("/", behaviour))["error"]["detail"]
    assert f"bot check ({vendor})" in detail if vendor else "bot check" not in detail
    assert "picspider" in site.visits[0].headers["User-Agent"]


def test_accept_asks_for_pictures_in_no_particular_format(gateway, site):
    gateway.download(site.url())
    gateway.download(site.url(), header={"accept": "image/png"})
    assert [one.headers.get_all("Accept") for one in site.visits] == [
        ["image/*,*/*;q=0.8"],
        ["image/png"],
    ]


def test_iso_2022_jp_is_text(gateway, site):
    kind = {"Content-Type": "text/plain; charset=ISO-2022-JP"}
    url = site.serve("/", reply("日本語".encode("iso-2022-jp"), headers=kind))
    assert gateway.act("interface", url=url)["responseBody"] == "日本語"


def test_many_hosts_leave_few_connections_open_and_close_none_in_use(deployment, site, nameserver):
    names = [f"h{number}.many.test" for number in range(300)]
    nameserver.names |= {name: ["127.0.0.1"] for name in names}
    worker = deployment.crawl(CONCURRENT_REQUESTS=16)
    deployment.result_of({"url": site.url()})
    deployment.push(site.serve("/slow", when(released := threading.Event(), reply(JPEG))))
    wait_for(lambda: site.visits_to("/slow"))
    deployment.push(*(site.url().replace("127.0.0.1", name) for name in names))
    deployment.wait_for_records(301)
    released.set()
    deployment.wait_for_records(302)
    assert [visit.client for visit in site.visits_to("/slow")] == [site.visits[0].client]
    connections = psutil.Process(worker.popen.pid).net_connections()
    assert sum(one.raddr[1:] == (site.port,) for one in connections) <= 64


def test_the_resolver_forgets_its_answers_rather_than_keep_one_for_every_host():
    server = Nameserver()
    server.ttl, server.names["a.test"] = 3600, ["127.0.0.1"]

    async def look_up(times):
        resolver = DnsResolver(LookupWindow(), nameservers=[server.address])
        for _ in range(times):
            assert (await resolver.resolve("a.test"))[0]["host"] == "127.0.0.1"
        await resolver.close()

    asyncio.run(look_up(7000))
    server.close()
    assert server.lookups == ["a.test"] * 2
