"""Calls the gateway from programs that block."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import httpx

from picspider.client import protocol
from picspider.client.protocol import Call, Exchange, GatewayError, Record, Submission, T
from picspider.contract.batches import Batch, BatchAction


class Client:
    """Talks to a gateway. One that is away for `patience` seconds raises GatewayError."""

    def __init__(
        self, url: str = protocol.DEFAULT_URL, *, token: str | None = None, patience: float = 60
    ) -> None:
        self._http = httpx.Client(**protocol.connection_options(url, token))
        self._exchanges = protocol.Exchanges(patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the gateway."""
        self._http.close()

    def submit(
        self,
        tasks: Iterable[Mapping[str, Any]],
        *,
        batch: str | None = None,
        spider: str = "picture_download",
    ) -> Submission:
        """Queue any number of tasks. They are read as they are sent."""
        return self._run(self._exchanges.submit(tasks, batch, spider))

    def download(self, url: str, *, bucket: str, key: str, **fields: Any) -> Record:
        """Download one picture and return its record, failed or not, however long it takes."""
        task = {"url": url, "bucket": bucket, "key": key, **fields}
        return self._run(self._exchanges.download(task))

    def batch(self, name: str) -> Batch:
        """Return a batch's state and counts."""
        return self._run(self._exchanges.batch(name))

    def configure(
        self, name: str, *, priority: int | None = None, callback: str | None = None
    ) -> Batch:
        """Make a batch, or change it."""
        changes = {"priority": priority, "callback": callback}
        return self._run(self._exchanges.configure(name, changes))

    def steer(self, name: str, action: BatchAction) -> Batch:
        """Take an action on a batch, such as `pause` or `cancel`, and return the batch."""
        return self._run(self._exchanges.steer(name, action))

    def wait(self, name: str, *, close: bool = True, timeout: float | None = None) -> Batch:
        """Close a batch and return it once it is done, or raise TimeoutError."""
        return self._run(self._exchanges.wait(name, close=close, timeout=timeout))

    def find(
        self, *, bucket: str = "", key: str = "", url: str = "", task_id: str = ""
    ) -> list[Record]:
        """Return the newest 1,000 records of a key, a URL or a task."""
        wanted = {"bucket": bucket, "key": key, "url": url, "task_id": task_id}
        return self._run(self._exchanges.find(wanted))

    def records(self, name: str, *, failed: bool = False) -> Iterator[Record]:
        """Yield the latest record of each of a batch's finished tasks, as it arrives."""
        self._run(self._exchanges.until_indexed())
        path, buffer = f"{protocol.batch_path(name)}/records", bytearray()
        try:
            with self._http.stream("GET", path, params={"failed": failed}) as response:
                if not response.is_success:
                    response.read()
                    raise GatewayError.of(response)
                for chunk in response.iter_bytes():
                    yield from protocol.records_in(buffer, chunk)
        except httpx.TransportError as error:
            raise GatewayError.of(error) from error

    def _run(self, exchange: Exchange[T]) -> T:
        answer: object = None
        while True:
            try:
                step = exchange.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if not isinstance(step, Call):
                time.sleep(step)
                continue
            try:
                answer = self._http.request(
                    step.method, step.path, content=step.body, params=step.query
                )
            except httpx.TransportError as error:
                answer = error
