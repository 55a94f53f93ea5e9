"""`picspider delete` removes a bucket's or a key's pictures and records."""

import asyncio
import math
import time
from contextlib import aclosing, closing
from typing import Annotated, Any

import typer
import uvloop
from redis.asyncio import Redis
from redis.exceptions import RedisError

from picspider.archive.deletion import Deletion, DeletionCounts
from picspider.archive.finder import IndexThread
from picspider.archive.index import RecordIndex
from picspider.archive.sample_deletion import SampleDeletion
from picspider.broker import audit, connection, diagnosis
from picspider.broker.finished import announce_deleted
from picspider.cli import options
from picspider.config import Config, ConfigError


def delete(
    bucket: Annotated[str, typer.Option(metavar="NAME", help="The bucket to delete from.")],
    key: Annotated[str | None, typer.Option(help="Only this key.")] = None,
    older_than: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Only what is this old.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")] = False,
    output: options.OutputFolder = None,
    setting: options.SettingOptions = None,
) -> None:
    """Remove pictures, their backups, their records and their samples in the service's datasets.

    If interrupted, run it again. Exits with 1 if nothing has the --key.
    """
    config = options.load_config(options.parse_overrides(setting, output))
    # An unset shell variable must not widen what is meant.
    if "" in (bucket, key) or math.isnan(older_than or 0):
        raise ConfigError("--bucket, --key and --older-than must not be empty.")
    before = None if older_than is None else time.time() - older_than * 86_400
    with (
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        closing(Deletion(config, bucket, key, before)) as deletion,
    ):
        in_datasets = SampleDeletion(config.datasets, bucket, key, before)
        counts, samples = runner.run(deletion.plan()), in_datasets.plan()
        if not (samples or any(counts)):
            typer.echo(f"Nothing in {config.store}, {config.results} or {config.datasets} matches.")
            raise typer.Exit(0 if key is None else 1)
        typer.echo(f"This {'would' if dry_run else 'will'} remove:\n{_in_words(counts, config)}")
        if samples:
            typer.echo(f"{samples:>11,} samples in {config.datasets}")
        if not dry_run:
            if not (yes or options.is_confirmed("Remove them for good?")):
                typer.echo("Nothing was removed. To go ahead without being asked, add --yes.")
                raise typer.Exit(1)
            in_datasets.carry_out()
            chosen = {"key": key, "older_than_days": older_than} | counts._asdict()
            runner.run(_carry_out(deletion, config, f"bucket {bucket}", chosen))
            typer.echo("Removed.")


class _Indexes:
    """This machine's index, and through Redis those of other gateways."""

    def __init__(self, config: Config, redis: Redis) -> None:
        path = RecordIndex.path_for(config.index, config.results)
        self._own = IndexThread(path) if config.index and path.exists() else None
        self._redis = redis
        self.has_redis = True

    async def remove(self, names: list[str]) -> None:
        if self._own:
            await self._own(lambda index: index.remove(names))
        try:
            if self.has_redis:
                await announce_deleted(self._redis, names)
        except RedisError:
            self.has_redis = False

    async def aclose(self) -> None:
        if self._own:
            await self._own.close()


async def _carry_out(
    deletion: Deletion, config: Config, subject: str, chosen: dict[str, Any]
) -> None:
    async with connection.connect(config) as redis, aclosing(_Indexes(config, redis)) as indexes:
        await deletion.carry_out(indexes.remove)
        if indexes.has_redis:
            await audit.note(redis, "delete", subject, chosen)
    if not indexes.has_redis:
        typer.echo(
            f"No Redis at {diagnosis.describe(config)}, so a gateway on another machine will drop "
            "these from its index at its next scan."
        )


def _in_words(counts: DeletionCounts, config: Config) -> str:
    places = (config.store, config.backup, config.results)
    return "\n".join(
        f"{count:>11,} {kind} in {place}"
        for kind, count, place in zip(counts._fields, counts, places, strict=True)
        if place
    )
