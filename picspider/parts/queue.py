"""Feeds a part's queue in memory from its inbox, and notes what becomes of each row."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from picspider.config import Config
from picspider.contract.batches import batch_of_bucket
from picspider.parts.children import ReturnedChildren
from picspider.parts.inbox import InboxReader, PartRow
from picspider.parts.journal import Journal, Outcome, journal_line
from picspider.parts.marks import RowMarks
from picspider.parts.order import PartOrder
from picspider.parts.results import ResultSender
from picspider.parts.window import Window
from picspider.queues.interface import Capacity, Claim, Receipt
from picspider.queues.memory import MemoryQueue
from picspider.queues.tickets import FORMAT, TaskState, Ticket
from picspider.storage.layout import record_name

_POLL_SECONDS = 0.02
# A worker whose slots are full reads ahead only this far. That is a minute's work or more, so the
# last of a list's dead hosts are met well before its end.
_ENOUGH_TASKS = 15_000


class _Row(NamedTuple):
    number: int
    request: str
    bucket: str
    host: str
    size: int


class PartQueue(MemoryQueue):
    """Hands out the rows of an inbox that no earlier worker has finished."""

    def __init__(
        self,
        config: Config,
        order: PartOrder,
        children: ReturnedChildren,
        writing: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Open a part's files. `writing` wraps each later write, and deals with its failure."""
        super().__init__(config, order.sharing)
        self.stored = self.failed = self.stored_bytes = 0
        self._order = order
        self._writing = writing
        self._inbox = InboxReader(order.inbox)
        self._marks = RowMarks(order.inbox.with_suffix(".marks"))
        self._journal = Journal(order.journal)
        self._window = Window()
        self._stream = ResultSender(order.results) if order.results else None
        self._children = children
        self._rows: dict[str, _Row] = {}  # by their tasks' ids

    @property
    def is_drained(self) -> bool:
        """Return whether every row that will ever come has finished."""
        return self._inbox.has_ended and not (self._rows or self._window.has_rows_set_aside)

    async def watch(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if len(self._rows) < _ENOUGH_TASKS and self._inbox.has_more:
                wake()

    async def admit(self, claim: Claim, *, has_free_slots: bool, is_idle: bool) -> bool:
        # With slots free, what is in memory can't start now, and it must not hide what could.
        if self._window.is_full or not (has_free_slots or len(self._rows) < _ENOUGH_TASKS):
            return False
        with self._writing():
            if group := self._window.take_back():
                self._add_rows(group.host, group.decoded())
            elif groups := self._inbox.read():
                for group in groups:
                    self._add_rows(group.host, self._window.sort_out(group))
            else:
                return False
        await asyncio.sleep(0)
        return True

    async def claim(self, room: Capacity) -> Claim:
        claim = await super().claim(room)
        if claim.tickets:
            with self._writing():
                self._note_held(claim.tickets)
        return claim

    async def renew(
        self, holding: Collection[str], report: Mapping[str, Any], *, trust_leases: bool
    ) -> int:
        await super().renew(holding, report, trust_leases=trust_leases)
        orphans, self._marks.orphans = self._marks.orphans, 0
        return orphans

    async def defer(self, ticket: Ticket, *, delay: float = 0, park: bool = False) -> None:
        with self._writing():
            self._marks.put_off(self._rows[ticket.task_id].number)
        await super().defer(ticket, delay=delay, park=park)

    async def finish(self, receipt: Receipt) -> None:
        row = self._rows[receipt.record["task_id"]]
        name = None if self._order.destination else receipt.record_name
        outcome = Outcome.of_record(receipt.record, name)
        # With the facts of a refused picture, a later run knows whether its own filters take it.
        noted = outcome._replace(**receipt.refused._asdict()) if receipt.refused else outcome
        final_url = "" if self._order.destination else receipt.record["data"].get("final_url", "")
        with self._writing():
            if self._stream:
                sample = receipt.sample and receipt.sample[0]
                facts = sample if self._order.samples else self._children.facts_of(receipt.record)
                await self._stream.send(row.request, outcome, facts)
            self._journal.add(journal_line(row.request, noted, final_url))
            self._marks.finish(row.number)
        del self._rows[receipt.record["task_id"]]
        self._window.remove(row.host, row.size)
        self.failed += bool(outcome.reason)
        self.stored += not outcome.reason
        self.stored_bytes += outcome.size or 0
        await super().finish(receipt)

    def _note_held(self, tickets: list[Ticket]) -> None:
        expected = []
        for ticket in tickets:
            row = self._rows[ticket.task_id]
            self._marks.hold(row.number)
            if not (self._order.destination or "started" in ticket.state):
                # So that a later run finds its record, if this one is killed just after that.
                name = record_name(row.bucket, self._order.date, ticket.task_id)
                expected.append(journal_line(row.request, Outcome(record=name)))
        self._journal.add(b"".join(expected))

    def _add_rows(self, host: str, rows: list[PartRow]) -> None:
        tickets = []
        for number, request, bucket, message in rows:
            if not self._marks.is_finished(number):
                state = TaskState(
                    host=host, date=self._order.date, format=FORMAT, batch=batch_of_bucket(bucket)
                )
                if self._order.destination:
                    state["dataset"] = self._order.destination
                self._marks.history_into(state, number)
                tickets.append(Ticket(f"{self._order.id_start}{number:012x}", state, message))
                self._rows[tickets[-1].task_id] = _Row(
                    number=number, request=request, bucket=bucket, host=host, size=len(message)
                )
                self._window.add(host, len(message))
        self.add(tickets)
        self._window.note_if_hungry(host)
