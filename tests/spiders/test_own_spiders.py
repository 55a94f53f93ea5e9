"""Spiders in a user's own package, and what a Scrapy user expects of them."""

import json
import re

import pytest
from scrapy.settings import default_settings

from picspider.worker.unused_settings import advice_on
from tests.support.fleet import ScrapydNode
from tests.support.processes import BIN, ROOT, Process, counts_of, outcome
from tests.support.shops import growing_shop
from tests.support.site import hang_up, page, redirect, reply

GALLERY, SHOP, SETTINGS = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/spiders.md").read_text(), re.DOTALL
)
OWN = {"PYTHONPATH": ROOT, "SPIDER_MODULES": "tests.support.own_spiders"}
BIRDS = [f"bird {number}" for number in range(9)]
# Those of Scrapy's settings that do here what they do there.
IN_USE = """ADDONS ASYNCIO_ AWS_ BOT_NAME CLOSESPIDER_ COMMANDS_MODULE CONCURRENT_REQUESTS CRAWLSPIDER_
    DEFAULT_ITEM_CLASS DEFAULT_REQUEST_HEADERS DOWNLOADER DOWNLOAD_DELAY DOWNLOAD_HANDLERS DOWNLOAD_MAXSIZE
    DOWNLOAD_TIMEOUT DOWNLOAD_VERIFY_ EDITOR EXTENSIONS FEED FORCE_CRAWLER_PROCESS GCS_ ITEM_P LOG MAIL_ MEMUSAGE_
    NEWSPIDER_MODULE REACTOR_ REQUEST_FINGERPRINTER_CLASS RETRY_ENABLED RETRY_HTTP_CODES RETRY_TIMES ROBOTSTXT_OBEY
    ROBOTSTXT_USER_AGENT SPIDER_ STATS_ TEMPLATES_DIR TWISTED_REACTOR USER_AGENT WARN_ON_"""


def serve_gallery(site):
    """Three pages that link both ways, with three birds each and one of them on every page."""
    for number in range(3):
        links = [f"<a class=bird href=/bird/{n}>" for n in (*range(3 * number, 3 * number + 3), 0)]
        links += [f"<a class=previous href={number - 1}>"] * (number > 0)
        links += [f"<a class=next href={number + 1}>"] * (number < 2)
        site.serve(f"/{number}", page("</a>".join(links)))
    for number, name in enumerate(BIRDS):
        site.serve(
            f"/bird/{number}", page(f"<h1>{name}</h1><main><img src=../{number}.jpg></main>")
        )
    return site.url("/0")


def items_in(records):
    return [item for record in records for item in record["data"].get("items", ())]


def crawl(gateway, url, spider="habits", **fields):
    gateway.submit({"url": url, "batch": url, **fields}, spider)
    gateway.wait_until_done(url)
    records = gateway.lines(f"/batches/{url.replace('/', '%2F')}/records")
    return {"/" + record["parames"]["url"].split("/", 3)[3]: record for record in records}


@pytest.fixture(scope="module")
def service(make_deployment):
    deployment = make_deployment()
    yield deployment.serve(spiders="habits,rules,own_shop", **OWN)
    deployment.close()


