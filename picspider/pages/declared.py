"""Reads what a page declares of its own subject, in JSON-LD, microdata and Open Graph."""

import html
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from picspider.pages.linked_data import Thing, listed, microdata_of, parse_json, types_of
from picspider.pages.pictures import SHARED_AS

_PRODUCT = re.compile(r"(?:individual|some)?products?(?:group|model)?|vehicle|car|book")
_WORK = re.compile(
    r"\w*(?:article|posting|event|listing)|recipe|visualartwork|painting|photograph|sculpture"
    r"|imagegallery|mediagallery|creativework|howto|movie|house|apartment|review"
)
_HOLDERS = ("@graph", "mainEntity", "itemOffered", "object")
_ITEMS = "/descendant::*/@itemtype/parent::*[@itemscope][not(@itemprop) or @itemprop='mainEntity']"
_MOST_THINGS = 500
_WORD = re.compile(r"\w+")


class Declarations:
    """Holds what a page declares of its subject, and not of other things such as related items.

    `scopes` are the elements of microdata that describe the subject, and `other_scopes` those of
    other products.
    """

    def __init__(self, root: Any, url: str, heading: Any) -> None:
        self.meta: dict[str, list[str]] = {}
        for node in root.iter("meta"):
            if content := node.get("content", "").strip():
                name = node.get("property") or node.get("name") or ""
                self.meta.setdefault(name.strip().lower(), []).append(content)
        canonical = [
            one.get("href", "") for one in root.iter("link") if one.get("rel") == "canonical"
        ]
        self._urls = {_place_of(one) for one in (url, *canonical, *self.meta.get("og:url", ()))}
        self._heading = heading
        self._titles = [
            words_of(text)
            for text in ("" if heading is None else "".join(heading.itertext()), self.page_title)
            if text
        ] or [words_of(root.findtext(".//title") or "")]
        scripts = [
            one.text or "" for one in root.iter("script") if "ld+json" in one.get("type", "")
        ]
        linked = [thing for text in scripts for thing in _things_in(parse_json(text))]
        self._by_id = {one["@id"]: one for one in linked if isinstance(one.get("@id"), str)}
        scopes = root.xpath(_ITEMS)
        typed = ((one, {"@type": one.get("itemtype")}) for one in scopes[:_MOST_THINGS])
        scopes = [scope for scope, thing in typed if _is_a(thing, _PRODUCT) or _is_a(thing, _WORK)]
        marked = [microdata_of(scope) | {"@node": scope} for scope in scopes]
        self._linked = linked
        self.things = self._own(linked, _PRODUCT) + self._own(marked, _PRODUCT)
        self.is_product = bool(self.things) or "product" in self.first("og:type").lower()
        if not self.things:
            self.things = self._own(linked, _WORK) + self._own(marked, _WORK)
        self.scopes = [thing["@node"] for thing in self.things if "@node" in thing]
        others = (thing["@node"] for thing in marked if _is_a(thing, _PRODUCT))
        self.other_scopes = {scope for scope in others if scope not in self.scopes}
        self.is_listing = not self.things and (
            len(self.other_scopes) > 1
            or sum(_is_a(thing, _PRODUCT) for thing in linked) > 1
            or any(types_of(thing) & {"collectionpage", "searchresultspage"} for thing in linked)
        )

    def first(self, name: str) -> str:
        """Return the first `meta` of a name, or ""."""
        return self.meta.get(name, [""])[0]

    @property
    def page_title(self) -> str:
        """Return the title that the page is to be shared under."""
        return self.first("og:title")

    @property
    def name(self) -> str:
        """Return the subject's name, or ""."""
        names = (text for one in self.things for text in texts_of(one, "headline", "name"))
        return next(names, "")

    @property
    def pictures(self) -> list[str]:
        """Return the addresses of the subject's pictures."""
        found: list[str] = []
        for thing in self.things:
            for holder in (thing, *variants_of(thing)):
                for key in ("image", "photo", "associatedMedia"):
                    found += self._addresses_in(holder.get(key))
        return found

    @property
    def shared_pictures(self) -> list[str]:
        """Return the pictures for previews of the page. Many sites give their logo for that."""
        primary = (thing.get("primaryImageOfPage") for thing in self._linked)
        shared = next(filter(None, map(self.meta.get, (*SHARED_AS, "og:image:secure_url"))), [])
        return [*shared, *(address for one in primary for address in self._addresses_in(one))]

    @property
    def logos(self) -> list[str]:
        """Return the addresses of the logos of the site and of the subject's makers."""
        makers = (
            one for t in self._linked for k in ("publisher", "brand") for one in listed(t.get(k))
        )
        holders = (one for one in (*self._linked, *makers) if isinstance(one, dict))
        return [address for one in holders for address in self._addresses_in(one.get("logo"))]

    def _addresses_in(self, value: Any) -> Iterator[str]:
        for one in listed(value):
            if isinstance(one, dict):
                known = self._by_id.get(str(one.get("@id")), {}) | one
                yield from list(texts_of(known, "contentUrl", "url", "image"))[:1]
            elif isinstance(one, str):
                yield html.unescape(one) if "&amp;" in one else one

    def _own(self, things: list[Thing], kind: re.Pattern[str]) -> list[Thing]:
        """Return those of a kind that describe this page's subject."""
        found = [thing for thing in things if _is_a(thing, kind)]
        marks = [self._likeness(thing) for thing in found]
        best = max(marks, default=0)
        names = {next(texts_of(thing, "name", "headline"), "") for thing in found} - {""}
        if best < 0 or (best == 0 and len(names) > 1):
            return []
        own = [thing for thing, mark in zip(found, marks, strict=True) if mark == best]
        if best < 2 and len({next(texts_of(thing, "name"), "") for thing in own}) > 2:
            return []  # The page's title is a word that all the names of a listing have.
        return own

    def _likeness(self, thing: Thing) -> int:
        """Return how surely a thing is the page's subject, or -1 if it has a page of its own."""
        scope = thing.get("@node")
        if self._heading is not None and scope in self._heading.iterancestors():
            return 3
        offers = [one for one in listed(thing.get("offers")) if isinstance(one, dict)]
        urls = {_place_of(url) for one in (thing, *offers) for url in texts_of(one, "url")}
        name = words_of(next(texts_of(thing, "name", "headline"), ""))
        if name and name in self._titles:
            return 2
        if any(url and own.endswith(url) for url in urls for own in self._urls):
            return 2
        if name and any(len(name & title) * 3 >= len(name | title) * 2 for title in self._titles):
            return 1
        is_named_alike = name and any(name <= title or title <= name for title in self._titles)
        return -1 if any(urls) and not is_named_alike else 0


