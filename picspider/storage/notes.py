"""Keeps beside a picture the facts of its response that its bytes can't give."""

import re
from calendar import timegm
from contextlib import suppress
from email.utils import parsedate
from typing import NamedTuple, Self
from urllib.parse import quote, unquote
from wsgiref.handlers import format_date_time

# S3 allows 2 KB for all of an object's metadata.
MAX_NOTE_LENGTH = 1900

_NONE = "-"
# Of a column `note`. It is "" where there was no redirect.
FINAL_URL_IN_SQL = f"coalesce(nullif(split_part(note, ' ', 1), '{_NONE}'), '')"
_AS_THEY_ARE = '"/:+=,'
_LIKE_A_NUMBER = re.compile(r"[-+\d_]+")


class PictureNote(NamedTuple):
    """Holds where a redirect led, and the site's validators. Each is empty if there was none.

    It is kept as the URL, the date and the tag with spaces between, or as the URL alone. The date
    is in seconds where that loses nothing, since ext4 takes a block for a note of over 56 bytes.
    """

    final_url: str = ""
    last_modified: str = ""
    etag: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the note that a stored text holds. What it lacks is empty."""
        url, date, etag = ("" if part == _NONE else part for part in f"{text}  ".split(" ")[:3])
        with suppress(ValueError, OverflowError, OSError):
            date = format_date_time(int(date))
        return cls(url, unquote(date), unquote(etag))

    @property
    def conditions(self) -> dict[str, str]:
        """Return the headers that ask for the picture only if it has changed."""
        headers = {"If-None-Match": self.etag, "If-Modified-Since": self.last_modified}
        return {name: value for name, value in headers.items() if value}

    def __str__(self) -> str:
        if not (self.last_modified or self.etag):
            return self.final_url
        date = _in_seconds(self.last_modified) or _escaped(self.last_modified)
        text = f"{self.final_url or _NONE} {date or _NONE} {_escaped(self.etag) or _NONE}"
        return text if len(text) <= MAX_NOTE_LENGTH else self.final_url


def _in_seconds(date: str) -> str:
    """Return an HTTP date in seconds, or "" if those would not give the same text back."""
    with suppress(ValueError, OverflowError, OSError):
        if (parts := parsedate(date)) and format_date_time(seconds := timegm(parts)) == date:
            return str(seconds)
    return ""


def _escaped(value: str) -> str:
    """Escape a validator so that it can't be taken for none, or for seconds."""
    text = quote(value, _AS_THEY_ARE)
    return f"%{ord(text[0]):02X}{text[1:]}" if _LIKE_A_NUMBER.fullmatch(text) else text
