"""`picspider download`."""

import os
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from picspider.bulk.download_run import Interrupted
from picspider.bulk.report import RunReport
from picspider.bulk.sampling import SampleReport, draw
from picspider.bulk.session import DownloadSession
from picspider.cli import dataset_options as shapes
from picspider.cli import list_options as lists
from picspider.cli import options
from picspider.cli.command_line import command_without_secrets
from picspider.config import Config, ConfigError, as_list
from picspider.contract.datasets import DEFAULT_QUALITY, DEFAULT_SHARD_SIZE
from picspider.contract.messages import Fields
from picspider.contract.records import encode
from picspider.contract.sample_ids import derived_key
from picspider.contract.secrets import masked_text
from picspider.contract.tasks import DEFAULT_BUCKET, PictureTask, key_from_url
from picspider.lists.entries import EntryMaker
from picspider.lists.source import ListSource
from picspider.storage.scratch import scratch_folder
from picspider.supervision.cores import core_count

# Where a run that ends differs from a service. The environment and `-s` win over these.
_DEFAULTS = {
    "PICSPIDER_OBEY_NOAI": "true",
    "PICSPIDER_HOST_PATIENCE_SECONDS": "120",
    "PICSPIDER_PROXY_WAIT_SECONDS": "60",
    "LOG_LEVEL": "WARNING",
}
# A run with `--sample` writes nothing where a real one would.
_IN_SCRATCH = {
    "PICSPIDER_STORE": "{output}/save",
    "PICSPIDER_RESULTS": "{output}/results",
    "PICSPIDER_BACKUP": "",
    "PICSPIDER_SINK": "",
}


def _fetching(text: str, default: str | bool = False, **more: Any) -> Any:
    return typer.Option(help=text, show_default=default, rich_help_panel="Fetching", **more)


