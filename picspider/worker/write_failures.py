"""Decides what a failed write means for its task."""

import errno

from itemadapter import ItemAdapter

from picspider.contract.outcomes import Reason, TaskError
from picspider.storage.watched import WriteError
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import GivenBack, PutOff

# A store may take a probe and still be short of space, or be throttling one prefix.
_PASSING = (errno.ENOSPC, errno.EDQUOT, errno.EAGAIN)
_TRIES, _TRIES_IF_PASSING, _TRIES_OF_A_SINK = 3, 20, 10
_LONGEST_WAIT_SECONDS = 60


async def put_off_or_fail(fields: ItemAdapter, failure: WriteError, reason: Reason) -> None:
    """Raise GivenBack, or fail the item. When both copies fail, the record names the store."""
    delivery = fields["delivery"]
    if fields["error"] and fields["error"].reason is Reason.STORE:
        return
    # A caller is better served by a prompt failure, and a page that had its click can't run again.
    if not (delivery.is_awaited or delivery.was_sent):
        terms, is_hopeless = await put_off_for(delivery, failure)
        if not is_hopeless:
            # In the item too, in case an added pipeline catches it.
            fields["error"] = GivenBack(terms)
            raise fields["error"]
    fields["error"] = TaskError(reason, failure.detail)


async def put_off_for(delivery: Delivery, failure: WriteError) -> tuple[PutOff, bool]:
    """Return how a task waits after a failed write, and whether its writes seem bound to fail."""
    state = delivery.ticket.state
    # The write may have landed, and the other copy may be whole.
    state["redelivered"] = True
    if await failure.store_is_down:
        return PutOff("store_down", delay=1, free=True), False
    failures = state["failed_writes"] = state.get("failed_writes", 0) + 1
    delay = min(2 ** min(failures - 1, 10), _LONGEST_WAIT_SECONDS)
    tries = _TRIES_IF_PASSING if failure.errno in _PASSING else _TRIES
    return PutOff("write_failed", delay=delay, free=True), failures >= tries


def put_off_for_sink(delivery: Delivery, failure: OSError) -> PutOff:
    """Return the terms of another try after a sink has failed, or raise TaskError."""
    state = delivery.ticket.state
    failures = state["failed_writes"] = state.get("failed_writes", 0) + 1
    if delivery.is_awaited or failures >= _TRIES_OF_A_SINK:
        raise TaskError(Reason.STORE, f"PICSPIDER_SINK could not take the picture ({failure}).")
    return PutOff("write_failed", delay=min(2 ** (failures - 1), _LONGEST_WAIT_SECONDS), free=True)
