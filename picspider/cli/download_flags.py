"""Defines the flags of `picspider download`, and what follows from them alone."""

import os
import urllib.request
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from picspider.bulk.workers import WorkerSettings
from picspider.cli import dataset_options as shapes
from picspider.cli import list_options as lists
from picspider.cli import options
from picspider.config import Config, ConfigError
from picspider.config.parsers import as_list
from picspider.contract.datasets import DEFAULT_QUALITY, DEFAULT_SHARD_SIZE, Shaping
from picspider.contract.messages import Fields
from picspider.contract.outcomes import TaskError
from picspider.contract.sample_ids import derived_key
from picspider.contract.tasks import DEFAULT_BUCKET, HtmlTask, PictureTask, key_from_url
from picspider.lists.credentials import credentials_in
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.page_rows import PageRows
from picspider.lists.rows import ListOptions

# Where a run that ends differs from a service. The environment and `-s` win over these.
_DEFAULTS = {
    "PICSPIDER_OBEY_NOAI": "true",
    "PICSPIDER_HOST_PATIENCE_SECONDS": "120",
    "PICSPIDER_PROXY_WAIT_SECONDS": "60",
    "LOG_LEVEL": "WARNING",
}


def _fetching(text: str, default: str | bool = False, **more: Any) -> Any:
    return typer.Option(help=text, show_default=default, rich_help_panel="Fetching", **more)


