"""Defines a sample, and what a shard's index says of it."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from pydantic_core import from_json

from picspider.contract import sample_ids
from picspider.contract.data_urls import shown_url
from picspider.contract.datasets import CRAWL, DatasetSpec, cell_text
from picspider.contract.records import encode
from picspider.contract.secrets import masked, masked_text
from picspider.contract.signatures import unsigned
from picspider.contract.tasks import PictureTask, key_from_url
from picspider.contract.templates import Template
from picspider.contract.urls import host_of
from picspider.datasets.facts import Facts, SourceRow, caption_in
from picspider.datasets.names import ANY_EXTENSION, name_for_page, name_of
from picspider.imaging.facts import Picture
from picspider.imaging.formats import EXTENSIONS


class SampleInfo(NamedTuple):
    """Describes one sample in a shard's index, with no secret. Open shards keep it by position."""

    serial: str  # tells this fetch from every other
    fetched: float
    # The file that was fetched.
    format: str
    width: int
    height: int
    size: int
    sha256: str
    # The row that it stands for. Format 2 knew only a `former_id` of those that `--name` wrote.
    picture_id: str = ""
    cells_id: str = ""
    url_id: str | None = None
    bucket: str | None = None
    key: str | None = None
    has_key: bool = False  # The list gave the key; it was not derived from the URL.
    url: str | None = None
    host: str = ""
    md5: str | None = None  # as the list expected it
    is_vouched_for: bool = False  # Its row named its hash, or asked to keep placeholders.
    list_name: str | None = None  # "" for a list with no name, and None if it is not known
    former_id: str | None = None  # until a list has claimed a sample of format 2
    replaces: str | None = None  # the serial of a sample that is to go, now that this one is safe
    is_opted_out: bool = False
    note: str = ""  # a PictureNote, for asking the site whether it has changed
    aliases: Sequence[str] = ()  # the blocks that match the other rows of an export's sample
    added: Sequence[str] = ()  # the columns that the user's steps added, changed or removed
    inputs: str = ""  # a StepInputs, if those steps looked at any of its row's cells
    fingerprint: str = ""  # of its stored picture, in a dataset that drops similar ones
    # What is stored of it, beside its picture.
    stored_format: str = ""
    caption: str | None = None
    facts: str = "{}"  # its JSON, which has its columns too
    name: str | None = None  # the one that `--name` gives it, which another file may have taken
    name_id: str | None = None  # that name, whatever the picture's format
    # Where its picture is.
    file: str = ""  # within its shard, or below the dataset if `--name` wrote it
    start: int = 0
    length: int = 0
    checksum: str = ""

    @property
    def id(self) -> str:
        """Return what it has in common with its row, and with no other sample."""
        return self.picture_id + self.cells_id


BLANK_INFO = SampleInfo(serial="", fetched=0, format="", width=0, height=0, size=0, sha256="")


class StepInputs(NamedTuple):
    """Holds the cells that a sample's picture or its added columns were made from."""

    names: list[str] | None  # None for all of them
    digest: str

    @classmethod
    def of(cls, cells: Mapping[str, Any] | None, names: Iterable[str] | None) -> Self:
        """Return those of a row's masked cells."""
        names = None if names is None else sorted(names)
        chosen = {n: cell for n, cell in (cells or {}).items() if names is None or n in names}
        return cls(names, sample_ids.cells_id(chosen))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the inputs that a JSON array holds."""
        return cls(*from_json(text))

    def are_in(self, cells: Mapping[str, Any] | None) -> bool:
        """Return whether a row's masked cells would give the same sample."""
        return self == self.of(cells, self.names)


class Sample(NamedTuple):
    """Holds a picture as a dataset has it, and all that is said of it."""

    info: SampleInfo
    picture: bytes


def info_of(facts: Facts) -> SampleInfo:
    """Return what a sample's facts tell of it, with a new serial and as yet no row."""
    original = Picture(
        format=facts["original_format"],
        width=facts["original_width"],
        height=facts["original_height"],
        size=facts["original_size"],
        sha256=facts["sha256"],
    )
    return SampleInfo(
        secrets.token_hex(8),
        time.time(),
        *original,
        bucket=facts["bucket"],
        key=facts["key"],
        url=facts["url"],
        stored_format=facts["format"],
        caption=facts["caption"],
        facts=encode(facts).decode(),
    )


