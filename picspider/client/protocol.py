"""Builds the two clients' requests, and reads the gateway's answers. It does no I/O.

Each exchange is a generator. It yields a request to send or seconds to sleep, is sent the response,
and returns the result, so that the blocking client and the asynchronous one share all their logic.
"""

import math
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import httpx
from pydantic_core import from_json, to_json

from picspider.contract.batches import Batch, BatchAction
from picspider.contract.messages import MAX_ARRAY_TASKS

DEFAULT_URL = "http://127.0.0.1:9001"

_ARRAY_BYTES = 4 * 1024 * 1024
_POLL_SECONDS = 0.25

Record = dict[str, Any]
T = TypeVar("T")


class Call(NamedTuple):
    """Describes a request to the gateway."""

    method: str
    path: str
    body: bytes | None = None
    query: Mapping[str, Any] | None = None


Exchange = Generator[Call | float, Any, T]


class GatewayError(Exception):
    """The gateway refused a request, or gave no answer, in which case `status` is 0."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.reason = reason
        self.detail = detail

    @classmethod
    def of(cls, cause: httpx.Response | httpx.TransportError) -> "GatewayError":
        """Return the error for a refusal by the gateway, or for a call that got no answer."""
        if isinstance(cause, httpx.TransportError):
            is_unsent = isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
            reason = "unreachable" if is_unsent else "no_answer"
            words = str(cause) or type(cause).__name__  # A time-out may have no text.
            return cls(0, reason, f"The gateway does not answer ({words}).")
        try:
            error = from_json(cause.content)["error"]
            return cls(cause.status_code, error["reason"], error["detail"])
        except (ValueError, LookupError, TypeError):
            return cls(cause.status_code, "status", f"The gateway answered {cause.status_code}.")


@dataclass
class Submission:
    """Says what became of the tasks that were handed in."""

    accepted: int = 0
    refused: list[Record] = field(default_factory=list)  # the records of those that are not valid
    warnings: set[str] = field(default_factory=set)


class Exchanges:
    """A call is repeated for `patience` seconds while the service is away, where that is safe."""

    def __init__(self, patience: float) -> None:
        self._patience = patience

    def submit(
        self, tasks: Iterable[Mapping[str, Any]], batch: str | None, spider: str
    ) -> Exchange[Submission]:
        """Post tasks in arrays that the gateway accepts, and add up its answers."""
        submission, named = Submission(), {"batch": batch} if batch else {}
        for array in _arrays(_encoded({**task, **named}) for task in tasks):
            call = Call("POST", f"queues/{quote(spider, safe='')}", array)
            response = yield from self._send(call, is_repeatable=False)
            if response.status_code == 400 and response.content.startswith(b"["):
                answers = from_json(response.content)
            else:
                answers = _json_in(response)
            for answer in answers:
                submission.accepted += not answer["error"]
                submission.refused += [answer] if answer["error"] else []
                submission.warnings.update(answer.get("warnings", ()))
        return submission

    def download(self, task: Mapping[str, Any]) -> Exchange[Record]:
        """Post a real-time task and return its record, polling if the gateway stops waiting."""
        # Sent twice, it would only find the picture stored.
        response = yield from self._send(
            Call("POST", "picture_download", _encoded({"real": 1, **task}))
        )
        if response.status_code == 504 and b'"task_id"' in response.content:
            waiting = Call("GET", f"tasks/{from_json(response.content)['task_id']}")
            while (response := (yield from self._send(waiting))).status_code == 202:
                yield _POLL_SECONDS * 4
        is_record = response.status_code == 400 and b'"task_result"' in response.content
        record: Record = from_json(response.content) if is_record else _json_in(response)
        return record

    def batch(self, name: str) -> Exchange[Batch]:
        """Get a batch's state and counts."""
        return (yield from self._batch(Call("GET", batch_path(name))))

    def configure(self, name: str, changes: Mapping[str, Any]) -> Exchange[Batch]:
        """Send the changes to a batch that are not None."""
        given = {field: value for field, value in changes.items() if value is not None}
        return (yield from self._batch(Call("PUT", batch_path(name), to_json(given))))

    def steer(self, name: str, action: BatchAction) -> Exchange[Batch]:
        """Post an action on a batch."""
        return (yield from self._batch(Call("POST", f"{batch_path(name)}/{action}")))

    def wait(self, name: str, *, close: bool, timeout: float | None) -> Exchange[Batch]:
        """Close a batch if asked to, and poll it until it is done. Raises TimeoutError."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        batch = yield from self.steer(name, "close") if close else self.batch(name)
        # Another caller may have opened it again, and may never close it.
        while not (
            batch.state == "done" or (close and batch.state == "open" and not batch.pending)
        ):
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"The batch {name!r} is {batch.state}, with {batch.pending:,} pending."
                )
            yield _POLL_SECONDS
            batch = yield from self.batch(name)
        return batch

    def find(self, wanted: Mapping[str, str | None]) -> Exchange[list[Record]]:
        """Get up to 1,000 records that have the wanted fields."""
        query = {field: text for field, text in wanted.items() if text}
        response = yield from self._send(Call("GET", "records", query=query | {"limit": 1000}))
        records: list[Record] = _json_in(response)["records"]
        return records

    def until_indexed(self) -> Exchange[None]:
        """Wait until the gateway's index is ready."""
        # A stream can't be begun again halfway, so the waiting is done before it.
        yield from self.find({"task_id": "-"})

    def _batch(self, call: Call) -> Exchange[Batch]:
        return Batch.model_validate(_json_in((yield from self._send(call))))

    def _send(self, call: Call, *, is_repeatable: bool = True) -> Exchange[httpx.Response]:
        deadline = time.monotonic() + self._patience
        while True:
            answer = yield call
            if isinstance(answer, httpx.Response) and answer.status_code not in (502, 503):
                return answer
            error = GatewayError.of(answer)
            may_have_run = error.status != 503 and error.reason != "unreachable"
            if time.monotonic() >= deadline or (may_have_run and not is_repeatable):
                raise error
            yield _POLL_SECONDS * 2


