"""Runs one task through a PageSpider's callbacks, and collects its items and its children."""

import inspect
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Request, Spider
from scrapy.exceptions import CloseSpider
from scrapy.http import Response, TextResponse
from scrapy.responsetypes import responsetypes
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.misc import arg_to_iter
from twisted.python.failure import Failure

from picspider.contract.datasets import cell_text
from picspider.contract.messages import Fields
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.pages import PictureChoice
from picspider.pages.pictures import named_pictures
from picspider.pages.referrers import referrer_policy_of
from picspider.spiders.children import PictureSet, add_pictures
from picspider.spiders.following import LinkFollower
from picspider.spiders.html import HtmlSpider
from picspider.spiders.ignored import warn_once
from picspider.spiders.yielded import as_json
from picspider.transport.options import FetchOptions
from picspider.transport.scrapy_adapter import default_callback, report_spider_error
from picspider.worker.components import ScrapyComponents
from picspider.worker.items import TaskItem
from picspider.worker.outcomes import GivenBack
from picspider.worker.side_requests import SideRequests

_NOT_PARSED = (
    "It was not parsed, since it redirects to another site or to a page that the batch has."
)


class PageParse:
    """Calls a request's callback or errback, through the spider middlewares."""

    def __init__(
        self,
        spider: HtmlSpider,
        components: ScrapyComponents,
        side_requests: SideRequests,
        item: TaskItem,
        request: Request,
        response: Response | None,
    ) -> None:
        self._spider = spider
        self._components = components
        self._side_requests = side_requests
        self._item = item
        self._request = request
        self._response = response and _of_its_class(response, request)
        self._links = LinkFollower(spider, item, request, self._response)

    async def run(self) -> None:
        """Run the callback or errback, and take in its items, requests and pictures."""
        item = self._item
        item.data["items"] = []
        try:
            await self._take_in(await self._yielded())
        except GivenBack:
            raise
        except TaskError as error:
            item.error = item.error or error.detached()
            item.data.pop("requests", None)
        if item.error:
            item.data.pop("pictures", None)  # A retry would queue them again.

    async def _yielded(self) -> list[object]:
        item, request, response = self._item, self._request, self._response
        has_bad_status = bool(response and item.error and item.error.reason is Reason.STATUS)
        if response and has_bad_status and is_handled(response.status, request, self._spider):
            item.error = None
        if response and not item.error and not await self._links.is_to_be_parsed():
            item.delivery.task.warnings.append(_NOT_PARSED)  # type: ignore[union-attr]
            item.data.pop("pictures", None)
            return []
        try:
            if response and not item.error:
                return await self._components.scrape(self._call, response, request)
            error = HttpError(response) if response and has_bad_status else item.error
            return await self._call(Failure(error), request) if request.errback else []  # type: ignore[no-untyped-call]
        except Exception as error:
            if item.error:
                self._spider.logger.exception("An errback failed.")
            raise TaskError(
                Reason.INTERNAL,
                f"The spider raised {type(error).__name__}; the worker's log says where.",
            ) from None

    async def _call(self, result: Response | Failure, request: Request) -> list[object]:
        yielded: list[object] = []
        try:
            if isinstance(result, Response):
                callback = request.callback or default_callback(self._spider)
                output = callback(result, **request.cb_kwargs)
            elif request.errback:
                result.request = request  # type: ignore[attr-defined]
                output = request.errback(result)
            else:
                result.raiseException()
            await _collect(output, yielded)
        except CloseSpider:
            # What came before it still counts.
            report_spider_error(self._spider.crawler, request, result)
        return yielded

    async def _take_in(self, yielded: list[object]) -> None:
        items = [one for one in yielded if not isinstance(one, Request)]
        if wrong := [one for one in items if not ItemAdapter.is_item(one)]:
            name = type(wrong[0]).__name__
            raise TaskError(Reason.INTERNAL, f"The spider yielded a {name}, which is no item.")
        await self._links.follow([one for one in yielded if isinstance(one, Request)])
        kept = []
        with self._side_requests.for_items_of(self._item.delivery):
            for one in items:
                try:
                    kept.append(await self._components.process_item(one, self._response))
                except TaskError as error:
                    if error.reason is not Reason.DROPPED:
                        raise
        self._item.data["items"] = as_json([one for one in kept if one is not None], "An item")
        # A FilesPipeline would have added `files`.
        if any(one.get("file_urls") and "files" not in one for one in self._item.data["items"]):
            warn_once("file_urls", "add Scrapy's FilesPipeline, or put pictures in `image_urls`")
        await self._add_image_urls(self._item.data["items"])

    async def _add_image_urls(self, items: list[Fields]) -> None:
        """Queue the pictures in the field that Scrapy's ImagesPipeline reads."""
        request, response = self._request, self._response
        if not (items := [one for one in items if one.get("image_urls")]):
            return
        task, page_url = request.meta["task"], response.url if response else request.url
        base = response.urljoin("") if isinstance(response, TextResponse) else page_url
        policy = referrer_policy_of(response) if response else ""
        sets = [
            PictureSet(
                named_pictures(
                    filter(None, arg_to_iter(one["image_urls"])), page_url, base, policy
                ),
                key=cell_text(one.get("key")),
                meta=(task.meta or {})
                | {n: v for n, v in one.items() if n not in ("image_urls", "key")},
            )
            for one in items
        ]
        await add_pictures(
            item=self._item,
            sets=sets,
            choice=task.pictures or PictureChoice(),
            page_url=page_url,
            jar=FetchOptions.of(request).cookies,
            are_opted_out=bool(response and await self._spider.opts_out(task, response)),
            are_named=True,
        )


def is_handled(status: int, request: Request, spider: Spider) -> bool:
    """Return whether a spider or its request has asked to see responses of a status."""
    statuses = getattr(spider, "handle_httpstatus_list", ())
    is_listed = status in request.meta.get("handle_httpstatus_list", statuses)
    return is_listed or bool(request.meta.get("handle_httpstatus_all"))


def _of_its_class(response: Response, request: Request) -> Response:
    """Return a response as Scrapy's class for its content, which has `css`, `json` and the rest."""
    if type(response) is not Response:
        return response
    kind = responsetypes.from_args(response.headers, response.url, body=response.body)
    charset = {"encoding": request.meta["task"].charset} if issubclass(kind, TextResponse) else {}
    return response.replace(cls=kind, **charset)


async def _collect(output: Any, into: list[object]) -> None:
    """Gather what a callback gives, be it a function, a generator or either of them async."""
    if inspect.isawaitable(output):
        output = await output
    if inspect.isasyncgen(output):
        async for one in output:
            into.extend(() if one is None else [one])
    else:
        for one in arg_to_iter(output):
            into.extend(() if one is None else [one])
