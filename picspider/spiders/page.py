"""The base for spiders of one's own."""

import inspect
from typing import Any, ClassVar

from itemadapter import ItemAdapter
from scrapy import Request
from scrapy.exceptions import CloseSpider
from scrapy.http import Response, TextResponse
from scrapy.responsetypes import responsetypes
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.misc import arg_to_iter
from twisted.python.failure import Failure

from picspider.contract.messages import Fields
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.pages import PictureChoice
from picspider.contract.parsed_tasks import ParsedTask
from picspider.contract.tasks import HtmlTask, key_from_url
from picspider.items import TaskItem
from picspider.pages.pictures import named_pictures
from picspider.spiders.base import fill_in_settings
from picspider.spiders.children import add_pictures
from picspider.spiders.following import LinkFollower
from picspider.spiders.html import HtmlSpider, referrer_policy_of
from picspider.spiders.yielded import as_json, rebuild
from picspider.transport.options import FetchOptions

_JAR = " cookiejar "


class PageSpider(HtmlSpider):
    """A spider with an ordinary `parse`. Its dicts are recorded, and its requests queued."""

    name = ""
    task_type: ClassVar[type[ParsedTask]] = ParsedTask
    # Fields of a page's task, for those tasks that don't give them.
    task_defaults: ClassVar[Fields] = {}
    slots_per_browser_page = 8

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.name:
            cls.task_type = cls.task_type.named(cls.name, {"engine": "http"} | cls.task_defaults)

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        fill_in_settings(settings)
        super().update_settings(settings)

    def request_for(self, task: HtmlTask) -> Request:
        request = super().request_for(task)
        FetchOptions.of(request).reads_meta = False
        request.meta["depth"] = 0
        if isinstance(task, ParsedTask) and task.request:
            request = rebuild(request, task.request, self)
        if self.settings.getbool("COOKIES_ENABLED"):
            task.session = task.session or f"batch {key_from_url(task.batch_name)}"
        if task.session and "cookiejar" in request.meta:
            task.session = f"{task.session.partition(_JAR)[0]}{_JAR}{request.meta['cookiejar']}"
        return request

    def bodies_of(self, item: TaskItem, task: HtmlTask) -> dict[str, Any]:
        return item.data if task.save else item.reply

    async def call_back(
        self, item: TaskItem, request: Request, response: Response | None
    ) -> list[object]:
        response = response and _of_its_class(response, request)
        has_bad_status = bool(item.error and item.error.reason is Reason.STATUS and response)
        if response and has_bad_status and self._handles(response):
            item.error = None
        callback: Any
        result: Response | Failure
        if response and not item.error:
            callback, result, arguments = (
                request.callback or self._parse,
                response,
                request.cb_kwargs,
            )
        elif request.errback:
            error = HttpError(response) if response and has_bad_status else item.error
            callback, result, arguments = request.errback, Failure(error), {}  # type: ignore[no-untyped-call]
            result.request = request  # type: ignore[attr-defined]
        else:
            return []
        yielded: list[object] = []
        try:
            await _collect(callback(result, **arguments), yielded)
        except Exception as error:
            self.crawler.engine.scraper.handle_spider_error(Failure(), request, result)  # type: ignore[no-untyped-call]
            if not isinstance(error, CloseSpider):
                item.error = item.error or TaskError(
                    Reason.INTERNAL,
                    f"The spider raised {type(error).__name__}; the worker's log says where.",
                )
                return []
        return yielded

    async def take_in(
        self, item: TaskItem, yielded: list[object], request: Request, response: Response | None
    ) -> list[object]:
        if item.job.outcome:
            return []
        response = response and _of_its_class(response, request)
        requests = [one for one in yielded if isinstance(one, Request)]
        others = [one for one in yielded if not isinstance(one, Request)]
        try:
            if wrong := [one for one in others if not ItemAdapter.is_item(one)]:
                name = type(wrong[0]).__name__
                raise TaskError(Reason.INTERNAL, f"The spider yielded a {name}, which is no item.")
            items = item.data["items"] = as_json(others, "An item")
            await LinkFollower(self, item, request, response).follow(requests)
            await self._add_image_urls(item, items, request, response)
        except TaskError as error:
            item.error = error.detached()
            item.data.pop("requests", None)
        if item.error:
            item.data.pop("pictures", None)  # A retry would queue them again.
        return []

    async def _add_image_urls(
        self, item: TaskItem, items: list[Fields], request: Request, response: Response | None
    ) -> None:
        """The field that Scrapy's ImagesPipeline reads."""
        addresses: list[object] = []
        for one in items:
            addresses += filter(None, arg_to_iter(one.get("image_urls")))
        if addresses:
            page_url = response.url if response else request.url
            base = response.urljoin("") if isinstance(response, TextResponse) else page_url
            policy = referrer_policy_of(response) if response else ""
            found = named_pictures(addresses, page_url, base, policy)
            choice = request.meta["task"].pictures or PictureChoice()
            await add_pictures(item, found, choice, page_url, FetchOptions.of(request).cookies)

    def _handles(self, response: Response) -> bool:
        statuses = getattr(self, "handle_httpstatus_list", ())
        listed = response.status in response.meta.get("handle_httpstatus_list", statuses)
        return listed or bool(response.meta.get("handle_httpstatus_all"))


def _of_its_class(response: Response, request: Request) -> Response:
    """With `css`, `json` and the rest."""
    if type(response) is not Response:
        return response
    kind = responsetypes.from_args(response.headers, response.url, body=response.body)
    charset = {"encoding": request.meta["task"].charset} if issubclass(kind, TextResponse) else {}
    return response.replace(cls=kind, **charset)


async def _collect(output: Any, into: list[object]) -> None:
    """A callback may be a function, a generator or either of them async."""
    if inspect.isawaitable(output):
        output = await output
    if inspect.isasyncgen(output):
        async for one in output:
            into.extend(() if one is None else [one])
    else:
        for one in arg_to_iter(output):
            into.extend(() if one is None else [one])
