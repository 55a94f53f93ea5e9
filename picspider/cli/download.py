"""`picspider download`."""

import os
import sqlite3
import time
import urllib.request
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
import uvloop

from picspider.bulk.feeder import RowCounts
from picspider.bulk.ledger import Ledger
from picspider.bulk.manifest import SUFFIXES, write_manifest
from picspider.bulk.session import STATE_FOLDER, DownloadSession, Interrupted
from picspider.bulk.summary import failure_lines
from picspider.cli import list_options as lists
from picspider.cli import options
from picspider.config import Config, ConfigError
from picspider.contract.tasks import DEFAULT_BUCKET, PictureTask
from picspider.lists.entries import EntryMaker
from picspider.lists.source import ListSource
from picspider.supervision.supervisor import core_count

# Where a run that ends differs from a service. The environment and `-s` win over these.
_DEFAULTS = {
    "PICSPIDER_OBEY_NOAI": "true",
    "PICSPIDER_HOST_PATIENCE_SECONDS": "120",
    "PICSPIDER_PROXY_WAIT_SECONDS": "60",
    "PICSPIDER_TASK_SECONDS": "0",
    "PICSPIDER_FAILURES_KEPT": "0",
    "LOG_LEVEL": "WARNING",
}


def _fetching(text: str, default: str | bool = False, **more: Any) -> Any:
    return typer.Option(help=text, show_default=default, rich_help_panel="Fetching", **more)


def download(
    path: lists.ListPath,
    bucket: lists.Bucket = DEFAULT_BUCKET,
    output: options.OutputFolder = None,
    backup: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep a second copy.")] = None,
    manifest: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv or .jsonl.", show_default="both, in the output"),
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask again for 404s and filtered pictures too.")
    ] = False,
    min_side: Annotated[int | None, typer.Option(min=0, help="Fail smaller pictures.")] = None,
    max_aspect_ratio: Annotated[
        float | None, typer.Option(min=1, help="Fail longer pictures: long side over short.")
    ] = None,
    ignore_noai: Annotated[
        bool, typer.Option("--ignore-noai", help="Keep pictures marked noai or noimageai.")
    ] = False,
    header: lists.HeaderLines = None,
    allow_network: options.AllowedNetworks = None,
    proxy: Annotated[list[str] | None, _fetching("A proxy, or @file.", metavar="URL")] = None,
    timeout: Annotated[float | None, _fetching("Seconds for each attempt.", "30", min=0.1)] = None,
    retries: Annotated[int | None, _fetching("Attempts after the first.", "2", min=0)] = None,
    workers: Annotated[int | None, _fetching("Worker processes.", "cores", min=1)] = None,
    concurrency: Annotated[int | None, _fetching("Downloads a worker.", "512", min=1)] = None,
    per_host: Annotated[int | None, _fetching("Of those, from one host.", "16", min=1)] = None,
    url_column: lists.UrlColumn = None,
    key_column: lists.KeyColumn = None,
    bucket_column: lists.BucketColumn = None,
    sha256_column: lists.HashColumn = None,
    columns: lists.Columns = None,
    encoding: lists.Encoding = "utf-8",
    sheet: lists.Sheet = None,
    format: lists.Format = None,
    setting: options.SettingOptions = None,
    patience: Annotated[
        float | None, _fetching("Seconds to wait for a host that stops answering.", "120", min=0)
    ] = None,
    revalidate: lists.Revalidate = False,
) -> None:
    """Download a list of pictures. Run it again to go on where it stopped.

    Exits with 0 if all are stored, 1 if some failed, and 2 if it could not run.
    """
    flags = {
        "PICSPIDER_MIN_SIDE": min_side,
        "PICSPIDER_MAX_ASPECT_RATIO": max_aspect_ratio,
        "PICSPIDER_OBEY_NOAI": False if ignore_noai else None,
        "PICSPIDER_PROXIES": ",".join(proxy) if proxy else None,
        "PICSPIDER_BACKUP": backup,
        "DOWNLOAD_TIMEOUT": timeout,
        "PICSPIDER_HOST_PATIENCE_SECONDS": patience,
        "RETRY_TIMES": retries,
        "CONCURRENT_REQUESTS": concurrency,
        "CONCURRENT_REQUESTS_PER_DOMAIN": per_host,
    }
    overrides = {name: value for name, value in _DEFAULTS.items() if name not in os.environ}
    overrides |= {"PICSPIDER_BACKUP": ""} | options.parse_overrides(setting, output)
    overrides |= {name: str(value) for name, value in flags.items() if value is not None}
    options.allow_networks(overrides, allow_network)
    config = options.load_config(overrides)
    manifests = _manifests(config, manifest, path)

    defaults = {"bucket": bucket, "header": lists.parse_headers(header), "proxy": _toggle(config)}
    if revalidate:
        defaults["revalidate"] = True
    roles = (url_column, key_column, bucket_column, sha256_column)
    reading = lists.list_options(roles, columns, encoding, sheet, format)
    source, started = ListSource(path, reading), time.monotonic()
    with lists.naming(source):
        entries = EntryMaker(PictureTask, defaults, reading).entries(source)
    with closing(Ledger(Path(config.output, STATE_FOLDER))) as ledger:
        session = DownloadSession(config, overrides, ledger)
        work = session.download(
            source, entries, workers=workers or core_count(), retry_failed=retry_failed
        )
        try:
            with lists.naming(source):
                uvloop.run(work)
        except Interrupted as interruption:
            raise typer.Exit(128 + interruption.number) from None
        except sqlite3.Error as error:
            raise ConfigError(f"{config.output} can't be written ({error}).") from None
        finally:
            if session.tally.rows:
                _account(session.tally, ledger, config, manifests, time.monotonic() - started)
            if session.tally.rows and not (source.is_read and session.tally.is_complete):
                typer.echo(
                    "It stopped before the end of the list. The next run goes on from there."
                )
    raise typer.Exit(1 if session.tally.failed else 0)


