"""`picspider.stream` yields a list's samples as they arrive, and keeps nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from picspider.bulk.pages import PageReader
from picspider.bulk.stream import StreamedSample, stream_samples
from picspider.cli import dataset_options as shapes
from picspider.cli import list_options as lists
from picspider.cli.arguments import as_arguments, rows_of, with_transform_in, without_bytes
from picspider.cli.download import parse_flags
from picspider.cli.options import checked_config
from picspider.config import ConfigError
from picspider.lists.cells import plain
from picspider.lists.json_rows import as_row
from picspider.lists.source import ListSource
from picspider.storage.scratch import scratch_folder

# These say where a run's files go, or what becomes of those that an earlier run made.
_FOR_FILES = {
    "dataset",
    "dataset_format",
    "name",
    "shard_size",
    "output",
    "backup",
    "manifest",
    "summary",
    "sync",
    "append",
    "yes",
    "revalidate",
    "retry_failed",
    "drop_identical",
    "drop_similar",
    "sample",
    "on",
    "accept",
}


def stream(
    rows_or_path: str | os.PathLike[str] | Iterable[Any], **flags: Any
) -> Iterator[StreamedSample]:
    """Yield a sample for each picture of a list, in the order in which they arrive.

    The list and the flags are those of `download`, but for the flags that concern files. A row that
    fails is yielded too, with its `error`. Raises ConfigError if it could not run.
    """
    if unfit := sorted(_FOR_FILES & flags.keys()):
        raise ConfigError(f"`stream` keeps nothing, so it takes no `{unfit[0]}`; use `download`.")
    is_path = isinstance(rows_or_path, str | os.PathLike)
    path = os.fspath(rows_or_path) if isinstance(rows_or_path, str | os.PathLike) else "-"
    with scratch_folder() as folder:
        given = parse_flags([*as_arguments(with_transform_in(folder, flags)), "--", path])
        overrides = given.overrides_in(folder / "output")
        config = checked_config(overrides)
        turns = folder if given.pages and config.obey_robots else None
        reading = given.list_options(config, turns)
        share = shapes.share_of(given.part, given.per_host)
        source = ListSource(path, reading)
        maker = given.entry_maker(config, reading, makes_samples=True)
        rows = None
        if not is_path:
            source.name = "The rows"
            cells = (plain(without_bytes(row)) for row in rows_of(rows_or_path))
            rows = (as_row(number, row) for number, row in enumerate(cells, start=1))
        settings = given.worker_settings(config, overrides, turns)
        with lists.naming(source), ExitStack() as stack:
            entries = lists.entries_of(source, maker, reading, rows)
            spec = shapes.spec_of(given.shaping(makes_samples=True), maker.columns)
            if given.pages:
                page_rows = given.page_rows(config, reading, maker, makes_samples=True)
                pages = PageReader(entries, page_rows, settings)
                stack.enter_context(pages.read(folder / "pages.sqlite"))
                entries = pages.entries()
            yield from stream_samples(
                entries=filter(share.holds, entries),
                spec=spec,
                settings=settings,
                share=share,
                folder=folder,
            )
