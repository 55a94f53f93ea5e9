"""Reads the lists that sites publish (sitemaps, robots.txt, feeds, IIIF), and those they name."""

import codecs
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from xml.etree.ElementTree import Element

from w3lib.encoding import html_to_unicode

from picspider.contract.outcomes import TaskError
from picspider.contract.secrets import masked_text
from picspider.lists import iiif
from picspider.lists.addresses import FurtherList, is_address, resolved, unreadable
from picspider.lists.feeds import cells_of_entry
from picspider.lists.rows import ListError, ListOptions, Row
from picspider.lists.xml_items import XmlItems, children, text_in

_GZIP = b"\x1f\x8b"
_CHUNK = 64 * 1024
_DEEPEST, _MOST_LISTS = 8, 200_000
_LONGEST_TEXT = 64 * 1024 * 1024
_COMMENTS = r"(?:\s*<!--.*?-->|\s*<\?.*?\?>)*+\s*"
_UTF_8 = "charset=utf-8"
_SIGNS = {
    "html": re.compile(
        rf"{_COMMENTS}<(?:!doctype\s+html|html|head|body|meta|title)\b", re.I | re.S
    ),
    "xml": re.compile(
        r"\s*<(?:\?xml|!--|!DOCTYPE|(?:\w+:)?(?:urlset|sitemapindex|rss|feed|RDF)\b)"
    ),
    "robots": re.compile(r"(?:\s*#.*)*+\s*(?:user-agent|sitemap|(?:dis)?allow|host)\s*:", re.I),
    "iiif": iiif.SIGN,
}
_SITEMAP_LINE = re.compile(r"^[ \t]*site-?map[ \t]*:[ \t]*([^\s#]+)", re.IGNORECASE | re.MULTILINE)
_ITEMS_BY_ROOT = {
    "urlset": "url",
    "sitemapindex": "sitemap",
    "rss": "item",
    "rdf:RDF": "item",
    "feed": "entry",
}

_Item = dict[str, Any] | FurtherList


def kind_of_web_list(file: Any, name: str) -> str | None:
    """Return `xml`, `robots`, `iiif` or `html` by a file's first bytes, or None for any other."""
    start = file.peek(_CHUNK)[:_CHUNK]
    text = html_to_unicode(_UTF_8, start)[1]
    named = "robots" if name.endswith("/robots.txt") else None
    return next((kind for kind, sign in _SIGNS.items() if sign.match(text)), named)


def unzipped(file: Any, files: ExitStack) -> Any:
    """Return a file without its gzip. A server may compress one that is compressed already."""
    for _ in range(2):
        if file.peek(2)[:2] == _GZIP:
            file = files.enter_context(gzip.open(file))  # noqa: SIM115
    return file


