"""Defines the spider that renders pages in Chromium, or just fetches them."""

import asyncio
from functools import partial
from typing import Any, ClassVar

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from picspider.broker.fetch_counts import count_fetch
from picspider.concurrency.one_thread import in_one_thread
from picspider.contract.cookies import CookieJar
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.pages import typed_values
from picspider.contract.tasks import HtmlTask
from picspider.imaging.formats import recognise
from picspider.pages.documents import check_selector, documents_in, parse_html
from picspider.pages.opt_outs import headers_opt_out, markup_opts_out
from picspider.pages.pictures import FoundPicture, find_pictures
from picspider.pages.redaction import redacted
from picspider.pages.referrers import referrer_policy_of
from picspider.pages.subject import Subject, subject_of
from picspider.parts.order import PartOrder
from picspider.spiders.base import FINAL_PRIORITY
from picspider.spiders.children import PictureSet, add_pictures
from picspider.spiders.text import TextSpider, body_fields
from picspider.transport.bot_checks import bot_check_for_a_page
from picspider.transport.options import FetchOptions
from picspider.transport.render_options import RenderOptions, RenderResult
from picspider.transport.text import text_of
from picspider.worker.fleet import FleetMember
from picspider.worker.items import TaskItem

MOSTLY_PLAIN = 8  # slots for each of the browser's pages

_HANDLER = "picspider.transport.browser.handler.BrowserDownloadHandler"
_FOR_A_SCREENSHOT = ("image", "stylesheet", "font")