def texts_of(thing: Thing, *keys: str) -> Iterator[str]:
    """Yield the values of some properties as text, without the blank ones."""
    for key in keys:
        for value in listed(thing.get(key)):
            value = value.get("@value") if isinstance(value, dict) else value
            if type(value) in (str, int):
                text = str(value) if key.lower().endswith("url") else html.unescape(str(value))
                yield from filter(None, [" ".join(text.split())])


def variants_of(product: Thing) -> list[Thing]:
    """Return a product's variants and offers."""
    found = (*listed(product.get("hasVariant")), *listed(product.get("offers")))
    holders = [one for one in found if isinstance(one, dict)]
    within = (offer for holder in holders for offer in listed(holder.get("offers")))
    return [*holders, *(offer for offer in within if isinstance(offer, dict))]


def words_of(text: str) -> frozenset[str]:
    """Return the words of a text, in lower case."""
    return frozenset(_WORD.findall(text.casefold()))


def _things_in(value: Any, depth: int = 0) -> Iterator[Thing]:
    for one in listed(value)[:_MOST_THINGS] if depth < 4 else ():
        if isinstance(one, dict):
            yield {key: item for key, item in one.items() if key != "@node"}
            for key in _HOLDERS:
                yield from _things_in(one.get(key), depth + 1)


def _is_a(thing: Thing, kind: re.Pattern[str]) -> bool:
    return any(map(kind.fullmatch, types_of(thing)))


def _place_of(url: str) -> str:
    """Return a URL's path, with its query if that is what names the page."""
    path, _, query = re.sub(r"^(?:https?:)?//[^/]*", "", url.partition("#")[0]).partition("?")
    is_named_by_query = re.search(r"(?:^/?|\.(?:php|aspx?|jsp|cfm))$", path)
    return unquote(f"{path}?{query}" if is_named_by_query and query else path.rstrip("/")).lower()
