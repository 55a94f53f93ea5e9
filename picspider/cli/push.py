"""`picspider push`."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer

from picspider.broker.client import QueueClient
from picspider.broker.stats import queue_stats
from picspider.cli import list_options as lists
from picspider.cli import options
from picspider.contract.messages import Fields
from picspider.contract.tasks import DEFAULT_BUCKET, TASK_TYPES, PictureTask
from picspider.lists.entries import EntryMaker, ListEntry, in_batches
from picspider.lists.source import ListSource

_LOOK_AGAIN_SECONDS = 0.25


def push(
    path: lists.ListPath,
    bucket: lists.Bucket = None,
    spider: Annotated[str, typer.Option(metavar="NAME")] = PictureTask.spider,
    max_backlog: Annotated[
        int, typer.Option(min=1, help="Wait while this many tasks are queued.")
    ] = 200_000,
    header: lists.HeaderLines = None,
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
) -> None:
    """Queue a list for a running service. Exits with 1 if some rows are not tasks."""
    config = options.load_config(options.parse_overrides(setting))
    task_type = TASK_TYPES[options.known_spider(spider)]
    bucket = bucket or (DEFAULT_BUCKET if task_type is PictureTask else spider)
    defaults: Fields = {"bucket": bucket, "header": lists.parse_headers(header)}
    if revalidate:
        defaults["revalidate"] = True
    roles = (url_column, key_column, bucket_column, sha256_column)
    reading = lists.list_options(roles, columns, encoding, sheet, format)
    source, counts = ListSource(path, reading), Counter[str]()
    with lists.naming(source):
        entries = EntryMaker(task_type, defaults, reading).entries(source)
        try:
            options.with_client(
                config, lambda client: _push_all(client, spider, entries, max_backlog, counts)
            )
        except BaseException:
            if counts["queued"]:
                typer.echo(f"Queued {counts['queued']:,} tasks, up to row {counts['last row']}.")
            raise
    refused = f" Rows that are not tasks: {counts['refused']:,}." if counts["refused"] else ""
    typer.echo(f"Queued {counts['queued']:,} tasks in {config.start_key(spider)}.{refused}")
    raise typer.Exit(1 if refused else 0)


async def _push_all(
    client: QueueClient,
    spider: str,
    entries: Iterator[ListEntry],
    max_backlog: int,
    counts: Counter[str],
) -> None:
    said_no_worker = said_waiting = False
    for batch in in_batches(entries):
        for entry in batch:
            if entry.error:
                counts["refused"] += 1
                typer.echo(f"row {entry.number}: {entry.error.detail}", err=True)
        tasks = [entry for entry in batch if not entry.error]
        while tasks:
            queue = await queue_stats(client.queues[spider])
            if not (queue.workers or said_no_worker):
                said_no_worker = True
                typer.echo(
                    f"No {spider} worker is running; `picspider serve` starts one.", err=True
                )
            if (room := max_backlog - queue.backlog) > 0:
                now, tasks = tasks[:room], tasks[room:]
                await client.push(spider, [entry.message for entry in now])
                counts["queued"] += len(now)
                counts["last row"] = now[-1].number
                continue
            if not said_waiting:
                said_waiting = True
                typer.echo(f"The backlog is at {max_backlog:,}; feeding it as it drains.", err=True)
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