def test_the_examples_work_as_printed(deployment, site):
    (deployment.folder / "birds.py").write_text(GALLERY)
    (deployment.folder / "shop.py").write_text(SHOP)
    deployment.settings |= {"PYTHONPATH": ".", "SPIDER_MODULES": "birds,shop"}
    gateway = deployment.serve(spiders="picture_download,gallery,shop")
    arguments = ("push", "-", "--spider", "gallery", "--batch", "spring", "--wait")
    pushed = deployment.run(*arguments, input=serve_gallery(site))
    assert "21 succeeded and 0 failed" in pushed.stdout
    assert len(site.visits) == len({visit.target for visit in site.visits}) == 21
    records = gateway.lines("/batches/spring/records")
    assert sorted(item["name"] for item in items_in(records)) == BIRDS
    assert not any("responseBody" in record["data"] for record in records)
    assert len(deployment.files("save/gallery")) == 9
    assert site.visits_to("/4.jpg")[0].headers["Referer"] == site.url("/bird/4")
    assert deployment.queue("gallery")["results"][0]["count"] == 12

    gateway.submit({"url": site.url("/0"), "batch": "spring"}, "gallery")
    assert gateway.wait_until_done("spring")["total"] == 42, "It is crawled afresh."
    gateway.submit({"url": site.url("/0"), "batch": "summer"}, "gallery")
    assert gateway.wait_until_done("summer")["total"] == 21

    growing_shop(site, extra="<button id=all onclick=\"document.title = 'All'\">all</button>")
    records = crawl(gateway, site.serve("/", page("<p>")), "shop")
    assert items_in(records.values()) == [{"title": "All", "products": 60}]


def test_requests_keep_all_that_they_carry_through_the_queue(service, site):
    site.default = page("<p>")
    site.serve(
        "/login",
        reply('{"in": 1}', headers={"Content-Type": "application/json", "Set-Cookie": "id=7"}),
    )
    site.pages |= {"/gone": page("", 410), "/busy": page("", 503), "/cut": hang_up}
    records = crawl(service, site.url("/requests"), header={"X-Key": "hush"})
    assert {path: (outcome(one)[1], one["data"]["items"]) for path, one in records.items()} == {
        "/requests": (None, [{"name": "owl"}]),
        "/login": (None, [{"bird": {"name": "tit"}, "target": "mine", "json": {"in": 1}}]),
        "/private": (None, []),
        "/gone": (None, [{"status": 410}]),
        "/busy": ("status", [{"failed": site.url("/busy"), "as": "HttpError"}]),
        "/cut": ("connection", [{"failed": site.url("/cut"), "as": "FetchError"}]),
        **{path: (None, [{"status": 200}]) for path in ("/twice?b=2&a=1", "/forced", "/other-jar")},
    }
    site.visits = [
        visit for visit in site.visits if visit.method != "HEAD" or "login" in visit.target
    ]
    assert [len(site.visits_to(path)) for path in ("/busy", "/twice", "/forced")] == [1, 1, 2]
    (login,), (private,), (other,) = map(site.visits_to, ("/login", "/private", "/other-jar"))
    assert (login.method, login.body) == ("POST", b"a=%E8%AF%8D")
    sent = [login.headers[name] for name in ("Cookie", "X-Own", "X-Key", "Referer")]
    assert sent == ["given=1", "1", "hush", site.url("/requests")]
    assert (sorted(private.headers["Cookie"].split("; ")), other.headers["Cookie"]) == (
        ["given=1", "id=7"],
        None,
    )
    assert (private.headers["X-Key"], private.headers["X-Own"]) == ("hush", None)
    assert "hush" not in json.dumps(records)
    assert "DOWNLOAD_HANDLERS" not in service.log

    site.pages |= {"/busy": page("<p>"), "/cut": page("<p>")}
    service.batch(site.url("/requests"), "retry")
    assert counts_of(service.wait_until_done(site.url("/requests"))) == (10, 0, 10, 0, 0)


@pytest.mark.parametrize(
    ("habit", "detail"),
    [
        ("raises", "The spider raised KeyError"),
        ("closure", "<lambda>, which is not a method of the spider"),
        ("odd_meta", "something that JSON can't"),
        ("odd_item", "which is no item"),
    ],
)
def test_a_spiders_mistake_fails_its_task_and_says_what_it_is(service, site, habit, detail):
    (record,) = crawl(
        service, site.serve(f"/{habit}", page("<img src=/a.jpg>")), pictures=True
    ).values()
    assert (outcome(record), detail in record["error"]["detail"]) == ((1003, "internal"), True)


