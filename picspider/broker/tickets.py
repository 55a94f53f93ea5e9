"""A queued task as the broker sees it: its message, and the state that travels with it."""

from typing import NamedTuple, NotRequired, TypedDict

# A task that has lost this many workers runs alone, and one that has lost this many fails. The
# gap is two so that an unrelated kill can't fail a task that was merely unlucky before.
SUSPECT_AFTER_ORPHANINGS = 2
FAIL_AFTER_ORPHANINGS = 4


class State(TypedDict):
    host: str
    date: str  # the day it was accepted, which names its record's folder
    fast: NotRequired[bool]  # a caller is waiting for the reply
    started: NotRequired[float]
    attempts: NotRequired[int]
    last_proxy: NotRequired[str]
    proxies_blamed: NotRequired[int]  # how many working proxies have failed on it
    sent: NotRequired[bool]  # a call that is not idempotent may have reached its site
    redelivered: NotRequired[bool]  # its record may already exist
    orphaned: NotRequired[int]  # how many leases have expired under it
    retry_of: NotRequired[str]


class Ticket(NamedTuple):
    task_id: str
    state: State
    message: bytes
