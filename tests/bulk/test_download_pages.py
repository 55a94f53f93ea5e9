"""`download --pages`: from a site to its pictures."""

import csv
import signal
import threading

import pytest

import picspider
from tests.support.datasets import picture_at, pictures_by_address, samples_in
from tests.support.lists import manifest, write_list
from tests.support.pictures import jpeg
from tests.support.processes import wait_for
from tests.support.shop_pages import product_page, sitemap
from tests.support.site import cacheable, page, reply, when

NAMED = ["--pages", "--name", "{sku}_{n}.{ext}"]
DRAWN = """<main><h1>Drawn</h1><div class=gallery id=g></div></main>
    <script>g.innerHTML = '<img src=/' + 'drawn.jpg>'</script>"""


def shop(site, numbers, robots=""):
    """Serve a shop with these products, and return the address of its robots.txt."""
    site.default = pictures_by_address
    pages = [site.serve(f"/p/{n}", page(product_page(n))) for n in numbers]
    index = site.serve("/sitemap.xml", sitemap(pages))
    return site.serve("/robots.txt", f"User-agent: *\n{robots}\nSitemap: {index}\n")


def files_in(deployment):
    return {
        one.name: one.read_bytes() for one in (deployment.folder / "output/pictures").glob("*.jpg")
    }


def changes_in(deployment):
    with (deployment.folder / "output/changes.csv").open(encoding="utf-8-sig") as file:
        return [(row["change"], row["file"]) for row in csv.DictReader(file)]


def test_a_shop_night_after_night(deployment, download, site):
    robots = shop(site, [1, 2, 3])
    site.serve("/photos/1-1.jpg", cacheable(jpeg(seed=1), {"ETag": '"1"'}))
    site.serve("/p/3", page(product_page(3, photos=1, sku=False)))
    result = download(robots, *NAMED, REDIS_URL="redis://127.0.0.1:1")
    assert result.returncode == 0, result.stderr
    files = files_in(deployment)
    (traced,) = (name for name in files if not name.startswith("S"))
    assert traced.startswith("3-") and files.pop(traced) == picture_at(site.url("/photos/3-1.jpg"))
    assert sorted(files) == ["S1_1.jpg", "S1_2.jpg", "S2_1.jpg", "S2_2.jpg"]
    row = manifest(deployment.folder / "output")[1]
    shown = [row[name] for name in ("page", "url", "title", "sku", "alt")]
    assert shown == [site.url("/p/1"), site.url("/photos/1-2.jpg"), "Stool 1", "S1", "View 2"]
    assert site.visits_to("/photos/1-2.jpg")[0].headers["Referer"] == site.url("/p/1")
    assert not [
        visit for visit in site.visits if "/small/" in visit.target or "/media/" in visit.target
    ]

    site.serve("/photos/2-2.jpg", jpeg(seed=2))
    assert download(robots, *NAMED, "--revalidate").returncode == 0
    assert changes_in(deployment) == [("changed", "S2_2.jpg")]
    assert files_in(deployment)["S2_2.jpg"] == jpeg(seed=2)
    assert site.visits_to("/photos/1-1.jpg")[-1].headers["If-None-Match"] == '"1"'

    site.serve("/photos/2-2.jpg", reply(status=404))
    assert download(robots, *NAMED, "--revalidate").returncode == 0
    assert changes_in(deployment) == [("gone", "S2_2.jpg")]
    assert files_in(deployment)["S2_2.jpg"] == jpeg(seed=2), "Its thumbnail must not replace it."


@pytest.mark.long
def test_a_page_that_fails_keeps_sync_from_removing_and_can_be_given_back(
    deployment, download, site
):
    robots = shop(site, [1, 2, 3])
    assert download(robots, *NAMED).returncode == 0
    shop(site, [1, 2, 4])
    site.serve("/p/1", page("<title>Just a moment...</title>Checking your browser"))
    for folder in ("photos", "small"):
        site.serve(f"/{folder}/4-2.jpg", reply(status=404))
    result = download(robots, *NAMED, "--sync", "--yes")
    assert (result.returncode, f"{site.url('/p/1')}: challenge" in result.stdout) == (1, True)
    assert changes_in(deployment) == [("new", "S4_1.jpg")]
    assert "--pages again" in download("output/failures.csv", *NAMED[1:]).stderr
    shop(site, [1, 2, 4])
    del site.pages["/photos/4-2.jpg"]
    assert download("output/failures.csv", *NAMED).returncode == 0
    assert changes_in(deployment) == [("new", "S4_2.jpg")]
    assert download(robots, *NAMED, "--sync").returncode == 0
    assert sorted(files_in(deployment)) == [f"S{n}_{m}.jpg" for n in (1, 2, 4) for m in (1, 2)]


