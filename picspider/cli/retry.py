"""`picspider retry` queues failed tasks again."""

from collections import Counter
from typing import Annotated

import typer

from picspider.broker.client import QueueClient
from picspider.broker.failures import FailureFilter, note_in_audit, retry_failures
from picspider.cli import options
from picspider.contract.outcomes import Reason


def retry(
    bucket: Annotated[str | None, typer.Option(help="Only this bucket.")] = None,
    reason: Annotated[
        Reason | None,
        typer.Option(metavar="REASON", help="Only this reason, as `status` shows it."),
    ] = None,
    host: Annotated[str | None, typer.Option(help="Only this host, as `status` shows it.")] = None,
    spider: Annotated[str | None, typer.Option(help="Only this spider.")] = None,
    team: Annotated[str | None, typer.Option(help="Only this team's.")] = None,
    setting: options.SettingOptions = None,
) -> None:
    """Queue failed tasks again, as new tasks with `retry_of`."""
    config = options.load_config(options.parse_overrides(setting))
    selection = FailureFilter(bucket=bucket, reason=reason, host=host, team=team)

    async def retry_all(client: QueueClient) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name in [options.known_spider(spider)] if spider else client.queues:
            counts += await retry_failures(client.queues[name], selection)
        await note_in_audit(client.redis, "retry", selection, counts["retried"])
        return counts

    counts = options.with_client(config, retry_all)
    typer.echo(f"Queued again: {counts['retried']:,}.")
    if counts["delivered"]:
        typer.echo(f"Left alone, as calls that may have been delivered: {counts['delivered']:,}.")
    if counts["invalid"]:
        typer.echo(f"Left alone, as messages that are not valid tasks: {counts['invalid']:,}.")
