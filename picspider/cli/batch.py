"""`picspider batch`."""

import math
import sys
import tempfile
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

import typer

from picspider.archive.catalog import RecordCatalog
from picspider.broker.batches import Batches
from picspider.broker.client import QueueClient
from picspider.cli import options
from picspider.config import ConfigError
from picspider.contract.batches import Batch, BatchAction, BatchChanges
from picspider.contract.records import encode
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
def list_batches(as_json: AsJson = False, setting: options.SettingOptions = None) -> None:
    """Show every batch, newest first."""

    async def read_all(batches: Batches) -> list[Batch]:
        found, following = await batches.page(limit=500)
        while following:
            more, following = await batches.page(after=following, limit=500)
            found += more
        return found

    found = _with_batches(setting, read_all)
    typer.echo(encode({"batches": found}) if as_json else _table(found))


@batch.command()
def show(name: Name, as_json: AsJson = False, setting: options.SettingOptions = None) -> None:
    """Show a batch's state and counts."""
    _print(name, _with_batches(setting, lambda batches: batches.get(name)), as_json=as_json)


@batch.command("set")
def set_batch(
    name: Name,
    priority: options.Priority = None,
    callback: options.BatchCallback = None,
    as_json: AsJson = False,
    setting: options.SettingOptions = None,
) -> None:
    """Make a batch, or change its priority or callback."""
    changes = options.validated(BatchChanges, priority=priority, callback=callback)
    changed = _with_batches(setting, lambda batches: batches.change(name, changes))
    _print(name, changed, as_json=as_json)


def _add_action(action: BatchAction) -> None:
    @batch.command(action, help=_ACTIONS[action])
    def act(name: Name, as_json: AsJson = False, setting: options.SettingOptions = None) -> None:
        found = _with_batches(setting, lambda batches: batches.act(name, action, seconds=math.inf))
        _print(name, found, as_json=as_json)


for _action in _ACTIONS:
    _add_action(_action)


@batch.command()
def records(
    name: Name,
    failed: Annotated[bool, typer.Option("--failed", help="Failures only.")] = False,
    setting: options.SettingOptions = None,
) -> None:
    """Print each finished task's latest record, as JSON Lines."""
    config = options.load_config(options.parse_overrides(setting))
    results = open_results(config.results)

    async def print_all(client: QueueClient) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            catalog = RecordCatalog(config.index or scratch, results, client.redis)
            try:
                await catalog.catch_up_alone()
                if not (await catalog.has_batch(name) or await Batches(client, results).get(name)):
                    raise _unknown(name)
                async for lines in catalog.lines_of_batch(name, failed=failed):
                    sys.stdout.buffer.write(lines)
            finally:
                await catalog.close()

    options.with_client(config, print_all)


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
            one.name if one.name.isprintable() else repr(one.name),
        )
        for one in batches
    ]
    return "\n".join([_ROW.format("state", *_COUNTS, "name"), *rows])