def test_a_caller_cannot_send_what_only_a_spider_may(service, site):
    forged = {"callback": "closes", "meta": {"proxy": site.origin}}
    (record,) = crawl(service, site.url("/echo"), scrapyRequest=forged).values()
    service.batch(site.url("/echo"), "retry")
    assert service.wait_until_done(site.url("/echo"))["failed"] == 1
    assert (outcome(record), site.visits) == ((1005, "bad_field"), [])


def test_page_methods_run_on_a_posted_page(service, site):
    site.default = page("<p><script>document.write('<p>')</script>")
    records = crawl(service, site.url("/steps"))
    assert records["/own"]["data"]["items"] == [{"count": 2}]
    assert "PageMethod 1 (click) failed" in records["/bad"]["error"]["detail"]
    assert [visit.method for visit in site.visits] == ["GET", "POST", "POST"]


def test_a_crawl_spiders_rules_work(service, site):
    records = crawl(service, serve_gallery(site), "rules")
    assert (sorted(item["name"] for item in items_in(records.values())), len(site.visits)) == (
        BIRDS,
        12,
    )


def test_pipelines_middlewares_sitemaps_redirects_and_messages_of_ones_own(
    service, site, make_site
):
    site.default, other = page("<p>"), make_site("127.0.0.2")
    links = {"/a": "/b", "/c": "/d", "/e": "/d", "/away": other.url(), "/moved": "/never"}
    site.pages |= {path: redirect(target) for path, target in links.items()}
    listed = "".join(
        f"<url><loc>{site.url(p)}</loc></url>" for p in ("/a", "/b", "/c", "/e", "/away")
    )
    sitemap = reply(f"<urlset>{listed}</urlset>", headers={"Content-Type": "text/xml"})
    records = crawl(service, site.serve("/map.xml", sitemap), "own_shop")
    assert (len(records), {outcome(one) for one in records.values()}) == (7, {(1000, None)})
    prices = sorted(item["price"] for item in items_in(records.values()) if item["seen"])
    assert prices == [4, 4, 604]
    assert sum("not parsed" in str(one.get("warnings")) for one in records.values()) == 3

    (posted,) = crawl(
        service, site.serve("/buy", page("", 503)), "own_shop", method="POST"
    ).values()
    assert (outcome(posted), [one.method for one in site.visits_to("/buy")]) == (
        (1002, "status"),
        ["POST"],
    )


def test_the_usual_stats_and_signals_and_one_warning_for_each_unused_setting(deployment, site):
    site.default = page("<p>")
    deployment.push(site.url("/"), spider="signals")
    middlewares = {
        "scrapy.downloadermiddlewares.httpcache.HttpCacheMiddleware": 900,
        "scrapy.downloadermiddlewares.redirect.RedirectMiddleware": None,
    }
    settings = [
        "AUTOTHROTTLE_ENABLED=1",
        "HTTPCACHE_DIR=x",
        f"DOWNLOADER_MIDDLEWARES={json.dumps(middlewares)}",
        "DEPTH_LIMIT=5",
    ]
    arguments = [f"--set={setting}" for setting in (*settings, "ROBOTSTXT_OBEY=1")]
    worker = deployment.crawl(
        "signals", *arguments, MAX_IDLE_TIME_BEFORE_CLOSE=1, REDIRECT_ENABLED=0, **OWN
    )
    assert worker.popen.wait(60) == 0
    stats = dict(
        re.findall(r"'([\w/]+)': ([^,}]+)", worker.log.partition("Dumping Scrapy stats")[2])
    )
    expected = {
        "downloader/request_count": "3", "downloader/response_status_count/200": "3", "item_scraped_count": "1",
        "dupefilter/filtered": "1", "scheduler/enqueued": "1", "spider_exceptions/ValueError": "1",
        "finish_reason": "'finished'", "request_depth_max": "1", "log_count/ERROR": "1",
    }  # fmt: skip
    assert {name: stats.get(name) for name in expected} == expected
    heard = """engine_started spider_opened spider_idle spider_error request_scheduled request_dropped robots_parsed
        request_reached_downloader request_left_downloader headers_received bytes_received response_downloaded
        response_received item_scraped spider_closed"""
    assert [name for name in heard.split() if f"heard/{name}" not in stats] == []
    assert int(stats["heard/spider_idle"]) >= 2
    assert re.findall(r"(\w+) has no effect", worker.log) == [
        "AUTOTHROTTLE_ENABLED",
        "REDIRECT_ENABLED",
    ]
    assert worker.log.count("`file_urls` has no effect") == 1
    assert "DOWNLOAD_HANDLERS in `custom_settings` is not used" in worker.log
    assert "queue the first tasks with `picspider push --spider signals`" in worker.log


