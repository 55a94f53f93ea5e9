"""Pictures. The pipelines check and store what this spider fetches."""

from scrapy import Request
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import PictureTask
from picspider.items import TaskItem
from picspider.spiders.base import QueueSpider
from picspider.transport.options import FetchOptions

_OPT_OUTS = {"noai", "noimageai"}
# In X-Robots-Tag, a word before a colon names a crawler, unless it is one of these.
_DIRECTIVES_WITH_VALUES = ("max-", "unavailable_after")


class PictureSpider(QueueSpider[PictureTask]):
    """Fetches pictures."""

    name = "picture_download"
    task_type = PictureTask

    def request_for(self, task: PictureTask) -> Request:
        request = super().request_for(task)
        FetchOptions.of(request).only_good_body = True
        return request

    async def fill_item(self, item: TaskItem, task: PictureTask, response: Response) -> None:
        delivery = item.job
        item.stem = response.meta.get("stem") or delivery.stem
        item.replaces = delivery.stored_name
        if delivery.stored:
            item.picture, item.duplicate = delivery.stored.picture, True
        if self.worker.config.obey_noai and not item.error and opts_out(response):
            raise TaskError(
                Reason.OPTED_OUT,
                "The site opts this picture out with X-Robots-Tag, and PICSPIDER_OBEY_NOAI is on.",
            )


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
