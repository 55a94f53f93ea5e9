"""Finds out why pending work does not move: pauses, limits, outages or missing workers."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from picspider.broker import keys
from picspider.broker.client import QueueClient
from picspider.broker.sites import SiteRuleStore
from picspider.broker.stats import QueueStats
from picspider.contract.batches import Batch
from picspider.contract.sites import SiteRule, closest_first, matches

_BATCHES_LOOKED_AT = 100
_HOSTS_NAMED = 3


class Line(NamedTuple):
    """Describes the ready tasks that one batch has for one host, in one queue."""

    spider: str
    batch: str
    host: str
    tasks: int


class Pause(NamedTuple):
    """Describes a paused site or batch that holds tasks."""

    spider: str
    kind: str  # `site` or `batch`
    name: str
    team: str | None
    tasks: int

    def __str__(self) -> str:
        owner = f" of {self.team}" if self.team else ""
        return f"The {self.kind} {self.name}{owner} is paused, and holds {self.tasks:,} tasks."


@dataclass(frozen=True, kw_only=True)
class Holds:
    """Says what holds the busy batches up. Of one with very many hosts, it has seen a sample."""

    batches: Mapping[str, Batch]  # by the names that Redis knows them by
    lines: list[Line]
    rules: Mapping[str, SiteRule]
    oldest_seconds: dict[str, float]  # by spider

    @classmethod
    async def read(cls, client: QueueClient, names: list[str] | None = None) -> Self:
        """Look at some batches, or else at the oldest of those that have tasks pending."""
        redis: Any = client.redis
        if names is None:
            busy = await redis.zdiff([keys.BATCHES, keys.BATCHES_IDLE])
            names = [name.decode() for name in busy[:_BATCHES_LOOKED_AT]]
        lines, oldest = [], {}
        for spider, scripts in client.queues.items():
            age, found = await scripts.run("show_lines", names=names)
            oldest[spider] = age / 1000
            lines += [Line(spider, batch.decode(), host.decode(), n) for batch, host, n in found]
        shown = await next(iter(client.queues.values())).run("show_batches", names=names)
        batches = (Batch.model_validate_json(text) for _, text in shown)
        return cls(
            batches={batch.kept_name: batch for batch in batches},
            lines=lines,
            rules=await SiteRuleStore(redis).all(),
            oldest_seconds=oldest,
        )

    @property
    def pauses(self) -> list[Pause]:
        """Return the pauses that hold tasks, the largest first."""
        held = Counter[tuple[str, str, str, str | None]]()
        for line in self.lines:
            batch = self.batches.get(line.batch)
            if batch and batch.state == "paused":
                held[line.spider, "batch", batch.name, batch.team] = batch.pending
            elif (pattern := self._rule_with("paused", line.host)) and self.rules[pattern].paused:
                held[line.spider, "site", pattern, None] += line.tasks
        return [Pause(*what, tasks) for what, tasks in held.most_common()]

    def reasons_for(self, name: str, queues: Mapping[str, QueueStats]) -> list[str]:
        """Return a sentence on each thing that a batch's pending tasks wait for."""
        if not ((batch := self.batches.get(name)) and batch.pending):
            return []
        if batch.state == "paused":
            return ["It is paused."]
        lines = sorted((one for one in self.lines if one.batch == name), key=lambda one: -one.tasks)
        reasons = [text for line in lines for text in self._limits_on(line.host)][:_HOSTS_NAMED]
        for spider, queue in queues.items():
            hosts = [host for host in queue.waiting_hosts if name in host.batches]
            reasons += [f"It waits for {host.host}: {host.why}." for host in hosts[:_HOSTS_NAMED]]
            if any(line.spider == spider for line in lines):
                reasons += _troubles_of(spider, queue)
                reasons += self._ahead_of(batch, spider)
            if queue.waiting_for_proxies and not lines:
                reasons.append("No proxy is working.")
        return list(dict.fromkeys(reasons))

    def _limits_on(self, host: str) -> Iterator[str]:
        if (pattern := self._rule_with("paused", host)) and self.rules[pattern].paused:
            yield f"The site {host} is paused."
        elif pattern := self._rule_with("rate", host):
            yield f"The site {host} is limited to {self.rules[pattern].rate:g} requests a second."

    def _rule_with(self, field: str, host: str) -> str | None:
        having = (name for name, rule in self.rules.items() if getattr(rule, field) is not None)
        return next((name for name in closest_first(having) if host and matches(name, host)), None)

    def _ahead_of(self, batch: Batch, spider: str) -> list[str]:
        others = (self.batches.get(line.batch) for line in self.lines if line.spider == spider)
        return [
            f"The batch {other.name} has a higher priority."
            for other in others
            if other and other.team == batch.team and other.state != "paused"
            if other.priority > batch.priority
        ][:1]


def _troubles_of(spider: str, queue: QueueStats) -> Iterator[str]:
    if not queue.workers:
        yield f"No {spider} worker is running."
    elif all(worker.get("paused_by") for worker in queue.workers):
        yield "The workers can't write to their store."
    elif all(worker.get("offline") for worker in queue.workers):
        yield "The workers' network is down."
