"""Reads pictures that are written out in their URL."""

import base64
import hashlib
import re
from urllib.parse import quote, unquote_to_bytes

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url, without_password

_PICTURE = re.compile(r"\s*data:\s*(?:image/|application/octet-stream)", re.IGNORECASE)
_BASE64 = re.compile(r";\s*base64\s*\Z", re.IGNORECASE)
_SHOWN_CHARACTERS = 64


def is_data_url(text: str) -> bool:
    """Return whether a text is the `data:` URL of a picture."""
    return _PICTURE.match(text) is not None


def shown_url(text: str) -> str:
    """Return a URL as records show it: with no password, or if it is `data:`, cut and hashed."""
    if not is_data_url(text):
        return without_password(text)
    text = text.strip()
    start = quote(text[5:_SHOWN_CHARACTERS], safe="/;,=+%")
    return f"data:{start}...{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def as_target(shown: str) -> Url:
    """Return a shown `data:` URL as a Url with no host."""
    return Url(href=shown, origin="data:", host="", hostname="", credentials="")


def content_of(url: str) -> bytes:
    """Return the bytes in a `data:` URL."""
    # The WHATWG Fetch standard forgives spaces and missing padding.
    media_type, comma, encoded = url.strip().partition("#")[0].partition(",")
    content = unquote_to_bytes(re.sub(r"[\t\r\n]", "", encoded))
    try:
        if not comma:
            raise ValueError("it has no comma")
        if _BASE64.search(media_type):
            digits = b"".join(content.split()).rstrip(b"=")
            return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError as error:
        raise TaskError(
            Reason.BAD_URL,
            f"The data: URL can't be read ({error}); it may have been cut short, or split at its "
            "comma in a CSV file without quotes.",
        ) from None
    return content
