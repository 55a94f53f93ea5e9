"""Puts the commands together, and turns their errors into messages and exit codes."""

import importlib
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from picspider.config import ConfigError
from picspider.contract.secrets import mask_logs, masked_text
from picspider.version import __version__

COULD_NOT_RUN = 2
# Each is the function or the group of that name, in the module of that name.
COMMANDS = (
    "download",
    "dataset",
    "export",
    "serve",
    "crawl",
    "push",
    "batch",
    "site",
    "team",
    "status",
    "audit",
    "retry",
    "verify",
    "delete",
    "ship",
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"picspider {__version__}")
        raise typer.Exit


def _picspider(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Download pictures, pages and API replies by the million, with one JSON record for each."""


def _build_app(commands: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_picspider,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in commands:
        command = getattr(importlib.import_module(f"picspider.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command()(command)
    return app


def run_command() -> None:
    """Run the command that the process's arguments name, and exit."""
    mask_logs()
    # Scrapy and FastAPI take a second each to import, so only the command asked for is loaded.
    asked = [name for name in sys.argv[1:2] if name in COMMANDS]
    try:
        _build_app(asked or COMMANDS)(prog_name="picspider")
    except (ConfigError, OSError) as error:
        typer.echo(masked_text(f"picspider: {error}"), err=True)
        sys.exit(COULD_NOT_RUN)
    except Exception:
        # Python's own status for this is 1, which here means that the work was done.
        typer.echo(masked_text(traceback.format_exc()), err=True, nl=False)
        sys.exit(COULD_NOT_RUN)
