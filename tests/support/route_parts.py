"""Added components that choose, or try to undo, a request's route. Its query says what to do."""

import json
from pathlib import Path
from typing import ClassVar
from urllib.parse import parse_qsl, urlsplit

from scrapy import Request

from picspider.spiders.page import PageSpider

MEDIA_PIPELINES = {
    "scrapy.pipelines.images.ImagesPipeline": 1,
    "scrapy.pipelines.files.FilesPipeline": 2,
}
WITH_THESE_SPIDERS = {"PYTHONPATH": Path(__file__).parents[2], "SPIDER_MODULES": __name__}
WITH_MEDIA_PIPELINES = f"--set=ITEM_PIPELINES={json.dumps(MEDIA_PIPELINES)}"


def serve_with_media_stores(deployment, *arguments, spiders="files", **settings):
    """A service of this file's spiders, with stores for ImagesPipeline and FilesPipeline."""
    stores = [f"--set={kind}_STORE={deployment.folder / kind}" for kind in ("IMAGES", "FILES")]
    return deployment.serve(*stores, *arguments, spiders=spiders, **WITH_THESE_SPIDERS | settings)


class LateMiddleware:
    """It runs after all of picspider's."""

    def process_request(self, request):
        query = dict(parse_qsl(urlsplit(request.url).query))
        if "via" in query:
            request.meta["proxy"] = query["via"]
        if "forget" in query:
            request.meta.pop("fetch")
            request.meta["proxy"] = None
        return Request(query["instead"]) if "instead" in query else None


class FilesSpider(PageSpider):
    """A page is JSON: the `item` to yield, and the `requests` to follow."""

    name = "files"
    custom_settings: ClassVar = {"ITEM_PIPELINES": MEDIA_PIPELINES}

    def parse(self, response):
        page = response.json()
        yield page.get("item", {})
        for url, meta in page.get("requests", ()):
            yield Request(url, meta=meta)


class PlainSpider(FilesSpider):
    """It leaves its pipelines to the project."""

    name = "plain"
    custom_settings = None