class HtmlSpider(TextSpider[HtmlTask]):
    """Renders or fetches pages."""

    name = "html"
    task_type = HtmlTask
    # A page takes a process, so the picture spider's hundreds of slots would be far too many.
    slots_per_browser_page: ClassVar[int] = 1

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        settings.set("DOWNLOAD_HANDLERS", {"http": _HANDLER, "https": _HANDLER}, "spider")
        # A list's pages are mostly read plainly, as are those of a spider with its own `parse`.
        for_each = MOSTLY_PLAIN if PartOrder.of_this_process() else cls.slots_per_browser_page
        most = settings.getint("PICSPIDER_BROWSER_PAGES") * for_each
        slots = min(most, settings.getint("CONCURRENT_REQUESTS"))
        settings.set("CONCURRENT_REQUESTS", slots, FINAL_PRIORITY)

    def request_for(self, task: HtmlTask) -> Request:
        request = super().request_for(task)
        options = FetchOptions.of(request)
        if task.renders or task.engine == "auto":
            options.render = self._render_options(task)
        if task.pictures:
            options.cookies = CookieJar()  # They may need what the page sets.
        return request

    def request_from(self, message: bytes) -> Request:
        request = super().request_from(message)
        task, options = request.meta["task"], FetchOptions.of(request)
        if request.meta.get("playwright"):
            options.render = self._render_options(task)._replace(unless_plain=None)
        if not options.render:
            task.warnings.extend(
                f"`{name}` needs the browser, and was ignored; send `engine: browser`."
                for name in task.browser_fields
            )
            if task.pictures and task.pictures.selector:
                check_selector(task.pictures.selector)
        return request

    async def fill_item(self, item: TaskItem, task: HtmlTask, response: Response) -> None:
        await super().fill_item(item, task, response)
        if check := bot_check_for_a_page(response):
            item.error = TaskError(Reason.CHALLENGE, check)
        if isinstance(self.worker.role, FleetMember):
            item.data["crawlerCount"] = await self._count_fetch(item, task)
        options = FetchOptions.of(response.request) if response.request else FetchOptions()
        if task.engine == "auto":
            item.data["engine"] = "browser" if options.rendered else "http"
        if options.lacks_browser:
            item.data["incomplete"] = True
            task.warnings.append("It has scripts that may add some, and Chromium is not installed.")
        try:
            if options.rendered:
                await self._add_rendered(item, task, options.rendered)
            if task.pictures and not item.error:
                await self._add_pictures(item, task, response, options)
        finally:
            if options.rendered and (typed := typed_values(task.actions)):
                await asyncio.to_thread(_redact, item, typed, options.rendered.passwords)

    async def opts_out(self, task: HtmlTask, response: Response) -> bool:
        """Return whether a page opts its pictures out of AI datasets."""
        names = self.names_for(task)
        return headers_opt_out(response.headers, names) or await asyncio.to_thread(
            lambda: markup_opts_out(text_of(response, task.charset) or "", names)
        )

    async def _count_fetch(self, item: TaskItem, task: HtmlTask) -> int:
        fleet, most = self.worker.fleet, self.worker.config.fetch_count_bytes
        counting = partial(count_fetch, fleet.redis, task.target, max_bytes=most)
        count = await item.delivery.needing_redis(fleet.queue.until_answered(counting))
        callers_count = task.queue_item.crawler_count if task.queue_item else None
        return count if callers_count is None else callers_count + 1

    async def _add_pictures(
        self, item: TaskItem, task: HtmlTask, response: Response, options: FetchOptions
    ) -> None:
        assert task.pictures
        columns: dict[str, str | None] = {}
        if recognise(response.body):
            # The URL has brought a picture, which is then all that a browser shows.
            found = [FoundPicture(url=task.url.strip(), alt="", referrer=None)]
            if task.pictures.main or not self.worker.role.keeps_records:
                columns = {"title": None, "sku": None}
        elif task.pictures.main:
            known = None if options.rendered else options.subject
            subject = known or await in_one_thread(_subject_of, task, response)
            found, columns = subject.pictures, {"title": subject.title, "sku": subject.sku}
        else:
            found = await in_one_thread(_pictures_in, task, response, options.rendered)
            if not self.worker.role.keeps_records:  # `--pages` has these columns in any case.
                subject = await in_one_thread(_subject_of, task, response)
                columns = {"title": subject.title, "sku": subject.sku}
        item.data |= columns
        # A blank cell of a list must not hide what the page says.
        given = {n: cell for n, cell in (task.meta or {}).items() if cell or n not in columns}
        await add_pictures(
            item=item,
            sets=[PictureSet(found, meta=columns | given)],
            choice=task.pictures,
            page_url=response.url,
            jar=options.cookies,
            are_opted_out=await self.opts_out(task, response),
        )

    def _render_options(self, task: HtmlTask) -> RenderOptions:
        may_be_plain = task.engine == "auto" and not (task.browser_fields or task.wait)
        load = {*task.load, *(_FOR_A_SCREENSHOT if task.screenshot else ())}
        # Stylesheets decide which element is shown, and which one scrolls.
        needs_styles = task.scroll or any(
            action.click or action.fill or action.scroll for action in task.actions
        )
        return RenderOptions(
            "".join(task.url.strip().partition("#")[1:]),
            task.charset,
            task.wait_for,
            task.wait,
            actions=task.actions,
            scroll=task.scroll,
            screenshot=task.screenshot,
            capture=task.capture,
            load={*load, "stylesheet"} if needs_styles else load,
            styles_are_optional=needs_styles and "stylesheet" not in load,
            shadow_dom=task.shadow_dom,
            frames=task.frames,
            pictures=task.pictures,
            takes_svg="svg" in task.accept,
            may_lack_browser=not isinstance(self.worker.role, FleetMember),
            unless_plain=self.worker.role.page_kinds if may_be_plain else None,
        )

    async def _add_rendered(self, item: TaskItem, task: HtmlTask, result: RenderResult) -> None:
        item.error = result.failure or item.error
        item.delivery.screenshot = result.screenshot
        task.warnings.extend(result.warnings)
        if result.is_incomplete:
            item.data["incomplete"] = True
        if task.screenshot and not (result.screenshot or result.failure):
            task.warnings.append("No screenshot was taken, since what came is not a page.")
        if task.actions:
            item.data["actionResults"] = result.action_results
        bodies = self.bodies_of(item, task)
        if task.capture:
            bodies["captured"] = await asyncio.to_thread(_captured, result.captured)
        if task.frames:
            bodies["frames"] = [{"url": url, "responseBody": html} for url, html in result.frames]


def _captured(responses: list[Response]) -> list[dict[str, Any]]:
    return [
        {"url": one.url, "statusCode": one.status, **body_fields(one, None)} for one in responses
    ]


def _pictures_in(
    task: HtmlTask, response: Response, rendered: RenderResult | None
) -> list[FoundPicture]:
    assert task.pictures
    documents = (
        rendered.documents
        if rendered and "rendered" in response.flags
        else documents_in(
            text_of(response, task.charset) or "", response.url, task.pictures.selector
        )
    )
    return find_pictures(documents, referrer_policy_of(response), takes_svg="svg" in task.accept)


def _subject_of(task: HtmlTask, response: Response) -> Subject:
    assert task.pictures
    charset = "utf-8" if "rendered" in response.flags else task.charset
    return subject_of(
        parse_html(text_of(response, charset) or ""),
        response.url,
        referrer_policy_of(response),
        selector=task.pictures.selector if task.pictures.main else None,
        takes_svg="svg" in task.accept,
    )


def _redact(item: TaskItem, typed: list[str], passwords: set[str]) -> None:
    """Take what was typed out of an item's record. A caller who waits still gets all as it was."""
    whole, item.data = item.data, redacted(item.data, typed, passwords)
    if item.delivery.is_awaited:
        item.reply = {
            name: one for name, one in whole.items() if one != item.data[name]
        } | item.reply
