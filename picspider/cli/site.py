"""`picspider site` sets how the fleet treats some hosts."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import typer

from picspider.broker.sites import SiteRuleStore
from picspider.cli import list_options, options
from picspider.config import ConfigError
from picspider.contract.records import encode
from picspider.contract.sites import SiteRule, site_pattern

site = typer.Typer(
    help="Set how the whole fleet treats a site, while it runs.", no_args_is_help=True
)

Pattern = Annotated[
    str, typer.Argument(metavar="PATTERN", help="A host, or a pattern such as '*.example.org'.")
]

T = TypeVar("T")


@site.command("list")
def list_sites(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    setting: options.SettingOptions = None,
) -> None:
    """Show every rule, without its headers' values."""
    rules = _with_rules(setting, SiteRuleStore.all)
    shown = [rule.shown(pattern) for pattern, rule in rules.items()]
    text = "\n".join(map(_in_words, shown)) or "There are no site rules."
    typer.echo(encode({"sites": shown}) if as_json else text)


@site.command("set")
def set_site(
    pattern: Pattern,
    rate: Annotated[float | None, typer.Option(help="Requests a second.")] = None,
    concurrency: Annotated[int | None, typer.Option(help="Requests at once.")] = None,
    header: list_options.HeaderLines = None,
    proxy: Annotated[
        int | None, typer.Option(metavar="0|1", help="Go direct, or use the proxy pool.")
    ] = None,
    paused: Annotated[
        bool | None, typer.Option("--paused/--no-paused", help="Hold its tasks, or release them.")
    ] = None,
    team: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A team that gets its secret headers.")
    ] = None,
    setting: options.SettingOptions = None,
) -> None:
    """Set some of a rule's fields, and keep the others."""
    headers = list_options.parse_headers(header) or None
    changes = options.validated(
        SiteRule,
        rate=rate,
        concurrency=concurrency,
        header=headers,
        proxy=proxy,
        paused=paused,
        teams=team,
    )
    if not changes.model_fields_set:
        raise ConfigError("Give --rate, --concurrency, --header, --proxy, --team or --paused.")

    async def merge(rules: SiteRuleStore) -> dict[str, Any]:
        return (await rules.merge(name := site_pattern(pattern), changes)).shown(name)

    typer.echo(_in_words(_with_rules(setting, merge)))


@site.command()
def unset(pattern: Pattern, setting: options.SettingOptions = None) -> None:
    """Remove a rule."""
    if not _with_rules(setting, lambda rules: rules.remove(site_pattern(pattern))):
        raise ConfigError(f"No rule has the pattern {pattern!r}; `picspider site list` shows them.")
    typer.echo(f"Removed the rule for {pattern}.")


def _with_rules(setting: list[str] | None, work: Callable[[SiteRuleStore], Awaitable[T]]) -> T:
    config = options.load_config(options.parse_overrides(setting))
    try:
        return options.with_client(config, lambda client: work(SiteRuleStore(client.redis)))
    except ValueError as error:
        raise ConfigError(f"{error}.") from None


def _in_words(rule: dict[str, Any]) -> str:
    words: dict[str, Callable[[Any], str]] = {
        "rate": lambda rate: f"{rate:g} a second",
        "concurrency": lambda slots: f"{slots} at once",
        "header": lambda headers: f"headers {' and '.join(headers)}",
        "proxy": lambda toggle: "through proxies" if toggle else "direct",
        "teams": lambda teams: f"for the teams {' and '.join(teams)}",
        "paused": lambda paused: "paused" if paused else "not paused",
    }
    return f"{rule['pattern']}: " + ", ".join(
        say(rule[name]) for name, say in words.items() if name in rule
    )
