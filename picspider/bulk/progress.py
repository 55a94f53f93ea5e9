"""A bar on a terminal, and plain lines anywhere else."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Self

from redis.exceptions import RedisError
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from picspider.bulk.capacity import shortages
from picspider.bulk.feeder import ListFeeder
from picspider.config import Config
from picspider.lists.source import ListSource

TICK_SECONDS = 0.25

_LINE_SECONDS = 5
_RATE_SECONDS = 20
_HOSTS_SHOWN = 3
_PICTURES_FOR_AN_AVERAGE = 20


class ProgressDisplay:
    """Shows how many `things` are done, how fast, and what is waited for."""

    def __init__(self, things: str) -> None:
        self.console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._things = things
        self._bar = Progress(
            *(BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)),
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
        earlier: int = 0,
        is_exact: bool = True,
    ) -> None:
        """`earlier` are among the done, but say nothing of the pace."""
        now = time.monotonic()
        self._history.append((now, done - earlier))
        since, done_by_then = self._history[0]
        rate = max(done - earlier - done_by_then, 0) / (now - since or 1)
        of_total = f" of {'' if is_exact else 'about '}{total:,}" if total else ""
        text = f"{done:,}{of_total} {self._things}, {failed:,} failed, {rate:,.0f} a second"
        if total and rate:
            text += f", {timedelta(seconds=round(max(total - done, 0) / rate))} left"
        text += "".join(f"\n  waiting for {what}" for what in waited_for)
        self._bar.update(self._shown, description=text, completed=done, total=total)
        if not self.console.is_terminal and now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            self.console.print(text)


async def show_progress(feeder: ListFeeder, source: ListSource, config: Config) -> None:
    """Of a `download`. Runs until cancelled."""
    tally, warned = feeder.tally, set[str]()
    with ProgressDisplay("rows") as display:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            total, waited_for = source.estimated_rows, []
            # A row may have several pictures, or be another part's.
            if total and tally.rows:
                total = tally.rows if source.is_read else total * tally.rows // source.rows_read
            with suppress(RedisError):
                waited_for = (await feeder.stats()).waited_for(_HOSTS_SHOWN)
            display.show(
                *(tally.done, total, tally.failed),
                waited_for=waited_for,
                earlier=tally.earlier,
                is_exact=source.is_read,
            )
            # While a run catches up with an earlier one, the rows left are mostly stored already.
            if total and feeder.unfinished and feeder.keeps_files:
                has_average = tally.stored >= _PICTURES_FOR_AN_AVERAGE
                average = tally.stored_bytes / tally.done if has_average else 0
                for kind, warning in shortages(config, total - tally.done, average).items():
                    if kind not in warned:
                        warned.add(kind)
                        display.console.print(f"Warning: {warning}")
