"""Limits the memory that requests' bodies take together, and their time to arrive."""

import asyncio
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from picspider.gateway.bodies import MAX_ARRAY_BYTES
from picspider.transport.budget import BytePool

MAX_LIST_BYTES = 1024**3

_LIST_PATH = re.compile(rb"/batches/[^/]+/list")
# A batch takes several times its size while it is parsed and queued.
_BUDGET_BYTES = 3 * MAX_ARRAY_BYTES
# Ordinary tasks are smaller, and so never wait behind large ones.
_FREE_BYTES = 64 * 1024
_SLOWEST_BYTES_A_SECOND = 64 * 1024
# A route refuses a body by its own limit first, and with a record.
_LARGEST_BYTES = MAX_ARRAY_BYTES + 1024 * 1024


class BodyRefused(HTTPException):
    """A body was not read to its end."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(status, detail, {"Connection": "close", "Retry-After": "1"})
        self.reason = reason


class BodyLimits:
    """Makes a large body wait its turn, and cuts a slow one off, as ASGI middleware."""

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app = app
        self._seconds = seconds
        self._pool = BytePool(_BUDGET_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = _Body(scope, receive, self._pool, self._seconds)
        try:
            await self._app(scope, body.receive, send)
        finally:
            self._pool.give_back(body.reserved)


class _Body:
    def __init__(self, scope: Scope, receive: Receive, pool: BytePool, seconds: float) -> None:
        self._scope = scope
        self._receive = receive
        self._pool = pool
        self._seconds = self._seconds_left = seconds
        self._size = 0
        # A list goes to disk as it comes, so it takes nothing from the pool.
        self._is_a_list = scope["method"] == "POST" and bool(
            _LIST_PATH.fullmatch(scope["raw_path"])
        )
        self._is_complete = False
        self.reserved = 0

    async def receive(self) -> Message:
        if self._is_complete:
            return await self._receive()
        if self._is_a_list:
            declared = int(Headers(scope=self._scope).get("content-length", 0))
            if max(self._size, declared) > MAX_LIST_BYTES:
                raise BodyRefused(
                    413, "too_large", "A list is at most 1 GiB; gzip it, or split it."
                )
        elif self._size > _LARGEST_BYTES:
            raise BodyRefused(413, "too_large", "The body is over 32 MiB.")
        elif self._size > _FREE_BYTES and not self.reserved:
            await self._reserve()
        message = await self._next_in_time()
        self._size += len(message.get("body", b""))
        self._is_complete = not message.get("more_body")
        if self._is_complete and self.reserved > self._size:
            self._pool.give_back(self.reserved - self._size)
            self.reserved = self._size
        return message

    async def _reserve(self) -> None:
        declared = int(Headers(scope=self._scope).get("content-length", MAX_ARRAY_BYTES))
        wanted = min(declared, MAX_ARRAY_BYTES)
        try:
            async with asyncio.timeout(self._seconds):
                await self._pool.take(wanted)
        except TimeoutError:
            detail = "The gateway is reading other large bodies; send this one again."
            raise BodyRefused(503, "busy", detail) from None
        self.reserved = wanted

    async def _next_in_time(self) -> Message:
        """Return the next piece of the body, or refuse the request if it comes too slowly."""
        # Bytes that arrive earn time back, so that only a stall or a trickle runs out of it.
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._seconds_left
        try:
            async with asyncio.timeout_at(deadline):
                message = await self._receive()
        except TimeoutError:
            detail = "The body came too slowly; see PICSPIDER_BODY_SECONDS."
            raise BodyRefused(408, "slow_body", detail) from None
        earned = len(message.get("body", b"")) / _SLOWEST_BYTES_A_SECOND
        self._seconds_left = min(deadline - loop.time() + earned, self._seconds)
        return message
