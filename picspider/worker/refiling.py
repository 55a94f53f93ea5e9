"""Moves a task that was handed out from another host's line, or another batch's, than its own.

Sorting places a message where its task belongs, so this is left with three cases:

- A spider's own code, such as `make_request_from_data`, made the task. A sorter has no spider.
- Format 1 or 2 placed the task, by a rougher reading of its message.
- It has waited in the line of a host that it is redirected to, and that host is well again.
"""

from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import PutOff


def refile(delivery: Delivery) -> PutOff | None:
    """Correct the task's host and batch. Return the terms on which it goes back, if it must."""
    task, state = delivery.task, delivery.ticket.state
    if not task:
        return None
    # A notice about the host that it is redirected to is to be acted on in that host's line.
    host = state["host"] if delivery.notice and state.get("redirected") else task.target.host
    if task.batch_name != state.get("batch"):
        state["batch"] = task.batch_name
        state.pop("lane", None)  # Without one, the queue moves it to that batch.
    elif host == state["host"]:
        return None
    state["host"] = host
    return PutOff("refiled", free=True)
