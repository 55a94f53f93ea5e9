"""Parses a `Set-Cookie` header (RFC 6265bis, sections 5.1.1 and 5.6)."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

_MAX_ATTRIBUTE_BYTES = 1024
_BLANKS = " \t"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

_DATE_DELIMITERS = re.compile(r"[\t\x20-\x2f\x3b-\x40\x5b-\x60\x7b-\x7e]+")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# In the order in which a word of the date is tried against them.
_DATE_PARTS = {
    "time": re.compile(r"\d\d?:\d\d?:\d\d?(?!\d)", re.ASCII),
    "day": re.compile(r"\d\d?(?!\d)", re.ASCII),
    "month": re.compile("|".join(_MONTHS), re.ASCII | re.IGNORECASE),
    "year": re.compile(r"\d{2,4}(?!\d)", re.ASCII),
}


class SetCookie(NamedTuple):
    """Holds one header's parts. Attributes have lower-case names, and a name's last counts."""

    name: str
    value: str
    attributes: dict[str, str]


def parse_set_cookie(line: str) -> SetCookie | None:
    """Split a header into its parts. Return None if it has no name, or a control character."""
    pair, *rest = line.split(";")
    name, equals, value = (part.strip(_BLANKS) for part in pair.partition("="))
    if not (name and equals) or _CONTROL_CHARACTER.search(line):
        return None
    attributes = {}
    for attribute in rest:
        key, _, text = (part.strip(_BLANKS) for part in attribute.partition("="))
        if len(text.encode()) <= _MAX_ATTRIBUTE_BYTES:
            attributes[key.lower()] = text
    return SetCookie(name=name, value=value, attributes=attributes)


def parse_cookie_date(text: str) -> int | None:
    """Return an `Expires` date in seconds since the epoch, or None if it is not a date.

    The parts may come in any order. Other words are ignored, a time zone among them.
    """
    found: dict[str, str] = {}
    for word in _DATE_DELIMITERS.split(text):
        for part, pattern in _DATE_PARTS.items():
            if part not in found and (match := pattern.match(word)):
                found[part] = match[0]
                break
    if len(found) < len(_DATE_PARTS):
        return None
    year = int(found["year"])
    if year < 100:
        year += 1900 if year >= 70 else 2000
    hour, minute, second = map(int, found["time"].split(":"))
    try:
        date = datetime(
            year=year,
            month=_MONTHS.index(found["month"].lower()) + 1,
            day=int(found["day"]),
            hour=hour,
            minute=minute,
            second=second,
            tzinfo=UTC,
        )
    except ValueError:
        return None
    return int(date.timestamp())
