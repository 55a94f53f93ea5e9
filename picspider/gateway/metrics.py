"""Serves /metrics. Every figure comes from Redis, so any gateway speaks for the whole fleet."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from redis.exceptions import ResponseError

from picspider.broker.holds import Holds
from picspider.broker.receipts import LATENCY_BOUNDS_MS
from picspider.broker.stats import QueueStats, queue_stats
from picspider.gateway.services import Services

router = APIRouter()

_GAUGES: dict[str, tuple[str, Callable[[QueueStats], int]]] = {
    "backlog_tasks": ("Tasks that no live worker holds.", lambda queue: queue.backlog),
    "in_flight_tasks": ("Tasks that live workers hold.", lambda queue: queue.in_flight),
    "delayed_tasks": ("Tasks of the backlog that wait for a retry.", lambda queue: queue.delayed),
    "tasks_waiting_for_proxies": (
        "Tasks of the backlog that wait for a proxy to return.",
        lambda queue: queue.waiting_for_proxies,
    ),
    "waiting_hosts": ("Hosts whose tasks are held back.", lambda queue: queue.waiting_host_count),
    "offline_workers": (
        "Live workers whose resolver or uplink is down.",
        lambda queue: sum(bool(worker.get("offline")) for worker in queue.workers),
    ),
    "workers": ("Live workers.", lambda queue: len(queue.workers)),
    "paused_workers": (
        "Live workers that can't write to a store.",
        lambda queue: sum(bool(worker.get("paused_by")) for worker in queue.workers),
    ),
    "proxies": (
        "Proxies in the largest pool that a worker has.",
        lambda queue: max((worker.get("proxies", 0) for worker in queue.workers), default=0),
    ),
    "healthy_proxies": (
        "Working proxies, for the worker that has the fewest.",
        lambda queue: min(
            (worker["healthy_proxies"] for worker in queue.workers if worker.get("proxies")),
            default=0,
        ),
    ),
}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Give the whole fleet's figures, for Prometheus."""
    services = Services.of(request)
    queues, stats = services.client.queues, {}
    for spider, scripts in queues.items():
        # A script that fails is just what must still be reported.
        with suppress(ResponseError):
            stats[spider] = await queue_stats(scripts)
    holds = None
    with suppress(ResponseError):
        holds = await Holds.read(services.client)
    counts = await services.teams.counts()
    snapshot = _Snapshot(
        queues=stats,
        script_errors={spider: await scripts.errors() for spider, scripts in queues.items()},
        bloom_fill=await services.bloom.share_of_bits_set(),
        bloom_is_complete=await services.bloom.is_complete(),
        holds=holds,
        teams={team.name: counts[team.name] for team in await services.teams.all()},
    )
    return Response(generate_latest(snapshot), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass
class _Snapshot:
    """Labels come from closed lists, but for the teams and what is waited for at any time."""

    queues: Mapping[str, QueueStats]
    script_errors: Mapping[str, Mapping[str, int]]
    bloom_fill: float
    bloom_is_complete: bool
    holds: Holds | None
    teams: Mapping[str, Counter[str]]

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"picspider_{name}", meaning, labels=["spider"])
            for spider, queue in self.queues.items():
                gauge.add_metric([spider], read(queue))
            yield gauge
        yield from self._waiting()
        yield from self._held(self.holds) if self.holds else ()
        yield from self._of_teams()
        yield from self._totals()
        yield GaugeMetricFamily(
            "picspider_bloom_fill_ratio",
            "The share of the Bloom filter's bits that are set; a half at its capacity.",
            self.bloom_fill,
        )
        yield GaugeMetricFamily(
            "picspider_bloom_complete",
            "1 while the Bloom filter covers the store, so that new pictures need no look-up.",
            self.bloom_is_complete,
        )

    def _waiting(self) -> Iterator[Metric]:
        labels = ["spider", "host", "state", "reason"]
        seconds = GaugeMetricFamily(
            "picspider_host_waiting_seconds", "How long a host has been in trouble.", labels=labels
        )
        tasks = GaugeMetricFamily(
            "picspider_host_waiting_tasks", "Tasks that wait for that host.", labels=labels
        )
        for spider, queue in self.queues.items():
            for host in queue.waiting_hosts:
                values = [spider, host.host, host.state, host.reason]
                seconds.add_metric(values, host.seconds)
                tasks.add_metric(values, host.tasks)
        yield from (seconds, tasks)

    def _held(self, holds: Holds) -> Iterator[Metric]:
        oldest = GaugeMetricFamily(
            "picspider_oldest_task_seconds",
            "The age of the oldest pending task.",
            labels=["spider"],
        )
        for spider, seconds in holds.oldest_seconds.items():
            oldest.add_metric([spider], seconds)
        paused = GaugeMetricFamily(
            "picspider_paused_tasks",
            "Tasks that a paused site or batch holds.",
            labels=["spider", "kind", "name", "team"],
        )
        for pause in holds.pauses:
            paused.add_metric([pause.spider, pause.kind, pause.name, pause.team or ""], pause.tasks)
        yield from (oldest, paused)

    def _of_teams(self) -> Iterator[Metric]:
        tasks = GaugeMetricFamily(
            "picspider_team_tasks",
            "A team's tasks, as batches count them.",
            labels=["team", "state"],
        )
        for team, counts in self.teams.items():
            for state in ("pending", "succeeded", "failed", "cancelled"):
                tasks.add_metric([team, state], counts[state])
        yield tasks

    def _totals(self) -> Iterator[Metric]:
        results = CounterMetricFamily(
            "picspider_results", "Finished tasks.", labels=["spider", "task_result", "reason"]
        )
        sizes = CounterMetricFamily(
            "picspider_downloaded_bytes", "Bodies fetched for finished tasks.", labels=["spider"]
        )
        durations = HistogramMetricFamily(
            "picspider_task_duration_seconds",
            "From a task's first delivery to its record, retries included.",
            labels=["spider"],
        )
        statuses = CounterMetricFamily(
            "picspider_status_failures", "Tasks that a status failed.", labels=["spider", "status"]
        )
        bounds = [*(str(bound / 1000) for bound in LATENCY_BOUNDS_MS), "+Inf"]
        for spider, queue in self.queues.items():
            for result in queue.results:
                labels = [spider, str(result["task_result"]), result["reason"] or "none"]
                results.add_metric(labels, result["count"])
            for status, count in queue.statuses.items():
                statuses.add_metric([spider, status], count)
            sizes.add_metric([spider], queue.bytes)
            buckets = zip(bounds, itertools.accumulate(queue.latency_counts), strict=True)
            durations.add_metric([spider], list(buckets), queue.total_ms / 1000)
        errors = CounterMetricFamily(
            "picspider_script_errors", "Failed runs of queue scripts.", labels=["spider", "script"]
        )
        for spider, counts in self.script_errors.items():
            for script, count in counts.items():
                errors.add_metric([spider, script], count)
        yield from (results, statuses, sizes, durations, errors)
