"""`picspider verify` checks stored pictures against their records, and repairs them."""

from typing import Annotated

import typer
import uvloop
from redis.exceptions import RedisError, ResponseError

from picspider.archive.verification import Verifier
from picspider.broker import connection, diagnosis
from picspider.broker.bloom import SharedBloom
from picspider.cli import options
from picspider.config import Config, ConfigError
from picspider.storage.layout import escape
from picspider.storage.store import Store


def verify(
    repair: Annotated[
        bool,
        typer.Option("--repair", help="Restore from the other copy; rebuild the Bloom filter."),
    ] = False,
    bucket: Annotated[str | None, typer.Option(help="Check this bucket only.")] = None,
    since: options.Since = None,
    output: options.OutputFolder = None,
    setting: options.SettingOptions = None,
) -> None:
    """Check stored pictures against their records' hashes. Exits with 1 if a fault remains."""
    config = options.load_config(options.parse_overrides(setting, output))
    folder = escape(bucket) if bucket else ""
    raise typer.Exit(uvloop.run(_verify(config, folder, options.first_day(since), repair=repair)))


async def _verify(config: Config, folder: str, since: str, *, repair: bool) -> int:
    verifier = Verifier(config, repair=repair, report=typer.echo)
    counts = await verifier.run(folder, since)
    summary = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(counts.items()))
    typer.echo(
        f"Pictures: {summary}." if counts else f"No record in {config.results} has a picture."
    )
    if counts["repairable"]:
        typer.echo("`picspider verify --repair` restores them from their other copy.")
    # The filter can only be rebuilt from the whole store, which `--since` is there to spare.
    if repair and not since:
        await _rebuild_filter(config, verifier.store)
    return int(any(counts[fault] for fault in ("repairable", "lost", "unreadable records")))


async def _rebuild_filter(config: Config, store: Store) -> None:
    async with connection.connect(config) as redis:
        bloom = SharedBloom(redis, config.store, config.bloom_capacity)
        try:
            await bloom.clear()
            await bloom.fill(store.stems())
        except ResponseError as error:
            raise ConfigError(
                f"Redis refused the Bloom filter ({error}); until it is rebuilt, every picture "
                "costs a look-up."
            ) from None
        except RedisError:
            # The output of `picspider download` has no Redis, and needs none.
            typer.echo(f"No Bloom filter rebuilt: no Redis at {diagnosis.describe(config)}.")
        else:
            typer.echo("The Bloom filter is rebuilt.")
