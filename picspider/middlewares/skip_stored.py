"""Answers a picture from the store when it is already there, so that the site is not asked."""

import asyncio
from contextlib import suppress

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.outcomes import TaskError
from picspider.contract.tasks import PictureTask
from picspider.imaging.filters import check_md5
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.pipelines.dedup import BloomDedupPipeline
from picspider.storage.notes import PictureNote
from picspider.transport.options import Conditions, FetchOptions
from picspider.worker.delivery import CheckedPicture, Delivery


class SkipStoredMiddleware(WorkerMiddleware):
    """Notes on the delivery what is stored, and answers with it unless the task wants another."""

    for_pictures = True

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._under_way: dict[str, tuple[Delivery, asyncio.Event]] = {}
        self._dedup: BloomDedupPipeline | None = None

    async def process_request(self, request: Request) -> Response | None:
        """Answer a task from the store, or have its site asked whether the picture changed."""
        delivery = delivery_of(request)
        if not delivery or not isinstance(delivery.task, PictureTask):
            return None
        if delivery.sink:
            origin = delivery.task.origin
            if origin and origin.sha256:
                _ask_if_changed(request, PictureNote.parse(origin.note))
            return None
        await self._wait_for_twin(delivery)
        # A dead worker may have stored the picture without marking it.
        is_redelivered = delivery.ticket.state.get("redelivered")
        if is_redelivered or await self._might_be_stored(delivery.entry.stem):
            # A store that can't be read is no reason not to fetch, and a bad copy is a reason to.
            with suppress(OSError, TaskError):
                return await self._from_store(request, delivery, delivery.task)
        return None

    def process_response(self, request: Request, response: Response) -> Response:
        """Give a 304 the stored picture as its body."""
        if not ((delivery := delivery_of(request)) and delivery.entry.unconfirmed):
            return response
        copy, delivery.entry.unconfirmed = delivery.entry.unconfirmed, None
        asked = FetchOptions.of(request).conditions
        if response.status != 304 or not asked or asked.url != response.url:
            return response
        self.crawler.stats.inc_value("pictures/unchanged")
        delivery.stored = copy
        return response.replace(body=copy.body)

    async def _wait_for_twin(self, delivery: Delivery) -> None:
        """Wait for any other task of this worker that is fetching the same picture."""
        # A list often names a picture twice in a row; the second waits and finds it stored.
        stem = delivery.entry.stem
        if stem not in self._under_way:
            self._under_way[stem] = (delivery, asyncio.Event())
            delivery.after_concluding.append(lambda: self._under_way.pop(stem)[1].set())
        first, concluded = self._under_way[stem]
        # A middleware may send the same task round again, and it must not wait for itself.
        if first is not delivery:
            await concluded.wait()

    async def _might_be_stored(self, stem: str) -> bool:
        self._dedup = self._dedup or self.crawler.get_item_pipeline(BloomDedupPipeline)
        return await self._dedup.might_be_stored(stem) if self._dedup else True

    async def _from_store(
        self, request: Request, delivery: Delivery, task: PictureTask
    ) -> Response | None:
        files = self.worker.files
        if not (entry := await files.find_picture(delivery.entry.stem)):
            return None
        delivery.entry.name = entry.name
        if task.refresh:
            return None
        await delivery.allowance.cover(entry.size)
        if not (stored := await files.read_picture(entry.name)):
            return None
        picture = await self.worker.inspector.inspect(stored.data, task.accept)
        check_md5(stored.data, task.expected_md5)
        if task.sha256 not in (None, picture.sha256) or not entry.name.endswith(picture.extension):
            return None
        copy, note = CheckedPicture(stored.data, picture), PictureNote.parse(stored.note)
        final_url, delivery.entry.note = note.final_url or request.url, note
        if not task.revalidate:
            delivery.stored = copy
            return Response(final_url, body=copy.body, request=request)
        delivery.entry.former = picture
        if _ask_if_changed(request, note):
            delivery.entry.unconfirmed = copy
        return None


def _ask_if_changed(request: Request, note: PictureNote) -> bool:
    """Make a request conditional on the validators of a stored picture, and say if it could be."""
    # A 304 to a condition of the task's own would say nothing of the stored picture.
    if not note.conditions or any(name.startswith(b"If-") for name in request.headers):
        return False
    FetchOptions.of(request).conditions = Conditions(note.final_url or request.url, note.conditions)
    return True
