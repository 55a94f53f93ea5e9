"""Sends requests to the search cluster. Each maker's own client refuses the other's server."""

import asyncio
import logging
import ssl
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import aiohttp
from pydantic_core import from_json

from picspider.config import ConfigError
from picspider.contract.outcomes import TaskError
from picspider.contract.urls import parse_url
from picspider.transport.messages import basic_auth

logger = logging.getLogger(__name__)

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 10
_REQUEST_SECONDS = 120


class TooLarge(Exception):
    """The cluster will not take a request of this size."""


class SettingsRefused(ConfigError):
    """A serverless cluster manages its replicas itself."""


class Backoff:
    """Waits for a fault to pass, ever longer, for `patience` seconds in all."""

    def __init__(self, patience: float) -> None:
        self._give_up_at = time.monotonic() + patience
        self._wait = _FIRST_WAIT_SECONDS

    async def wait(self, fault: str) -> None:
        """Wait twice as long as the last time, or raise ConfigError once the time is up."""
        if time.monotonic() >= self._give_up_at:
            raise ConfigError(f"{fault}. Run the command again to go on.")
        if self._wait == _FIRST_WAIT_SECONDS:
            logger.warning("%s; waiting for it.", fault)
        await asyncio.sleep(self._wait)
        self._wait = min(self._wait * 2, _LONGEST_WAIT_SECONDS)


def is_passing(status: int) -> bool:
    """Return whether a status stands for a temporary fault."""
    return status in (408, 429) or status >= 500


class SearchCluster:
    """Talks to Elasticsearch or OpenSearch, and waits out outages."""

    def __init__(
        self,
        url: str,
        *,
        login: str | None,
        api_key: str | None,
        ca_file: Path | None,
        patience: float,
    ) -> None:
        try:
            parsed = parse_url(url)
        except TaskError:
            raise ConfigError("The URL must be like https://search.example.org:9200.") from None
        try:
            self._tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise ConfigError(f"--ca-file {ca_file} is no PEM certificate ({error}).") from None
        # Python 3.13 turned on checks that the authority which Elasticsearch generates fails.
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.url = parsed.href.rstrip("/")
        self.patience = patience
        self._headers = {}
        if api_key and not api_key.strip().isprintable():
            raise ConfigError("--api-key holds a line break; give it as one line.")
        if api_key:
            self._headers["Authorization"] = f"ApiKey {api_key.strip()}"
        elif login := login or unquote(parsed.credentials):
            name, _, password = login.partition(":")
            self._headers["Authorization"] = basic_auth(name, password)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls),
            headers=self._headers,
            timeout=aiohttp.ClientTimeout(total=_REQUEST_SECONDS, connect=10),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def ask(
        self,
        method: str,
        path: str,
        body: bytes,
        before: Callable[[], Awaitable[None]] | None = None,
    ) -> Any:
        """Send a request and return its answer's JSON. It is repeated through an outage."""
        kind = "application/x-ndjson" if path.startswith("_bulk") else "application/json"
        backoff = Backoff(self.patience)
        while True:
            if before:
                await before()
            try:
                async with self._session.request(
                    method,
                    f"{self.url}/{path}",
                    data=body,
                    headers={"Content-Type": kind},
                    allow_redirects=False,
                ) as response:
                    status, answer = response.status, await response.read()
            except aiohttp.ClientConnectorCertificateError as error:
                raise ConfigError(
                    f"The certificate of {self.url} is not trusted ({error.certificate_error}); "
                    "name its authority with --ca-file."
                ) from None
            except (aiohttp.ClientError, TimeoutError) as error:
                if "WRONG_VERSION_NUMBER" in str(error):
                    raise ConfigError(f"{self.url} does not speak TLS; try http://.") from None
                await backoff.wait(f"{self.url} does not answer ({str(error) or 'timed out'})")
                continue
            if not is_passing(status):
                return self._read(status, answer)
            await backoff.wait(f"{self.url} answers {status}")

    def _read(self, status: int, answer: bytes) -> Any:
        excerpt = " ".join(answer[:300].decode(errors="replace").split())
        if status == 413:
            raise TooLarge
        if status == 400 and b"serverless" in answer:
            raise SettingsRefused(f"{self.url} answered {status}. {excerpt}")
        if status in (401, 403):
            raise ConfigError(
                f"{self.url} answered {status}; give a --login or an --api-key that may manage "
                f"index templates, and read and write the indices. {excerpt}"
            )
        if status >= 300 or not answer.lstrip().startswith(b"{"):
            raise ConfigError(
                f"{self.url} answered {status}; is it Elasticsearch or OpenSearch? {excerpt}"
            )
        return from_json(answer)
