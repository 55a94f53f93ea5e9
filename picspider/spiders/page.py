"""Defines the base for spiders of one's own."""

import re
from functools import cached_property
from typing import Any, ClassVar

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from picspider.contract.messages import Fields
from picspider.contract.parsed_tasks import ParsedTask
from picspider.contract.tasks import HtmlTask, key_from_url, refuse_browser_fields
from picspider.spiders.base import fill_in_settings
from picspider.spiders.html import MOSTLY_PLAIN, HtmlSpider
from picspider.spiders.parsing import PageParse, is_handled
from picspider.spiders.yielded import rebuild
from picspider.transport.options import FetchOptions
from picspider.transport.scrapy_adapter import sitemap_callback
from picspider.worker.components import ScrapyComponents
from picspider.worker.items import TaskItem

_JAR = " cookiejar "
# A caller's `meta` must not choose a proxy that the guard trusts, or lift a limit. Spiders pass on
# all of `response.meta`, so these are kept out of it altogether.
_STEERS_A_FETCH = re.compile(
    r"(?:proxy|job|task|fetch|depth|cookiejar|verbatim_url|allow_offsite|max_retry_times)$"
    r"|playwright_|download_|picspider|redirect_|dont_|handle_httpstatus|_"
)


class PageSpider(HtmlSpider):
    """Runs an ordinary `parse` on each task. Its dicts are recorded, and its requests queued."""

    name = ""
    task_type: ClassVar[type[ParsedTask]] = ParsedTask
    # Fields of a page's task, for those tasks that don't give them.
    task_defaults: ClassVar[Fields] = {}
    slots_per_browser_page = MOSTLY_PLAIN
    kept_under_an_override = (
        *HtmlSpider.kept_under_an_override,
        "batch",
        "bucket",
        "key",
        "session",
        "callback",
        "reply_to",
    )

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
        if isinstance(task, ParsedTask) and task.request:
            return rebuild(request, task.request, self)
        given = (task.meta or {}).items()
        request.meta.update({name: one for name, one in given if not _STEERS_A_FETCH.match(name)})
        return request

    def bodies_of(self, item: TaskItem, task: HtmlTask) -> dict[str, Any]:
        return item.data if task.save else item.reply

    def request_from(self, message: bytes) -> Request:
        request = super().request_from(message)
        task = request.meta["task"]
        if not FetchOptions.of(request).render:
            # `task_defaults` may be meant for those of the spider's requests that are rendered.
            needing = task.fields_needing_browser
            refuse_browser_fields([name for name in needing if name not in self.task_defaults])
        request.meta.setdefault("depth", 0)
        if not task.request:
            request.dont_filter = False  # or all that is made of it by `replace` would have it
            request.callback = request.callback or sitemap_callback(self)
        if is_handled(301, request, self) or is_handled(302, request, self):
            request.meta["dont_redirect"] = True
        if self.settings.getbool("COOKIES_ENABLED"):
            task.session = task.session or f"batch {key_from_url(task.batch_name)}"
        if task.session and "cookiejar" in request.meta:
            task.session = f"{task.session.partition(_JAR)[0]}{_JAR}{request.meta['cookiejar']}"
        return request

    async def parse_task(self, item: TaskItem, request: Request, response: Response | None) -> None:
        """Run the task's callback or errback, and put what it yields in the item."""
        side_requests = self.worker.side_requests
        await PageParse(
            spider=self,
            components=self._components,
            side_requests=side_requests,
            item=item,
            request=request,
            response=response,
        ).run()

    @cached_property
    def _components(self) -> ScrapyComponents:
        return ScrapyComponents(self.crawler)

    def _made_from(self, message: bytes) -> Any:
        """Make the request for a message."""
        # An override of scrapy-redis's hook is for callers' messages, and not for children.
        if b'"scrapyRequest"' in message:
            return self.request_for(self.task_type.from_message(message))
        return super()._made_from(message)
