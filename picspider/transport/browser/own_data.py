"""Tells the requests that bring a page's own content from those that only keep it busy.

Adverts, analytics, polling and streams may never end, so they get only a short wait. All else is
the page's own, and is waited for as long as the task's time allows.
"""

import asyncio
import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from picspider.contract.cookies import is_same_site
from picspider.contract.outcomes import TaskError
from picspider.contract.urls import Url, parse_url
from picspider.pages.addresses import is_advert_or_analytics, is_long_poll
from picspider.transport.messages import HttpRequest, HttpResponse

# These kinds of request are named as in the DevTools protocol.
DATA_KINDS = ("XHR", "Fetch")
_WANTED_FROM_ANY_SITE = (*DATA_KINDS, "Script", "Stylesheet")

_STREAM_TYPE = re.compile(rb"event-stream|nd-?json|jsonl|json-seq|stream\+|mixed-replace|grpc")
_DOCUMENT_TYPE = re.compile(rb"json|html|xml|script|csv|protobuf|wasm|x-component|image/")
# A body with no length that goes on for longer than this is a stream.
_STREAM_SECONDS = 2
# What a poll changes between two askings: a clock, a random number, or its place in the news.
_CHANGES_IN_A_POLL = re.compile(
    r"""\b(?:_|ack|last\w*|nonce|rand\w*|seq|since\w*|timestamp|ts)"?[=:]\s*"?[\w.%:-]*"""
    r"|\b1\d{9}(?:\d{3})?\b|\b0\.\d{8,}",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w+")
_COMPARED_BYTES = 16 * 1024
# A page that pauses between like requests is polling, and one that doesn't is paging through data.
_PAUSE_SECONDS = 0.25
_FEW_ANSWERS, _MANY_ANSWERS = 2, 20
_RETRIES = 3


@dataclass(slots=True, eq=False, kw_only=True)
class _Series:
    """Tracks the requests that are the same but for their numbers."""

    answered: set[int] = field(default_factory=set)  # a hash of each question
    answers: int = 0
    failures: int = 0
    answered_at: float = 0
    answer_seconds: float = 0
    is_polling: bool = False

    def note_question(self, question: int) -> None:
        pause = time.monotonic() - self.answered_at
        enough = _FEW_ANSWERS if pause > _PAUSE_SECONDS else _MANY_ANSWERS
        is_paced = pause > self.answer_seconds and self.answers >= enough
        self.is_polling |= is_paced or question in self.answered

    def note_answer(self, question: int, started_at: float) -> None:
        self.answered.add(question)
        self.answers += 1
        self.answered_at = time.monotonic()
        self.answer_seconds = self.answered_at - started_at


@dataclass(slots=True, eq=False, kw_only=True)
class OpenRequest:
    """Describes a request that the page has made, and that has no answer yet."""

    url: Url
    browser_url: str  # as Chromium spells it
    kind: str
    series: _Series
    question: int
    is_same_site: bool
    is_wanted: bool  # nothing shows it to be an advert, analytics or a poll
    is_captured: bool
    started_at: float = field(default_factory=time.monotonic)
    flowing_since: float = math.inf  # for a body that may have no end
    is_overdue: bool = False  # one wait for it has run out already
    # The fetch runs under this, so that `cut` can end it.
    cutoff: asyncio.Timeout = field(default_factory=lambda: asyncio.timeout(None))

    @property
    def is_stream(self) -> bool:
        return time.monotonic() - self.flowing_since > _STREAM_SECONDS

    @property
    def is_own(self) -> bool:
        return self.is_wanted and not self.is_stream

    def note_head(self, head: HttpResponse) -> None:
        """Note the start of a body that has no length, and is of no type that has an end."""
        content_type = head.value(b"content-type").lower()
        is_document = _DOCUMENT_TYPE.search(content_type) and not _STREAM_TYPE.search(content_type)
        if self.kind in DATA_KINDS and not (is_document or head.value(b"content-length")):
            self.flowing_since = time.monotonic()

    def cut(self) -> None:
        """Stop fetching it."""
        if not self.cutoff.expired():
            self.cutoff.reschedule(0)


class PageRequests:
    """Keeps one page's open requests, and judges which of them bring its own content."""

    def __init__(self, page_url: Url, *, wants_frames: bool, wants_styles: bool) -> None:
        self._page_url = page_url
        self._wants_frames = wants_frames
        self._wants_styles = wants_styles
        self._series: dict[int, _Series] = {}
        self._other_sites_frames: set[str] = set()
        self._failed: set[int] = set()  # questions that met trouble, and have had no answer since
        self.open: set[OpenRequest] = set()
        self.own_ended_at = 0.0
        self.one_ended = asyncio.Event()

    @property
    def has_failures(self) -> bool:
        """Return whether the page's own site failed to give it a script or data."""
        return bool(self._failed)

    def begin_document(self, url: Url) -> None:
        """Forget the requests of the document that this one replaces."""
        self._page_url = url
        self._series.clear()
        self._failed.clear()
        self.open.clear()

    def begin_step(self) -> None:
        """Forget what was asked before: a click may repeat a request, and that is no polling."""
        still_open = {request.series for request in self.open}
        self._series = {
            shape: series
            for shape, series in self._series.items()
            if series.is_polling and (series.answers > _FEW_ANSWERS or series in still_open)
        }

    def is_by_the_way(self, url: Url) -> bool:
        """Return whether its name shows it to be an advert or analytics."""
        return is_advert_or_analytics(url, self._page_url)

    def begin(
        self, request: HttpRequest, *, browser_url: str, kind: str, frame: str, is_captured: bool
    ) -> OpenRequest:
        """Judge a new request, and keep it until `end`."""
        url = request.url
        is_at_home = is_same_site(url, self._page_url)
        is_wanted = is_at_home or kind in _WANTED_FROM_ANY_SITE
        if kind == "Document":
            is_wanted |= self._wants_frames
            if is_wanted and not self.is_by_the_way(url):
                self._other_sites_frames.discard(frame)
            else:
                self._other_sites_frames.add(frame)
        text = f"{request.method} {url.href} {request.body[:_COMPARED_BYTES].decode('latin-1')}"
        text = _CHANGES_IN_A_POLL.sub("", text)
        series = self._series.setdefault(hash(_without_numbers(text)), _Series())
        series.note_question(hash(text))
        is_aside = (
            kind == "Media"
            or (kind == "Stylesheet" and not self._wants_styles)
            or frame in self._other_sites_frames
            or series.is_polling
            or self.is_by_the_way(url)
            or is_long_poll(url)
        )
        begun = OpenRequest(
            url=url,
            browser_url=browser_url,
            kind=kind,
            series=series,
            question=hash(text),
            is_same_site=is_at_home,
            is_wanted=is_wanted and not is_aside,
            is_captured=is_captured,
        )
        self.open.add(begun)
        return begun

    def end(self, request: OpenRequest, *, status: int | None, met_trouble: bool) -> None:
        """Note how a request ended. `status` is None if no response came."""
        if request not in self.open:
            return
        self.open.remove(request)
        if met_trouble:
            request.series.failures += 1
            if request.is_own and request.is_same_site and request.kind in _WANTED_FROM_ANY_SITE:
                self._failed.add(request.question)
        elif status is not None:
            self._failed.discard(request.question)
            # After "202 Accepted" the data is still to come, so asking again is not idle polling.
            if status != 202:
                request.series.note_answer(request.question, request.started_at)
        # A page that keeps retrying what fails is no nearer to its data.
        if request.is_own and not (met_trouble and request.series.failures > _RETRIES):
            self.own_ended_at = time.monotonic()
        self.one_ended.set()

    def set_aside(self, askers: Mapping[str, str]) -> None:
        """Take in what page.js knows: see `asides` there."""
        for request in self.open:
            asker = askers.get(request.browser_url)
            if asker is not None and not request.is_captured:
                is_guest = not request.is_same_site and not self._is_at_home(asker)
                request.is_wanted &= not (asker == "" or is_guest)

    def cut(self, is_chosen: Callable[[OpenRequest], bool]) -> list[OpenRequest]:
        """Stop fetching some of the open requests, and return those."""
        chosen = [request for request in self.open if is_chosen(request)]
        for request in chosen:
            request.cut()
        return chosen

    def _is_at_home(self, address: str) -> bool:
        try:
            return is_same_site(parse_url(address), self._page_url)
        except TaskError:
            return True  # A `blob:` or `data:` script is the page's own making.


def _without_numbers(text: str) -> str:
    """Return the text less each word that has a digit, as ids and counters have."""
    return _WORD.sub(lambda word: "" if any(map(str.isdigit, word[0])) else word[0], text)
