"""Tells Redis that tasks have their records, and reads what it remembers of them afterwards."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import Any

from picspider.broker.scripts import QueueScripts
from picspider.contract.placement import host_in
from picspider.contract.records import encode
from picspider.queues.interface import Receipt

FAILURE_SECONDS = 7 * 24 * 3600
REPLY_SECONDS = 300
FINISHED_KEPT = 100_000
GALLERY_BUCKETS = 20
GALLERY_PICTURES = 24
PACE_SLOT_SECONDS = 5
PACE_SLOTS = 120
LATENCY_BOUNDS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000)

# Enough to recognise a bucket by; it bounds the gallery's keys, however long a bucket is.
_GALLERY_NAME_LENGTH = 200


async def acknowledge(
    scripts: QueueScripts, receipts: Sequence[Receipt], *, worker: str | None
) -> bool:
    """Finish tasks in Redis, and return whether it now keeps more failures than it may."""
    tasks, payloads = [], []
    # A bucket's gallery would drop all but its last few at once.
    to_come = Counter(one.record["bucket"] for one in receipts if _has_picture(one))
    for receipt in receipts:
        task, bucket = _summary(receipt), receipt.record["bucket"]
        if _has_picture(receipt):
            to_come[bucket] -= 1
            if to_come[bucket] < GALLERY_PICTURES:
                task.update(picture=receipt.picture_name, bucket=bucket[:_GALLERY_NAME_LENGTH])
        if receipt.reply:
            payloads.append(receipt.reply)
            task["reply"] = len(payloads) + 1
        if callback := receipt.recipients.callback:
            task.update(callback=callback, callback_host=host_in(callback))
        if reply_to := receipt.recipients.reply_to:
            task["reply_to"] = reply_to
        if reply_to or (callback and receipt.dataset_batch):
            payloads.append(encode(receipt.record))
            task["copy"] = len(payloads) + 1
        if batch := receipt.dataset_batch:
            payloads.append(encode([batch, receipt.record_name, receipt.record]))
            task["entry"] = len(payloads) + 1
            if receipt.sample:
                payloads.append(encode([batch, *receipt.sample]))
                task["sample"] = len(payloads) + 1
            if receipt.gone:
                task["gone"] = receipt.gone
        tasks.append(task)
    has_surplus = await scripts.run(
        "finish",
        payloads,
        worker=worker,
        tasks=tasks,
        task_seconds=scripts.config.task_seconds,
        reply_seconds=REPLY_SECONDS,
        finished_kept=FINISHED_KEPT,
        gallery_buckets=GALLERY_BUCKETS,
        gallery_pictures=GALLERY_PICTURES,
        pace_slot_seconds=PACE_SLOT_SECONDS,
        pace_seconds=PACE_SLOT_SECONDS * (PACE_SLOTS + 1),
    )
    return bool(has_surplus)


def _summary(receipt: Receipt) -> dict[str, Any]:
    record = receipt.record
    reason = record["error"]["reason"] if record["error"] else ""
    milliseconds = record["parames"]["spider_used_ms"]
    task = {
        "id": record["task_id"],
        "record": receipt.record_name,
        "outcome": f"result:{record['task_result']}:{reason}",
        "size": receipt.size,
        "ms": milliseconds,
        "latency": f"latency:{bisect_left(LATENCY_BOUNDS_MS, milliseconds)}",
    }
    if reason:
        task.update(
            reason=reason,
            code=str(record["http_code"]),
            host=receipt.host,
            bucket=record["bucket"],
            repeatable=receipt.repeatable,
        )
    return task


def _has_picture(receipt: Receipt) -> bool:
    return bool(receipt.picture_name) and not receipt.record["error"]
