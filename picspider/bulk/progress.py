"""Shows progress as a bar on a terminal, and as plain lines anywhere else."""

import time
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from picspider.bulk.capacity import shortages
from picspider.bulk.list_table import ListTable
from picspider.bulk.part_pool import Standing
from picspider.config import Config
from picspider.lists.source import ListSource

TICK_SECONDS = 0.25

_LINE_SECONDS = 5
_RATE_SECONDS = 20
_PICTURES_FOR_AN_AVERAGE = 20


class ProgressDisplay:
    """Shows how many `things` are done, how fast, and what is waited for."""

    def __init__(self, things: str) -> None:
        self.console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._things = things
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=True,
            disable=not self.console.is_terminal,
        )
        self._shown = self._bar.add_task("starting", total=None)
        self._history: deque[tuple[float, int]] = deque(maxlen=int(_RATE_SECONDS / TICK_SECONDS))
        self._next_line = time.monotonic() + _LINE_SECONDS

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self._bar.stop()

    def show(
        self,
        done: int,
        total: int | None,
        failed: int,
        *,
        waited_for: Sequence[str],
        limited_by: str = "",
        earlier: int = 0,
        is_exact: bool = True,
    ) -> None:
        """Show the progress. `earlier` rows are among the done, but not in the pace."""
        now = time.monotonic()
        self._history.append((now, done - earlier))
        since, done_by_then = self._history[0]
        rate = max(done - earlier - done_by_then, 0) / (now - since or 1)
        of_total = f" of {'' if is_exact else 'about '}{total:,}" if total else ""
        text = f"{done:,}{of_total} {self._things}, {failed:,} failed, {rate:,.0f} a second"
        if total and rate:
            text += f", {timedelta(seconds=round(max(total - done, 0) / rate))} left"
        text += f"; limited by {limited_by}" if limited_by else ""
        text += "".join(f"\n  waiting for {what}" for what in waited_for)
        self._bar.update(self._shown, description=text, completed=done, total=total)
        if not self.console.is_terminal and now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            self.console.print(text)


class RunProgress:
    """Shows how far a `download` has come, and warns if its disks will not last."""

    def __init__(
        self, display: ProgressDisplay, source: ListSource, table: ListTable, files: Config | None
    ) -> None:
        """Watch a list. `files` has the places of the originals, if those are kept."""
        self._display = display
        self._source = source
        self._table = table
        self._files = files
        self._expected: int | None = None
        self._next_tick = 0.0
        self._warned: set[str] = set()

    def expect(self, requests: int) -> None:
        """Note how many requests the plan has left the workers. The other rows are done."""
        self._expected = requests

    @property
    def is_due(self) -> bool:
        """Return whether it is time to bring the display up to date."""
        return time.monotonic() >= self._next_tick

    def show(self, standing: Standing) -> None:
        """Bring the display up to date."""
        self._next_tick = time.monotonic() + TICK_SECONDS
        source, rows, counts = self._source, self._table.facts.rows, standing.status
        is_exact = self._table.facts.is_whole or source.is_read
        total = rows if is_exact else source.estimated_rows
        if total and not is_exact:  # A row may have several pictures, or be another part's.
            total = total * rows // source.rows_read
        fetched = counts.stored + counts.failed
        earlier = 0 if self._expected is None else rows - self._expected
        self._display.show(
            earlier + fetched,
            total,
            counts.failed,
            waited_for=counts.waited_for(),
            limited_by=counts.report.get("limited_by", ""),
            earlier=earlier,
            is_exact=is_exact,
        )
        # While the list is read, rows that are not sent are mostly stored already.
        left = (
            (total or 0) * standing.rows // (rows or 1)
            if self._expected is None
            else self._expected
        )
        if self._files and left > fetched:
            has_average = counts.stored >= _PICTURES_FOR_AN_AVERAGE
            average = counts.stored_bytes / fetched if has_average else 0
            for kind, warning in shortages(self._files, left - fetched, average).items():
                if kind not in self._warned:
                    self._warned.add(kind)
                    self._display.console.print(f"Warning: {warning}")
