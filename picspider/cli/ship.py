"""`picspider ship` sends records to Elasticsearch or OpenSearch."""

import asyncio
import hashlib
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from picspider.broker import connection
from picspider.broker.finished import FinishedTasks
from picspider.cli import options
from picspider.concurrency.cancelling import cancel_all
from picspider.config import Config, ConfigError
from picspider.shipping.cluster import SearchCluster
from picspider.shipping.indices import DailyIndices
from picspider.shipping.shipper import Shipper
from picspider.storage.results import open_results
from picspider.supervision.supervisor import on_stop_signals


def ship(
    url: Annotated[str, typer.Argument(metavar="URL", help="Elasticsearch or OpenSearch.")],
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on with new records, until stopped.")
    ] = False,
    index: Annotated[
        str, typer.Option(metavar="PREFIX", help="Indices are named PREFIX-YYYY-MM-DD.")
    ] = "picspider",
    since: options.Since = None,
    login: Annotated[
        str | None, typer.Option(metavar="NAME:PASSWORD", envvar="PICSPIDER_SHIP_LOGIN")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="PICSPIDER_SHIP_API_KEY")
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="PEM", help="The certificate of a private CA.")
    ] = None,
    patience: Annotated[
        float, typer.Option(min=0, help="Seconds to wait out an outage, without --follow.")
    ] = 60,
    output: options.OutputFolder = None,
    setting: options.SettingOptions = None,
) -> None:
    """Index the records that are not indexed yet. Exits with 1 if some were rejected."""
    config = options.load_config(options.parse_overrides(setting, output))
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,199}", index):
        raise ConfigError("--index takes lower-case letters, digits, '.', '_' and '-'.")
    patience = math.inf if follow else patience
    cluster = SearchCluster(url, login=login, api_key=api_key, ca_file=ca_file, patience=patience)
    indices = DailyIndices(cluster, index)
    first_day = options.first_day(since)
    shipper = Shipper(open_results(config.results), indices, since=first_day)

    async def work() -> None:
        async with cluster:
            await indices.keep_template()
            if follow:
                await _follow(shipper, config, f"{cluster.url} {index} {first_day}")
            else:
                await shipper.catch_up()

    async def work_until_stopped() -> None:
        working, stopped = asyncio.create_task(work()), asyncio.Event()
        if follow:
            on_stop_signals(lambda _: stopped.set())
        working.add_done_callback(lambda _: stopped.set())
        await stopped.wait()
        await cancel_all([working])
        with suppress(asyncio.CancelledError):
            working.result()

    uvloop.run(work_until_stopped())
    counts = indices.counts
    failed = counts["rejected"] + shipper.reader.unreadable + shipper.reader.missing
    typer.echo(
        f"Indexed {counts['indexed']:,} records of {config.results}; "
        f"{counts['present']:,} were there already."
        + (f" Rejected or unreadable: {failed:,}." if failed else "")
    )
    raise typer.Exit(1 if failed and not follow else 0)


async def _follow(shipper: Shipper, config: Config, destination: str) -> None:
    bookmark = hashlib.sha256(f"{config.results} {destination}".encode()).hexdigest()[:16]
    async with connection.connect(config) as redis:
        await shipper.follow(FinishedTasks(redis, bookmark))
