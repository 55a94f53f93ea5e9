"""`--part`: each row has one share, and limits hold for all the shares together."""

import random

import pytest

from picspider.bulk.shares import Share
from picspider.bulk.sieve import ShareSieve
from picspider.contract.tasks import PictureTask
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.rows import ListOptions, RowChoice
from picspider.lists.source import ListSource
from tests.support.datasets import keys_in, pictures_by_address, samples_in
from tests.support.lists import parquet, write_list
from tests.support.site import Gauge

HOSTS = [
    "a.test",
    "A.Test",
    "a.test:80",
    "a.test:8080",
    "é.test",
    "0x7f.1",
    "u:p@b.test",
    "b.test.",
]
PATHS = ["/a.jpg", "", "/a b", "/é", "/x/../y", "/%2e/z", "/a|b", "/a'", "/a#top", "\\a", "/a,"]
QUERIES = ["", "?w=1", "?X-Amz-Signature=9", "?a=1&amp;b=2", "?sig=1&se=2", "?u=http://c.test/"]


def messy_urls(chance, count):
    for n in range(count):
        url = "".join(map(chance.choice, (["http://", "https://", " HTTP://"], HOSTS, PATHS)))
        url += str(n) + chance.choice(QUERIES)
        yield chance.choice(
            [url] * 8 + [f"http://c.test/{n}.jpg"] * 8 + [None, "x", f"{url} {url}2"]
        )


@pytest.mark.parametrize("share", [Share(1, 3), Share(7, 7), Share(2, 5, spread=2)])
@pytest.mark.long_after_first
def test_passing_over_other_parts_loses_no_row(tmp_path, share):
    path = tmp_path / "list.parquet"
    path.write_bytes(parquet({"url": [*messy_urls(random.Random(1), 12_000)]}))

    def read(*, is_sieved):
        source, maker = (
            ListSource(str(path), ListOptions()),
            EntryMaker(PictureTask, {}, ListOptions()),
        )
        source.choice = RowChoice(sieve=ShareSieve(share, maker) if is_sieved else None)
        entries = list(maker.entries(source))
        return [(one.number, one.href) for one in entries if share.holds(one)], len(entries)

    (own, all_rows), (sieved, rows_read) = read(is_sieved=False), read(is_sieved=True)
    assert sieved == own and own
    assert rows_read < 0.8 * all_rows


@pytest.mark.long
def test_parts_follow_an_edited_parquet_list(deployment, site):
    site.default = pictures_by_address
    urls = [site.url(f"/{n}.jpg") for n in range(40)]

    def run_all():
        (deployment.folder / "list.parquet").write_bytes(
            parquet({"key": [*range(40)], "url": urls})
        )
        for n in (1, 2):
            flags = ["--dataset", "set", "--workers", 1, "--part", f"{n}/2", "--output", f"out{n}"]
            assert deployment.run("download", "list.parquet", *flags).returncode == 0

    run_all()
    # Some of these move to the other part, which has to replace a sample that it did not fetch.
    urls[:8] = [f"{url}?mended" for url in urls[:8]]
    run_all()
    assert sorted(one["url"] for one in samples_in(deployment.folder / "set")) == sorted(urls)
    assert len(site.visits) == 48


@pytest.mark.parametrize(("limit", "most"), [(["--per-host", 2], 2), (["--rate", 10], 0)])
@pytest.mark.long
def test_a_limit_holds_for_all_parts_and_workers_together(deployment, site, limit, most):
    site.default = gauge = Gauge(pictures_by_address, delay=0.1 if most else 0)
    name = write_list(deployment, ["key,url", *(f"{n},{site.url(f'/{n}.jpg')}" for n in range(45))])
    command = ["download", name, "--dataset", "set", "--workers", 2, *limit]
    runs = [deployment.start(*command, "--part", f"{n}/3", "--output", n) for n in (1, 2, 3)]
    assert [run.popen.wait(90) for run in runs] == [0, 0, 0]
    assert keys_in(deployment.folder / "set") == list(range(45))
    times = sorted(visit.time for visit in site.visits)
    if most:
        assert gauge.most <= most
    else:
        assert min(last - first for first, last in zip(times, times[20:], strict=False)) > 1.5
