"""Is it a whole picture, and one that is wanted?"""

from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from picspider.contract.outcomes import TaskError
from picspider.imaging.filters import apply_filters, check_md5
from picspider.imaging.inspection import PictureInspector
from picspider.items import error_of
from picspider.worker.delivery import CheckedPicture
from picspider.worker.worker import Worker


class PictureCheckPipeline:
    """Decodes a picture, applies the filters, and names it."""

    def __init__(self, worker: Worker) -> None:
        self._inspector = worker.inspector
        self._config = worker.config

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(Worker.of(crawler, for_pictures=True))

    async def process_item(self, item: Any) -> Any:
        fields = ItemAdapter(item)
        if await describe_body(fields, self._inspector):
            try:
                check_md5(fields["body"], fields["job"].task.expected_md5)
                apply_filters(fields["picture"], self._config, fields["job"].task.sha256)
            except TaskError as error:
                fields["error"], fields["picture"], fields["name"] = error.detached(), None, ""
        return item


async def describe_body(fields: ItemAdapter, inspector: PictureInspector) -> bool:
    """Make `picture` and `name` true of what will be stored. False if the item has an error."""
    if error_of(fields):
        return False
    delivery, before = fields["job"], fields["job"].checked
    if before and fields["body"] is before.body:
        return True
    if fields["duplicate"] and delivery.stored:
        # It is not written again, so what pipelines made of it this time does not count.
        delivery.checked = delivery.stored
    else:
        try:
            body = fields["body"]
            body = body if type(body) is bytes else bytes(memoryview(body))
            conversion = delivery.sample and delivery.sample.dataset.conversion
            picture, copy = await inspector.inspect_and_copy(body, conversion)
            delivery.checked = CheckedPicture(body, picture)
            if delivery.sample:
                delivery.sample.copy = copy
        except TaskError as error:
            blame = "A pipeline replaced the picture. " if before else ""
            fields["error"] = TaskError(error.reason, blame + error.detail)
            return False
    fields["body"], fields["picture"] = delivery.checked
    # A name that a pipeline chose stays.
    if not before or fields["name"] == f"{fields['stem']}.{before.picture.extension}":
        fields["name"] = f"{fields['stem']}.{fields['picture'].extension}"
    return True
