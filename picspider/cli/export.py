"""`picspider export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
import uvloop

from picspider.archive.datasets import open_dataset
from picspider.archive.exporting import export_bucket
from picspider.cli import options
from picspider.config import Config, ConfigError
from picspider.imaging.conversion import Conversion, ResizeMode, Target


def export(
    destination: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    bucket: Annotated[
        str | None, typer.Option(metavar="NAME", show_default="the only one there is")
    ] = None,
    format: Literal["webdataset", "parquet", "folder"] = "webdataset",
    shard_size: Annotated[int, typer.Option(min=1, help="Samples in each shard.")] = 10_000,
    resize: Annotated[
        int | None, typer.Option(min=1, max=16_000, metavar="PIXELS", help="See --resize-mode.")
    ] = None,
    resize_mode: ResizeMode = "keep_ratio",
    convert: Annotated[
        Target | None, typer.Option(show_default="jpeg if resized, else the original bytes")
    ] = None,
    quality: Annotated[int, typer.Option(min=1, max=100, help="Of JPEG and WebP.")] = 95,
    drop_identical: Annotated[
        bool, typer.Option("--drop-identical", help="One sample for pictures with the same bytes.")
    ] = False,
    caption_column: Annotated[
        str | None, typer.Option(metavar="NAME", show_default="caption, text or alt")
    ] = None,
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only the rows of this manifest.jsonl.")
    ] = None,
    output: options.OutputFolder = None,
    setting: options.SettingOptions = None,
) -> None:
    """Write a bucket as a dataset. Exits with 1 if some pictures had to be left out."""
    config = options.load_config(options.parse_overrides(setting, output))
    _check_destination(destination, config)
    if (resize_mode != "keep_ratio" and not resize) or (quality != 95 and not (resize or convert)):
        raise ConfigError("--resize-mode needs --resize, and --quality that or --convert.")
    conversion = None
    if resize or convert:
        conversion = Conversion(convert or "jpeg", quality, resize, resize_mode, config.max_pixels)
    counts = uvloop.run(
        export_bucket(
            config,
            bucket,
            open_dataset(format, destination, shard_size),
            conversion=conversion,
            drop_identical=drop_identical,
            caption_column=caption_column,
            manifest=manifest,
            report=lambda line: typer.echo(line, err=True),
        )
    )
    typer.echo(
        f"Wrote {counts['samples']:,} samples for {counts['rows']:,} rows to {destination}."
        + (f" Left out: {counts['left out']:,}." if counts["left out"] else "")
    )
    raise typer.Exit(1 if counts["left out"] else 0)


def _check_destination(destination: Path, config: Config) -> None:
    if destination.exists() and any(destination.iterdir()):
        raise ConfigError(f"{destination} is not empty; name a new folder.")
    for location in filter(None, (config.store, config.backup, config.results)):
        if destination.resolve().is_relative_to(Path(location).resolve()):
            raise ConfigError(f"{destination} is inside {location}; name a folder outside it.")