class WebList:
    """Reads one such list. Another that it names, and that fails, becomes a row with its error."""

    def __init__(self, options: ListOptions) -> None:
        self.has_fetched = False
        self._options = options
        self._numbers = itertools.count(1)
        self._seen: set[str] = set()
        self._pages_with_no_picture = 0

    def rows(self, file: Any, kind: str, url: str) -> Iterator[Row]:
        """Yield the rows of a file that has a kind. `url` is where it came from, or ""."""
        self._seen.add(url)
        self._numbers, self._pages_with_no_picture = itertools.count(1), 0
        is_empty = True
        for row in self._rows_of(self._items_in(file, kind, url), depth=0):
            is_empty = False
            yield row
        if is_empty and self._pages_with_no_picture:
            raise ListError(
                f"It lists {self._pages_with_no_picture:,} pages and no picture. Add --pages to "
                "take the pictures from the pages."
            )

    def _rows_of(self, items: Iterator[_Item], depth: int) -> Iterator[Row]:
        for item in items:
            if not isinstance(item, FurtherList):
                yield Row(next(self._numbers), item, may_lack_urls=True)
            elif item.url not in self._seen:  # Its rows have come, or are coming.
                self._seen.add(item.url)
                if depth >= _DEEPEST or len(self._seen) > _MOST_LISTS:
                    raise _Endless(
                        f"Its lists name further ones over {_DEEPEST} deep, or over "
                        f"{_MOST_LISTS:,} in all, as far as {masked_text(item.url)}."
                    )
                yield from self._rows_of_further(item, depth + 1)

    def _rows_of_further(self, further: FurtherList, depth: int) -> Iterator[Row]:
        assert self._options.fetcher
        self.has_fetched = True
        try:
            with ExitStack() as files:
                fetched = files.enter_context(self._options.fetcher.open(further.url))
                if fetched.url != further.url and fetched.url in self._seen:
                    return
                self._seen.add(fetched.url)
                file = unzipped(fetched, files)
                kind = kind_of_web_list(file, "") or "text"
                if kind == "html":
                    raise ListError(f"The site sent a web page in place of the {further.kind}.")
                yield from self._rows_of(self._items_in(file, kind, fetched.url), depth)
            return
        except _Endless:
            raise
        except TaskError as failure:
            error = failure.detached()
        except (ListError, UnicodeError, gzip.BadGzipFile, zlib.error, EOFError) as failure:
            error = unreadable(failure)
        cells = {"page" if self._options.of_pages else "url": "", further.kind: further.url}
        yield Row(next(self._numbers), cells, gap=(further.url, error))

    def _items_in(self, file: Any, kind: str, url: str) -> Iterator[_Item]:
        if kind == "xml":
            return self._items_in_xml(file, url)
        if kind == "html":
            if not (url and self._options.of_pages):
                advice = "Add --pages for its pictures" if url else "Give --pages its address"
                raise ListError(f"It is a web page, and not a list. {advice}.")
            return iter([{"page": url}])
        if kind == "iiif":
            if self._options.of_pages:
                raise ListError("IIIF lists pictures, and not pages; leave out --pages.")
            chunks = iter(lambda: file.read(_CHUNK), b"")
            return iiif.iiif_items(codecs.iterdecode(chunks, self._options.encoding), url)
        if len(data := file.read(_LONGEST_TEXT + 1)) > _LONGEST_TEXT:
            raise ListError("It is a text of over 64 MiB.")
        text = html_to_unicode(_UTF_8, data)[1]
        return _sitemaps_in_robots(text, url) if kind == "robots" else self._pages_in_text(text)

    def _items_in_xml(self, file: Any, url: str) -> Iterator[_Item]:
        items = XmlItems(file, set(_ITEMS_BY_ROOT.values()), self._options.encoding)
        for item in items:
            base = resolved(items.base, url) or url
            if _item_name_of(items) != item.tag:
                continue
            if item.tag == "sitemap":
                yield FurtherList("sitemap", resolved(text_in(item, "loc"), base))
            elif item.tag == "url":
                yield from self._rows_of_page(item, base)
            else:
                yield cells_of_entry(item, base, as_page=self._options.of_pages)
        _item_name_of(items)

    def _rows_of_page(self, entry: Element, base: str) -> Iterator[_Item]:
        page, images = resolved(text_in(entry, "loc"), base), list(children(entry, "image:image"))
        if self._options.of_pages:
            yield {"page": page}
            return
        self._pages_with_no_picture += not images
        for position, image in enumerate(images, start=1):
            yield {
                "url": resolved(text_in(image, "image:loc", "loc"), page or base),
                "page": page,
                "position": position,
                "title": text_in(image, "image:title"),
                "caption": text_in(image, "image:caption"),
            }

    def _pages_in_text(self, text: str) -> Iterator[_Item]:
        """Yield the pages of a sitemap that is one address on each line."""
        pages = [line.strip() for line in text.splitlines() if line.strip()]
        if not (pages and is_address(pages[0])):
            raise ListError("It is empty, or is no sitemap, feed or manifest.")
        self._pages_with_no_picture += len(pages)
        yield from ({"page": page} for page in pages if self._options.of_pages)


class _Endless(ListError):
    """The lists go on naming others, so the whole is refused, and not only the latest."""


def _item_name_of(items: XmlItems) -> str:
    if name := _ITEMS_BY_ROOT.get(items.root):
        return name
    raise ListError(f"It is XML, but no sitemap or feed: its root is <{items.root[:40]}>.")


def _sitemaps_in_robots(text: str, url: str) -> Iterator[_Item]:
    named = _SITEMAP_LINE.findall(text.replace("\r", "\n"))
    if not (named or url):
        raise ListError("It is a robots.txt that names no sitemap.")
    # A site that names none mostly has one in the usual place.
    return (FurtherList("sitemap", resolved(one, url)) for one in named or ["/sitemap.xml"])