def _toggle(config: Config) -> int:
    """With no proxy anywhere, `proxy: 1` would only earn a warning."""
    has_one = config.proxies or urllib.request.getproxies_environment().keys() - {"no"}
    return int(bool(has_one or config.proxy_required))


def _manifests(config: Config, chosen: Path | None, list_path: str) -> list[Path]:
    paths = [chosen] if chosen else [Path(config.output, f"manifest{end}") for end in SUFFIXES]
    if chosen and not (chosen.suffix in SUFFIXES and chosen.parent.is_dir()):
        raise ConfigError("--manifest must end in .csv or .jsonl, in a folder that exists.")
    if Path(list_path).resolve() in [path.resolve() for path in paths]:
        raise ConfigError(f"The manifest would overwrite {list_path}; name another --manifest.")
    return paths


def _account(
    tally: RowCounts, ledger: Ledger, config: Config, manifests: list[Path], seconds: float
) -> None:
    earlier = f" An earlier run had settled {tally.earlier:,}." if tally.earlier else ""
    unchanged = f" Of the stored, {tally.unchanged:,} had not changed." if tally.unchanged else ""
    typer.echo(
        f"{tally.stored:,} stored and {tally.failed:,} failed, of {tally.rows:,} rows, "
        f"in {seconds:,.1f} s.{earlier}{unchanged}"
    )
    for line in failure_lines(ledger.rows()) if tally.failed else ():
        typer.echo(line)
    for path in manifests:
        write_manifest(path, ledger.rows(), ledger.column_names, config)
    places = {"pictures": config.store, "backup": config.backup, "records": config.results}
    for name, place in (places | {"manifest": " and ".join(map(str, manifests))}).items():
        if place:
            typer.echo(f"{name:<10}{place}")
