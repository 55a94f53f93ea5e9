"""The entry point."""

import sys
import traceback
from typing import Annotated

import typer

from picspider import __version__
from picspider.cli import crawl, download, export, push, retry, serve, status, verify
from picspider.config import ConfigError

COULD_NOT_RUN = 2

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(download.download, export.export, serve.serve, crawl.crawl, push.push),
    *(status.status, retry.retry, verify.verify),
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"picspider {__version__}")
        raise typer.Exit


@app.callback()
def _picspider(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Download pictures, pages and API replies by the million, with one JSON record for each."""


def main() -> None:
    try:
        app(prog_name="picspider")
    except (ConfigError, OSError) as error:
        typer.echo(f"picspider: {error}", err=True)
        sys.exit(COULD_NOT_RUN)
    except Exception:
        # Python's own status for this is 1, which here means that the work was done.
        traceback.print_exc()
        sys.exit(COULD_NOT_RUN)
