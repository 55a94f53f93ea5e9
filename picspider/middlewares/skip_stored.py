"""Answers a picture from the store when it is already there, so that the site is not asked."""

import asyncio
from contextlib import suppress

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.outcomes import TaskError
from picspider.contract.tasks import PictureTask
from picspider.middlewares.base import WorkerMiddleware, job_of
from picspider.pipelines.dedup import BloomDedupPipeline
from picspider.worker.job import Job


class SkipStoredMiddleware(WorkerMiddleware):
    """Sets `meta["stored_name"]` if a picture is stored, and `meta["picture"]` if it is used."""

    for_pictures = True

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._store = self.worker.watched("PICSPIDER_STORE", self.config.store).store
        self._under_way: dict[str, list[asyncio.Future[None]]] = {}
        self._dedup: BloomDedupPipeline | None = None

    async def process_request(self, request: Request) -> Response | None:
        job = job_of(request)
        if not job or not isinstance(job.task, PictureTask):
            return None
        stem = request.meta["stem"]
        # A middleware may send the same job round again, and it must not wait for itself.
        if job not in self.worker.after_settling and (twin := self._join_others(stem, job)):
            await twin
        # A dead worker may have stored the picture without marking it.
        if job.ticket.state.get("redelivered") or await self._might_be_stored(stem):
            # A store that can't be read is no reason not to fetch, and a bad copy is a reason to.
            with suppress(OSError, TaskError):
                return await self._from_store(request, job, job.task)
        return None

    def _join_others(self, stem: str, job: Job) -> asyncio.Future[None] | None:
        """A list often names a picture twice in a row; the second waits and finds it stored."""
        if stem in self._under_way:
            self._under_way[stem].append(asyncio.get_running_loop().create_future())
            return self._under_way[stem][-1]
        self._under_way[stem] = []

        def let_others_go() -> None:
            for waiting in self._under_way.pop(stem):
                if not waiting.done():
                    waiting.set_result(None)

        self.worker.after_settling[job] = let_others_go
        return None

    async def _might_be_stored(self, stem: str) -> bool:
        self._dedup = self._dedup or self.crawler.get_item_pipeline(BloomDedupPipeline)
        return await self._dedup.might_be_stored(stem) if self._dedup else True

    async def _from_store(self, request: Request, job: Job, task: PictureTask) -> Response | None:
        if not (entry := await self._store.find(request.meta["stem"])):
            return None
        request.meta["stored_name"] = entry.name
        if task.refresh:
            return None
        await job.allowance.cover(entry.size)
        if not (stored := await self._store.get(entry.name)):
            return None
        picture = await self.worker.inspector.inspect(stored.data)
        if task.sha256 not in (None, picture.sha256) or not entry.name.endswith(picture.extension):
            return None
        request.meta["picture"] = picture
        return Response(stored.note or request.url, body=stored.data, request=request)
