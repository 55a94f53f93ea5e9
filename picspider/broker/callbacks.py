"""Keeps the callbacks that are still to be sent. lua/send_callbacks.lua says when each is due."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic_core import from_json

from picspider.broker.keys import CALLBACK_HOSTS
from picspider.broker.scripts import QueueScripts


class Callback(NamedTuple):
    """Holds a message for a URL: a `body`, or the name of the `record` that is its body."""

    id: str
    url: str
    host: str
    queued: int
    tries: int
    body: str = ""
    record: str = ""


async def exchange_callbacks(
    scripts: QueueScripts,
    results: Mapping[str, bool],
    *,
    room: int,
    per_host: int,
    busy: Mapping[str, int],
    lease_seconds: float,
) -> tuple[list[Callback], int]:
    """Say which were sent and which not. Returns the next ones, and how many were given up on."""
    # Every process asks four times a second, and a script costs Redis five times as much as this.
    if not (results or await scripts.redis.exists(CALLBACK_HOSTS)):
        return [], 0
    flat, given_up = await scripts.run(
        "send_callbacks",
        results=[{"id": one, "sent": sent} for one, sent in results.items()],
        room=room,
        per_host=per_host,
        busy=busy,
        lease_ms=lease_seconds * 1000,
    )
    pairs = zip(flat[::2], flat[1::2], strict=True)
    return [Callback(one.decode(), **from_json(text)) for one, text in pairs], given_up
