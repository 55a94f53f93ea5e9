"""Spiders as a Scrapy user would write them."""

import dataclasses
import json
from typing import ClassVar

from scrapy import FormRequest, Request, signals
from scrapy.exceptions import CloseSpider, DontCloseSpider, DropItem
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider
from scrapy_playwright.page import PageMethod

from picspider.spiders.page import PageSpider


@dataclasses.dataclass
class Bird:
    name: str


class HabitsSpider(PageSpider):
    """The last part of a task's URL names what it does."""

    name = "habits"
    redis_key = "elsewhere:habits"
    allowed_domains: ClassVar = ["127.0.0.1"]
    handle_httpstatus_list: ClassVar = [410]
    custom_settings: ClassVar = {"DEPTH_LIMIT": 2, "RETRY_TIMES": 1}

    def parse(self, response):
        return getattr(self, response.url.rpartition("/")[2])(response)

    def requests(self, response):
        meta = response.meta | {"target": "mine", "route": [1]}
        yield Bird("owl")
        yield FormRequest(
            response.urljoin("/login"), self.logged_in, formdata={"a": "词"}, meta=meta,
            cb_kwargs={"bird": Bird("tit")}, cookies={"given": "1"}, headers={"X-Own": "1"},
        )  # fmt: skip
        yield response.follow("/gone", self.echo)
        yield response.follow("/busy", self.echo, errback=self.failed, meta={"dont_retry": True})
        yield response.follow("/cut", self.echo, errback=self.failed)
        for url in (
            "/twice?b=2&a=1",
            "/twice?a=1&b=2#c",
            "ftp://127.0.0.1/",
            "http://127.0.0.2:1/",
        ):
            yield response.follow(url, self.echo)
        for _ in range(2):
            yield response.follow("/forced", self.echo, dont_filter=True)

    async def logged_in(self, response, bird):
        yield {"bird": bird, "target": response.meta["target"], "json": response.json()}
        yield response.follow("/private", self.deeper)
        yield response.follow("/other-jar", self.echo, meta={"cookiejar": 2})

    def deeper(self, response):
        yield response.follow("/too-deep", self.echo)

    def echo(self, response):
        return {"status": response.status}

    def failed(self, failure):
        yield {"failed": failure.request.url, "as": failure.type.__name__}

    def raises(self, response):
        yield response.follow("/never")
        raise KeyError("secret")

    def closure(self, response):
        yield response.follow("/never", lambda response: None)

    def odd_meta(self, response):
        yield response.follow("/never", meta={"a": object()})

    def odd_item(self, response):
        yield 7

    def steps(self, response):
        methods = {"own": PageMethod(self.count, "p"), "bad": PageMethod("click", "<<")}
        for name, method in methods.items():
            meta = {"playwright": True, "playwright_page_methods": {name: method}}
            yield FormRequest(
                response.urljoin(f"/{name}"), self.counted, errback=self.failed, meta=meta,
                formdata={"a": "1"},
            )  # fmt: skip

    async def count(self, page, selector):
        return await page.locator(selector).count()

    def counted(self, response):
        yield {"count": response.meta["playwright_page_methods"]["own"].result}

    def closes(self, response):
        yield {"last": True}
        raise CloseSpider("enough")


class RulesSpider(PageSpider, CrawlSpider):
    name = "rules"
    rules = (Rule(LinkExtractor(allow="/bird/"), "parse_bird"), Rule(LinkExtractor()))

    def parse_bird(self, response):
        yield {"name": response.css("h1::text").get()}


class SignalsSpider(PageSpider):
    name = "signals"
    start_urls: ClassVar = ["http://127.0.0.1:1/"]
    custom_settings: ClassVar = {
        "DOWNLOAD_HANDLERS": {"https": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"}
    }

    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        spider.names = {one: name for name, one in vars(signals).items() if type(one) is object}
        for signal in spider.names:
            crawler.signals.connect(spider.hear, signal)
        return spider

    def hear(self, signal):
        self.crawler.stats.inc_value(f"heard/{self.names[signal]}")
        if signal is signals.spider_idle and self.crawler.stats.get_value("heard/spider_idle") == 1:
            raise DontCloseSpider

    def parse(self, response):
        if response.url.endswith("/raises"):
            raise ValueError
        yield {"file_urls": ["/a.pdf"]}
        yield Request(response.url)
        yield response.follow("/raises")


class PricePipeline:
    def process_item(self, item):
        if not item.get("price"):
            raise DropItem("no price")
        return item | {"price": item["price"] * 2}


class StampMiddleware:
    async def process_spider_output(self, response, result):
        async for one in result:
            yield one if isinstance(one, Request) else one | {"seen": 1}


class ShopSpider(PageSpider, SitemapSpider):
    """It reads messages of its own kind."""

    name = "own_shop"
    allowed_domains: ClassVar = ["127.0.0.1"]
    custom_settings: ClassVar = {
        "ITEM_PIPELINES": {PricePipeline: 300},
        "SPIDER_MIDDLEWARES": {StampMiddleware: 300},
    }

    def make_request_from_data(self, data):
        fields = json.loads(data)
        return Request(fields["url"], method=fields.get("method", "GET"))

    def parse(self, response):
        yield from ({"price": price} for price in (0, 2))
        yield response.request.replace(url=response.url)
        yield response.follow("/moved", meta={"handle_httpstatus_list": [302]}, callback=self.moved)

    def moved(self, response):
        yield {"price": response.status}
