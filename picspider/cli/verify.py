"""`picspider verify`."""

from typing import Annotated

import typer
import uvloop
from redis.exceptions import RedisError

from picspider.archive.verification import Verifier
from picspider.broker import connection
from picspider.broker.bloom import SharedBloom
from picspider.cli import options
from picspider.config import Config
from picspider.storage.layout import escape
from picspider.storage.store import Store


def verify(
    repair: Annotated[
        bool,
        typer.Option("--repair", help="Restore from the other copy; rebuild the Bloom filter."),
    ] = False,
    bucket: Annotated[str | None, typer.Option(help="Check this bucket only.")] = None,
    output: options.OutputFolder = None,
    setting: options.SettingOptions = None,
) -> None:
    """Check stored pictures against their records' hashes. Exits with 1 if a fault remains."""
    config = options.load_config(options.parse_overrides(setting, output))
    raise typer.Exit(uvloop.run(_verify(config, escape(bucket) if bucket else "", repair=repair)))


async def _verify(config: Config, folder: str, *, repair: bool) -> int:
    verifier = Verifier(config, repair=repair, report=typer.echo)
    counts = await verifier.run(folder)
    summary = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(counts.items()))
    typer.echo(
        f"Pictures: {summary}." if counts else f"No record in {config.results} has a picture."
    )
    if counts["repairable"]:
        typer.echo("`picspider verify --repair` restores them from their other copy.")
    if repair:
        await _rebuild_filter(config, verifier.store)
    return int(any(counts[fault] for fault in ("repairable", "lost", "unreadable records")))


async def _rebuild_filter(config: Config, store: Store) -> None:
    async with connection.connect(config) as redis:
        bloom = SharedBloom(redis, config.store, config.bloom_capacity)
        try:
            await bloom.clear()
            await bloom.fill(store.stems())
        except RedisError:
            # The output of `picspider download` has no Redis, and needs none.
            typer.echo(f"No Bloom filter rebuilt: no Redis at {connection.describe(config)}.")
        else:
            typer.echo("The Bloom filter is rebuilt.")
