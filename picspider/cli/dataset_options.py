"""Defines the options that shape a dataset, which `download`, `push` and `export` share."""

import importlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from picspider.bulk.plan import RunTerms
from picspider.bulk.shares import Share
from picspider.cli.options import validated
from picspider.config import Config, ConfigError
from picspider.config.extras import needing_extra
from picspider.config.parsers import resolved_location
from picspider.contract import datasets as types
from picspider.contract.datasets import DEFAULT_QUALITY, DEFAULT_SHARD_SIZE, DatasetSpec, Shaping
from picspider.datasets.facts import CAPTION_COLUMNS
from picspider.datasets.opening import new_spec
from picspider.lists.columns import columns_are
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.source import ListSource

# Plain files appear in groups, and nobody wants to wait for ten thousand.
_NAMED_AT_ONCE = 100


def shaping_option(text: str, *names: str, default: str | bool = True, **more: Any) -> Any:
    """Return a typer option that the help shows under "The dataset"."""
    return typer.Option(
        *names, help=text, show_default=default, rich_help_panel="The dataset", **more
    )


Format = Annotated[
    types.DatasetFormat | None, shaping_option("Of the shards.", default="webdataset")
]
ShardSize = Annotated[int, shaping_option("Samples in each shard.", min=1)]
Resize = Annotated[
    int | None, shaping_option("See --resize-mode.", min=1, max=types.MAX_SIDE, metavar="PIXELS")
]
ResizeMode = Annotated[types.ResizeMode, shaping_option("Which side --resize sets.")]
Upscale = Annotated[bool, shaping_option("Enlarge smaller pictures too.", "--upscale")]
Convert = Annotated[
    types.Target | None,
    shaping_option("Of the pictures.", default="jpeg if resized, else the original bytes"),
]
Quality = Annotated[int, shaping_option("Of JPEG and WebP.", min=1, max=100)]
KeepExif = Annotated[bool, shaping_option("Put the original's EXIF in the facts.", "--keep-exif")]
StripExif = Annotated[
    bool, shaping_option("Remove EXIF from unconverted pictures too.", "--strip-exif")
]
CaptionColumn = Annotated[
    str | None,
    shaping_option("The column of captions.", metavar="NAME", default="caption, text or alt"),
]
FileNames = Annotated[
    str | None, shaping_option("Write plain files, such as '{SKU}_{n}.{ext}'.", metavar="TEMPLATE")
]
BlurColumn = Annotated[
    str | None, shaping_option("The column of boxes to blur, each from 0 to 1.", metavar="NAME")
]
Transform = Annotated[
    str | None, shaping_option("Your own step for each sample.", metavar="MODULE:FUNCTION")
]
DropIdentical = Annotated[
    bool, shaping_option("One sample for pictures with the same bytes.", "--drop-identical")
]
DropSimilar = Annotated[
    bool, shaping_option("One sample for pictures that look the same.", "--drop-similar")
]
KeepPlaceholders = Annotated[
    bool, typer.Option("--keep-placeholders", help="Keep sites' stand-ins for missing pictures.")
]
IgnoreNoai = Annotated[
    bool, typer.Option("--ignore-noai", help="Keep pictures that are opted out of AI datasets.")
]
Sync = Annotated[
    bool, shaping_option("Make the dataset equal to the list, removals included.", "--sync")
]
Append = Annotated[
    bool, shaping_option("Keep what is there, and add the rows that differ.", "--append")
]
Yes = Annotated[bool, shaping_option("Go ahead even if most pictures would go.", "--yes", "-y")]
Part = Annotated[str | None, typer.Option(metavar="I/N", help="Take only this share of the rows.")]


