"""A bar on a terminal, and plain lines anywhere else."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from datetime import timedelta

from redis.exceptions import RedisError
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from picspider.bulk.capacity import shortages
from picspider.bulk.feeder import ListFeeder, RowCounts
from picspider.config import Config
from picspider.lists.source import ListSource

_TICK_SECONDS = 0.25
_LINE_SECONDS = 5
_RATE_SECONDS = 20
_HOSTS_SHOWN = 3
_PICTURES_FOR_AN_AVERAGE = 20


async def show_progress(feeder: ListFeeder, source: ListSource, config: Config) -> None:
    """Runs until cancelled."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    columns = (BarColumn(bar_width=None), TextColumn("{task.description}"))
    tally, warned = feeder.tally, set[str]()
    history = deque([(time.monotonic(), 0)], maxlen=int(_RATE_SECONDS / _TICK_SECONDS))
    next_line = time.monotonic() + _LINE_SECONDS
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        shown = bar.add_task("starting", total=None)
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now, total = time.monotonic(), source.estimated_rows
            history.append((now, tally.done - tally.earlier))
            rate = (history[-1][1] - history[0][1]) / (now - history[0][0])
            text = _describe(tally, total, rate, exact=source.is_read)
            with suppress(RedisError):
                waited_for = (await feeder.stats()).waited_for(_HOSTS_SHOWN)
                text += "".join(f"\n  waiting for {what}" for what in waited_for)
            bar.update(shown, description=text, completed=tally.done, total=total)
            if not console.is_terminal and now >= next_line:
                next_line = now + _LINE_SECONDS
                console.print(text)
            # While a run catches up with an earlier one, the rows left are mostly stored already.
            if total and feeder.unfinished:
                has_average = tally.stored >= _PICTURES_FOR_AN_AVERAGE
                average = tally.stored_bytes / tally.done if has_average else 0
                for kind, warning in shortages(config, total - tally.done, average).items():
                    if kind not in warned:
                        warned.add(kind)
                        console.print(f"Warning: {warning}")


def _describe(tally: RowCounts, total: int | None, rate: float, *, exact: bool) -> str:
    of_total = f" of {'' if exact else 'about '}{total:,}" if total else ""
    text = f"{tally.done:,}{of_total} rows, {tally.failed:,} failed, {rate:,.0f} a second"
    if total and rate:
        text += f", {timedelta(seconds=round(max(total - tally.done, 0) / rate))} left"
    return text
