"""Keeps a log of who has paused, cancelled, retried, deleted or set what."""

import getpass
import logging
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json, to_json
from redis.asyncio import Redis
from redis.exceptions import RedisError

from picspider.broker import keys

logger = logging.getLogger(__name__)

# The gateway sets it for each request: who has called, and from which address.
ACTOR: ContextVar[tuple[str, str] | None] = ContextVar("actor", default=None)
OPERATOR = "operator"

_ENTRIES_KEPT, _PAGE = 100_000, 1000


async def note(
    redis: Redis, action: str, subject: str, details: Mapping[str, Any] | None = None
) -> None:
    """Note something that has been done. The details must hold no secret."""
    who, place = ACTOR.get() or (OPERATOR, _this_shell())
    entry = {"who": who, "from": place, "action": action, "what": subject, "details": details or {}}
    try:
        await redis.xadd(keys.AUDIT, {"entry": to_json(entry)}, maxlen=_ENTRIES_KEPT)
    except RedisError:
        # A full Redis must still let a batch be cancelled, so the trace goes to the log instead.
        logger.warning("Redis did not take this for the audit: %s", to_json(entry).decode())


async def entries(redis: Any) -> AsyncIterator[dict[str, Any]]:
    """Yield what has been noted, oldest first."""
    start = "-"
    while page := await redis.xrange(keys.AUDIT, start, count=_PAGE):
        for entry_id, fields in page:
            time = datetime.fromtimestamp(int(entry_id.split(b"-")[0]) / 1000, UTC).astimezone()
            yield {"time": time.isoformat(timespec="seconds")} | from_json(fields[b"entry"])
        start = f"({page[-1][0].decode()}"


def _this_shell() -> str:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()
