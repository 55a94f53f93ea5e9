"""Checks that a response is a whole picture, and one that is wanted."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import PictureTask
from picspider.imaging.facts import Picture, PictureCopy
from picspider.imaging.filters import apply_filters, check_md5
from picspider.imaging.formats import recognise_document
from picspider.imaging.inspection import PictureInspector
from picspider.worker.delivery import CheckedPicture, Delivery
from picspider.worker.items import error_of
from picspider.worker.worker import Worker

# Of the transform and the blurring, which say themselves what went wrong.
_OWN_REASONS = (Reason.PIPELINE, Reason.DROPPED, Reason.BAD_FIELD)


class PictureCheckPipeline:
    """Decodes a picture, applies the filters, tells a placeholder, and names the picture."""

    def __init__(self, worker: Worker) -> None:
        self._inspector = worker.inspector
        self._placeholders = worker.placeholders
        self._config = worker.config
        self._config_for_shards = worker.config.for_shards()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(Worker.of(crawler, for_pictures=True))

    async def process_item(self, item: Any) -> Any:
        """Set the item's `picture` and `name`, or its `error` if it is not to be stored."""
        fields = ItemAdapter(item)
        delivery = fields["delivery"]
        admit = partial(self._admit, delivery, fields["body"], fields["final_url"])
        if await describe_body(fields, self._inspector, admit):
            try:
                admit(fields["picture"])
                if not (fields["duplicate"] and delivery.stored):
                    await self._placeholders.examine(delivery, fields["final_url"])
            except TaskError as error:
                fields["error"], fields["picture"], fields["name"] = error.detached(), None, ""
        return item

    def _admit(self, delivery: Delivery, body: bytes, final_url: str, picture: Picture) -> None:
        """Raise TaskError for a picture that is not wanted."""
        task: Any = delivery.task
        is_for_shards = delivery.sample and not delivery.sample.dataset.spec.shaping.name
        check_md5(body, task.expected_md5)
        try:
            config = self._config_for_shards if is_for_shards else self._config
            apply_filters(picture, config, task.sha256, task.min_side)
        except TaskError:
            delivery.refused = picture
            raise
        self._placeholders.refuse_if_known(delivery, final_url, picture)


async def describe_body(
    fields: ItemAdapter,
    inspector: PictureInspector,
    admit: Callable[[Picture], None] = lambda _: None,
) -> bool:
    """Make `picture` and `name` true of what will be stored. False if the item has an error.

    `admit` may refuse the picture, so that the user's transform is spared it.
    """
    if error_of(fields):
        return False
    delivery, before = fields["delivery"], fields["delivery"].checked
    if before and fields["body"] is before.body:
        return True
    if fields["duplicate"] and delivery.stored:
        # It is not written again, so what pipelines made of it this time does not count.
        delivery.checked = delivery.stored
    else:
        try:
            body = fields["body"]
            body = body if type(body) is bytes else bytes(memoryview(body))
            delivery.checked = CheckedPicture(
                body, await _inspect(delivery, body, inspector, admit)
            )
        except TaskError as error:
            is_to_blame = before and error.reason not in _OWN_REASONS
            blame = "A pipeline replaced the picture. " if is_to_blame else ""
            fields["error"] = TaskError(error.reason, blame + error.detail)
            return False
    fields["body"], fields["picture"] = delivery.checked
    # A name that a pipeline chose stays.
    if not before or fields["name"] == f"{fields['stem']}.{before.picture.extension}":
        fields["name"] = f"{fields['stem']}.{fields['picture'].extension}"
    return True


async def _inspect(
    delivery: Delivery, body: bytes, inspector: PictureInspector, admit: Callable[[Picture], None]
) -> Picture:
    """Check a picture, and make its copy if it is for a dataset."""
    accept = delivery.task.accept if isinstance(delivery.task, PictureTask) else ()
    if not (sample := delivery.sample):
        return await inspector.inspect(body, accept)
    conversion = sample.dataset.conversion
    if accept and sample.dataset.spec.keeps_files_as_they_are and recognise_document(body):
        picture = await inspector.inspect(body, accept)
        sample.copy = PictureCopy(body, picture.format, picture.width, picture.height)
    elif edit := sample.new_edit():
        with delivery.in_line():
            await inspector.editing.acquire()
        try:
            picture, sample.copy = await inspector.inspect_and_edit(body, conversion, edit, admit)
        finally:
            inspector.editing.release()
    else:
        picture, sample.copy = await inspector.inspect_and_copy(body, conversion)
    sample.fetched = sample.fetched or picture
    return picture
