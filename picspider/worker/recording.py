"""Builds a task's record from its item, and writes it."""

import asyncio
import logging
from typing import Any

from itemadapter import ItemAdapter

from picspider.contract.outcomes import Reason, TaskError, is_gone
from picspider.contract.records import Record, build_record, encode
from picspider.contract.tasks import PictureTask
from picspider.queues.interface import Receipt
from picspider.storage.layout import picture_url
from picspider.storage.watched import WriteError
from picspider.worker.delivery import Delivery
from picspider.worker.items import error_of
from picspider.worker.outcomes import Done, PutOff
from picspider.worker.worker import Worker
from picspider.worker.write_failures import put_off_for, put_off_for_sink

logger = logging.getLogger(__name__)

_WRITE_AGAIN_SECONDS = 1


async def write_record(worker: Worker, fields: ItemAdapter) -> Done | PutOff:
    """Give the picture to any sink, and write the record. A failed write puts the task off."""
    delivery, error = fields["delivery"], error_of(fields)
    data = fields["data"]
    if delivery.checked and not error:
        data = _picture_data(worker, fields) | data
    elif delivery.checked and error and error.reason in (Reason.STORE, Reason.BACKUP):
        # The other copy may be whole, and `picspider verify` needs the hash to tell.
        data = delivery.checked.picture._asdict() | data
    task = delivery.task
    numbered = isinstance(task, PictureTask) and not delivery.sample and task.name_fields
    if numbered and (position := numbered.get("n", "1")) != "1" and position.isdecimal():
        data = data | {"position": int(position[:9])}
    record = build_record(
        worker.task_type,
        delivery.echo._replace(meta=fields["meta"]),
        delivery.history,
        http_code=int(fields["http_code"]),
        data=data,
        error=error,
    )
    # Before the write, so that what a pipeline left in these can't fail once the record stands.
    reply = encode(record | {"data": data | fields["reply"]}) if fields["reply"] else b""
    size = 0 if fields["duplicate"] else len(fields["body"])
    try:
        if delivery.sink and delivery.checked and not error:
            await delivery.sink.add(record, delivery.checked.body)
        has_file = worker.role.keeps_records and not delivery.sample
        stored = await _add(worker, delivery, record) if has_file else record
    except WriteError as failure:
        # With no record a task can't fail, so it waits however often this happens.
        terms, is_hopeless = await put_off_for(delivery, failure)
        if is_hopeless:
            logger.warning("Task %s waits for its record: %s", delivery.task_id, failure.detail)
        return terms
    except OSError as failure:
        return put_off_for_sink(delivery, failure)
    except TaskError as refusal:
        if error or not delivery.sample:
            raise
        fields["error"], fields["data"] = refusal.detached(), {}
        return await write_record(worker, fields)
    ticket, place = delivery.ticket, delivery.sample and delivery.sample.place
    return Done(
        Receipt(
            stored,
            delivery.record_name,
            host=delivery.host,
            size=size,
            picture_name="" if fields["duplicate"] or delivery.sink else fields["name"],
            reply=(reply or encode(stored)) if delivery.is_awaited else b"",
            repeatable=not delivery.was_sent,
            dataset_batch=delivery.sample and ticket.state["batch"],
            sample=place and (place, ticket.state, ticket.message.decode(errors="replace")),
            refused=delivery.refused if error else None,
            gone=_sample_that_is_gone(delivery, record),
        )
    )


def _sample_that_is_gone(delivery: Delivery, record: Record) -> str | None:
    origin = delivery.task.origin if isinstance(delivery.task, PictureTask) else None
    if origin and origin.sha256 and record["error"]:
        return origin.replaces if is_gone(record["error"]["reason"], record["http_code"]) else None
    return None


def _picture_data(worker: Worker, fields: ItemAdapter) -> dict[str, Any]:
    return {
        "src": ""
        if fields["delivery"].sink
        else picture_url(worker.config.base_url, fields["name"]),
        **(fields["picture"] or fields["delivery"].checked.picture)._asdict(),
        "final_url": fields["final_url"],
        "duplicate": fields["duplicate"],
    }


async def _add(worker: Worker, delivery: Delivery, record: Record) -> Record:
    while True:
        try:
            return await worker.files.add_record(delivery.record_name, record)
        except WriteError:
            if not delivery.was_sent or worker.stopping:
                raise
        # The answer to a call that can't be repeated exists only here, so it is kept in hand.
        if delivery.deadline:
            delivery.deadline.reschedule(None)
        await asyncio.sleep(_WRITE_AGAIN_SECONDS)
