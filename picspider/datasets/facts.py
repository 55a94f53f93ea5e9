"""Builds the facts that a sample gives of its picture and its row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from picspider.contract.secrets import masked
from picspider.imaging.facts import Picture, PictureCopy

Facts = dict[str, Any]

CAPTION_COLUMNS = ("caption", "text", "alt")
# In Parquet's order, with the types that Hugging Face's cards use.
COLUMNS = {
    **dict.fromkeys(("key", "url", "caption"), "string"),
    "image": "image",
    "format": "string",
    **dict.fromkeys(("width", "height", "original_width", "original_height"), "int32"),
    "sha256": "string",
    **dict.fromkeys(("meta", "duplicates"), "json"),
    **dict.fromkeys(("bucket", "original_format"), "string"),
    "original_size": "int64",
    "exif": "json",
    "final_url": "string",
}


class SourceRow(NamedTuple):
    """Describes the row of a list that a picture came from."""

    key: str
    url: str
    caption: str | None
    meta: dict[str, Any] | None


def caption_in(meta: Mapping[str, Any] | None, column: str | None) -> str | None:
    """Return a row's caption: from the named column, or from a usual one if none is named."""
    by_name = {name.casefold(): value for name, value in (meta or {}).items()}
    for name in [column] if column else CAPTION_COLUMNS:
        if (caption := by_name.get(name.casefold())) not in (None, ""):
            return "\n".join(map(str, caption)) if isinstance(caption, list) else str(caption)
    return None


def facts_of(
    rows: Sequence[SourceRow],
    bucket: str,
    original: Picture,
    copy: PictureCopy,
    *,
    final_url: str | None,
    has_captions: bool,
) -> Facts:
    """Return a sample's facts, without secrets. Pictures that are alike give it several rows."""
    captions = "\n".join(dict.fromkeys(row.caption for row in rows if row.caption))
    facts = {
        **rows[0]._asdict(),
        "caption": captions or ("" if has_captions else None),
        "format": copy.format,
        "width": copy.width,
        "height": copy.height,
        "original_width": original.width,
        "original_height": original.height,
        "sha256": original.sha256,
        "duplicates": [row._asdict() for row in rows[1:]],
        "bucket": bucket,
        "original_format": original.format,
        "original_size": original.size,
        "exif": copy.exif,
        "final_url": final_url,
    }
    return dict(masked(facts))
