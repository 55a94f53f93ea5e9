"""Reads a cell's URLs, and its value as JSON."""

import ast
import base64
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pydantic_core import from_json

from picspider.contract.data_urls import is_data_url
from picspider.lists.rows import folded, is_url

PICTURE_ENDING = r"\.(?:jpe?g|png|gif|webp|avif|hei[cf]|jxl|tiff?|bmp|ico)"

_SEPARATOR = re.compile(r"([\s|,;]++)(?=https?://)", re.I)
_ENDS_AS_A_PICTURE = re.compile(rf"[^?]*{PICTURE_ENDING}(\?.*)?", re.I)
_ATTACHMENT = re.compile(r"[^\n]{0,255}? \((https?://\S+)\)(?:\s*[,;|]\s*|\s+|\Z)", re.I)
_ATTACHMENTS_APART = re.compile(r"(?<=\))[,;|](?=\S[^\n]{0,255}? \(https?://)", re.I)
_MISSING_IN_PANDAS = ("<NA>", "NaT")


@dataclass(frozen=True)
class Link:
    """Holds a workbook's cell that shows one thing and leads to another."""

    shown: Any
    address: str

    def __str__(self) -> str:
        return str(self.shown)


def urls_in(cell: Any) -> list[str]:
    """Return the URLs in a cell, or none if it is anything but one URL or a list of them."""
    match cell:
        case str():
            return _urls_in_text(cell.strip())
        case Link():
            return [cell.address]
        case list() | tuple():
            found = [urls_in(item) for item in cell]
            # Beside URLs, any other text is one that has gone wrong, and must not just vanish.
            texts = [[item] if isinstance(item, str) and item.strip() else [] for item in cell]
            pairs = zip(found, texts, strict=True) if any(found) else ()
            return [url for urls, text in pairs for url in urls or text]
        case dict():
            return urls_in([cell[name] for name in cell if folded(name) in ("url", "src")][:1])
        case bytes():
            return urls_in(plain(cell))
    return []


def items_in(cell: Any) -> list[Any]:
    """Return the items of a cell that is a list, or is one as JSON or Python writes it."""
    if isinstance(cell, str) and (text := cell.strip())[:1] == "[" and text[-1] == "]":
        for parse in (from_json, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                return list(parse(text))
    return list(cell) if isinstance(cell, list | tuple) else []


def ends_as_a_picture(cell: Any) -> bool:
    """Say whether a cell holds a URL whose file has a picture's extension."""
    return any(map(_ENDS_AS_A_PICTURE.fullmatch, urls_in(cell)))


def is_text(data: bytes) -> bool:
    """Say whether bytes are a text that its writer did not mark as one, as in older Parquet."""
    with suppress(UnicodeDecodeError):
        return "".join(data.decode().split()).isprintable()
    return False


def _urls_in_text(text: str) -> list[str]:
    if is_url(text):
        is_single = text.count("://") == 1 and text[-1] not in "|,;"
        return [text] if is_single or is_data_url(text) else _split(text)
    if items := items_in(text):
        return urls_in(items)
    if "://" not in text:
        return []
    # Airtable writes `front.jpg (https://…),back.jpg (https://…)`.
    text, urls, position = _ATTACHMENTS_APART.sub(" ", text), [], 0
    while attachment := _ATTACHMENT.match(text, position):
        urls.append(attachment[1])
        position = attachment.end()
    return urls if position == len(text) else []


def _split(text: str) -> list[str]:
    first, *rest = _SEPARATOR.split(text)
    urls = [first]
    for separator, following in zip(rest[::2], rest[1::2], strict=True):
        if separator.strip(",;") or _is_whole(urls[-1], following):
            urls.append(following)
        else:
            urls[-1] += separator + following
    trimmed = [url.rstrip("|,; ") for url in urls]
    return trimmed if len(urls) > 1 or _ENDS_AS_A_PICTURE.fullmatch(trimmed[0]) else urls


def _is_whole(url: str, following: str) -> bool:
    """Return whether a bare comma ends `url`."""
    # An image proxy's URL often has a comma and a second URL.
    is_same_host = url.split("/")[2] == following.split("/")[2]
    is_alike = is_same_host and not _ENDS_AS_A_PICTURE.fullmatch(following)
    return url.count("://") == 1 and bool(is_alike or _ENDS_AS_A_PICTURE.fullmatch(url))


def plain(value: Any) -> Any:
    """Return a value from Parquet or a spreadsheet as one that JSON can hold."""
    match value:
        case str() | int() | None:
            return value
        case float() | Decimal() if not math.isfinite(value):
            return None
        case Decimal() if value == value.to_integral_value():
            return int(value)
        case float() | Decimal():
            return float(value)
        case dict():
            return {str(name): plain(item) for name, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case Link():
            return plain(value.shown)
        case bytes():
            return (value if is_text(value) else base64.b64encode(value)).decode()
    if hasattr(value, "tolist"):  # NumPy's, from a data frame.
        return plain(value.tolist())
    text = value.isoformat() if hasattr(value, "isoformat") else str(value)
    return None if text in _MISSING_IN_PANDAS else text


def is_blank(value: Any) -> bool:
    """Return whether a value that `plain` has returned is empty."""
    return value.strip() in ("", "[]") if isinstance(value, str) else value is None or value == []