def _of_pages(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Pages", **more)


@dataclass(frozen=True, kw_only=True)
class DownloadFlags:
    """Holds what the user has asked for. Each field is a flag of the command."""

    path: lists.ListPath
    bucket: lists.Bucket = None
    output: options.OutputFolder = None
    backup: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep a second copy.")] = None
    manifest: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv or .jsonl.", show_default="both, in the output"),
    ] = None
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask again for 404s and filtered pictures too.")
    ] = False
    min_side: Annotated[
        int | None, typer.Option(min=0, help="Fail smaller pictures.", show_default="3 in shards")
    ] = None
    max_aspect_ratio: Annotated[
        float | None, typer.Option(min=1, help="Fail longer pictures: long side over short.")
    ] = None
    ignore_noai: shapes.IgnoreNoai = False
    keep_placeholders: shapes.KeepPlaceholders = False
    sample: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Try N random rows, and estimate the whole list."),
    ] = None
    header: lists.HeaderLines = None
    header_for: lists.HeaderFor = None
    allow_network: options.AllowedNetworks = None
    proxy: Annotated[list[str] | None, _fetching("A proxy, or @file.", metavar="URL")] = None
    timeout: Annotated[
        float | None, _fetching("Seconds for each attempt.", "30", min=0.1, max=3600)
    ] = None
    retries: Annotated[int | None, _fetching("Attempts after the first.", "2", min=0)] = None
    workers: Annotated[int | None, _fetching("Worker processes.", "cores", min=1)] = None
    concurrency: Annotated[
        int | None, _fetching("The most downloads at once for a worker.", "2048", min=1)
    ] = None
    per_host: Annotated[
        int | None,
        _fetching("Downloads at once from one host, in the whole job.", "16 a worker", min=1),
    ] = None
    url_column: lists.UrlColumn = None
    key_column: lists.KeyColumn = None
    bucket_column: lists.BucketColumn = None
    sha256_column: lists.HashColumn = None
    columns: lists.Columns = None
    encoding: lists.Encoding = "utf-8"
    sheet: lists.Sheet = None
    format: lists.Format = None
    setting: options.SettingOptions = None
    patience: Annotated[
        float | None, _fetching("Seconds to wait for a host that stops answering.", "120", min=0)
    ] = None
    revalidate: lists.Revalidate = False
    dataset: Annotated[
        str | None,
        shapes.shaping_option(
            "Write shards to this folder or s3://…, and no other copy.", metavar="DIR"
        ),
    ] = None
    dataset_format: shapes.Format = None
    resize: shapes.Resize = None
    resize_mode: shapes.ResizeMode = "keep_ratio"
    upscale: shapes.Upscale = False
    convert: shapes.Convert = None
    quality: shapes.Quality = DEFAULT_QUALITY
    keep_exif: shapes.KeepExif = False
    strip_exif: shapes.StripExif = False
    caption_column: shapes.CaptionColumn = None
    shard_size: shapes.ShardSize = DEFAULT_SHARD_SIZE
    name: shapes.FileNames = None
    blur_column: shapes.BlurColumn = None
    transform: shapes.Transform = None
    pickled_transform: Annotated[Path | None, typer.Option(hidden=True)] = None
    drop_identical: shapes.DropIdentical = False
    drop_similar: shapes.DropSimilar = False
    sync: shapes.Sync = False
    append: shapes.Append = False
    yes: shapes.Yes = False
    part: shapes.Part = None
    on: Annotated[Literal["ray", "spark"] | None, typer.Option(help="Run on a cluster.")] = None
    url_template: lists.UrlTemplate = None
    md5_column: lists.Md5Column = None
    min_area: Annotated[int | None, typer.Option(min=0, help="Fail those with fewer pixels.")] = (
        None
    )
    max_area: Annotated[int | None, typer.Option(min=1, help="Fail those with more pixels.")] = None
    rate: Annotated[
        float | None, _fetching("Requests a second to each host, in the whole job.", min=0.0001)
    ] = None
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the counts as JSON.")
    ] = None
    accept: lists.Accept = None
    pages: Annotated[
        bool, _of_pages("The rows are pages; take each one's main pictures.", "--pages")
    ] = False
    all_pictures: Annotated[bool, _of_pages("Take all their pictures.", "--all-pictures")] = False
    selector: Annotated[
        str | None, _of_pages("Take those in the elements that match.", metavar="CSS")
    ] = None
    engine: Annotated[
        Literal["auto", "http", "browser"] | None,
        _of_pages("Whether pages are rendered.", show_default="auto"),
    ] = None

    def overrides(self) -> dict[str, str]:
        """Return the settings that the flags give."""
        flags = {
            "PICSPIDER_MIN_SIDE": self.min_side,
            "PICSPIDER_MIN_AREA": self.min_area,
            "PICSPIDER_MAX_AREA": self.max_area,
            "PICSPIDER_MAX_ASPECT_RATIO": self.max_aspect_ratio,
            "PICSPIDER_OBEY_NOAI": False if self.ignore_noai else None,
            "PICSPIDER_KEEP_PLACEHOLDERS": self.keep_placeholders or None,
            "PICSPIDER_PROXIES": ",".join(self.proxy) if self.proxy else None,
            "PICSPIDER_BACKUP": self.backup,
            "DOWNLOAD_TIMEOUT": self.timeout,
            "PICSPIDER_HOST_PATIENCE_SECONDS": self.patience,
            "RETRY_TIMES": self.retries,
            "CONCURRENT_REQUESTS": self.concurrency,
        }
        # With --pages it finds its own URLs, which nobody has looked at.
        defaults = _DEFAULTS | ({"ROBOTSTXT_OBEY": "true"} if self.pages else {})
        overrides = {name: value for name, value in defaults.items() if name not in os.environ}
        overrides |= {"PICSPIDER_BACKUP": ""} | options.parse_overrides(self.setting, self.output)
        overrides |= {name: str(value) for name, value in flags.items() if value is not None}
        options.allow_networks(overrides, self.allow_network)
        if self.rate:
            rates = as_list(options.load_settings(overrides)["PICSPIDER_HOST_RATES"])
            overrides["PICSPIDER_HOST_RATES"] = ",".join([*rates, f"*={self.rate:f}"])
        return overrides

    def overrides_in(self, scratch: Path) -> dict[str, str]:
        """Return the same for a run that is to write nothing where a real one would."""
        return self.overrides() | {
            "PICSPIDER_OUTPUT": str(scratch),
            "PICSPIDER_STORE": "{output}/save",
            "PICSPIDER_RESULTS": "{output}/results",
            "PICSPIDER_BACKUP": "",
            "PICSPIDER_SINK": "",
        }

    def shaping(self, *, makes_samples: bool) -> Shaping:
        """Return what the samples are to be like."""
        return shapes.shaping_of(
            is_wanted=makes_samples,
            format=self.dataset_format,
            resize=self.resize,
            resize_mode=self.resize_mode,
            upscale=self.upscale,
            convert=self.convert,
            quality=self.quality,
            keep_exif=self.keep_exif,
            strip_exif=self.strip_exif,
            caption_column=self.caption_column,
            shard_size=self.shard_size,
            name=self.name,
            blur_column=self.blur_column,
            transform=self.transform,
        )

    def list_options(self, config: Config, turns: Path | None = None) -> ListOptions:
        """Return how the list is to be read. `turns` is the folder for a `Crawl-delay`."""
        self._check_page_flags()
        reading = lists.list_options(
            url_columns=self.url_column,
            key_column=self.key_column,
            bucket_column=self.bucket_column,
            sha256_column=self.sha256_column,
            columns=self.columns,
            encoding=self.encoding,
            sheet=self.sheet,
            format=self.format,
            md5_column=self.md5_column,
            url_template=self.url_template,
            name_template=self.name,
            flags={
                "bucket": None if self.bucket_column else self.bucket or None,
                "header": lists.parse_headers(self.header),
                "proxy": int(not config.pool_is_direct) if self.proxy else None,
                "timeout": self.timeout,
            },
            header_for=self.header_for,
            paths=self.path,
            config=config,
            of_pages=self.pages,
        )
        assert reading.fetcher
        fetcher = replace(reading.fetcher, turns=turns)
        return replace(reading, gains_page_columns=self.pages, fetcher=fetcher)

    def entry_maker(
        self, config: Config, reading: ListOptions, *, makes_samples: bool
    ) -> EntryMaker:
        """Return what makes tasks of the list's rows, which are pictures or pages."""
        if not self.pages:
            return self._picture_maker(config, reading, makes_samples=makes_samples)
        defaults: Fields = {
            "bucket": self.bucket or DEFAULT_BUCKET,
            "engine": self.engine or "auto",
            "proxy": int(_has_a_proxy(config)),
            "pictures": {
                "main": not (self.all_pictures or self.selector),
                "selector": self.selector,
            },
            "accept": lists.accepted_kinds(self.accept),
        }
        return EntryMaker(HtmlTask, defaults, reading, derived_key)

    def worker_settings(
        self, config: Config, overrides: Fields, turns: Path | None
    ) -> WorkerSettings:
        """Return how the workers are to be started. `turns` is the folder for a `Crawl-delay`."""
        return WorkerSettings(
            config=config,
            overrides=overrides,
            count=self.workers,
            per_host=self.per_host,
            pickled_transform=self.pickled_transform,
            turns=turns,
        )

    def page_rows(
        self, config: Config, reading: ListOptions, pages: EntryMaker, *, makes_samples: bool
    ) -> PageRows:
        """Return what makes tasks of the pictures that the pages turn out to have."""
        own = reading
        if credentials_in(reading.flags) and not reading.header_for:
            # It is for the pages' host, and each page passes it on to its pictures there.
            own = replace(reading, flags=reading.flags | {"header": {}})
        return PageRows(
            pages, self._picture_maker(config, own, makes_samples=makes_samples), reading
        )

    def _picture_maker(
        self, config: Config, reading: ListOptions, *, makes_samples: bool
    ) -> EntryMaker:
        defaults: Fields = {"bucket": self.bucket or DEFAULT_BUCKET}
        if not _has_a_proxy(config):
            defaults["proxy"] = 0
        if makes_samples and not config.obey_noai:
            defaults["ignore_noai"] = True
        if self.revalidate and not makes_samples:
            defaults["revalidate"] = True
        if kinds := lists.accepted_kinds(self.accept):
            defaults["accept"] = kinds
        return EntryMaker(
            PictureTask, defaults, reading, derived_key if makes_samples else key_from_url
        )

    def _check_page_flags(self) -> None:
        if (self.all_pictures or self.selector or self.engine) and not self.pages:
            raise ConfigError("--all-pictures, --selector and --engine need --pages.")
        if self.pages and (self.part or self.on):
            raise ConfigError(
                "--pages keeps to each site's Crawl-delay on one machine, so it takes no --part or "
                "--on. For a fleet, use `push --spider html`."
            )
        if self.selector and self.engine != "browser":
            from picspider.pages.documents import (
                check_selector,
            )  # Its libraries are slow to import.

            try:
                check_selector(self.selector)
            except TaskError:
                raise ConfigError(f"--selector {self.selector!r} is not a CSS selector.") from None


def _has_a_proxy(config: Config) -> bool:
    has_one = config.proxies or urllib.request.getproxies_environment().keys() - {"no"}
    return bool(has_one or config.proxy_required)
