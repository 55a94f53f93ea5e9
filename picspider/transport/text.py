"""Decodes a response's body into text."""

import re

from scrapy.http import Response
from scrapy.utils.python import binary_is_text
from w3lib.encoding import html_to_unicode

_TEXT_TYPE = re.compile(r"^$|^text/|json|xml\b|script|urlencoded|charset=")
# Only markup can name its own charset; JSON that quotes a <meta> tag does not.
_NAMES_A_CHARSET = re.compile(r"^$|^text/|html|xml|charset=")


def content_type(response: Response) -> str:
    """Return a response's `Content-Type` in lower case, or "" if it has none."""
    return (response.headers.get("Content-Type") or b"").decode("latin-1").lower()


def text_of(response: Response, charset: str | None) -> str | None:
    """Return the body as a browser reads it, or None if it is not text. `charset` overrides."""
    kind = label = content_type(response)
    if charset or not _NAMES_A_CHARSET.search(kind):
        label = f"text/plain; charset={charset or 'utf-8'}"
    _, text = html_to_unicode(label, response.body)
    looks_whole = _TEXT_TYPE.search(kind) or "\ufffd" not in text
    return text if charset or (looks_whole and binary_is_text(text[:1024].encode())) else None
