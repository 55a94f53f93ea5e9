"""Fetches the lists that are at an http or https address."""

import io
import os
import re
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.sites import matches
from picspider.contract.urls import Url, parse_url
from picspider.queues.crawl_delays import seconds_until_turn

_BUFFER_BYTES = 64 * 1024
_ADDRESS = re.compile(r"https?://", re.IGNORECASE)


class FurtherList(NamedTuple):
    """Describes a list that another one names, such as a sitemap in an index."""

    kind: str  # the column that shows its address if it fails
    url: str


class FetchedFile(io.BufferedReader):
    """Holds a list's bytes in a file with no name, and the address that they last came from."""

    url: str


@dataclass(frozen=True, kw_only=True)
class ListFetcher:
    """Fetches lists under the address guard, through the proxies that the run's tasks would use."""

    config: Config
    headers: Mapping[str, str]
    header_for: tuple[str, ...]  # patterns of the only hosts that get the headers, if there are any
    turns: Path | None = None  # where turns under a `Crawl-delay` are taken, if that is honoured
    _delays: dict[str, float] = field(default_factory=dict)

    def open(self, address: str) -> FetchedFile:
        """Fetch a whole list. Raises TaskError."""
        url = parse_url(address)
        if self.turns and not url.href.endswith("/robots.txt"):
            if url.origin not in self._delays:
                self._delays[url.origin] = self._crawl_delay_of(url)
            time.sleep(seconds_until_turn(self.turns, url.host, self._delays[url.origin]))
        return self._fetch(url)

    def _fetch(self, url: Url) -> FetchedFile:
        # Imported here, since a list on disk should not wait for an HTTP client to load.
        from picspider.transport.files import fetch_file

        is_for_host = not self.header_for or any(matches(p, url.host) for p in self.header_for)
        file = FetchedFile(tempfile.TemporaryFile(buffering=0), _BUFFER_BYTES)  # noqa: SIM115
        try:
            file.url = fetch_file(self.config, url, self.headers if is_for_host else {}, file.raw)
            file.raw.seek(0, os.SEEK_SET)
        except BaseException:
            file.close()
            raise
        return file

    def _crawl_delay_of(self, url: Url) -> float:
        from picspider.middlewares.robots_file import PARSED_BYTES, RobotsFile

        with suppress(TaskError), self._fetch(parse_url("/robots.txt", base=url)) as file:
            own = (text for name, text in self.headers.items() if name.lower() == "user-agent")
            agent = next(own, self.config.user_agent)
            return RobotsFile(file.read(PARSED_BYTES + 1)).crawl_delay(agent) or 0
        return 0


def is_address(path: str) -> bool:
    """Return whether a list is named by an http or https URL."""
    return bool(_ADDRESS.match(path))


def resolved(address: str, base: str) -> str:
    """Return a whole address as it is, and a relative one as it stands in a list at `base`."""
    if address and base and not is_address(address):
        with suppress(TaskError):
            return parse_url(address, base=parse_url(base)).href
    return address


def unreadable(cause: object) -> TaskError:
    """Return the failure of a list that came, and could not be read."""
    return TaskError(Reason.BAD_RESPONSE, str(cause))
