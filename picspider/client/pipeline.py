"""Lets another Scrapy project use picspider in the place of Scrapy's own ImagesPipeline."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, Self
from urllib.parse import unquote

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from picspider.client.asynchronous import AsyncClient
from picspider.client.protocol import DEFAULT_URL, Record
from picspider.contract.tasks import key_from_url

logger = logging.getLogger(__name__)


class ImagesPipeline:
    """Has a picspider service store an item's `image_urls`, and lists the pictures in `images`."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._client = AsyncClient(
            settings.get("PICSPIDER_URL", DEFAULT_URL), token=settings.get("PICSPIDER_TOKEN")
        )
        self._urls_field = settings.get("IMAGES_URLS_FIELD", "image_urls")
        self._result_field = settings.get("IMAGES_RESULT_FIELD", "images")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def close_spider(self) -> None:
        """Close the connections to the gateway."""
        await self._client.aclose()

    async def process_item(self, item: Any) -> Any:
        """Have picspider store each of an item's URLs, and list the stored ones in the item."""
        fields = ItemAdapter(item)
        urls = fields.get(self._urls_field) or []
        if not isinstance(urls, list | tuple):
            raise TypeError(
                f"{self._urls_field} must be a list of URLs, not {type(urls).__name__}."
            )
        found = await asyncio.gather(*(self._store(url, item) for url in urls))
        with suppress(KeyError):  # The item's class has no such field.
            fields[self._result_field] = [one for one in found if one]
        return item

    def task_for(self, url: str, item: Any) -> dict[str, Any]:
        """Override it to give a key, a header or any other field of a picture task."""
        settings, spider = self._crawler.settings, self._crawler.spider
        return {
            "url": url,
            "bucket": settings.get("PICSPIDER_BUCKET") or (spider and spider.name),
            "key": key_from_url(url),
            "batch": settings.get("PICSPIDER_BATCH"),
        }

    async def _store(self, url: str, item: Any) -> dict[str, Any] | None:
        record: Record = await self._client.download(**self.task_for(url, item))
        data, error, stats = record["data"], record["error"], self._crawler.stats
        if error:
            logger.warning("%s was not stored: %s", record["parames"]["url"], error["detail"])
            stats.inc_value(f"picspider/failed/{error['reason']}")
            return None
        status = "uptodate" if data["duplicate"] else "downloaded"
        stats.inc_value("file_count")
        stats.inc_value(f"file_status_count/{status}")
        path = unquote("/".join(data["src"].split("/")[-3:]))
        return {
            "url": url,
            "path": path,
            "checksum": data["sha256"],
            "status": status,
            "src": data["src"],
        }
