"""Is it a whole picture, and one that is wanted?"""

from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from picspider.contract.outcomes import TaskError
from picspider.imaging.filters import apply_filters
from picspider.imaging.inspection import PictureInspector
from picspider.items import error_of
from picspider.storage.layout import stem_of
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
                apply_filters(fields["picture"], self._config, fields["job"].task.sha256)
            except TaskError as error:
                fields["error"], fields["picture"], fields["name"] = error.detached(), None, ""
        return item


async def describe_body(fields: ItemAdapter, inspector: PictureInspector) -> bool:
    """Make `picture` and `name` true of what will be stored. False if the item has an error."""
    if error_of(fields):
        return False
    delivery = fields["job"]
    fields["duplicate"] = fields["duplicate"] and delivery.stored is not None
    if fields["duplicate"]:
        # It is not written again, so what pipelines made of it this time does not count.
        delivery.checked = delivery.stored
    elif not delivery.checked or fields["body"] is not delivery.checked.body:
        body = (
            fields["body"] if type(fields["body"]) is bytes else bytes(memoryview(fields["body"]))
        )
        try:
            delivery.checked = CheckedPicture(body, await inspector.inspect(body))
        except TaskError as error:
            blame = "A pipeline replaced the picture. " if delivery.checked else ""
            fields["error"] = TaskError(error.reason, blame + error.detail)
            return False
    fields["body"], fields["picture"] = delivery.checked
    fields["name"] = f"{stem_of(fields['name']) or fields['stem']}.{fields['picture'].extension}"
    return True
