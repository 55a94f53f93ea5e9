"""`picspider batch` shows and steers batches, and gives their records and pictures."""

import asyncio
import math
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from picspider.archive.batch_archive import DEFAULT_NAME, write_archive
from picspider.archive.batch_records import opened_finder
from picspider.broker.batches import Batches
from picspider.broker.client import QueueClient
from picspider.cli import options
from picspider.config import Config, ConfigError
from picspider.contract.batches import Batch, BatchAction, BatchChanges
from picspider.contract.records import encode
from picspider.contract.teams import scoped
from picspider.storage.layout import escape
from picspider.storage.results import open_results

batch = typer.Typer(help="Watch and steer batches, and read their records.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", callback=options.batch_name)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the gateway does.")]

_ACTIONS: dict[BatchAction, str] = {
    "close": "Say that no more tasks are coming.",
    "pause": "Start no more of its tasks.",
    "resume": "Go on with a paused batch.",
    "cancel": "Close it, and end the tasks that have not begun.",
    "retry": "Make its failures pending again.",
}
_COUNTS = ("priority", "total", "pending", "succeeded", "failed", "cancelled")
_ROW = "{:<8}" + "{:>11}" * len(_COUNTS) + "  {}"

T = TypeVar("T")


@batch.command("list")
def list_batches(
    as_json: AsJson = False, team: options.Team = None, setting: options.SettingOptions = None
) -> None:
    """Show every batch, newest first."""

    async def read_all(batches: Batches) -> list[Batch]:
        found, following = await batches.page(limit=500, team=team)
        while following:
            more, following = await batches.page(after=following, limit=500, team=team)
            found += more
        return found

    found = _with_batches(setting, read_all)
    typer.echo(encode({"batches": found}) if as_json else _table(found))


@batch.command()
def show(
    name: Name,
    team: options.Team = None,
    as_json: AsJson = False,
    setting: options.SettingOptions = None,
) -> None:
    """Show a batch's state and counts."""
    _print(
        name,
        _with_batches(setting, lambda batches: batches.get(scoped(team, name))),
        as_json=as_json,
    )


@batch.command("set")
def set_batch(
    name: Name,
    team: options.Team = None,
    priority: options.Priority = None,
    callback: options.BatchCallback = None,
    as_json: AsJson = False,
    setting: options.SettingOptions = None,
) -> None:
    """Make a batch, or change its priority or callback."""
    changes = options.validated(BatchChanges, priority=priority, callback=callback)
    changed = _with_batches(setting, lambda batches: batches.change(scoped(team, name), changes))
    _print(name, changed, as_json=as_json)


def _add_action(action: BatchAction) -> None:
    @batch.command(action, help=_ACTIONS[action])
    def act(
        name: Name,
        team: options.Team = None,
        as_json: AsJson = False,
        setting: options.SettingOptions = None,
    ) -> None:
        found = _with_batches(
            setting, lambda batches: batches.act(scoped(team, name), action, seconds=math.inf)
        )
        _print(name, found, as_json=as_json)


for _action in _ACTIONS:
    _add_action(_action)


@batch.command()
def records(
    name: Name,
    team: options.Team = None,
    failed: Annotated[bool, typer.Option("--failed", help="Failures only.")] = False,
    setting: options.SettingOptions = None,
) -> None:
    """Print each finished task's latest record, as JSON Lines."""
    config = options.load_config(options.parse_overrides(setting))

    async def print_all(config: Config) -> None:
        async with opened_finder(config) as finder:
            async for lines in finder.lines_of_batch(scoped(team, name), failed=failed):
                sys.stdout.buffer.write(lines)

    with _indexed(config, name, team) as indexed:
        asyncio.run(print_all(indexed))


@batch.command()
def download(
    batch_name: Name,
    team: options.Team = None,
    name: Annotated[str, typer.Option(metavar="TEMPLATE", help="Of each file.")] = DEFAULT_NAME,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", show_default="NAME.zip")
    ] = None,
    setting: options.SettingOptions = None,
) -> None:
    """Write the pictures that it has stored so far to a zip file, with `manifest.csv`."""
    config = options.load_config(options.parse_overrides(setting))
    target = output or Path(f"{escape(batch_name)[:200]}.zip")
    unfinished = target.with_name(f".{target.name}.part")
    try:
        with _indexed(config, batch_name, team) as indexed, unfinished.open("wb") as file:
            write_archive(file, config=indexed, batch=scoped(team, batch_name), template=name)
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
    typer.echo(f"Wrote {target}.")


@contextmanager
def _indexed(config: Config, name: str, team: str | None) -> Iterator[Config]:
    """Yield settings whose index has all the records of a batch, which must exist."""

    async def catch_up(client: QueueClient) -> None:
        async with opened_finder(config) as finder:
            await finder.catch_up_alone()
            batches, kept_name = Batches(client, open_results(config.results)), scoped(team, name)
            if not (await finder.has_batch(kept_name) or await batches.get(kept_name)):
                raise _unknown(name)

    with tempfile.TemporaryDirectory() as scratch:
        config = config.model_copy(update={"index": config.index or scratch})
        options.with_client(config, catch_up)
        yield config


def _with_batches(setting: list[str] | None, work: Callable[[Batches], Awaitable[T]]) -> T:
    config = options.load_config(options.parse_overrides(setting))
    results = open_results(config.results)
    return options.with_client(config, lambda client: work(Batches(client, results)))


def _print(name: str, found: Batch | None, *, as_json: bool) -> None:
    if not found:
        raise _unknown(name)
    typer.echo(encode(found) if as_json else _table([found]))


def _unknown(name: str) -> ConfigError:
    return ConfigError(f"There is no batch {name!r}; `picspider batch list` shows them.")


def _table(batches: list[Batch]) -> str:
    rows = [
        _ROW.format(
            one.state,
            *(f"{getattr(one, count):,}" for count in _COUNTS),
            (one.name if one.name.isprintable() else repr(one.name))
            + (f" (--team {one.team})" if one.team else ""),
        )
        for one in batches
    ]
    return "\n".join([_ROW.format("state", *_COUNTS, "name"), *rows])