def shaping_of(*, is_wanted: bool = True, **flags: Any) -> Shaping:
    """Return the shaping that the flags ask for. `is_wanted` says that there is a dataset."""
    if flags.get("name") and is_wanted:
        if flags["format"] not in (None, "folder"):
            raise ConfigError(f"--name writes plain files, not the format {flags['format']}.")
        flags["format"] = "folder"
        if flags["shard_size"] == DEFAULT_SHARD_SIZE:
            flags["shard_size"] = _NAMED_AT_ONCE
    shaping = validated(Shaping, **flags)
    given = list(shaping.flags().values())
    if given and not is_wanted:
        # Not `capitalize`, which would put a column's name in lower case.
        raise ConfigError(f"{given[0][0].upper()}{given[0][1:]} needs --dataset.")
    if (shaping.resize_mode != "keep_ratio" or shaping.upscale) and not shaping.resize:
        raise ConfigError("--resize-mode needs --resize, and so does --upscale.")
    if shaping.quality != DEFAULT_QUALITY and not shaping.picture_format:
        raise ConfigError("--quality needs --resize or --convert.")
    if shaping.transform is not None and not re.fullmatch(r"[\w.]+:[\w.<>]+", shaping.transform):
        raise ConfigError(
            "--transform takes MODULE:FUNCTION, such as scoring:score for `score` in scoring.py."
        )
    return shaping


def check_modes(*, has_dataset: bool, sync: bool, append: bool) -> None:
    """Refuse `--sync` and `--append` where they make no sense."""
    if sync and append:
        raise ConfigError("Give --sync or --append, not both.")
    if (sync or append) and not has_dataset:
        raise ConfigError(f"{'--sync' if sync else '--append'} needs --dataset.")


def terms_of(source: ListSource, maker: EntryMaker, **terms: Any) -> RunTerms:
    """Return a run's terms. A failures.csv goes by the name of the list that it came from."""
    if not maker.first_layout:
        return RunTerms(list_name=source.file_name, **terms)
    if terms["is_sync"]:
        raise ConfigError(
            "--sync would remove every row that did not fail; give it the whole list."
        )
    terms["retries_failed"] = True
    return RunTerms(list_name=maker.first_layout.list_name, may_replace=maker.may_replace, **terms)


def share_of(part: str | None, per_host: int | None = None) -> Share:
    """Return the share that `--part` names, in a job that has so many connections for a host."""
    numbers = re.fullmatch(r"(\d{1,6})/(\d{1,6})", (part or "1/1").strip())
    if not (numbers and 1 <= int(numbers[1]) <= int(numbers[2])):
        raise ConfigError(f"--part takes I/N with I from 1 to N, such as 2/4, not {part!r}.")
    parts = int(numbers[2])
    return Share(int(numbers[1]), parts, per_host if per_host and per_host < parts else 0)


def spec_of(shaping: Shaping, columns: Sequence[str], **others: Any) -> DatasetSpec:
    """Return the spec of the dataset that a list with these columns would begin."""
    names = {name.casefold() for name in columns}
    for flag, column in (("caption", shaping.caption_column), ("blur", shaping.blur_column)):
        if column and column.casefold() not in names:
            raise ConfigError(f"--{flag}-column names {column!r}, but {columns_are(columns)}.")
    has_captions = bool(shaping.caption_column or names.intersection(CAPTION_COLUMNS))
    return new_spec(shaping, has_captions=has_captions, **others)


def check_accept(kinds: Sequence[str], spec: DatasetSpec | None) -> None:
    """Refuse `--accept` for a dataset whose samples have to be pictures."""
    if kinds and spec and not spec.keeps_files_as_they_are:
        raise ConfigError(
            "--accept stores files as they are, so it is for originals, or for --name with nothing "
            "that resizes, converts or looks into a picture."
        )


def drops_of(*, identical: bool, similar: bool) -> types.Drops:
    """Return the rule for duplicates that the flags ask for."""
    if similar:
        with needing_extra("--drop-similar", "imagehash"):
            importlib.import_module("imagehash")
    return "similar" if similar else "identical" if identical else ""


def location_of(destination: object) -> str:
    """Return a dataset's absolute path or S3 address. Raises ConfigError."""
    try:
        return resolved_location(str(destination))
    except ValueError as error:
        raise ConfigError(f"The dataset {destination} {error}.") from None


def check_location(location: str, config: Config) -> None:
    """Raise ConfigError if a location is a file, or inside the pictures or the records."""
    if Path(location).is_file():
        raise ConfigError(f"{location} is a file; name a folder.")
    for other in filter(None, (config.store, config.backup, config.results)):
        if Path(location).resolve().is_relative_to(Path(other).resolve()):
            raise ConfigError(f"{location} is inside {other}; name a folder outside it.")
