"""`picspider dataset` shows a dataset, checks it, and removes samples from it."""

import json
import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from picspider.cli import dataset_options as shapes
from picspider.cli import list_options as lists
from picspider.cli.options import is_confirmed
from picspider.config import ConfigError
from picspider.contract.secrets import masked_text
from picspider.datasets import inspection, takedowns
from picspider.datasets.leases import Lease
from picspider.datasets.opening import reading, writing
from picspider.datasets.upkeep import keeping_up
from picspider.lists.rows import ListError, ListOptions, is_url
from picspider.lists.takedown_lists import named_in
from picspider.reports.dataset_report import write_dataset_report

dataset = typer.Typer(no_args_is_help=True)

Location = Annotated[
    str, typer.Argument(metavar="DATASET", help="Its folder, or s3://bucket/prefix.")
]
Keys = Annotated[list[str] | None, typer.Option("--key", metavar="KEY", help="A key's pictures.")]
Urls = Annotated[
    list[str] | None, typer.Option("--url", metavar="URL", help="Whatever its signature.")
]
Hashes = Annotated[
    list[str] | None, typer.Option("--sha256", metavar="HASH", help="A picture, at any URL.")
]
FromLists = Annotated[
    list[str] | None, typer.Option("--from", metavar="LIST", help="A list of URLs, hashes or keys.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")]


@dataset.callback()
def _dataset() -> None:
    """Look at a dataset, check it, or take samples out of it."""
    logging.basicConfig(format="%(message)s")


@dataset.command()
def show(
    location: Location,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what a dataset holds, and which of its runs are unfinished."""
    opened = reading(shapes.location_of(location))
    facts = inspection.describe(opened)
    if as_json:
        return typer.echo(json.dumps(facts, indent=2, ensure_ascii=False))
    lines = {
        "samples": f"{facts['samples']:,}",
        "shards": f"{facts['shards']:,}, as {facts['format']}" if facts["shards"] else "",
        "bytes": f"{facts['bytes']:,}",
        "flags": " ".join(facts["flags"]) or "none",
        "lists": ", ".join(one["name"] or "a pipe" for one in facts["lists"]),
        "running": ", ".join(one["name"] or "a pipe" for one in facts["lists"] if one["running"]),
        "blocks": f"{facts['blocks']:,}" if facts["blocks"] else "",
        "damaged": ", ".join(facts["damaged"]),
    }
    _say(*(f"{name:<10}{text}" for name, text in lines.items() if text))
    return _say(
        *inspection.unfinished_runs(opened.catalog), *["It is complete."] * facts["complete"]
    )


@dataset.command()
def report(
    location: Location,
    to: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("report.html"),
) -> None:
    """Write a page that shows what a dataset holds, and how its lists' latest runs ended."""
    if to.is_dir() or not to.parent.is_dir():
        raise ConfigError("--to must name a file, in a folder that exists.")
    write_dataset_report(to, reading(shapes.location_of(location)))
    _say(str(to.absolute()))


@dataset.command()
def check(location: Location) -> None:
    """Read every shard against its index. Exits with 1 if the dataset is not whole."""
    with keeping_up(shapes.location_of(location)) as upkeep:
        faults = 0
        for fault in inspection.check(upkeep):
            _say(fault)
            faults += 1
        if faults:
            _say("Run its lists again, and what is lost is fetched.")
            raise typer.Exit(1)
        _say(f"All {upkeep.dataset.catalog.samples:,} samples are whole.")


@dataset.command()
def remove(
    location: Location,
    keys: Keys = None,
    urls: Urls = None,
    hashes: Hashes = None,
    paths: FromLists = None,
    encoding: lists.Encoding = "utf-8",
    yes: Yes = False,
) -> None:
    """Remove samples, and keep later runs from bringing them back. Exits with 1 if none matched."""
    selection = _selection(keys=keys, urls=urls, hashes=hashes, paths=paths, encoding=encoding)
    with keeping_up(shapes.location_of(location)) as upkeep:
        count, blocks = takedowns.find(upkeep, selection)
        _say(f"Samples that match: {count:,}." if count else f"Nothing in {location} matches.")
        if not (yes or (count and is_confirmed("Remove them for good?"))):
            purpose = "To go ahead without being asked" if count else "To block it all the same"
            _say(f"Nothing was removed or blocked. {purpose}, add --yes.")
            raise typer.Exit(1)
        takedowns.remove(upkeep, blocks)
        _say(
            f"Removed. The dataset has {upkeep.dataset.catalog.samples:,} samples."
            if count
            else "It is blocked all the same."
        )
    raise typer.Exit(0 if count else 1)


@dataset.command()
def allow(
    location: Location,
    keys: Keys = None,
    urls: Urls = None,
    hashes: Hashes = None,
    paths: FromLists = None,
    encoding: lists.Encoding = "utf-8",
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
) -> None:
    """Lift blocks that `remove` set, named as they were then. Exits with 1 if there were none."""
    selection = _selection(keys=keys, urls=urls, hashes=hashes, paths=paths, encoding=encoding)
    with writing(shapes.location_of(location), Lease()) as opened:
        count = takedowns.allow(opened, selection)
    if not count:
        _say(f"{location} has no such block. Name it as it was named to `remove`.")
        raise typer.Exit(1)
    _say(f"Blocks lifted: {count:,}. The next run of their list fetches those rows.")


def _selection(
    keys: list[str] | None,
    urls: list[str] | None,
    hashes: list[str] | None,
    paths: list[str] | None,
    encoding: str,
) -> takedowns.Selection:
    named = defaultdict(list, key=keys or [], url=urls or [], sha256=hashes or [])
    if not (paths or any(named.values())):
        raise ConfigError("Name the samples with --key, --url, --sha256 or --from.")
    # An unset shell variable must not pass for a choice.
    if "" in named["key"] or not all(map(is_url, named["url"])):
        raise ConfigError("--key must not be empty, and --url takes a whole URL.")
    if not all(re.fullmatch(r"[0-9a-fA-F]{64}", one) for one in named["sha256"]):
        raise ConfigError("--sha256 takes 64 hexadecimal digits.")
    try:
        options = ListOptions(encoding=lists.known_encoding(encoding))
        for kind, value in named_in(paths, options) if paths else ():
            named[kind].append(value)
    except ListError as error:
        raise ConfigError(f"--from: {error}") from None
    return takedowns.Selection(named["key"], named["url"], named["sha256"])


def _say(*lines: str) -> None:
    for line in lines:
        typer.echo(masked_text(line))
