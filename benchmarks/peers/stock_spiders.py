"""Does the three jobs as the documentation of Scrapy's own libraries would have them done."""

import json
import os
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, ClassVar

from scrapy import Request
from scrapy.cmdline import execute
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy_redis.spiders import RedisSpider


class Lines:
    """Writes a line for each task at once. A feed export would hide when each finished."""

    def __init__(self) -> None:
        self._file = Path(f"{os.getpid()}.jsonl").open("a", buffering=1)  # noqa: SIM115

    def process_item(self, item: dict[str, Any]) -> dict[str, Any]:
        self._file.write(json.dumps(item | {"time": time.time()}) + "\n")
        return item


class Pictures(RedisSpider):
    name = "picture_download"
    custom_settings: ClassVar = {
        "ITEM_PIPELINES": {"scrapy.pipelines.images.ImagesPipeline": 1, Lines: 2},
        "IMAGES_STORE": "images",
    }

    def make_request_from_data(self, data: bytes) -> Request:
        # The pipeline fetches the picture, so the spider must not.
        return Request("data:,", cb_kwargs={"url": json.loads(data)["url"]}, dont_filter=True)

    def parse(self, response: Response, url: str) -> Iterator[dict[str, Any]]:
        yield {"image_urls": [url]}


class Calls(RedisSpider):
    name = "interface"

    def make_request_from_data(self, data: bytes) -> Request:
        return Request(json.loads(data)["url"], dont_filter=True)

    def parse(self, response: Response) -> Iterator[dict[str, Any]]:
        header = dict(response.headers.to_unicode_dict())
        yield {"statusCode": response.status, "header": header, "responseBody": response.text}


class Pages(RedisSpider):
    name = "html"
    custom_settings: ClassVar = {
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_ABORT_REQUEST": lambda asked: asked.resource_type in ("image", "stylesheet"),
    }

    def make_request_from_data(self, data: bytes) -> Request:
        url = json.loads(data)["url"]
        meta = {"playwright": True, "playwright_context": url, "playwright_include_page": True}
        return Request(url, meta=meta, dont_filter=True)

    async def parse(self, response: Response) -> AsyncIterator[dict[str, Any]]:
        await response.meta["playwright_page"].context.close()
        yield {"responseBody": response.text}


SETTINGS = {
    "SPIDER_MODULES": ["__main__"],
    "ITEM_PIPELINES": {Lines: 1},
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    # Else a worker that starts or stops would empty the queue of the other.
    "SCHEDULER_PERSIST": True,
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    "COOKIES_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "LOG_LEVEL": "CRITICAL",
}

if __name__ == "__main__":
    execute(settings=Settings(SETTINGS))
