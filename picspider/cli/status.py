"""`picspider status` shows what the queues hold, wait for and have failed at."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from picspider.broker.client import QueueClient
from picspider.broker.diagnosis import durability_warnings
from picspider.broker.failure_groups import FailureCounts, FailureGroup
from picspider.broker.holds import Holds
from picspider.broker.stats import QueueStats, all_queue_stats
from picspider.cli import options

_JSON_FIELDS = (
    "backlog",
    "in_flight",
    "delayed",
    "waiting_for_proxies",
    "per_second",
    "workers",
    "results",
    "failure_reasons",
    "failure_statuses",
    "failures",
    "waiting_hosts",
    "waiting_host_count",
)
_GROUPS_SHOWN = 20
_ROW = "{:<18}{:>12}{:>11}{:>9}{:>10}{:>13}{:>11}"


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, keyed by spider.")] = False,
    setting: options.SettingOptions = None,
) -> None:
    """Show the backlog, work in flight, live workers, what is waited for, and failures."""
    config = options.load_config(options.parse_overrides(setting))
    stats, holds, groups, warnings = options.with_client(config, _read)
    if as_json:
        report = {
            spider: {name: getattr(found, name) for name in _JSON_FIELDS}
            | {"warnings": warnings}
            | {"oldest_task_seconds": holds.oldest_seconds[spider]}
            | {"pauses": [one._asdict() for one in holds.pauses if one.spider == spider]}
            for spider, found in stats.items()
        }
        typer.echo(json.dumps(report, indent=2, default=asdict))
    else:
        typer.echo("\n".join(_lines(stats, holds, groups)))
        for warning in warnings:
            typer.echo(f"\nWarning: {warning}")


async def _read(
    client: QueueClient,
) -> tuple[dict[str, QueueStats], Holds, Counter[FailureGroup], list[str]]:
    return (
        await all_queue_stats(client.queues),
        await Holds.read(client),
        await FailureCounts(client.queues).read(),
        await durability_warnings(client.redis),
    )


def _lines(
    stats: dict[str, QueueStats], holds: Holds, groups: Counter[FailureGroup]
) -> Iterator[str]:
    yield _ROW.format("spider", "backlog", "in flight", "workers", "a second", "finished", "failed")
    for spider, found in stats.items():
        finished = sum(result["count"] for result in found.results)
        failed = sum(result["count"] for result in found.results if result["reason"])
        numbers = (found.backlog, found.in_flight, len(found.workers), found.per_second)
        yield _ROW.format(spider, *(f"{number:,}" for number in (*numbers, finished, failed)))
    for spider, found in stats.items():
        pauses = [str(pause) for pause in holds.pauses if pause.spider == spider]
        if details := [*pauses, *_details(found), *_failures(spider, groups)]:
            yield f"\n{spider}"
            yield from (f"  {line}" for line in details)


def _details(found: QueueStats) -> Iterator[str]:
    if found.backlog and not found.workers:
        yield "Tasks are waiting, but no worker is running."
    if found.waiting_for_proxies:
        yield f"{found.waiting_for_proxies:,} tasks are waiting for a proxy to return."
    yield from (f"waiting for {what}" for what in found.waited_for())
    for worker in found.workers:
        line = f"worker {worker['id']} holds {worker['held']:,}"
        if worker.get("proxies"):
            line += f", {worker['healthy_proxies']} of {worker['proxies']} proxies working"
        if worker.get("paused_by"):
            line += f", PAUSED: can't write to {' or '.join(worker['paused_by'])}"
        yield line


def _failures(spider: str, groups: Counter[FailureGroup]) -> Iterator[str]:
    causes, hosts = Counter[str](), Counter[tuple[str, str]]()
    for group, count in groups.items():
        if group.spider == spider:
            causes[group.cause] += count
            hosts[group.cause, group.host] += count
    if causes:
        listed = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
        yield f"failures kept for `picspider retry`: {listed}"
    for (cause, host), count in hosts.most_common(_GROUPS_SHOWN):
        yield f"{count:>9,}  {cause:<20}{host}"
