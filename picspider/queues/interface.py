"""Defines what a worker asks of its queue, which is the fleet's in Redis or a list's in memory."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from picspider.contract.recipients import Recipients
from picspider.contract.records import Record
from picspider.contract.sites import SiteRules
from picspider.imaging.facts import Picture
from picspider.queues.tickets import Ticket
from picspider.queues.verdicts import HostJudge


class Capacity(NamedTuple):
    """Says what a worker could start now."""

    fast: int
    backlog: int
    busy: Mapping[str, int]  # its downloads by host
    busy_fast: Mapping[str, int]  # those of them that are in the fast lane
    holds_backlog: bool
    has_proxies: bool
    suspects: int = 0  # how many it holds
    group: int = 0  # how many of those may run at once
    downloading: Mapping[str, int] | None = None  # `busy`, without the slots that a 429 has cost
    busy_batches: Mapping[str, int] | None = None  # its downloads by batch


class Claim(NamedTuple):
    """Holds the tasks that a worker was handed, and how the queue stands."""

    tickets: list[Ticket]
    next_turn_seconds: float  # until a delayed task or a paused host is due
    unadmitted: int
    admitted: int  # unfinished tasks, those in flight anywhere included
    must_admit: bool  # a closed batch waits for that, or tasks are left from format 1
    has_more: bool  # that could start now


class Receipt(NamedTuple):
    """Holds what a queue is told of a task that has its record."""

    record: Record
    record_name: str
    host: str = ""
    size: int = 0
    picture_name: str = ""
    reply: bytes = b""  # for a waiting caller
    repeatable: bool = True
    recipients: Recipients = Recipients()
    dataset_batch: str | None = None  # its batch, if the record is left to a dataset's packer
    sample: Sequence[Any] | None = None  # where that is spooled, and its task's state and message
    refused: Picture | None = None  # the picture that a filter has failed
    gone: str | None = None  # the serial of a sample whose picture its site no longer has


class Queue(Protocol):
    """Hands a worker the tasks that can start now, and takes back what became of them."""

    @property
    def hosts(self) -> HostJudge:
        """Return the judge of hosts' health."""

    @property
    def site_rules(self) -> SiteRules:
        """Return the headers and routes that rules give to hosts."""

    async def watch(self, wake: Callable[[], None]) -> None:
        """Call `wake` whenever a task may have become ready, until cancelled."""

    async def admit(self, claim: Claim, *, has_free_slots: bool, is_idle: bool) -> bool:
        """Sort some new tasks by their hosts if that would help, and return whether any were."""

    async def claim(self, room: Capacity) -> Claim:
        """Hand out tasks across hosts in turn, within each host's limits."""

    async def renew(
        self, holding: Collection[str], report: Mapping[str, Any], *, trust_leases: bool
    ) -> int:
        """Say that the worker lives, and return how many tasks dead workers had left."""

    def defer(self, ticket: Ticket, *, delay: float = 0, park: bool = False) -> Awaitable[None]:
        """Take a task back, for a delay or until a proxy works, with its state as it now stands."""

    def finish(self, receipt: Receipt) -> Awaitable[None]:
        """Forget a task that has its record."""

    async def take_turn(self, host: str, busy: Mapping[str, int], *, needs_slot: bool) -> float:
        """Let a request that is no task go to a host and return 0, or return seconds to wait."""
