"""Moves the failures that Redis has no room for to files, where a retry can find them.

A file is written first, and then one script swaps its failures in Redis for its name. Retrying is
the same in reverse, so each failure is in exactly one place whatever dies.
"""

import asyncio
import hashlib
import uuid
from collections import defaultdict
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json
from redis.exceptions import RedisError

from picspider.broker import keys
from picspider.broker.failures import KeptFailure, new_attempt
from picspider.broker.receipts import FAILURE_SECONDS
from picspider.broker.scripts import QueueScripts
from picspider.storage.store import Store

# A hidden name, which no listing shows and no route serves: a message may hold headers.
_FOLDER = ".failures"
_REMOVED_AT_ONCE = 100
_LOOK_SECONDS = 2


async def keep_spilling(scripts: QueueScripts, results: Store, is_due: asyncio.Event) -> None:
    """Move the failures that Redis has no room for to files, until cancelled."""
    while True:
        is_due.clear()
        # Both are reported elsewhere, and the failures stay in Redis meanwhile.
        with suppress(RedisError, OSError):
            while await spill_surplus(scripts, results):
                pass
            await _remove_unwanted(scripts, results)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                await is_due.wait()


async def spill_surplus(scripts: QueueScripts, results: Store) -> bool:
    """Move some of the oldest failures from Redis to files, and return whether there were any."""
    entries = await scripts.run("surplus", failure_ms=FAILURE_SECONDS * 1000)
    by_batch: defaultdict[tuple[str, str], list[KeptFailure]] = defaultdict(list)
    for entry, flat in entries:
        failure = KeptFailure(entry.decode(), dict(zip(flat[::2], flat[1::2], strict=True)))
        batch = "" if failure.objection else failure.text("batch")
        by_batch[batch, batch and failure.text("number")].append(failure)
    groups = []
    for (batch, number), failures in by_batch.items():
        group: dict[str, Any] = {"entries": [one.entry for one in failures]}
        if batch:
            file = f"{_folder_of(scripts)}{failures[0].entry}.{uuid.uuid4().hex[:8]}"
            await results.put(file, to_json(list(map(_as_row, failures))))
            group |= {"batch": batch, "number": int(number), "file": file}
        groups.append(group)
    if groups:
        await scripts.run("forget_failures", groups=groups, ends_duty=True)
    return bool(groups)


async def retry_spilled(
    scripts: QueueScripts, results: Store, batch: str, *, up_to: str | None
) -> None:
    """Queue again the failures of a batch that are in files, as far as the entry `up_to`."""
    # Failures after that one may be this retry's own.
    redis: Any = scripts.redis
    for name in await redis.lrange(keys.BATCH_SPILLS + batch, 0, -1):
        folder, _, file = name.decode().rpartition("/")
        if f"{folder}/" != _folder_of(scripts) or (up_to and _order(file) > _order(up_to)):
            continue
        if stored := await results.get(name.decode()):
            rows = from_json(stored.data)
            messages = [row["message"].encode("latin-1") for row in rows]
            await scripts.run(
                "retry",
                messages,
                tasks=[
                    new_attempt(scripts, message, row["host"], row["id"])
                    for message, row in zip(messages, rows, strict=True)
                ],
                batch=batch,
                file=name.decode(),
            )


async def _remove_unwanted(scripts: QueueScripts, results: Store) -> None:
    redis: Any = scripts.redis
    for name in await redis.lrange(keys.UNWANTED_SPILLS, 0, _REMOVED_AT_ONCE - 1):
        await results.delete(name.decode())
        await redis.lrem(keys.UNWANTED_SPILLS, 1, name)


def _folder_of(scripts: QueueScripts) -> str:
    return f"{_FOLDER}/{hashlib.sha256(scripts.start_key.encode()).hexdigest()[:12]}/"


def _as_row(failure: KeptFailure) -> dict[str, str]:
    # Latin-1 keeps every byte of a message that is not UTF-8.
    message = failure.fields[b"message"].decode("latin-1")
    return {"id": failure.text("id"), "host": failure.text("host"), "message": message}


def _order(entry: str) -> list[int]:
    return [int(part) for part in entry.partition(".")[0].split("-")]
