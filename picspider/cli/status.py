"""`picspider status`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from picspider.broker.client import QueueClient
from picspider.broker.diagnosis import durability_warnings
from picspider.broker.stats import QueueStats, all_queue_stats
from picspider.cli import options

_JSON_FIELDS = (
    *("backlog", "in_flight", "delayed", "waiting_for_proxies", "per_second"),
    *("workers", "results", "failure_reasons", "failures"),
    *("waiting_hosts", "waiting_host_count"),
)
_ROW = "{:<18}{:>12}{:>11}{:>9}{:>10}{:>13}{:>11}"


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, keyed by spider.")] = False,
    setting: options.SettingOptions = None,
) -> None:
    """Show the backlog, work in flight, live workers, what is waited for, and failures."""
    config = options.load_config(options.parse_overrides(setting))
    stats, warnings = options.with_client(config, _read)
    if as_json:
        report = {
            spider: {name: getattr(found, name) for name in _JSON_FIELDS} | {"warnings": warnings}
            for spider, found in stats.items()
        }
        typer.echo(json.dumps(report, indent=2, default=asdict))
    else:
        typer.echo("\n".join(_lines(stats)))
        for warning in warnings:
            typer.echo(f"\nWarning: {warning}")


async def _read(client: QueueClient) -> tuple[dict[str, QueueStats], list[str]]:
    return await all_queue_stats(client.queues), await durability_warnings(client.redis)


def _lines(stats: dict[str, QueueStats]) -> Iterator[str]:
    yield _ROW.format("spider", "backlog", "in flight", "workers", "a second", "finished", "failed")
    for spider, found in stats.items():
        finished = sum(result["count"] for result in found.results)
        failed = sum(result["count"] for result in found.results if result["reason"])
        numbers = (found.backlog, found.in_flight, len(found.workers), found.per_second)
        yield _ROW.format(spider, *(f"{number:,}" for number in (*numbers, finished, failed)))
    for spider, found in stats.items():
        if details := list(_details(found)):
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
    if found.failure_reasons:
        reasons = ", ".join(
            f"{count:,} {reason}" for reason, count in found.failure_reasons.items()
        )
        yield f"failures kept for `picspider retry`: {reasons}"
    for group in found.failures:
        yield f"{group['count']:>9,}  {group['reason']:<20}{group['host']}"
