"""Draws rows from a whole list for `--sample`, and estimates the list from their results."""

import dataclasses
import math
import random
import statistics
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from rich.filesize import decimal as in_bytes

from picspider.bulk.list_table import ListFacts
from picspider.bulk.plan import RunTerms
from picspider.bulk.report import RunReport
from picspider.bulk.summary import doubt_lines
from picspider.bulk.targets import Target
from picspider.contract.summaries import DownloadSummary, Estimate
from picspider.lists.rows import Row
from picspider.storage.tables import Tables

_Z = statistics.NormalDist().inv_cdf(0.995)  # for bounds that hold 99 times in 100


class Draw(NamedTuple):
    """Holds some of a list's rows, in its order, and how many it has."""

    rows: list[Row]
    total: int


class Guess(NamedTuple):
    """Holds a figure, and its bounds."""

    value: float
    least: float
    most: float


def draw(rows: Iterable[Row], count: int) -> Draw:
    """Read a list to its end, and keep rows with equal chances. A list always gives the same."""
    chance, kept, total = random.Random(0), list[tuple[int, Row]](), 0
    for total, row in enumerate(rows, start=1):
        if total <= count:
            kept.append((total, row))
        elif (place := int(chance.random() * total)) < count:
            kept[place] = (total, row)
    return Draw([row for _, row in sorted(kept, key=lambda pair: pair[0])], total)


def total_of(values: Sequence[float], rows: int, *, largest: float) -> Guess:
    """Estimate the sum over all rows, from the values of some. `largest` is a stored row's."""
    drawn, mean = len(values), statistics.fmean(values)
    # Few successes, or few failures, spread too little. Agresti and Coull add some of each.
    added = round(_Z**2 / 2)
    widened = [*values, *[0.0, largest] * added]
    margin = _Z * statistics.stdev(widened) / math.sqrt(len(widened))
    middle, unseen = statistics.fmean(widened), rows - drawn
    # The rows that were drawn are known, and only the others are guessed at.
    margin *= math.sqrt(rows / unseen) if unseen else 0
    return Guess(
        mean * rows,
        sum(values) + unseen * max(min(middle - margin, mean), 0),
        sum(values) + unseen * max(middle + margin, mean),
    )


def seconds_for(ends: Sequence[float], scale: float) -> Guess:
    """Estimate a run `scale` times as long, from when this one's requests ended, in order."""
    if not ends:
        return Guess(0, 0, 0)
    # The first and last tenths are the start and the stragglers, which a long run has only once.
    tenth = len(ends) // 10
    steady = (ends[-1 - tenth] - ends[tenth]) * len(ends) / max(len(ends) - 1 - 2 * tenth, 1)
    seconds = ends[-1] + steady * (scale - 1)
    return Guess(seconds, seconds / 2, max(2 * seconds, (ends[-1] - ends[0]) * scale))


class SampleReport(RunReport):
    """Writes the report of a run whose files are thrown away. Only its page is kept."""

    def __init__(self, drawn: Draw, page: Path, **fields: Any) -> None:
        super().__init__(**fields)
        page.parent.mkdir(parents=True, exist_ok=True)
        self._drawn, self._page, self._began = drawn, page, time.time()

    def write(
        self, tables: Tables, facts: ListFacts, target: Target, terms: RunTerms
    ) -> tuple[DownloadSummary, list[str]]:
        summary, _ = super().write(tables, facts, target, terms)
        summary = dataclasses.replace(summary, location="", manifest="", samples=None, changes={})
        if summary.stored + summary.failed + summary.skipped < summary.rows or not facts.is_whole:
            return summary, []
        drawn, total = len(self._drawn.rows), self._drawn.total
        pictures, stored, size = self._guesses_by_row(tables, target)
        query = "SELECT time - $began FROM outcomes ORDER BY time"
        seconds = seconds_for(
            [end for (end,) in tables.rows(query, began=self._began)], total / drawn
        )
        stored = stored._replace(most=min(stored.most, pictures.most))
        guesses = {"stored": stored, "bytes": size, "seconds": seconds}
        estimate = Estimate(
            rows=round(pictures.value),
            stored=round(stored.value),
            bytes=round(size.value),
            seconds=round(seconds.value, 1),
            bounds={n: [math.floor(one.least), math.ceil(one.most)] for n, one in guesses.items()},
        )
        failures = ", ".join(f"{count:,} {kind}" for kind, count in summary.failures.items())
        lines = [
            f"Tried {drawn:,} of the {total:,} rows: {summary.stored:,} stored and "
            f"{summary.failed:,} failed{f' ({failures})' if failures else ''}. Nothing was kept.",
            *doubt_lines(summary.hosts_with_one_picture),
            "The estimate for the whole list:",
            "pictures  {:,.0f} ({:,.0f} to {:,.0f})".format(*stored)
            + f", a yield of {stored.value / (pictures.value or 1):.0%}",
            "size      {} ({} to {})".format(*(in_bytes(round(one)) for one in size)),
            "time      {} ({} to {})".format(*(timedelta(seconds=round(one)) for one in seconds)),
            f"report    {self._page}",
        ]
        return dataclasses.replace(summary, estimate=estimate), lines

    def _guesses_by_row(self, tables: Tables, target: Target) -> tuple[Guess, Guess, Guess]:
        """Estimate the list's pictures, those that would be stored, and their bytes."""
        size = "size"
        if dataset := target.dataset:
            in_shards = sum(shard.size for shard in dataset.catalog.shards.values())
            beside = f"({in_shards} - sum(length) OVER ()) / count(*) OVER ()"
            tables.run(
                f"CREATE TABLE weights AS SELECT id, length + {beside} AS weight FROM samples"
            )
            size = "(SELECT weight FROM weights WHERE weights.id = account.id)"
        rows = tables.all(f"""
            SELECT count(*), count(*) FILTER (status = 'stored'),
                coalesce(sum({size}) FILTER (status = 'stored'), 0)
            FROM account GROUP BY place
        """)
        pictures, stored, sizes = (list(map(float, column)) for column in zip(*rows, strict=True))
        total, usual = self._drawn.total, statistics.fmean(pictures)
        is_constant = min(pictures) == max(pictures)
        return (
            Guess(*[usual * total] * 3)
            if is_constant
            else total_of(pictures, total, largest=usual),
            total_of(stored, total, largest=max(usual, 1)),
            total_of(sizes, total, largest=sum(sizes) / max(sum(map(bool, sizes)), 1)),
        )