def connection_options(url: str, token: str | None) -> dict[str, Any]:
    """Return the arguments of an httpx client for a gateway."""
    headers = {"Content-Type": "application/json"}
    return {
        "base_url": url,
        "headers": headers | ({"Authorization": f"Bearer {token}"} if token else {}),
        "timeout": httpx.Timeout(300, connect=10, pool=None),
        "limits": httpx.Limits(max_connections=32),
    }


def batch_path(name: str) -> str:
    """Return the path of a batch's routes, with its name escaped."""
    # The dots too, or `..` would be taken for a step up.
    return f"batches/{quote(name, safe='').replace('.', '%2E')}"


def records_in(buffer: bytearray, chunk: bytes) -> list[Record]:
    """Add a chunk to the buffer, and return the records whose lines it completes."""
    # httpx's own lines would also end at a U+2028.
    buffer += chunk
    if b"\n" not in chunk:
        return []
    *lines, rest = buffer.split(b"\n")
    buffer[:] = rest
    return [from_json(line) for line in lines]


def _encoded(task: Mapping[str, Any]) -> bytes:
    """Return a task as JSON, with null for NaN."""
    # JSON has no NaN, a data frame's blank, and the gateway would refuse a whole array for one.
    return to_json(task, inf_nan_mode="null")


def _json_in(response: httpx.Response) -> Any:
    if not response.is_success:
        raise GatewayError.of(response)
    return from_json(response.content)


def _arrays(tasks: Iterable[bytes]) -> Iterator[bytes]:
    array, size = list[bytes](), 0
    for task in tasks:
        array.append(task)
        size += len(task)
        if len(array) == MAX_ARRAY_TASKS or size >= _ARRAY_BYTES:
            yield b"[%b]" % b",".join(array)
            array, size = [], 0
    if array:
        yield b"[%b]" % b",".join(array)
