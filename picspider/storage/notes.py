"""What is kept beside a picture: the facts of its response that its bytes can't give."""

import re
from contextlib import suppress
from email.utils import formatdate, parsedate_to_datetime
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

# S3 allows 2 KB for all of an object's metadata.
MAX_NOTE_LENGTH = 1900

_NONE = "-"
_AS_THEY_ARE = '"/:+=,'


class PictureNote(NamedTuple):
    """Where a redirect led, and the site's validators. Each is empty if there was none.

    It is kept as the URL, the date and the tag with spaces between, or as the URL alone. The date
    is in seconds where that loses nothing, since ext4 takes a block for a note of over 56 bytes.
    """

    final_url: str = ""
    last_modified: str = ""
    etag: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        url, date, etag = ("" if part == _NONE else part for part in f"{text}  ".split(" ")[:3])
        with suppress(ValueError, OverflowError, OSError):
            date = formatdate(int(date), usegmt=True)
        return cls(url, unquote(date), unquote(etag))

    @property
    def conditions(self) -> dict[str, str]:
        """The headers that ask for the picture only if it has changed."""
        headers = {"If-None-Match": self.etag, "If-Modified-Since": self.last_modified}
        return {name: value for name, value in headers.items() if value}

    def __str__(self) -> str:
        date = _escaped(self.last_modified)
        with suppress(ValueError, OverflowError, OSError):
            seconds = int(parsedate_to_datetime(self.last_modified).timestamp())
            date = str(seconds) if formatdate(seconds, usegmt=True) == self.last_modified else date
        text = " ".join(part or _NONE for part in (self.final_url, date, _escaped(self.etag)))
        return text if self.conditions and len(text) <= MAX_NOTE_LENGTH else self.final_url


def _escaped(value: str) -> str:
    """So that it can't be taken for none, or for seconds."""
    text = quote(value, _AS_THEY_ARE)
    return f"%{ord(text[0]):02X}{text[1:]}" if re.fullmatch(r"[-+\d_]+", text) else text
