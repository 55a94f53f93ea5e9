"""Makes the names that `--name` gives to plain files."""

import hashlib
import re
from urllib.parse import unquote

from picspider.contract.templates import Template

# Stands for a picture's extension before the picture is fetched.
ANY_EXTENSION = "ext"

# What a file's name can't hold on some system that the files may be copied to.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f/\\<>:"|?*\ufffe\uffff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)
_LONGEST_STEM_BYTES, _LONGEST_ENDING = 200, 12


def name_of(template: Template, fields: dict[str, str] | None, url: str, extension: str) -> str:
    """Return the name that a template gives to a row's picture."""
    file = unquote(url.partition("?")[0].rpartition("/")[2])
    values = {"n": "1"} | (fields or {}) | {"ext": extension, "basename": _stem_and_ending(file)[0]}
    name = template.filled(lambda field: _UNSAFE.sub("_", values.get(field, "")))
    return "/".join(map(_as_segment, name.split("/")))


def name_for_page(url: str) -> str:
    """Return what stands in a file's name for a field that its page lacks."""
    last = unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2].rpartition("@")[2])
    slug = re.sub(r"\W+", "-", re.sub(r"\.\w{2,5}$", "", last)).strip("-")[:60] or "page"
    return f"{slug}-{hashlib.sha256(url.encode()).hexdigest()[:6]}"


def other_names(name: str, sample_id: str) -> list[str]:
    """Return the names that a picture may have if another file has taken its own."""
    stem, ending = _stem_and_ending(name)
    # The last is for when a file is in the way of a folder that the name needs.
    return [f"{stem}-{sample_id[:8]}{ending}", f"{stem}-{sample_id}{ending}", sample_id + ending]


def is_other_name(file: str, name: str) -> bool:
    """Return whether a file is named as one would be that found `name` taken."""
    stem, ending = _stem_and_ending(name)
    return re.fullmatch(f"{re.escape(stem)}-[0-9a-f]{{8,}}{re.escape(ending)}", file) is not None


def _as_segment(text: str) -> str:
    stem, ending = _stem_and_ending(text.rstrip(". "))
    stem = stem.encode()[:_LONGEST_STEM_BYTES].decode(errors="ignore")
    is_special = not stem or stem.startswith(".") or _DEVICE.match(stem)
    return f"{'_' * bool(is_special)}{stem}{ending}"


def _stem_and_ending(name: str) -> tuple[str, str]:
    stem, dot, ending = name.rpartition(".")
    has_ending = dot and "/" not in ending and len(ending.encode()) <= _LONGEST_ENDING
    return (stem, dot + ending) if has_ending else (name, "")
