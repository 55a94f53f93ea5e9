"""Pages, rendered in Chromium or just fetched."""

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from picspider.broker.fetch_counts import count_fetch
from picspider.contract.tasks import HtmlTask
from picspider.items import TaskItem
from picspider.spiders.base import FINAL_PRIORITY
from picspider.spiders.text import TextSpider
from picspider.transport.options import FetchOptions
from picspider.transport.render_options import RenderOptions

_HANDLER = "picspider.transport.browser.handler.BrowserDownloadHandler"


class HtmlSpider(TextSpider[HtmlTask]):
    """Renders or fetches pages."""

    name = "html"
    task_type = HtmlTask

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        settings.set("DOWNLOAD_HANDLERS", {"http": _HANDLER, "https": _HANDLER}, "spider")
        # A page takes a process, so the picture spider's hundreds of slots would be far too many.
        slots = min(map(settings.getint, ("PICSPIDER_BROWSER_PAGES", "CONCURRENT_REQUESTS")))
        settings.set("CONCURRENT_REQUESTS", slots, FINAL_PRIORITY)

    def request_for(self, task: HtmlTask) -> Request:
        request = super().request_for(task)
        if task.renders:
            fragment = "".join(task.url.strip().partition("#")[1:])
            render = RenderOptions(fragment, task.charset, task.wait_for, task.wait)
            FetchOptions.of(request).render = render
        return request

    async def fill_item(self, item: TaskItem, task: HtmlTask, response: Response) -> None:
        await super().fill_item(item, task, response)
        count = await self.worker.queue.until_answered(
            lambda: count_fetch(
                self.worker.redis, task.target, max_bytes=self.worker.config.fetch_count_bytes
            )
        )
        callers_count = task.queue_item.crawler_count if task.queue_item else None
        item.data["crawlerCount"] = count if callers_count is None else callers_count + 1
