"""`picspider download` fetches a list's pictures, with no service."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import typer

from picspider.bulk.download_run import Interrupted, interruptible
from picspider.bulk.local_workers import LocalWorkers
from picspider.bulk.pages import PageReader
from picspider.bulk.report import RunReport
from picspider.bulk.sampling import SampleReport, draw
from picspider.bulk.session import DownloadSession
from picspider.bulk.workers import RunParts, Workers
from picspider.cli import dataset_options as shapes
from picspider.cli import list_options as lists
from picspider.cli import options
from picspider.cli.command_line import command_without_secrets
from picspider.cli.download_flags import DownloadFlags
from picspider.config import Config, ConfigError
from picspider.contract.records import encode
from picspider.contract.secrets import masked_text
from picspider.contract.summaries import DownloadSummary
from picspider.lists.source import ListSource
from picspider.storage.scratch import scratch_folder


def download(**given: Any) -> None:
    """Download a list of pictures, or the pictures of a list of pages.

    Run it again to go on where it stopped. Exits with 0 if all are stored, 1 if some failed, and 2
    if it could not run.
    """
    flags = DownloadFlags(**given)
    config = options.load_config(flags.overrides())
    try:
        with interruptible():
            result = run_download(flags, config, sys.argv[1:], typer.echo)
    except Interrupted as interruption:
        raise typer.Exit(128 + interruption.number) from None
    raise typer.Exit(1 if result.failed and not flags.sample else 0)


# Typer reads a command's flags from its signature.
download.__signature__ = inspect.signature(DownloadFlags)  # type: ignore[attr-defined]
download.__annotations__ = DownloadFlags.__annotations__


def parse_flags(arguments: Sequence[str]) -> DownloadFlags:
    """Return the flags in the words that follow `picspider download`. Raises ConfigError."""
    app = typer.Typer(add_completion=False)
    app.command()(DownloadFlags)
    try:
        flags: DownloadFlags = typer.main.get_command(app).main(arguments, standalone_mode=False)
    except Exception as error:  # Typer does not export the class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        raise ConfigError(error.format_message()) from None
    return flags


def run_download(
    flags: DownloadFlags,
    config: Config,
    arguments: Sequence[str],
    say: Callable[[str], None],
    pipe: int | None = None,
) -> DownloadSummary:
    """Run a download. `arguments` are those of its command, and `pipe` is what `-` reads."""
    place = flags.dataset or (flags.name and Path(config.output, "pictures"))
    location = shapes.location_of(place) if place else ""
    share = shapes.share_of(flags.part, flags.per_host)
    shaping = flags.shaping(makes_samples=bool(location))
    drops = shapes.drops_of(identical=flags.drop_identical, similar=flags.drop_similar)
    _check_flags(flags, config, location, drops)
    with ExitStack() as stack:
        turns = (
            stack.enter_context(scratch_folder()) if flags.pages and config.obey_robots else None
        )
        reading = flags.list_options(config, turns)
        if share.spread:
            reading.say(
                f"With --per-host {share.spread}, each host's rows go to only {share.spread} of "
                f"the {share.parts} parts. Give every part the same --per-host."
            )
        source = ListSource(flags.path, reading, pipe)
        maker = flags.entry_maker(config, reading, makes_samples=bool(location))
        stack.enter_context(lists.naming(source))
        drawn = draw(source, flags.sample) if flags.sample else None
        entries = lists.entries_of(source, maker, reading, drawn.rows if drawn else None)
        terms = shapes.terms_of(
            source,
            maker,
            share=share,
            is_sync=flags.sync,
            is_append=flags.append,
            is_confirmed=flags.yes,
            revalidates=flags.revalidate,
            retries_failed=flags.retry_failed,
            obeys_opt_outs=config.obey_noai,
            filters=config,
        )
        overrides = flags.overrides()
        report_of: Callable[..., RunReport] = partial(RunReport, manifest=flags.manifest)
        about: dict[str, Any] = {"source": source, "maker": maker, "share": share}
        about |= {"dataset": location, "summary": flags.summary}
        if drawn:
            scratch = stack.enter_context(scratch_folder())
            page = Path(config.output, "sample.html")
            report_of = partial(SampleReport, drawn, page, manifest=None)
            overrides = flags.overrides_in(scratch / "output")
            config = options.checked_config(overrides)
            location = location and str(scratch / "dataset")
        report = report_of(config=config, command=command_without_secrets(arguments), **about)
        spec = None
        if location:
            spec = shapes.spec_of(shaping, maker.columns, pipelines=config.pipelines, drops=drops)
        shapes.check_accept(flags.accept or (), spec)
        settings = flags.worker_settings(config, overrides, turns)
        pages = None
        if flags.pages:
            rows = flags.page_rows(config, reading, maker, makes_samples=bool(location))
            pages = PageReader(entries, rows, settings)
        session = DownloadSession(
            settings=settings,
            pages=pages,
            workers_for=stack.enter_context(_workers_on(flags.on)),
            source=source,
            maker=maker,
            entries=pages.entries() if pages else entries,
            terms=terms,
            report=report,
            say=lambda text: say(masked_text(text)),
        )
        result = session.to_dataset(location, spec) if spec else session.to_originals()
    if flags.summary:
        flags.summary.write_bytes(encode(result))
    return result


@contextmanager
def _workers_on(engine_name: str | None) -> Iterator[Callable[[RunParts], Workers]]:
    if not engine_name:
        yield LocalWorkers
        return
    # Imported here, since a run on one machine should not wait for their libraries.
    from picspider.cluster.engines import open_engine
    from picspider.cluster.workers import ClusterWorkers

    with open_engine(engine_name) as engine:
        yield partial(ClusterWorkers, engine)


def _check_flags(flags: DownloadFlags, config: Config, location: str, drops: str) -> None:
    shapes.check_modes(has_dataset=bool(location), sync=flags.sync, append=flags.append)
    if flags.sample and (flags.part or flags.on):
        raise ConfigError(
            "--sample estimates the whole list on this machine, so it takes no --part or --on."
        )
    if not location:
        if drops:
            raise ConfigError(
                f"--drop-{drops} needs --dataset or --name; `export` has it for originals."
            )
        return
    if flags.backup:
        raise ConfigError("--backup needs originals, which a dataset does not keep.")
    shapes.check_location(location, config)
    if Path(config.output).resolve().is_relative_to(Path(location).resolve()):
        raise ConfigError(
            f"The output, {config.output}, would be inside the dataset; name another --output."
        )
