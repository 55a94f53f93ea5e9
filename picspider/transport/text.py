"""A response's body as text. Scrapy's TextResponse does the decoding."""

import re
from contextlib import suppress

from scrapy.http import Response, TextResponse
from scrapy.utils.python import binary_is_text

_TEXT_TYPE = re.compile(r"^$|^text/|json|xml\b|script|urlencoded|charset=")
# Only markup can name its own charset; JSON that quotes a <meta> tag does not.
_NAMES_A_CHARSET = re.compile(r"^$|html|xml|charset=")


def content_type(response: Response) -> str:
    return (response.headers.get("Content-Type") or b"").decode("latin-1").lower()


def as_text_response(response: Response, charset: str | None) -> TextResponse:
    return response.replace(cls=TextResponse, encoding=charset)


def text_of(response: Response, charset: str | None) -> str | None:
    """None if the body is not text."""
    kind, body = content_type(response), response.body
    is_wide = "utf-16" in kind or body.startswith((b"\xff\xfe", b"\xfe\xff"))
    if charset or (is_wide and _TEXT_TYPE.search(kind)):
        return as_text_response(response, charset).text
    if not binary_is_text(body[:1024]):
        return None
    if not _NAMES_A_CHARSET.search(kind):
        with suppress(UnicodeDecodeError):
            return body.decode("utf-8-sig")
    return as_text_response(response, None).text if _TEXT_TYPE.search(kind) else None