def of_task(info: SampleInfo, task: PictureTask, cells_id: str, spec: DatasetSpec) -> SampleInfo:
    """Return a sample's info, with the task's row as the one that it stands for."""
    url = unsigned(task.target.href)
    info = info._replace(
        picture_id=sample_ids.picture_id(task.bucket, task.key, url),
        cells_id=cells_id,
        url_id=sample_ids.url_id(url),
        host=task.target.host,
        has_key=task.key != sample_ids.derived_key(task.url),
        list_name=task.origin.list_name if task.origin else None,
        former_id=None,
    )
    return with_name(info, _name_fields_of(task, spec), url, spec)


def _name_fields_of(task: PictureTask, spec: DatasetSpec) -> dict[str, str] | None:
    """Return the values for `--name`. Those of a crawled picture are in its `meta`."""
    if not (spec.shaping.name and task.origin and task.origin.list_name == CRAWL):
        return task.name_fields
    given = masked({"key": task.key, "bucket": task.bucket} | (task.meta or {}))
    cells = {name.casefold(): cell_text(cell).strip() for name, cell in given.items()}
    return {
        field: cells.get(field.casefold()) or name_for_page(cells.get("page", ""))
        for field in Template(spec.shaping.name).fields
    } | (task.name_fields or {})


def of_source_row(info: SampleInfo, bucket: str, row: SourceRow) -> SampleInfo:
    """Return a sample's info, with a row that is known only from a record or from its facts."""
    url = unsigned(sample_ids.normal_url(row.url))
    has_key = row.key not in (sample_ids.derived_key(row.url), key_from_url(row.url))
    key = row.key if has_key else sample_ids.derived_key(row.url)
    return info._replace(
        picture_id=sample_ids.picture_id(bucket, key, url),
        cells_id=sample_ids.cells_id(masked(row.meta)),
        url_id=sample_ids.url_id(url),
        host=host_of(row.url),
        has_key=has_key,
    )


def id_of_row(bucket: str, row: SourceRow) -> str:
    """Return the id that a row's sample has."""
    return of_source_row(BLANK_INFO, bucket, row).id


def with_name(
    info: SampleInfo, name_fields: dict[str, str] | None, url: str, spec: DatasetSpec
) -> SampleInfo:
    """Return a sample's info with the name that the dataset's `--name` gives it, if it has one."""
    if not spec.shaping.name:
        return info
    template = Template(spec.shaping.name)
    return info._replace(
        name=name_of(template, name_fields, url, EXTENSIONS[info.stored_format]),
        name_id=name_of(template, name_fields, url, ANY_EXTENSION),
    )


def edited(info: SampleInfo, task: PictureTask, spec: DatasetSpec) -> SampleInfo:
    """Return a sample's info with a row's present cells. What the user's steps did stays."""
    cells = masked(task.meta)
    cells_id = sample_ids.cells_id(cells)
    if info.url is None:
        url = masked_text(shown_url(task.url))
        info = info._replace(bucket=task.bucket, key=masked_text(task.key), url=url)
    key = key_from_url(task.url) if task.key == sample_ids.derived_key(task.url) else task.key
    is_same_row = cells_id == info.cells_id or info.former_id == sample_ids.former_id(
        task.bucket, key, task.target.href, task.meta, task.sha256, task.expected_md5
    )
    if not is_same_row:
        facts = from_json(info.facts)
        # A column that the list has gained takes the place of one that a step only added.
        read = StepInputs.parse(info.inputs).names if info.inputs else []
        added = [n for n in info.added if read is None or n in read or n not in (cells or ())]
        before = facts["meta"] or {}
        own = {n: cell for n, cell in (cells or {}).items() if n in before or n not in added}
        meta = own | {name: before[name] for name in added if name in before} or None
        caption = caption_in(meta, spec.shaping.caption_column)
        facts |= {"meta": meta, "caption": caption}
        info = info._replace(caption=caption, facts=encode(facts).decode(), added=added)
    return of_task(info, task, cells_id, spec)


def with_caption(info: SampleInfo) -> SampleInfo:
    """Return the info of a sample in a dataset with captions, where a missing one is blank."""
    if info.caption is not None:
        return info
    facts = from_json(info.facts) | {"caption": ""}
    return info._replace(caption="", facts=encode(facts).decode())
