"""`picspider team` adds, changes and removes the teams that share a service."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import typer

from picspider.broker.teams import StoredTeam, TeamStore
from picspider.cli import options
from picspider.config import ConfigError
from picspider.contract.records import encode
from picspider.contract.teams import Team

team = typer.Typer(
    help="Let teams share the service, each with its own token.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME")]
Buckets = Annotated[
    list[str] | None,
    typer.Option("--bucket", metavar="PATTERN", help="One of its buckets, or 'shop-*'. Repeat it."),
]
# Click gives an option one value, so the further patterns of `--bucket a b` come as arguments.
MoreBuckets = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")]
MaxPending = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Unfinished tasks at most. 0 is no limit.")
]
MaxPriority = Annotated[int | None, typer.Option(metavar="N", help="The highest of its batches.")]

T = TypeVar("T")


@team.command()
def add(
    name: Name,
    more: MoreBuckets = None,
    bucket: Buckets = None,
    max_pending: MaxPending = None,
    max_priority: MaxPriority = None,
    setting: options.SettingOptions = None,
) -> None:
    """Add a team, and print its token."""
    if not bucket:
        raise ConfigError("Give the team its buckets, with --bucket PATTERN.")
    new = options.validated(
        Team,
        name=name,
        buckets=[*bucket, *(more or ())],
        max_pending=max_pending or None,
        max_priority=max_priority,
    )
    _print_token(name, _with_teams(setting, lambda teams: teams.add(new), needs_token=True))


@team.command("list")
def list_teams(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    setting: options.SettingOptions = None,
) -> None:
    """Show each team's buckets, limits and pending tasks."""
    found = _with_teams(setting, TeamStore.described)
    text = "\n".join(map(_in_words, found)) or "There are no teams."
    typer.echo(encode({"teams": found}) if as_json else text)


@team.command("set")
def set_team(
    name: Name,
    more: MoreBuckets = None,
    bucket: Buckets = None,
    max_pending: MaxPending = None,
    max_priority: MaxPriority = None,
    setting: options.SettingOptions = None,
) -> None:
    """Change a team's limits, or replace its buckets. Tasks that it has sent keep the old ones."""
    buckets = bucket and [*bucket, *(more or ())]
    given = {"buckets": buckets, "max_pending": max_pending, "max_priority": max_priority}
    if not (changes := {field: value for field, value in given.items() if value is not None}):
        raise ConfigError("Give --bucket, --max-pending or --max-priority.")

    async def change(teams: TeamStore) -> StoredTeam:
        fields = (await teams.existing(name)).model_dump() | changes
        fields["max_pending"] = fields["max_pending"] or None
        await teams.change(changed := options.validated(StoredTeam, **fields))
        return changed

    typer.echo(_in_words(_with_teams(setting, change).model_dump()))


@team.command()
def rotate(name: Name, setting: options.SettingOptions = None) -> None:
    """Give a team a new token, and print it. The old one stops working at once."""
    _print_token(name, _with_teams(setting, lambda teams: teams.rotate(name)))


@team.command()
def remove(name: Name, setting: options.SettingOptions = None) -> None:
    """Remove a team. Its pending tasks still run, and its files stay."""
    _with_teams(setting, lambda teams: teams.remove(name))
    typer.echo(f"Removed the team {name}.")


def _with_teams(
    setting: list[str] | None,
    work: Callable[[TeamStore], Awaitable[T]],
    *,
    needs_token: bool = False,
) -> T:
    config = options.load_config(options.parse_overrides(setting))
    if needs_token and not config.token:
        raise ConfigError(
            "Teams need the service's PICSPIDER_TOKEN to be set, or anyone would be the operator."
        )
    return options.with_client(config, lambda client: work(TeamStore(client.redis)))


def _print_token(name: str, token: str) -> None:
    typer.echo(f"This is the token of {name}. It is shown only once.\n{token}")


def _in_words(fields: dict[str, Any]) -> str:
    words = {
        "max_pending": "at most {:,} pending",
        "max_priority": "a priority of at most {:,}",
        "pending": "{:,} pending now",
    }
    limits = [text.format(fields[n]) for n, text in words.items() if fields.get(n) is not None]
    return "; ".join([f"{fields['name']}: {', '.join(fields['buckets'])}", *limits])
