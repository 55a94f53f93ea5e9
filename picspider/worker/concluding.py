"""Tells the queue what became of a task. Only the runner calls this."""

from contextlib import suppress

from redis.exceptions import RedisError

from picspider.contract.records import encode
from picspider.queues.interface import Receipt
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import AlreadyRecorded, Done, Outcome, PutOff
from picspider.worker.worker import Worker


async def conclude(worker: Worker, delivery: Delivery, outcome: Outcome) -> None:
    """Finish or defer a task, and free all that it held."""
    try:
        # Redis is given up on only while stopping; the task then comes back with the lease.
        with suppress(RedisError):
            match outcome:
                case Done(receipt):
                    await _finish(worker, delivery, receipt)
                case AlreadyRecorded(record):
                    receipt = Receipt(
                        record,
                        delivery.record_name,
                        host=delivery.host,
                        reply=encode(record) if delivery.is_awaited else b"",
                        repeatable=not delivery.was_sent,
                    )
                    await _finish(worker, delivery, receipt)
                case PutOff():
                    await _defer(worker, delivery, outcome)
    finally:
        worker.release(delivery.ticket)
        delivery.release()


async def _finish(worker: Worker, delivery: Delivery, receipt: Receipt) -> None:
    # The children go first, so that the batch can't be done before they are.
    if delivery.ticket.state.get("has_children"):
        await worker.fleet.children.queue_listed(receipt.record)
    await worker.queue.finish(receipt._replace(recipients=delivery.recipients))


async def _defer(worker: Worker, delivery: Delivery, terms: PutOff) -> None:
    state = delivery.ticket.state
    state["last"] = terms.last
    if not terms.free:
        state["attempts"] = delivery.attempts
    if delivery.attempt.proxy_used:
        state["last_proxy"] = delivery.attempt.proxy_used
    state.pop("group", None)  # It ran and killed no worker, so it is no suspect any more.
    await worker.queue.defer(delivery.ticket, delay=terms.delay, park=terms.park)
