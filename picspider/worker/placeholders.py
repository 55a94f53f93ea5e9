"""Watches what hosts send a worker, and probes those that seem to send placeholders."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from cachetools import FIFOCache
from scrapy import Request
from scrapy.crawler import Crawler

from picspider.config import Config
from picspider.contract.secrets import is_credential_header, masked_text
from picspider.contract.tasks import PictureTask
from picspider.imaging.facts import Picture
from picspider.imaging.thumbnails import thumbnail_of
from picspider.placeholders.addresses import Sighting, target_of
from picspider.placeholders.evidence import SIGHTINGS_KEPT, Evidence, Suspect
from picspider.placeholders.trial import Answer, Case
from picspider.placeholders.verdicts import Verdict
from picspider.queues.interface import Queue
from picspider.transport.options import PICTURE_ACCEPT, FetchOptions
from picspider.worker.delivery import Delivery
from picspider.worker.side_requests import PROBE_FOR

_VERDICTS_KEPT = 100_000
_THUMBNAIL_SIDE = 96
_TRIAL_SECONDS, _CALLER_WAITS_SECONDS = 120, 5
_LARGEST_STAND_IN = 4 * 1024 * 1024


class PlaceholderWatch:
    """Knows the placeholders that have been found, and finds others. `publish` passes those on."""

    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        queue: Queue,
        *,
        publish: Callable[[Verdict], Awaitable[None]],
        in_background: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._crawler = crawler
        self._is_on = not config.keep_placeholders
        self._queue = queue
        self._publish = publish
        self._in_background = in_background
        self._evidence = Evidence()
        # No LRU, since the transform's thread reads it too.
        self._known: FIFOCache[tuple[str, str], Verdict] = FIFOCache(_VERDICTS_KEPT)

    def learn(self, verdicts: Iterable[Verdict]) -> None:
        """Take in what others have found."""
        for one in verdicts:
            if one.is_placeholder:
                self._known[one.host, one.sha256] = one.model_copy(update={"thumbnail": ""})
                self._evidence.host(one.host).has_placeholders = True

    def refuse_if_known(self, delivery: Delivery, final_url: str, picture: Picture) -> None:
        """Raise TaskError if a task's picture has been found to be a placeholder."""
        task = delivery.task
        assert isinstance(task, PictureTask)
        verdict = self._known.get((task.target.host, picture.sha256))
        if verdict and self._judges(task) and verdict.covers(task.target.href, final_url):
            delivery.refused = picture
            raise verdict.failure

    async def examine(self, delivery: Delivery, final_url: str) -> None:
        """Note a task's picture, and wait for any trial that it bears on. Raises TaskError."""
        task, checked = delivery.task, delivery.checked
        assert isinstance(task, PictureTask) and checked
        picture, name = checked.picture, task.target.host
        if not self._judges(task) or (name, picture.sha256) in self._known:
            return
        sides, former = (picture.width, picture.height), delivery.entry.former
        before = (former.width, former.height) if former else task.origin and task.origin.sides
        sighting = Sighting(task.target.href, final_url, picture.sha256, *sides)
        trials = []
        for suspect, case in self._evidence.add(
            self._evidence.host(name), sighting, replaces_another=before not in (None, sides)
        ):
            if case and (name, case.sightings[0].sha256) not in self._known:
                trial = self._try_in_turn(
                    suspect=suspect, earlier=suspect.trial, case=case, task=task, body=checked.body
                )
                suspect.trial = self._in_background(trial)
            trials += [suspect.trial] if suspect.trial else []
        if trials:
            with delivery.in_line():
                patience = _CALLER_WAITS_SECONDS if delivery.is_awaited else None
                await asyncio.wait(trials, timeout=patience)
            self.refuse_if_known(delivery, final_url, picture)

    async def try_case(self, case: Case, task: PictureTask, body: bytes = b"") -> Verdict | None:
        """Hold a trial, with the route and the headers of one of the host's tasks."""
        host, verdict = self._evidence.host(case.host), None
        with suppress(TimeoutError):
            async with asyncio.timeout(_TRIAL_SECONDS):
                verdict = await host.trials.verdict_on(case, partial(self._probe, task, case))
        if verdict and verdict.is_placeholder and (case.host, verdict.sha256) not in self._known:
            self.learn([verdict])
            if not verdict.thumbnail and hashlib.sha256(body).hexdigest() == verdict.sha256:
                thumbnail = await asyncio.to_thread(thumbnail_of, body, _THUMBNAIL_SIDE)
                verdict = verdict.model_copy(update={"thumbnail": thumbnail})
            await self._publish(verdict)
        return verdict

    def _judges(self, task: PictureTask) -> bool:
        # A verdict holds for all teams, so what one team's own proxy answers is no evidence.
        if task.team and task.proxy_info:
            return False
        return self._is_on and bool(task.target.host) and not task.vouches_for_its_picture

    async def _try_in_turn(
        self,
        suspect: Suspect,
        earlier: asyncio.Task[None] | None,
        case: Case,
        task: PictureTask,
        body: bytes,
    ) -> None:
        try:
            if earlier:
                await asyncio.wait([earlier])
            verdict = await self.try_case(case, task, body)
            # One or two URLs that are cleared may still be convicted with the third.
            is_final = verdict and len(case.sightings) == SIGHTINGS_KEPT
            if verdict and is_final and not (verdict.is_placeholder or suspect.is_cleared):
                suspect.is_cleared = True
                await self._publish(verdict)
        finally:
            if suspect.trial is asyncio.current_task():
                suspect.trial = None

    async def _probe(self, task: PictureTask, case: Case, url: str) -> Answer | None:
        if self._is_an_api(task):
            return None
        options = FetchOptions(
            header_names=tuple(task.header), only_good_body=True, accept=PICTURE_ACCEPT
        )
        meta = {PROBE_FOR: task, "fetch": options, "download_maxsize": _LARGEST_STAND_IN}
        meta |= {
            "verbatim_url": True,
            **({"download_timeout": task.timeout} if task.timeout else {}),
        }
        self._crawler.stats.inc_value("placeholders/probes")
        try:
            response = await self._crawler.engine.download_async(
                Request(url, headers=task.header, meta=meta)
            )
        except Exception:  # An added middleware may raise anything, and none of it is an answer.
            return None
        if response.status in (408, 429) or response.status > 500:
            return None
        if not 200 <= response.status < 300:
            return Answer()
        sha256, thumbnail = hashlib.sha256(response.body).hexdigest(), ""
        if sha256 == case.sightings[0].sha256:
            thumbnail = await asyncio.to_thread(thumbnail_of, response.body, _THUMBNAIL_SIDE)
        return Answer(sha256, target_of(url, response.url), thumbnail)

    def _is_an_api(self, task: PictureTask) -> bool:
        """Return whether its request has a key or a login, so that another may cost its owner."""
        headers = [*task.header, *self._queue.site_rules.headers_for(task.target.host)]
        has_secret_url = task.target.credentials or masked_text(task.url) != task.url
        return bool(has_secret_url) or any(map(is_credential_header, headers))
