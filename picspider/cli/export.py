"""`picspider export`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from picspider.archive.arrangement import Arrangement
from picspider.archive.exporting import export_bucket
from picspider.cli import dataset_options as shapes
from picspider.cli import options
from picspider.config import Config, ConfigError
from picspider.contract.datasets import DEFAULT_QUALITY, DEFAULT_SHARD_SIZE, DatasetFormat
from picspider.contract.secrets import masked_text
from picspider.datasets.opening import is_dataset
from picspider.storage.blocking import BlockingStore
from picspider.storage.commit import TEMPORARY_FOLDER
from picspider.storage.locations import open_store
from picspider.storage.store import Store


def export(
    destination: Annotated[
        str, typer.Argument(metavar="DIR", help="A new or empty folder, or s3://bucket/prefix.")
    ],
    bucket: Annotated[
        str | None, typer.Option(metavar="NAME", show_default="the only one there is")
    ] = None,
    format: DatasetFormat = "webdataset",
    shard_size: shapes.ShardSize = DEFAULT_SHARD_SIZE,
    resize: shapes.Resize = None,
    resize_mode: shapes.ResizeMode = "keep_ratio",
    convert: shapes.Convert = None,
    quality: shapes.Quality = DEFAULT_QUALITY,
    drop_identical: Annotated[
        bool, typer.Option("--drop-identical", help="One sample for pictures with the same bytes.")
    ] = False,
    caption_column: shapes.CaptionColumn = None,
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only the rows of this manifest.jsonl.")
    ] = None,
    keep_unlisted: Annotated[
        bool, typer.Option("--all", help="Keep rows that their list no longer has.")
    ] = False,
    ignore_noai: shapes.IgnoreNoai = False,
    output: options.OutputFolder = None,
    setting: options.SettingOptions = None,
    upscale: shapes.Upscale = False,
    keep_exif: shapes.KeepExif = False,
    strip_exif: shapes.StripExif = False,
    drop_similar: Annotated[
        bool, typer.Option("--drop-similar", help="One sample for pictures that look the same.")
    ] = False,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Write in a random order.")] = False,
    validation: Annotated[
        float, typer.Option(min=0, max=0.99, metavar="SHARE", help="Of keys, for a second split.")
    ] = 0,
    seed: Annotated[int, typer.Option(help="For --shuffle and --validation.")] = 0,
) -> None:
    """Write a bucket as a dataset. Exits with 1 if some pictures had to be left out."""
    config = options.load_config(options.parse_overrides(setting, output))
    shaping = shapes.shaping_of(
        format=format,
        shard_size=shard_size,
        resize=resize,
        resize_mode=resize_mode,
        upscale=upscale,
        convert=convert,
        quality=quality,
        keep_exif=keep_exif,
        strip_exif=strip_exif,
        caption_column=caption_column,
    )
    if seed and not (shuffle or validation):
        raise ConfigError("--seed needs --shuffle or --validation.")

    async def write(store: Store) -> Counter[str]:
        await _check_destination(store, config)
        try:
            return await export_bucket(
                *(config, bucket, store.location, shaping),
                drop_identical=drop_identical,
                manifest=manifest,
                report=lambda line: typer.echo(masked_text(line), err=True),
                arrangement=Arrangement(shuffle, validation, seed, drop_similar),
                keep_unlisted=keep_unlisted,
                ignore_noai=ignore_noai,
            )
        finally:
            await store.remove_empty_folders(TEMPORARY_FOLDER)

    counts = uvloop.run(write(open_store(shapes.location_of(destination))))
    typer.echo(
        f"Wrote {counts['samples']:,} samples for {counts['rows']:,} rows to {destination}."
        + (f" Left out: {counts['left out']:,}." if counts["left out"] else "")
    )
    raise typer.Exit(1 if counts["left out"] else 0)


async def _check_destination(store: Store, config: Config) -> None:
    has_files = await store.page("", limit=1) or await store.folders()
    if has_files or is_dataset(BlockingStore(store.location)):
        raise ConfigError(f"{store.location} is not empty; name a new folder.")
    shapes.check_location(store.location, config)
