"""Reads the ways in which a site keeps its pictures out of AI datasets."""

from collections.abc import Collection

from scrapy.http import Headers

from picspider.pages.documents import parse_html

_DIRECTIVES = {"noai", "noimageai"}
# In X-Robots-Tag, a word before a colon names a crawler, unless it is one of these.
_DIRECTIVES_WITH_VALUES = ("max-", "unavailable_after")
_RESERVATION = "tdm-reservation"


def headers_opt_out(headers: Headers, our_names: Collection[str]) -> bool:
    """Return whether `X-Robots-Tag` or `tdm-reservation` opts a response out."""
    if any(value.strip() == b"1" for value in headers.getlist(_RESERVATION)):
        return True
    for header in headers.getlist("X-Robots-Tag"):
        is_for_us = True
        for directive in header.decode("latin-1").lower().split(","):
            first, colon, rest = (part.strip() for part in directive.partition(":"))
            if colon and " " not in first and not first.startswith(_DIRECTIVES_WITH_VALUES):
                is_for_us, first = first == "*" or first in our_names, rest
            if is_for_us and _DIRECTIVES.intersection(first.split()):
                return True
    return False


def markup_opts_out(html: str, our_names: Collection[str]) -> bool:
    """Return whether a page's robots or `tdm-reservation` `<meta>` opts its pictures out."""
    # Most pages have none of the words, and need not be parsed again.
    lowered = html.lower()
    if not any(word in lowered for word in (*_DIRECTIVES, _RESERVATION)):
        return False
    for meta in parse_html(html).css("meta[name][content]"):
        name, content = (meta.attrib[one].strip().lower() for one in ("name", "content"))
        if name == _RESERVATION and content == "1":
            return True
        is_for_us = name == "robots" or name in our_names
        if is_for_us and _DIRECTIVES.intersection(content.replace(",", " ").split()):
            return True
    return False
