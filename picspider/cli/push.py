"""`picspider push` queues a list's rows for a running service."""

import math
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from picspider.broker.batches import Batches
from picspider.broker.client import QueueClient
from picspider.broker.teams import TeamStore
from picspider.bulk.batch_progress import BatchRound
from picspider.bulk.fleet_dataset import FleetDataset
from picspider.bulk.list_rows import RowMaker
from picspider.bulk.list_table import ListTable
from picspider.bulk.pusher import ListPusher
from picspider.bulk.summary import describe_changes
from picspider.cli import dataset_options as shapes
from picspider.cli import list_options as lists
from picspider.cli import options
from picspider.config import ConfigError
from picspider.contract.batches import Batch, BatchChanges, batch_of_bucket
from picspider.contract.datasets import DEFAULT_QUALITY, DEFAULT_SHARD_SIZE
from picspider.contract.fields import as_headers
from picspider.contract.messages import Fields, decode_json
from picspider.contract.outcomes import TaskError
from picspider.contract.sample_ids import derived_key
from picspider.contract.tasks import (
    TASK_TYPES,
    HtmlTask,
    PictureTask,
    Task,
    default_bucket,
    field_names,
    key_from_url,
)
from picspider.contract.teams import scoped, unscoped
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.source import ListSource
from picspider.storage.locations import open_store

_NOT_FOR_FIELD_FLAG = {"url", "bucket", "batch", "real"}
# A CSS selector may start with `[`, and is no JSON list.
_SELECTOR_FIELDS = ("waitFor", "screenshot")


