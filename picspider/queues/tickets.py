"""Defines a queued task as the broker sees it: its message, and the state that goes with it."""

from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

FORMAT = 3  # of the tasks that are accepted now; broker/lua/shared/adding.lua has it too
# A task whose worker dies is orphaned. Once that has happened twice it is a suspect, and is tried
# apart from others. It fails when two more have died with it alone, since one may be a coincidence.
SUSPECT_AFTER_ORPHANINGS = 2
FAIL_AFTER_ORPHANINGS = 4


class TaskState(TypedDict):
    """Holds what Redis keeps of an unfinished task, beside its message."""

    host: str
    date: str  # the day it was accepted, which names its record's folder
    queued: NotRequired[int]  # when, in Redis's milliseconds
    format: NotRequired[int]  # whose rules it was accepted under. Formats 1 and 2 did not say
    retry_of: NotRequired[str]
    refused_lookups: NotRequired[int]  # how often the resolver has refused to look its host up
    parent: NotRequired[str]  # the id of the task that queued it
    batch: NotRequired[str]  # its name. A task from format 1 has none until it is next sorted
    lane: NotRequired[int]  # its batch's lane when it joined. A cancel gives a batch a new one
    dataset: NotRequired[str]  # the id of the one that its batch writes
    row: NotRequired[str]  # the id of its sample, if a push queued it
    push: NotRequired[str]  # the id of that push
    samples_lost: NotRequired[int]  # how often its sample was lost before it was in a shard

    # Where it waits.
    fast: NotRequired[bool]  # a caller is waiting for the reply
    redirected: NotRequired[bool]  # `host` is one that it is redirected to, and waits for
    last: NotRequired[bool]  # it goes behind its host's other tasks
    group: NotRequired[int]  # it is a suspect, and runs among this many at most
    notice: NotRequired[dict[str, Any]]  # a Notice's fields, only as the task is handed out

    # What it has been through.
    started: NotRequired[float]
    attempts: NotRequired[int]
    excused: NotRequired[int]  # failed attempts that were put down to its host
    overloads: NotRequired[int]  # and those that were put down to its worker's own load
    refused: NotRequired[bool]  # it has had a 429, a 503 or a hang-up
    spared: NotRequired[
        bool
    ]  # its host is given up on by proxy, and it goes direct, or the reverse
    failed_writes: NotRequired[int]  # while the store worked for others
    unescaped: NotRequired[bool]  # its URL had a 4xx with `&amp;` in it, and now has `&`
    fallbacks: NotRequired[int]  # how many of its addresses have failed
    stalls: NotRequired[int]  # how often a component has held it past its deadline
    last_proxy: NotRequired[str]
    proxies_blamed: NotRequired[int]  # how many working proxies have failed on it
    sent: NotRequired[bool]  # a call that is not idempotent may have reached its site
    has_children: NotRequired[bool]  # it has staged some
    redelivered: NotRequired[bool]  # its record may already exist
    orphaned: NotRequired[int]  # how many leases have expired under it
    died_alone: NotRequired[int]  # how many of those with no other task beside it


class Notice(NamedTuple):
    """Holds what the queue says of a task, or of its host, as it hands the task out."""

    kind: Literal["probe", "given_up", "retry_after", "cancelled"]
    reason: str = ""
    detail: str = ""
    http_code: int = 0
    proxied: bool = False
    seconds: float = 0  # that the host has been in trouble, or that it still asks for


class Ticket(NamedTuple):
    """Carries a task on its way into or out of the queue."""

    task_id: str
    state: TaskState
    message: bytes

    @property
    def is_from_earlier_format(self) -> bool:
        """Return whether it was accepted under format 2's rules, which refused fewer tasks."""
        return self.state.get("format", 2) <= 2

    @property
    def kills_workers(self) -> bool:
        """Return whether enough workers have died with it alone for it to be failed."""
        # Format 1 ran every suspect alone, and so did not count those deaths apart.
        as_suspect = self.state.get("orphaned", 0) - SUSPECT_AFTER_ORPHANINGS
        deaths = self.state.get("died_alone", as_suspect)
        return deaths >= FAIL_AFTER_ORPHANINGS - SUSPECT_AFTER_ORPHANINGS


class ChildTask(NamedTuple):
    """Holds a task to be queued. `identity` tells it from its siblings, or from its batch."""

    message: bytes
    identity: str
    once_in_batch: bool = False