def test_robots_txt_and_its_delay_hold_for_all_workers(deployment, site):
    robots = shop(site, range(20), "Crawl-delay: 0.1\nDisallow: /p/19\nDisallow: /*/0-2")
    result = deployment.run("download", robots, *NAMED, "--workers", 2)
    assert "37 stored and 2 failed" in result.stdout
    assert not (site.visits_to("/p/19") or site.visits_to("/photos/0-2.jpg"))
    times = sorted(visit.time for visit in site.visits if visit.target != "/robots.txt")
    # A busy machine may hold some up, so each ten in a row are timed.
    assert min(late - early for early, late in zip(times, times[10:], strict=False)) > 0.6


def test_with_no_chromium_it_names_the_pages_that_needed_it(deployment, download, site):
    shop(site, [1])
    pages = [
        site.url("/p/1"),
        site.serve("/drawn", page(DRAWN)),
        site.serve("/about", page("<h1>Us</h1>")),
    ]
    command = [write_list(deployment, pages), "--pages", "--name", "{title}_{n}.{ext}", "--sync"]
    assert "3 stored and 0 failed, of 4 rows" in download(*command).stdout
    result = download(*command, PICSPIDER_BROWSER="/no/such/program")
    assert (result.returncode, "Rows with no picture: 2." in result.stdout) == (0, True)
    assert [url for url in pages if f"{url} may have more" in result.stderr] == [pages[1]]
    assert sorted(files_in(deployment)) == ["Drawn_1.jpg", "Stool 1_1.jpg", "Stool 1_2.jpg"]


def test_the_lists_columns_win_and_a_login_stays_with_the_pages_host(
    deployment, download, site, make_site
):
    other = make_site("127.0.0.2")
    html = f"<title>Own</title><div id=a><img src=/a.jpg alt=Front><img src={other.url()}></div><img src=/b.jpg>"
    rows = write_list(
        deployment, ["link,SKU,title", f"{site.serve('/', page(html))},007,"], "pages.csv"
    )
    flags = ["--pages", "--selector", "#a", "--dataset", "set", "-H", "Authorization: hush"]
    assert download(rows, *flags).returncode == 0
    metas = sorted(
        (one["meta"] for one in samples_in(deployment.folder / "set")), key=lambda one: one["alt"]
    )
    assert metas == [
        {"SKU": "007", "title": "Own", "page": site.url("/"), "alt": alt} for alt in ("", "Front")
    ]
    assert site.visits_to("/a.jpg")[0].headers["Authorization"] == "hush"
    assert not any(visit.headers["Authorization"] for visit in other.visits)
    everything = download(site.url("/"), "--pages", "--all-pictures", "--output", "all")
    assert "3 stored and 0 failed" in everything.stdout
    assert len(list((deployment.folder / "all/results").rglob("*.json"))) == 3


def test_a_stopped_run_does_not_read_its_pages_again(deployment, download, site):
    robots, released = shop(site, [1, 2]), threading.Event()
    site.serve("/photos/2-2.jpg", when(released, reply(jpeg())))
    run = deployment.start("download", robots, *NAMED)
    wait_for(lambda: site.visits_to("/photos/2-2.jpg"))
    run.stop(signal.SIGTERM)
    released.set()
    assert download(robots, *NAMED).returncode == 0
    assert (len(files_in(deployment)), len(site.visits_to("/p/1"))) == (4, 1)


def test_stream_takes_pages(site):
    shop(site, [1])
    samples = picspider.stream(
        [site.url("/p/1")], pages=True, allow_network=["127.0.0.1"], workers=1
    )
    assert sorted((one.columns["sku"], one.columns["alt"]) for one in samples) == [
        ("S1", "View 1"),
        ("S1", "View 2"),
    ]
