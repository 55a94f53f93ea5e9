"""`picspider export` makes a dataset of stored pictures, or of another dataset."""

from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from picspider.archive.arrangement import Arrangement
from picspider.archive.bucket_source import BucketSource
from picspider.archive.dataset_source import DatasetSource
from picspider.archive.exporting import Export
from picspider.archive.sources import Source
from picspider.cli import dataset_options as shapes
from picspider.cli import options
from picspider.config import Config, ConfigError
from picspider.contract.datasets import DEFAULT_QUALITY, DEFAULT_SHARD_SIZE, DatasetFormat
from picspider.datasets.opening import is_dataset, reading
from picspider.storage.blocking import BlockingStore
from picspider.storage.commit import TEMPORARY_FOLDER
from picspider.storage.locations import open_store
from picspider.storage.scratch import scratch_folder
from picspider.storage.store import Store


def export(
    destination: Annotated[
        str, typer.Argument(metavar="DIR", help="A new or empty folder, or s3://bucket/prefix.")
    ],
    bucket: Annotated[
        str | None, typer.Option(metavar="NAME", show_default="the only one there is")
    ] = None,
    origin: Annotated[
        str | None, typer.Option("--from", metavar="DATASET", help="Read a dataset, not a bucket.")
    ] = None,
    where: Annotated[
        str | None,
        typer.Option(metavar="SQL", help="With --from: only samples like 'score > 0.3'."),
    ] = None,
    format: Annotated[
        DatasetFormat | None, typer.Option(show_default="that of --from, or webdataset")
    ] = None,
    min_side: Annotated[
        int | None,
        typer.Option(min=0, help="Leave out smaller pictures.", show_default="3 for a bucket"),
    ] = None,
    shard_size: shapes.ShardSize = DEFAULT_SHARD_SIZE,
    resize: shapes.Resize = None,
    resize_mode: shapes.ResizeMode = "keep_ratio",
    convert: shapes.Convert = None,
    quality: shapes.Quality = DEFAULT_QUALITY,
    drop_identical: shapes.DropIdentical = False,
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
    drop_similar: shapes.DropSimilar = False,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Write in a random order.")] = False,
    validation: Annotated[
        float, typer.Option(min=0, max=0.99, metavar="SHARE", help="Of keys, for a second split.")
    ] = 0,
    seed: Annotated[int, typer.Option(help="For --shuffle and --validation.")] = 0,
) -> None:
    """Write a bucket or a dataset as a new dataset. Exits with 1 if some pictures are damaged."""
    config = options.load_config(options.parse_overrides(setting, output))
    if origin and (bucket or manifest or keep_unlisted):
        raise ConfigError(
            "--from reads a dataset; --bucket, --manifest and --all are for a bucket."
        )
    if where is not None and not (origin and where.strip()):
        raise ConfigError("--where needs --from, and a condition such as 'score > 0.3'.")
    earlier = reading(shapes.location_of(origin)) if origin else None
    if earlier and not earlier.has_named_files:
        format = format or earlier.spec.shaping.format
    if min_side is None:
        min_side = 0 if earlier else config.for_shards().min_side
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
        if earlier and f"{store.location}/".startswith(f"{earlier.store.location}/"):
            raise ConfigError(f"{store.location} is inside {origin}; name a folder outside it.")
        with ExitStack() as stack:
            source: Source
            if earlier:
                folder = stack.enter_context(scratch_folder())
                source = stack.enter_context(
                    closing(DatasetSource(earlier, where, folder, options.say))
                )
            else:
                source = BucketSource(
                    config,
                    bucket,
                    manifest=manifest,
                    keep_unlisted=keep_unlisted,
                    report=options.say,
                )
            try:
                return await Export(
                    source=source,
                    shaping=shaping,
                    arrangement=Arrangement(shuffle, validation, seed, drop_similar),
                    drop_identical=drop_identical,
                    ignore_noai=ignore_noai,
                    min_side=min_side or 0,
                    max_pixels=config.max_pixels,
                    report=options.say,
                    earlier=earlier.spec if earlier else None,
                    flags=[f"--where {' '.join(where.split())}"] if where else (),
                ).write_to(store.location)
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
