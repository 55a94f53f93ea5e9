"""A body that is cut off goes on by Range, and is never made of two versions."""

import base64
import re

import pytest

from tests.support.pictures import jpeg
from tests.support.processes import fetch, outcome
from tests.support.site import in_turn, raw

OLD = jpeg(300, 300, seed=1)
NEW = jpeg(300, 300, seed=2)[: len(OLD)].ljust(len(OLD), b"\0")
LONG_AGO = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}


def cut(body, headers, *, after=9000, obeys_if_range=True, shift=0, is_chunked=False):
    """A server that takes ranges, and never sends more than `after` bytes of one."""

    def behave(handler):
        asked = re.fullmatch(r"bytes=(\d+)-", handler.headers.get("Range", ""))
        is_current = handler.headers.get("If-Range") in headers.values() or not obeys_if_range
        start, status, lines = 0, 200, dict(headers)
        if asked and is_current:
            start, status = int(asked[1]) + shift, 206
            lines["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        part = body[start : start + after]
        if is_chunked and not start:
            lines["Transfer-Encoding"], part = "chunked", b"%x\r\n%s" % (len(body), part)
        else:
            lines["Content-Length"] = len(body) - start
        head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
        raw(f"HTTP/1.1 {status} OK\r\nConnection: close\r\n{head}\r\n".encode() + part)(handler)

    return behave


@pytest.mark.parametrize(
    ("headers", "options"),
    [({"ETag": '"a"'}, {}), (LONG_AGO, {}), ({"ETag": '"a"'}, {"is_chunked": True})],
)
@pytest.mark.parametrize("https", [False, True])
def test_a_picture_that_is_cut_every_time_is_stored(gateway, make_site, https, headers, options):
    site = make_site(https=https)
    record = gateway.download(site.serve("/big", cut(OLD, headers, **options)))
    assert (outcome(record), record["parames"]["attempts"]) == ((1000, None), 1)
    assert (record["http_code"], fetch(record["data"]["src"]).body) == (200, OLD)
    assert len(site.visits) == -(-len(OLD) // 9000)


@pytest.mark.parametrize("obeys_if_range", [True, False])
def test_a_file_that_changes_meanwhile_is_fetched_anew(gateway, site, obeys_if_range):
    changed = cut(NEW, {"ETag": '"new"'}, after=10**6, obeys_if_range=obeys_if_range)
    url = site.serve("/big", in_turn(cut(OLD, {"ETag": '"old"'}), changed))
    assert base64.b64decode(gateway.act("interface", url=url)["responseBody"]) == NEW
    assert site.visits[1].headers["If-Range"] == '"old"'


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"ETag": 'W/"a"'},
        {"ETag": '"a"', "Accept-Ranges": "none"},
        {**LONG_AGO, "Date": "Mon, 01 Jan 2024 00:00:01 GMT"},
    ],
)
def test_nothing_is_joined_without_a_strong_validator(gateway, site, headers):
    record = gateway.download(site.serve("/big", cut(OLD, headers, obeys_if_range=False)))
    assert outcome(record) == (1003, "cut_off")
    assert [visit.headers["Range"] for visit in site.visits] == [None] * 3


@pytest.mark.parametrize(
    "later",
    [
        cut(OLD, {"ETag": '"a"'}, shift=1),
        cut(OLD, {"ETag": '"a"'}, after=0),
        cut(OLD + b"longer", {"ETag": '"a"'}, after=10**6),
        cut(OLD, {}, after=10**6, obeys_if_range=False),
    ],
    ids=["another place", "no progress", "another size", "no validator"],
)
def test_a_part_that_does_not_prove_itself_ends_the_attempt(gateway, site, later):
    first = cut(OLD, {"ETag": '"a"'})
    url = site.serve("/big", lambda one: (later if one.headers["Range"] else first)(one))
    assert outcome(gateway.download(url)) == (1003, "cut_off")
    assert len(site.visits) == 6


def test_a_post_is_not_sent_again_for_the_rest_of_its_answer(gateway, site):
    reply = gateway.act("interface", url=site.serve("/", cut(OLD, {"ETag": '"a"'})), method="POST")
    assert (reply["error"]["reason"], len(site.visits)) == ("maybe_delivered", 1)


def test_the_size_limit_covers_all_the_parts(gateway, site):
    endless = cut(bytes(5_000_000), {"ETag": '"a"'}, after=1_000_000, is_chunked=True)
    assert outcome(gateway.download(site.serve("/big", endless))) == (1003, "too_large")
