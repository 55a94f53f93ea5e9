"""Hands each of a worker's results to `picspider.stream` or `--pages`, through a socket."""

import asyncio
import marshal
from collections.abc import Sequence
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, NamedTuple

from picspider.concurrency.grouping import Grouper
from picspider.datasets.samples import Sample
from picspider.parts.journal import Outcome


class Result(NamedTuple):
    """Says what became of a request, and its sample's facts and picture if it has one."""

    request: str
    outcome: Outcome
    facts: str = "{}"
    picture: bytes | None = None


async def kept_for_its_result(sample: Sample) -> tuple[str, bytes]:
    """Stand in for a dataset's writer. What this returns comes back in the task's receipt."""
    return sample.info.facts, sample.picture


def results_in(message: bytes) -> list[Result]:
    """Return the results that a sender has put in one message."""
    return [
        Result(request, Outcome(*outcome), *sample)
        for request, outcome, sample in marshal.loads(message)
    ]


class ResultSender:
    """Sends results, and waits while their reader is behind. It raises OSError."""

    def __init__(self, socket: Path) -> None:
        self._connection = Client(str(socket))
        self._sends = Grouper(self._send_all, most=16)

    async def send(self, request: str, outcome: Outcome, sample: Sequence[Any] | None) -> None:
        """Report a request's outcome, together with others that end at the same time."""
        await self._sends.submit((request, tuple(outcome), sample or ()))

    async def _send_all(self, results: list[Any]) -> list[None]:
        await asyncio.to_thread(self._connection.send_bytes, marshal.dumps(results))
        return [None] * len(results)
