"""Added components that do all they can to lose a task. A task's key says what to do."""

import asyncio
import copy
import io
from dataclasses import asdict, replace

from itemadapter import ItemAdapter
from PIL import Image
from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from picspider.worker.outcomes import PutOff
from tests.support.pictures import JPEG, saved


async def misbehave(key):
    if key.endswith("raises"):
        raise RuntimeError("a bug")
    if key.endswith("cancels"):
        raise asyncio.CancelledError
    if key.endswith("times-out"):
        raise TimeoutError
    if key.endswith("dawdles"):
        await asyncio.sleep(2)
    if key.endswith("stalls"):
        await asyncio.Event().wait()


def key_of(request):
    return request.meta["task"].key if "task" in request.meta else ""


class DownloaderMiddleware:
    def __init__(self):
        self.put_off = set()

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        crawler.signals.connect(middleware.scheduled, signals.request_scheduled)
        return middleware

    def scheduled(self, request):
        if key_of(request) == "scheduled-ignored":
            raise IgnoreRequest("no")
        if key_of(request) == "scheduled-raises":
            raise RuntimeError("a bug")

    async def process_request(self, request):
        key = key_of(request)
        if key.startswith("request"):
            await misbehave(key)
        match key:
            case "request-ignored":
                raise IgnoreRequest("no")
            case "request-answered":
                return Response(request.url, body=JPEG)
            case "request-made-anew":
                return Request(request.url + "?anew")
            case "request-loops":
                return request.copy()
            case "request-put-off" if key not in self.put_off:
                self.put_off.add(key)
                return request.meta["job"].put_off(request, PutOff("why", delay=0.1))
        return None

    async def process_response(self, request, response):
        if key_of(request).startswith("response"):
            await misbehave(key_of(request))
        return None if key_of(request) == "response-forgotten" else response


class SpiderMiddleware:
    def process_spider_input(self, response):
        if key_of(response.request) == "input-raises":
            raise RuntimeError("a bug")

    async def process_spider_output(self, response, result):
        key = key_of(response.request)
        if key.startswith("output"):
            await misbehave(key)
        async for item in result:
            match key:
                case "output-dropped":
                    pass
                case "output-doubled":
                    yield item
                    yield replace(item)
                case _:
                    yield item


class Pipeline:
    async def process_item(self, item):
        fields = ItemAdapter(item)
        if fields["key"].startswith("item"):
            await misbehave(fields["key"])
        match fields["key"]:
            case "item-string-error":
                fields["error"] = "too dark"
            case "item-made-a-dict":
                return dict(fields)
            case "item-shrunk":
                fields["body"] = saved(Image.open(io.BytesIO(fields["body"])).reduce(2), "PNG")
            case "item-renamed":
                fields["name"] = "b/v1.2/renamed"
            case "item-copied":
                asdict(item)
                return copy.deepcopy(item)
            case "item-meta-spoilt":
                fields["meta"]["odd"] = object()
            case "item-spoilt":
                fields["body"] = b"no picture"
            case "item-mistyped":
                fields["http_code"], fields["data"], fields["meta"] = "many", None, object()
        return item


class LatePipeline:
    def process_item(self, record):
        if record["data"]["key"] == "record-raises":
            raise RuntimeError("a bug")
        return record
