"""Calls the gateway from programs that use asyncio."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Self

import httpx

from picspider.client import protocol
from picspider.client.protocol import Call, Exchange, GatewayError, Record, Submission, T
from picspider.contract.batches import Batch, BatchAction


class AsyncClient:
    """Does what `Client` does, with methods to await."""

    def __init__(
        self, url: str = protocol.DEFAULT_URL, *, token: str | None = None, patience: float = 60
    ) -> None:
        self._http = httpx.AsyncClient(**protocol.connection_options(url, token))
        self._exchanges = protocol.Exchanges(patience)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections to the gateway."""
        await self._http.aclose()

    async def submit(
        self,
        tasks: Iterable[Mapping[str, Any]],
        *,
        batch: str | None = None,
        spider: str = "picture_download",
    ) -> Submission:
        """Queue tasks, as `Client.submit` does."""
        return await self._run(self._exchanges.submit(tasks, batch, spider))

    async def download(self, url: str, *, bucket: str, key: str, **fields: Any) -> Record:
        """Fetch one picture and return its record, as `Client.download` does."""
        task = {"url": url, "bucket": bucket, "key": key, **fields}
        return await self._run(self._exchanges.download(task))

    async def batch(self, name: str) -> Batch:
        """Return a batch's state and counts."""
        return await self._run(self._exchanges.batch(name))

    async def configure(
        self, name: str, *, priority: int | None = None, callback: str | None = None
    ) -> Batch:
        """Set a batch's priority or callback, as `Client.configure` does."""
        changes = {"priority": priority, "callback": callback}
        return await self._run(self._exchanges.configure(name, changes))

    async def steer(self, name: str, action: BatchAction) -> Batch:
        """Take an action on a batch, such as `pause` or `cancel`, and return the batch."""
        return await self._run(self._exchanges.steer(name, action))

    async def wait(self, name: str, *, close: bool = True, timeout: float | None = None) -> Batch:
        """Return a batch once it is done, as `Client.wait` does."""
        return await self._run(self._exchanges.wait(name, close=close, timeout=timeout))

    async def find(
        self, *, bucket: str = "", key: str = "", url: str = "", task_id: str = ""
    ) -> list[Record]:
        """Return the records that match, as `Client.find` does."""
        wanted = {"bucket": bucket, "key": key, "url": url, "task_id": task_id}
        return await self._run(self._exchanges.find(wanted))

    async def records(self, name: str, *, failed: bool = False) -> AsyncIterator[Record]:
        """Yield a batch's records, or with `failed` only its failures."""
        await self._run(self._exchanges.until_indexed())
        path, buffer = f"{protocol.batch_path(name)}/records", bytearray()
        try:
            async with self._http.stream("GET", path, params={"failed": failed}) as response:
                if not response.is_success:
                    await response.aread()
                    raise GatewayError.of(response)
                async for chunk in response.aiter_bytes():
                    for record in protocol.records_in(buffer, chunk):
                        yield record
        except httpx.TransportError as error:
            raise GatewayError.of(error) from error

    async def _run(self, exchange: Exchange[T]) -> T:
        answer: object = None
        while True:
            try:
                step = exchange.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if not isinstance(step, Call):
                await asyncio.sleep(step)
                continue
            try:
                answer = await self._http.request(
                    step.method, step.path, content=step.body, params=step.query
                )
            except httpx.TransportError as error:
                answer = error
