"""Plain files under the names that `--name` gives them."""

import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from picspider.contract.templates import Template
from picspider.datasets.spool import SpooledSample
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.store import Store

# What a file's name can't hold on some system that the files may be copied to.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f/\\<>:"|?*\ufffe\uffff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)
_LONGEST_STEM_BYTES, _LONGEST_ENDING = 200, 12


def name_of(template: Template, sample: SpooledSample) -> str:
    file = unquote(urlsplit(sample.facts["url"]).path.rpartition("/")[2])
    values = {"n": "1"} | (sample.name_fields or {})
    values |= {"ext": EXTENSIONS[sample.facts["format"]], "basename": _stem_and_ending(file)[0]}
    name = template.filled(lambda field: _UNSAFE.sub("_", values.get(field, "")))
    return "/".join(map(_as_segment, name.split("/")))


async def put_unless_taken(store: Store, name: str, row: str, picture: bytes) -> str:
    """Returns the name that it got. Writing the same picture again changes nothing."""
    stem, ending = _stem_and_ending(name)
    # A file may also be in the way of a folder that the name needs.
    for candidate in (name, f"{stem}-{row[:8]}{ending}", f"{stem}-{row}{ending}", f"{row}{ending}"):
        with suppress(NotADirectoryError, FileExistsError):
            if await store.create(candidate, picture):
                return candidate
            if (stored := await store.get(candidate)) and stored.data == picture:
                return candidate
    raise FileExistsError(f"{store.location}/{name} is taken")


def _as_segment(text: str) -> str:
    stem, ending = _stem_and_ending(text.rstrip(". "))
    stem = stem.encode()[:_LONGEST_STEM_BYTES].decode(errors="ignore")
    is_special = not stem or stem.startswith(".") or _DEVICE.match(stem)
    return f"{'_' * bool(is_special)}{stem}{ending}"


def _stem_and_ending(name: str) -> tuple[str, str]:
    stem, dot, ending = name.rpartition(".")
    has_ending = dot and "/" not in ending and len(ending.encode()) <= _LONGEST_ENDING
    return (stem, dot + ending) if has_ending else (name, "")
