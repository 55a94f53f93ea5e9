"""Reads the items of an XML file one by one, in flat memory, and expands no entity."""

import codecs
import html.entities
import re
from collections.abc import Collection, Iterator
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from w3lib.encoding import html_body_declared_encoding, read_bom

from picspider.lists.rows import ListError

_CHUNK = 64 * 1024
_LARGEST_ITEM = 8 * 1024 * 1024
_DEEPEST = 100
# Names get the prefix that each specification uses, whichever the file has chosen.
_PREFIXES = {
    "base.google.com/ns": "g",
    "search.yahoo.com/mrss": "media",
    "schemas/sitemap-image": "image",
    "schemas/sitemap/": "",
    "w3.org/2005/atom": "",
    "purl.org/rss/1.0/modules/enclosure": "",
}
# What shop systems write, though XML forbids it: a bare `&`, HTML's entities, control characters,
# and a declaration that is not the first thing in the file.
_SLIP = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<\?xml\s[^>]*>|&(?!(?:amp|lt|gt|quot|apos);)(#?\w{1,32};)?",
    re.DOTALL,
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufeff\ufffe\uffff]")


class _RootEnded(Exception):
    """Whatever follows, such as a cache's remark, is not part of the document."""


class XmlItems:
    """Yields the elements that have some names. `root` is known once it has yielded or ended."""

    def __init__(self, file: Any, names: Collection[str], encoding: str) -> None:
        self.root = ""
        self.base = ""  # the root's `xml:base`
        self._file = file
        self._names = names
        self._encoding = encoding
        self._prefixes: dict[str, str] = {}
        self._depth = self._item_depth = 0
        self._builder = TreeBuilder()
        self._items: list[Element] = []
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = _refuse_entity

    def __iter__(self) -> Iterator[Element]:
        waiting, unyielded = "", 0
        try:
            for chunk in codecs.iterdecode(self._chunks(), self._encoding_of_file()):
                text, waiting = _mended(waiting + chunk)
                self._parser.Parse(text)
                unyielded = 0 if self._items else unyielded + len(chunk)
                if unyielded > _LARGEST_ITEM:
                    raise ListError("It has over 8 MiB of XML for one row.")
                yield from self._items
                self._items.clear()
            raise ListError("The XML is cut off before its end.")
        except _RootEnded:
            yield from self._items
        except expat.ExpatError as error:
            raise ListError(f"The XML is broken ({error}).") from None

    def _chunks(self) -> Iterator[bytes]:
        return iter(lambda: self._file.read(_CHUNK), b"")

    def _encoding_of_file(self) -> str:
        start = self._file.peek(_CHUNK)
        declared = html_body_declared_encoding(start.lstrip()[:200]) or "utf-8"
        # A declaration that can be read byte by byte is not in UTF-16, whatever it says.
        is_overruled = self._encoding != "utf-8" or declared.startswith("utf-")
        return read_bom(start)[0] or (self._encoding if is_overruled else declared)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise ListError(f"Its XML is nested over {_DEEPEST} deep.")
        for attribute, namespace in attributes.items():
            if attribute.startswith("xmlns:"):
                known = (ours for sign, ours in _PREFIXES.items() if sign in namespace.lower())
                self._prefixes[attribute[6:]] = next(known, attribute[6:])
        prefix, colon, local = name.partition(":")
        if colon:
            prefix = self._prefixes.get(prefix, prefix)
            name = f"{prefix}:{local}" if prefix else local
        if self._depth == 1:
            self.root, self.base = name, attributes.get("xml:base", "")
        elif not self._item_depth and self._depth <= 3 and name in self._names:
            self._item_depth, self._builder = self._depth, TreeBuilder()
            self._parser.CharacterDataHandler = self._builder.data
        if self._item_depth:
            self._builder.start(name, attributes)

    def _end(self, name: str) -> None:
        if self._item_depth:
            element = self._builder.end(name)
            if self._depth == self._item_depth:
                self._items.append(element)
                self._item_depth, self._parser.CharacterDataHandler = 0, None
        self._depth -= 1
        if not self._depth:
            raise _RootEnded


def children(element: Element, *names: str) -> Iterator[Element]:
    """Yield an element's children that have one of some names."""
    return (child for child in element if child.tag in names)


def text_in(element: Element, *names: str) -> str:
    """Return the first text that a child of one of some names has, trying the names in order."""
    texts = ("".join(one.itertext()).strip() for name in names for one in children(element, name))
    return next(filter(None, texts), "")


def _refuse_entity(name: str, *_: object) -> None:
    if f"{name};" not in html.entities.html5:
        raise ListError(f"It declares the XML entity {name[:40]!r}, and entities are not expanded.")


def _mended(text: str) -> tuple[str, str]:
    """Return as much of the text as is sure to be whole, as lawful XML, and then the rest."""
    end = text.rfind(">") + 1
    unfinished = ""

    def mend(slip: re.Match[str]) -> str:
        nonlocal unfinished
        if slip[0].startswith("&"):
            is_known = slip[1] and (slip[1] in html.entities.html5 or slip[1].startswith("#"))
            return html.escape(html.unescape(slip[0]) if is_known else slip[0])
        if slip[0].startswith("<![CDATA[") and slip[0].endswith("]]>"):
            return slip[0]
        if slip[0].startswith("<![") or (slip[0][1] == "!" and not slip[0].endswith("-->")):
            unfinished = slip[0]
        return "\n" * slip[0].count("\n") * (not unfinished)

    whole = _CONTROLS.sub("", _SLIP.sub(mend, text[:end]))
    return whole, unfinished + text[end:]
