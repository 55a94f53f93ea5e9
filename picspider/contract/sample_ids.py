"""Defines what makes a row of a list the same as a sample of a dataset.

These rules are part of the stored format: with others, a rerun would add every row again.
"""

from hashlib import blake2b
from typing import Any

from pydantic_core import to_json

from picspider.contract.data_urls import shown_url
from picspider.contract.datasets import cell_text
from picspider.contract.outcomes import TaskError
from picspider.contract.signatures import unsigned
from picspider.contract.tasks import key_from_url
from picspider.contract.urls import parse_url


def derived_key(url: str) -> str:
    """Return the key of a dataset's row that has none of its own."""
    return key_from_url(unsigned(url.strip()))


def normal_url(url: str) -> str:
    """Return a URL that a record or a user gives as a task would have it."""
    try:
        return parse_url(url).href
    except TaskError:
        # Records have a `data:` URL in its short form already.
        return url if "..." in url else shown_url(url)


def picture_id(bucket: str, key: str, unsigned_url: str) -> str:
    """Return what the rows that name one picture have in common."""
    return blake2b(f"{bucket}\0{key}\0{unsigned_url}".encode(), digest_size=12).hexdigest()


def cells_id(masked_meta: dict[str, Any] | None) -> str:
    """Return a digest of a row's other cells, whatever their order, types and blanks."""
    return blake2b(to_json(_filled_cells(masked_meta)), digest_size=8).hexdigest()


def url_id(unsigned_url: str) -> str:
    """Return a digest of a URL. As a number, it decides the row's `--part`."""
    return blake2b(unsigned_url.encode(), digest_size=8).hexdigest()


def former_id(
    bucket: str, key: str, url: str, meta: dict[str, Any] | None, *hashes: str | None
) -> str:
    """Return the id by which format 2 knew a row."""
    text = to_json([bucket, key, url, _filled_cells(meta), *(one.lower() for one in hashes if one)])
    return blake2b(text, digest_size=12).hexdigest()


def _filled_cells(meta: dict[str, Any] | None) -> list[tuple[str, str]]:
    cells = [
        (name, text)
        for name, value in (meta or {}).items()
        if (text := (value if type(value) is str else cell_text(value)).strip())
    ]
    cells.sort()
    return cells


NO_CELLS = cells_id(None)
