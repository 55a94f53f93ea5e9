"""Defines what a dataset is to be like."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import to_json

from picspider.contract.templates import Template

DatasetFormat = Literal["webdataset", "parquet", "folder"]
Target = Literal["jpeg", "png", "webp"]
ResizeMode = Literal["keep_ratio", "keep_ratio_largest", "center_crop", "pad"]

# Which pictures count as duplicates, from the mildest rule to the strictest.
Drops = Literal["", "identical", "similar"]

# Shards leave out tracking pixels, unless a least side is set.
MIN_SIDE_IN_SHARDS = 3
DEFAULT_QUALITY = 95
DEFAULT_SHARD_SIZE = 10_000
MAX_SIDE = 16_000
# No more of a list's columns become columns of a table. The others are only in `meta`.
MOST_COLUMNS = 1000
# This goes before the name of a list's column that one of picspider's own has too.
INPUT_PREFIX = "input_"
# The fields of `--name` that are not columns.
NAME_FIELDS = ("n", "ext", "basename")
# The list that a sample is from if a page's task queued it. No plan stands behind such samples.
CRAWL = "(a crawl)"


def as_name_template(text: str) -> str:
    """Return a template for files' names, or raise ValueError if it can't be one."""
    if not Template(text).fields:
        raise ValueError("needs a field, as in {SKU}_{n}.{ext}")
    if any(not part or part.startswith(".") for part in text.split("/")):
        raise ValueError("must stay inside the folder: no part may be empty or start with a dot")
    return text


class Shaping(BaseModel):
    """Holds the flags that shape samples and shards. Each field is named as its flag."""

    model_config = ConfigDict(frozen=True)

    format: DatasetFormat = "webdataset"
    resize: int | None = Field(None, ge=1, le=MAX_SIDE)
    resize_mode: ResizeMode = "keep_ratio"
    upscale: bool = False
    convert: Target | None = None
    quality: int = Field(DEFAULT_QUALITY, ge=1, le=100)
    keep_exif: bool = False
    strip_exif: bool = False
    caption_column: str | None = None
    shard_size: int = Field(DEFAULT_SHARD_SIZE, ge=1)
    name: Annotated[str, AfterValidator(as_name_template)] | None = None
    blur_column: str | None = None
    transform: str | None = None

    @property
    def picture_format(self) -> Target | None:
        """Return the format that pictures are converted to, or None if each keeps its own."""
        return self.convert or ("jpeg" if self.resize else None)

    def flags(self) -> dict[str, str]:
        """Return the flags that differ from the defaults, each as a command line has it."""
        flags = {}
        for name, value in self.model_dump(exclude_defaults=True).items():
            flag = f"--{name.replace('_', '-')}"
            text = f"the format {value}" if name == "format" else None
            flags[name] = text or (flag if value is True else f"{flag} {value}")
        return flags


class DatasetSpec(BaseModel):
    """Says what all the shards of a dataset are like."""

    model_config = ConfigDict(frozen=True)

    id: int  # tells it from an earlier one in the same place
    shaping: Shaping
    has_captions: bool  # A loader expects every sample to have the same parts.
    # Of every picture in a tar. Decoders go by the bytes, but Hugging Face makes a column of each.
    extension: str | None = None
    export_flags: tuple[str, ...] | None = None  # if `export` made it
    pipelines: tuple[str, ...] | None = None  # the added ones; None until a run has told
    drops: Drops = ""

    @property
    def has_steps(self) -> bool:
        """Return whether the user's own steps may make a sample, or fail it, by its row's cells."""
        return bool(self.shaping.blur_column or self.shaping.transform or self.pipelines)

    @property
    def keeps_files_as_they_are(self) -> bool:
        """Return whether its samples are plain files with their sites' own bytes, never decoded."""
        shaping = self.shaping
        changes = (
            shaping.picture_format,
            shaping.strip_exif,
            shaping.blur_column,
            shaping.transform,
        )
        return bool(shaping.name) and not any(changes) and self.drops != "similar"

    def flags(self) -> list[str]:
        """Return the flags that it was made with, but for its format."""
        shaping = [text for name, text in self.shaping.flags().items() if name != "format"]
        drops = [f"--drop-{self.drops}"] if self.drops else []
        return [*shaping, *drops, *(self.export_flags or ())]


class SampleOrigin(BaseModel):
    """Holds what the plan tells a worker of the sample that a task is to become."""

    list_name: str | None
    replaces: str | None = None  # the serial of the sample that it takes the place of
    # Of that sample's picture, if its site is only asked whether it has changed.
    sha256: str | None = None
    note: str = ""
    sides: tuple[int, int] | None = None


def cell_text(value: Any) -> str:
    """Return a plain value as the text of a CSV's cell."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, dict | list):
        return to_json(value).decode()
    return "" if value is None else str(value)
