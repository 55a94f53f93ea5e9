"""Defines the spider that fetches pictures, which the pipelines then check and store."""

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import PictureTask
from picspider.imaging.formats import recognise
from picspider.pages.opt_outs import headers_opt_out
from picspider.spiders.base import FINAL_PRIORITY, QueueSpider
from picspider.storage.notes import PictureNote
from picspider.transport.bot_checks import describe_bot_check
from picspider.transport.data_handler import DataUrlDownloadHandler
from picspider.transport.options import PICTURE_ACCEPT, FetchOptions
from picspider.worker.items import TaskItem

_VALIDATORS = ("Last-Modified", "ETag")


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
        options.only_good_body, options.accept = True, PICTURE_ACCEPT
        if not task.target.host:
            options.data_url = task.url
        return request

    async def fill_item(self, item: TaskItem, task: PictureTask, response: Response) -> None:
        delivery = item.delivery
        item.stem = delivery.entry.stem
        item.replaces = delivery.entry.name
        if delivery.stored:
            item.picture, item.duplicate = delivery.stored.picture, True
        else:
            delivery.entry.note = PictureNote(
                "", *(_validator(response, name) for name in _VALIDATORS)
            )
        if delivery.sample:
            delivery.sample.note = delivery.entry.note
            asked = FetchOptions.of(response.request).conditions if response.request else None
            if response.status == 304 and asked and asked.url == response.url:
                item.error, item.duplicate = None, True
        is_picture = item.duplicate or recognise(item.body)
        if not (item.error or is_picture) and (check := describe_bot_check(response)):
            raise TaskError(Reason.NOT_A_PICTURE, check)
        if task.opted_out or headers_opt_out(response.headers, self.names_for(task)):
            # The record says so, which keeps a stored original out of later exports.
            item.data["opted_out"] = True
            is_for_dataset = delivery.sample and not task.ignore_noai
            if (self.worker.config.obey_noai or is_for_dataset) and not item.error:
                whose = "Its page" if task.opted_out else "Its site"
                raise TaskError(Reason.OPTED_OUT, f"{whose} opts this picture out of AI datasets.")


def _validator(response: Response, name: str) -> str:
    """Return a validator header, or "" if it can't be sent back as it came."""
    text = (response.headers.get(name) or b"").decode("latin-1")
    return text if text.isascii() and text.isprintable() else ""