def test_every_scrapy_setting_is_in_use_or_has_advice():
    names = [name for name in vars(default_settings) if name.isupper()]
    silent = [name for name in names if not advice_on(name)]
    assert [name for name in silent if not name.startswith(tuple(IN_USE.split()))] == []


def test_retry_enabled_and_a_warning_that_workers_do_not_repeat(deployment, site):
    gateway = deployment.serve("-s", "COOKIES_ENABLED=1", workers=2, RETRY_ENABLED="False")
    deployment.result_of({"url": site.url()})
    for path, behaviour in (("/busy", reply(status=503)), ("/cut", hang_up)):
        record = deployment.result_of({"url": site.serve(path, behaviour)})
        assert (bool(record["error"]), record["parames"]["attempts"]) == (True, 1)
    assert (len(site.visits_to("/busy")), gateway.stop()) == (1, 0)
    assert re.findall(r"(\w+) has no effect.*`session`", gateway.log) == ["COOKIES_ENABLED"]
    assert "Dumping" not in gateway.log


def test_a_spider_that_cannot_be_found_is_explained(deployment):
    missing = deployment.run("status", SPIDER_MODULES="nowhere.spiders")
    assert (missing.returncode, "No module named 'nowhere'" in missing.stderr) == (2, True)
    assert "SPIDER_MODULES" in deployment.run("serve", "--spiders", "gallery").stderr


def make_project(folder, settings):
    (folder / "myproject").mkdir()
    for name, source in {"__init__": "", "settings": settings, "spiders": GALLERY}.items():
        (folder / f"myproject/{name}.py").write_text(source)
    (folder / "scrapy.cfg").write_text(
        "[settings]\ndefault = myproject.settings\n[deploy]\nproject = picspider\n"
    )
    return folder


def test_it_runs_in_a_project_with_settings_all_its_own_and_can_close_itself(deployment, site):
    make_project(deployment.folder, 'SPIDER_MODULES = ["tests.support.own_spiders"]')
    deployment.redis.rpush("elsewhere:habits", site.serve("/closes", page("<p>")))
    environment = deployment.environment(PYTHONPATH=ROOT)
    deployment.processes.append(
        worker := Process([BIN / "scrapy", "crawl", "habits"], deployment.folder, environment)
    )
    assert (worker.popen.wait(60), "'finish_reason': 'enough'" in worker.log) == (0, True)
    assert items_in(deployment.records("habits")) == [{"last": True}]


@pytest.mark.fleet
@pytest.mark.long
def test_a_project_of_ones_own_runs_under_scrapyd(deployment, site, tmp_path):
    node = ScrapydNode(deployment)
    assert node.deploy(make_project(tmp_path, SETTINGS))["spiders"] == 4
    for spider in ("gallery", "picture_download"):
        node.schedule(spider, PICSPIDER_OUTPUT=deployment.output)
    deployment.push(serve_gallery(site), spider="gallery")
    records = deployment.wait_for_records(21, seconds=90)
    assert sorted(item["name"] for item in items_in(records)) == BIRDS
    assert len(deployment.files("save")) == 9