def download(
    path: lists.ListPath,
    bucket: lists.Bucket = None,
    output: options.OutputFolder = None,
    backup: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep a second copy.")] = None,
    manifest: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv or .jsonl.", show_default="both, in the output"),
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask again for 404s and filtered pictures too.")
    ] = False,
    min_side: Annotated[
        int | None, typer.Option(min=0, help="Fail smaller pictures.", show_default="3 in shards")
    ] = None,
    max_aspect_ratio: Annotated[
        float | None, typer.Option(min=1, help="Fail longer pictures: long side over short.")
    ] = None,
    ignore_noai: shapes.IgnoreNoai = False,
    keep_placeholders: shapes.KeepPlaceholders = False,
    sample: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Try N random rows, and estimate the whole list."),
    ] = None,
    header: lists.HeaderLines = None,
    header_for: lists.HeaderFor = None,
    allow_network: options.AllowedNetworks = None,
    proxy: Annotated[list[str] | None, _fetching("A proxy, or @file.", metavar="URL")] = None,
    timeout: Annotated[
        float | None, _fetching("Seconds for each attempt.", "30", min=0.1, max=3600)
    ] = None,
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
    dataset: Annotated[
        str | None,
        shapes.shaping_option(
            "Write shards to this folder or s3://…, and no other copy.", metavar="DIR"
        ),
    ] = None,
    dataset_format: shapes.Format = None,
    resize: shapes.Resize = None,
    resize_mode: shapes.ResizeMode = "keep_ratio",
    upscale: shapes.Upscale = False,
    convert: shapes.Convert = None,
    quality: shapes.Quality = DEFAULT_QUALITY,
    keep_exif: shapes.KeepExif = False,
    strip_exif: shapes.StripExif = False,
    caption_column: shapes.CaptionColumn = None,
    shard_size: shapes.ShardSize = DEFAULT_SHARD_SIZE,
    name: shapes.FileNames = None,
    blur_column: shapes.BlurColumn = None,
    transform: shapes.Transform = None,
    pickled_transform: Annotated[Path | None, typer.Option(hidden=True)] = None,
    drop_identical: shapes.DropIdentical = False,
    drop_similar: shapes.DropSimilar = False,
    sync: shapes.Sync = False,
    append: shapes.Append = False,
    yes: shapes.Yes = False,
    part: shapes.Part = None,
    url_template: lists.UrlTemplate = None,
    md5_column: lists.Md5Column = None,
    min_area: Annotated[
        int | None, typer.Option(min=0, help="Fail those with fewer pixels.")
    ] = None,
    max_area: Annotated[
        int | None, typer.Option(min=1, help="Fail those with more pixels.")
    ] = None,
    rate: Annotated[float | None, _fetching("Requests a second to each host.", min=0.0001)] = None,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the counts as JSON.")
    ] = None,
) -> None:
    """Download a list of pictures. Run it again to go on where it stopped.

    Exits with 0 if all are stored, 1 if some failed, and 2 if it could not run.
    """
    flags = {
        "PICSPIDER_MIN_SIDE": min_side,
        "PICSPIDER_MIN_AREA": min_area,
        "PICSPIDER_MAX_AREA": max_area,
        "PICSPIDER_MAX_ASPECT_RATIO": max_aspect_ratio,
        "PICSPIDER_OBEY_NOAI": False if ignore_noai else None,
        "PICSPIDER_KEEP_PLACEHOLDERS": keep_placeholders or None,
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
    if rate:
        rates = as_list(options.load_settings(overrides)["PICSPIDER_HOST_RATES"])
        overrides["PICSPIDER_HOST_RATES"] = ",".join([*rates, f"*={rate:f}"])
    config, share = options.load_config(overrides), shapes.share_of(part)
    shaping = shapes.shaping_of(
        is_wanted=bool(dataset or name),
        format=dataset_format,
        resize=resize,
        resize_mode=resize_mode,
        upscale=upscale,
        convert=convert,
        quality=quality,
        keep_exif=keep_exif,
        strip_exif=strip_exif,
        caption_column=caption_column,
        shard_size=shard_size,
        name=name,
        blur_column=blur_column,
        transform=transform,
    )
    location = (
        shapes.location_of(dataset or Path(config.output, "pictures")) if dataset or name else ""
    )
    shapes.check_modes(has_dataset=bool(location), sync=sync, append=append)
    if sample and part:
        raise ConfigError("--sample estimates the whole list, so it takes no --part.")
    drops = shapes.drops_of(identical=drop_identical, similar=drop_similar)
    if location:
        _check_dataset(location, config, has_backup=bool(backup))
    elif drops:
        raise ConfigError(
            f"--drop-{drops} needs --dataset or --name; `export` has it for originals."
        )

    defaults: Fields = {"bucket": bucket or DEFAULT_BUCKET}
    if not _has_a_proxy(config):
        defaults["proxy"] = 0
    if location and not config.obey_noai:
        defaults["ignore_noai"] = True
    if revalidate and not location:
        defaults["revalidate"] = True
    reading = lists.list_options(
        *((url_column, key_column, bucket_column, sha256_column), columns, encoding, sheet, format),
        md5_column=md5_column,
        url_template=url_template,
        name_template=name,
        flags={
            "bucket": None if bucket_column else bucket or None,
            "header": lists.parse_headers(header),
            "proxy": int(not config.pool_is_direct) if proxy else None,
            "timeout": timeout,
        },
        header_for=header_for,
        key_folders=lists.key_folders(path, config),
    )
    source = ListSource(path, reading)
    maker = EntryMaker(PictureTask, defaults, reading, derived_key if location else key_from_url)
    with lists.naming(source):
        drawn = draw(source, sample) if sample else None
    entries = lists.entries_of(source, maker, reading, drawn.rows if drawn else None)
    terms = shapes.terms_of(
        source,
        maker,
        share=share,
        is_sync=sync,
        is_append=append,
        is_confirmed=yes,
        revalidates=revalidate,
        retries_failed=retry_failed,
        obeys_opt_outs=config.obey_noai,
        filters=config,
    )
    report_fields: dict[str, Any] = {
        "source": source,
        "maker": maker,
        "summary": summary,
        "share": share,
        "command": command_without_secrets(sys.argv[1:]),
    }
    report = RunReport(config=config, manifest=manifest, dataset=location, **report_fields)
    try:
        with lists.naming(source), ExitStack() as stack:
            if drawn:
                scratch, page = (
                    stack.enter_context(scratch_folder()),
                    Path(config.output, "sample.html"),
                )
                overrides |= _IN_SCRATCH | {"PICSPIDER_OUTPUT": str(scratch / "output")}
                config, shown = options.load_config(overrides), location
                location = location and str(scratch / "dataset")
                report_fields |= {"summary": None, "manifest": None, "dataset": shown}
                report = SampleReport(drawn, page, config=config, **report_fields)
            session = DownloadSession(
                config=config,
                overrides=overrides,
                workers=workers or core_count(),
                source=source,
                maker=maker,
                entries=entries,
                terms=terms,
                report=report,
                say=lambda text: typer.echo(masked_text(text)),
                pickled_transform=pickled_transform,
            )
            if location:
                spec = shapes.spec_of(
                    shaping, maker.columns, pipelines=config.pipelines, drops=drops
                )
                result = session.to_dataset(location, spec)
            else:
                result = session.to_originals()
    except Interrupted as interruption:
        raise typer.Exit(128 + interruption.number) from None
    if summary:
        summary.write_bytes(encode(result))
    raise typer.Exit(1 if result.failed and not sample else 0)


def _has_a_proxy(config: Config) -> bool:
    has_one = config.proxies or urllib.request.getproxies_environment().keys() - {"no"}
    return bool(has_one or config.proxy_required)


def _check_dataset(location: str, config: Config, *, has_backup: bool) -> None:
    if has_backup:
        raise ConfigError("--backup needs originals, which a dataset does not keep.")
    shapes.check_location(location, config)
    if Path(config.output).resolve().is_relative_to(Path(location).resolve()):
        raise ConfigError(
            f"The output, {config.output}, would be inside the dataset; name another --output."
        )
