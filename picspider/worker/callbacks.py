"""Sends callbacks. It has connections and slots of its own, so it holds up no download."""

import asyncio
import base64
import hmac
import logging
import time
from collections import Counter
from contextlib import suppress

from cachetools import TTLCache
from redis.exceptions import RedisError

from picspider.broker.callbacks import Callback, exchange_callbacks
from picspider.broker.scripts import QueueScripts
from picspider.concurrency.cancelling import cancel_all
from picspider.contract.outcomes import TaskError
from picspider.contract.urls import parse_url
from picspider.storage.store import Store
from picspider.transport.attempt import DIRECT, Attempt
from picspider.transport.client import HttpClient
from picspider.transport.hops import TaskHeaders
from picspider.transport.messages import HttpRequest

logger = logging.getLogger(__name__)

_AT_ONCE, _AT_ONCE_FOR_A_HOST = 128, 16
_ANSWER_SECONDS, _LEASE_SECONDS = 7, 9
_POLL_SECONDS, _GATHER_SECONDS, _STOP_SECONDS = 0.25, 0.005, 2
_LOG_AGAIN_SECONDS = 60


class CallbackSender:
    """Sends the callbacks that wait in Redis. Every worker and gateway runs one."""

    def __init__(self, scripts: QueueScripts, results: Store) -> None:
        self._scripts = scripts
        self._config = scripts.config
        self._results = results
        self._client: HttpClient | None = None
        self._sending: dict[asyncio.Task[None], str] = {}  # and the host of each
        self._outcomes: dict[str, bool] = {}
        self._some_ended = asyncio.Event()
        self._logged: TTLCache[str, bool] = TTLCache(1000, _LOG_AGAIN_SECONDS)

    @property
    def is_busy(self) -> bool:
        return bool(self._sending or self._outcomes)

    async def run(self) -> None:
        """Send callbacks as they come due, until cancelled."""
        while True:
            self._some_ended.clear()
            with suppress(RedisError):
                await self._exchange(_AT_ONCE - len(self._sending))
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._some_ended.wait()
            await asyncio.sleep(_GATHER_SECONDS)

    async def close(self) -> None:
        """Wait briefly for the callbacks under way. What is not sent by then comes due again."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=_STOP_SECONDS)
        await cancel_all(self._sending)
        if self._outcomes:
            with suppress(RedisError):
                await self._exchange(0)
        if self._client:
            await self._client.close()

    async def _exchange(self, room: int) -> None:
        outcomes = dict(self._outcomes)
        callbacks, given_up = await exchange_callbacks(
            self._scripts,
            outcomes,
            room=room,
            per_host=_AT_ONCE_FOR_A_HOST,
            busy=Counter(self._sending.values()),
            lease_seconds=_LEASE_SECONDS,
        )
        for reported in outcomes:
            del self._outcomes[reported]
        if given_up:
            logger.error("Gave up on %d callbacks, whose address has failed for a day.", given_up)
        for callback in callbacks:
            task = asyncio.create_task(self._send(callback))
            self._sending[task] = callback.host
            task.add_done_callback(self._sending.pop)

    async def _send(self, callback: Callback) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS) as deadline:
                complaint = await self._post(callback, deadline)
        except TimeoutError:
            complaint = f"It gave no answer in {_ANSWER_SECONDS} s."
        except (TaskError, OSError) as error:
            complaint = str(error)
        # By its host alone, since the rest of such a URL is often its password.
        if complaint and callback.host not in self._logged:
            self._logged[callback.host] = True
            logger.warning("A callback to %s will be tried again. %s", callback.host, complaint)
        self._outcomes[callback.id] = not complaint
        self._some_ended.set()

    async def _post(self, callback: Callback, deadline: asyncio.Timeout) -> str:
        """Send a callback, and return why it was not delivered, or "" if it was."""
        body = callback.body.encode()
        if callback.record:
            if not (stored := await self._results.get(callback.record)):
                return f"Its record is not in {self._results.location}."
            body = stored.data.rstrip()
        url, headers = parse_url(callback.url), self._headers(callback.id, body)
        request = HttpRequest("POST", url, TaskHeaders({}, url).for_url(url, headers), body)
        attempt = Attempt(route=DIRECT, seconds=_ANSWER_SECONDS, max_size=65_536, deadline=deadline)
        self._client = self._client or HttpClient(self._config)
        answer = await self._client.send(request, attempt, wants_body=lambda _: False)
        return "" if 200 <= answer.status < 300 else f"It answered {answer.status}."

    def _headers(self, message_id: str, body: bytes) -> dict[str, str]:
        """Return a callback's headers, as the Standard Webhooks specification has them."""
        timestamp = str(int(time.time()))
        headers = {
            "User-Agent": self._config.user_agent,
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
        }
        if key := self._config.callback_secret:
            signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers
