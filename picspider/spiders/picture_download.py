"""Pictures. The pipelines check and store what this spider fetches."""

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import PictureTask
from picspider.imaging.formats import recognise
from picspider.items import TaskItem
from picspider.spiders.base import FINAL_PRIORITY, QueueSpider
from picspider.storage.notes import PictureNote
from picspider.transport.bot_checks import describe_bot_check
from picspider.transport.data_handler import DataUrlDownloadHandler
from picspider.transport.options import FetchOptions

# It names no format, since a CDN that is offered WebP or AVIF sends that in place of the original.
_ACCEPT = "image/*,*/*;q=0.8"
_VALIDATORS = ("Last-Modified", "ETag")
_OPT_OUTS = {"noai", "noimageai"}
# In X-Robots-Tag, a word before a colon names a crawler, unless it is one of these.
_DIRECTIVES_WITH_VALUES = ("max-", "unavailable_after")


class PictureSpider(QueueSpider[PictureTask]):
    """Fetches pictures."""

    name = "picture_download"
    task_type = PictureTask

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        handlers = {"data": DataUrlDownloadHandler} | settings.getdict("DOWNLOAD_HANDLERS")
        settings.set("DOWNLOAD_HANDLERS", handlers, FINAL_PRIORITY)

    def request_for(self, task: PictureTask) -> Request:
        request = super().request_for(task)
        options = FetchOptions.of(request)
        options.only_good_body, options.accept = True, _ACCEPT
        if not task.target.host:
            options.data_url = task.url
        return request

    async def fill_item(self, item: TaskItem, task: PictureTask, response: Response) -> None:
        delivery = item.job
        item.stem = delivery.entry.stem
        item.replaces = delivery.entry.name
        if delivery.stored:
            item.picture, item.duplicate = delivery.stored.picture, True
        else:
            delivery.entry.note = PictureNote(
                "", *(_validator(response, name) for name in _VALIDATORS)
            )
        if not (item.error or recognise(item.body)) and (check := describe_bot_check(response)):
            raise TaskError(Reason.NOT_A_PICTURE, check)
        if self.worker.config.obey_noai and not item.error and opts_out(response):
            raise TaskError(
                Reason.OPTED_OUT,
                "The site opts this picture out with X-Robots-Tag, and PICSPIDER_OBEY_NOAI is on.",
            )


def _validator(response: Response, name: str) -> str:
    """Empty unless it can be sent back as it came."""
    text = (response.headers.get(name) or b"").decode("latin-1")
    return text if text.isascii() and text.isprintable() else ""


def opts_out(response: Response) -> bool:
    for header in response.headers.getlist("X-Robots-Tag"):
        for_us = True
        for directive in header.decode("latin-1").lower().split(","):
            first, colon, rest = (part.strip() for part in directive.partition(":"))
            if colon and " " not in first and not first.startswith(_DIRECTIVES_WITH_VALUES):
                for_us, first = first in ("picspider", "*"), rest
            if for_us and _OPT_OUTS.intersection(first.split()):
                return True
    return False