def push(
    path: lists.ListPath,
    bucket: lists.Bucket = None,
    spider: Annotated[str, typer.Option(metavar="NAME")] = PictureTask.spider,
    max_backlog: Annotated[
        int,
        typer.Option(min=1, help="Wait while this many tasks are queued, or pending in --batch."),
    ] = 200_000,
    header: lists.HeaderLines = None,
    header_for: lists.HeaderFor = None,
    url_column: lists.UrlColumn = None,
    key_column: lists.KeyColumn = None,
    bucket_column: lists.BucketColumn = None,
    sha256_column: lists.HashColumn = None,
    columns: lists.Columns = None,
    encoding: lists.Encoding = "utf-8",
    sheet: lists.Sheet = None,
    format: lists.Format = None,
    setting: options.SettingOptions = None,
    revalidate: lists.Revalidate = False,
    batch: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=options.batch_name, help="The batch of every row."),
    ] = None,
    priority: options.Priority = None,
    callback: options.BatchCallback = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Close the batch, and wait until it is done.")
    ] = False,
    dataset: Annotated[
        str | None,
        shapes.shaping_option(
            "Have the fleet write shards, below PICSPIDER_DATASETS.", metavar="NAME"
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
    sync: shapes.Sync = False,
    append: shapes.Append = False,
    yes: shapes.Yes = False,
    part: shapes.Part = None,
    ignore_noai: shapes.IgnoreNoai = False,
    keep_placeholders: shapes.KeepPlaceholders = False,
    blur_column: shapes.BlurColumn = None,
    transform: shapes.Transform = None,
    url_template: lists.UrlTemplate = None,
    md5_column: lists.Md5Column = None,
    rate: Annotated[
        float | None, typer.Option(min=0.0001, help="Queue this many tasks a second.")
    ] = None,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A field of every task, such as pictures=true."),
    ] = None,
    accept: lists.Accept = None,
    team: options.Team = None,
) -> None:
    """Queue a list for a running service. Exits with 1 if some rows are not tasks, or fail."""
    config = options.load_config(options.parse_overrides(setting))
    task_type = TASK_TYPES[options.known_spider(spider)]
    changes = options.validated(BatchChanges, priority=priority, callback=callback)
    flags = _parse_fields(field or (), task_type)
    flags["header"] = lists.parse_headers(header) | as_headers(flags.get("header", {}))
    flags["bucket"] = None if bucket_column else bucket or None
    defaults: Fields = {"bucket": (bucket := bucket or default_bucket(spider))}
    shapes.check_modes(has_dataset=bool(dataset), sync=sync, append=append)
    is_crawl = issubclass(task_type, HtmlTask)
    if kinds := lists.accepted_kinds(accept):
        defaults["accept"] = kinds
    if revalidate and not dataset:
        defaults["revalidate"] = True
    if ignore_noai:
        if not dataset or is_crawl:
            raise ConfigError("--ignore-noai needs --dataset, and a list of pictures.")
        defaults["ignore_noai"] = True
    if keep_placeholders:
        if task_type is not PictureTask:
            raise ConfigError("--keep-placeholders is for pictures.")
        defaults["keep_placeholders"] = True
    shaping = shapes.shaping_of(
        is_wanted=bool(dataset),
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
    if dataset and (not (is_crawl or task_type is PictureTask) or "/" in dataset):
        raise ConfigError("--dataset takes a name, not a path, and is for pictures or pages.")
    if is_crawl and (sync or append):
        raise ConfigError("--sync and --append are for a list of pictures; see `download --pages`.")
    if dataset and task_type is HtmlTask:
        defaults["pictures"] = {"main": True}
    batch = batch or options.batch_name(dataset)
    if batch or wait or changes.model_fields_set:
        defaults["batch"] = batch or batch_of_bucket(bucket)
        batch = scoped(team, defaults["batch"])
    if team:
        owner = options.with_client(config, lambda client: TeamStore(client.redis).existing(team))
        defaults |= owner.as_fields()
        dataset = dataset and f"{team}/{dataset}"
    reading = lists.list_options(
        url_columns=url_column,
        key_column=key_column,
        bucket_column=bucket_column,
        sha256_column=sha256_column,
        columns=columns,
        encoding=encoding,
        sheet=sheet,
        format=format,
        md5_column=md5_column,
        url_template=url_template,
        name_template=None if is_crawl else name,  # A crawl's columns come with its items.
        flags=flags,
        header_for=header_for,
        paths=path,
        config=config,
        of_pages=is_crawl,
        is_named_later=not dataset,
    )
    source, share = ListSource(path, reading), shapes.share_of(part)
    maker = EntryMaker(task_type, defaults, reading, derived_key if dataset else key_from_url)
    entries = lists.entries_of(source, maker, reading)
    terms = (
        shapes.terms_of(
            source,
            maker,
            share=share,
            is_sync=sync,
            is_append=append,
            is_confirmed=yes,
            revalidates=revalidate,
            obeys_opt_outs=not ignore_noai,
        )
        if dataset
        else None
    )
    refused = 0

    def table_in(folder: Path, needs_former_ids: bool) -> ListTable:
        rows = RowMaker(
            share,
            is_for_dataset=True,
            names=reading.name_template,
            needs_former_ids=needs_former_ids,
        )
        return ListTable(source=source, maker=maker, entries=entries, rows=rows, folder=folder)

    async def push_all(client: QueueClient) -> Batch | None:
        nonlocal refused
        batches, result = Batches(client, open_store(config.results)), None
        pusher = ListPusher(
            client,
            batches,
            spider=spider,
            batch=batch,
            max_backlog=max_backlog,
            rate=rate,
            say=options.say,
        )
        if batch:
            this_round = await BatchRound.begin(batches, await batches.change(batch, changes))
        await pusher.begin()
        try:
            pushing = partial(pusher.push, source, filter(share.holds, entries))
            if dataset and batch and terms:
                gained = [caption_column, blur_column] if is_crawl else []
                spec = shapes.spec_of(shaping, [*maker.columns, *filter(None, gained)])
                shapes.check_accept(kinds, spec)
                fleet = FleetDataset(client, pusher, name=dataset, batch=batch, terms=terms)
                if is_crawl:
                    typer.echo(f"The dataset is {await fleet.push_pages(spec, pushing)}.")
                else:
                    result = await fleet.push(spec, table_in)
            else:
                await pushing()
        except BaseException:
            if pusher.queued:
                typer.echo(f"Queued {pusher.queued:,} tasks, up to row {pusher.last_row}.")
            raise
        place = f"the batch {unscoped(batch)[1]}" if batch else config.start_key(spider)
        remark = f" Rows that are not tasks: {refused:,}." if (refused := pusher.refused) else ""
        typer.echo(f"Queued {pusher.queued:,} tasks in {place}.{remark}")
        if result:
            typer.echo(
                f"The dataset is {result.location}. Rows that it has or awaits: {result.known:,}."
            )
            if any(result.changes.values()):
                typer.echo(describe_changes(result.samples, result.changes))
        if not (batch and wait):
            return None
        await batches.act(batch, "close", seconds=math.inf)
        return await this_round.wait_until_done(client.queues[spider])

    with lists.naming(source):
        done = options.with_client(config, push_all)
    if done:
        _print_counts(done)
    raise typer.Exit(1 if refused or (done and (done.failed or done.cancelled)) else 0)


def _parse_fields(given: Sequence[str], task_type: type[Task]) -> Fields:
    """Return the task's fields that `--field NAME=VALUE` options give."""
    # A value is JSON if it starts like an object or a list. The task reads any other itself.
    fields: Fields = {}
    try:
        for name, equals, text in (option.partition("=") for option in given):
            if not equals or name not in field_names(task_type) - _NOT_FOR_FIELD_FLAG:
                raise ConfigError(
                    "--field takes NAME=VALUE, where NAME is a field of the spider's tasks "
                    "that has no flag of its own."
                )
            is_json = text.lstrip().startswith(("{", "[")) and name not in _SELECTOR_FIELDS
            if text:
                fields[name] = decode_json(text.encode()) if is_json else text
        if not fields:
            return fields
        task = task_type.from_fields(task_type.bare_fields("http://example.org/") | fields)
        problems = task.warnings
    except TaskError as error:
        problems = [error.detail]
    if problems:
        raise ConfigError(f"--field: {problems[0]}")
    return fields


def _print_counts(batch: Batch) -> None:
    cancelled = f", {batch.cancelled:,} were cancelled" if batch.cancelled else ""
    typer.echo(
        f"{batch.succeeded:,} succeeded{cancelled} and {batch.failed:,} failed, "
        f"of {batch.total:,} tasks."
    )
    if batch.failed:
        name = shlex.quote(batch.name) + (f" --team {batch.team}" if batch.team else "")
        typer.echo(
            f"`picspider batch records {name} --failed` says why, "
            f"and `picspider batch retry {name}` tries them again."
        )
