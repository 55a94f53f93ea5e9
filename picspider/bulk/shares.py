"""Divides a list into the fixed shares that `--part` names."""

from typing import NamedTuple

from picspider.contract import sample_ids
from picspider.contract.signatures import unsigned
from picspider.contract.urls import host_of
from picspider.lists.entries import ListEntry
from picspider.queues.limits import number_of


class Share(NamedTuple):
    """Picks one of several shares of a list. A row's URL decides it, and not its place."""

    part: int = 1
    parts: int = 1
    # If a host allows fewer connections than there are parts, its rows go to only that many.
    spread: int = 0

    def holds(self, entry: ListEntry) -> bool:
        """Return whether an entry is in this share."""
        if self.parts == 1:
            return True
        number = int(sample_ids.url_id(unsigned(entry.href) or str(entry.number)), 16)
        if self.spread:
            number = number_of(entry.host or host_of(entry.href)) + number % self.spread
        return number % self.parts == self.part - 1

    @property
    def condition(self) -> str:
        """Return the same as an SQL condition on a sample's `url_id` and `host`."""
        if self.parts == 1:
            return "true"
        number = "('0x' || url_id)::UBIGINT"
        if self.spread:
            number = f"(('0x' || md5(host)[:8])::UBIGINT + {number} % {self.spread})"
        return f"coalesce({number} % {self.parts} = {self.part - 1}, false)"
