"""Defines the elements that may name a picture, in the one form that both engines give."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cssselect import SelectorError
from lxml import etree
from lxml.html import tostring
from parsel import Selector

from picspider.contract.outcomes import Reason, TaskError

# A candidate matches this selector, or has a `data-` attribute in which the pattern is found.
# The browser's tools.js applies the same two.
CANDIDATES = (
    'img, noscript, video[poster], meta[content], link[rel="image_src"], '
    'script[type="application/ld+json"], [style*="url("], [style*="URL("]'
)
HOLDS_AN_ADDRESS = r"^\s*(?:https?:)?/|url\(|\.(?:jpe?g|png|gif|webp|avif|jxl|svg)\b"

_HOLDS_AN_ADDRESS = re.compile(HOLDS_AN_ADDRESS, re.IGNORECASE)
_NEEDS = {"video": "poster", "meta": "content"}
_DEEPEST_FRAME = 5
_MOST_WRAPPERS, _MOST_IN_A_WRAPPER = 4, 6


class Element(NamedTuple):
    """Describes one element that may name a picture."""

    tag: str
    attributes: dict[str, str]
    sources: Sequence[dict[str, str]] = ()  # of an `img`: the `source`s of its `picture`
    text: str = ""  # of a `script` or a `noscript`
    wrappers: Sequence[dict[str, str]] = ()  # of an `img`: the elements that hold no other


class Document(NamedTuple):
    """Holds the elements of a page, or of one of its frames."""

    url: str
    base: str  # its `<base>`, which may be relative
    referrer_policy: str
    elements: Iterable[Element] = ()


def parse_html(html: str) -> Selector:
    """Return the tree of some markup, however broken that is."""
    return Selector(text=html, type="html")


def document_of(page: Selector, url: str, base: str = "") -> Document:
    """Return what a page says of its addresses, without its elements."""
    bases = (one.get("href") for one in page.root.iter("base") if "href" in one.attrib)
    return Document(url, next(bases, base), ",".join(policies_in(page)))


def policies_in(page: Selector) -> list[str]:
    """Return the policies for the `Referer` that a page's markup names."""
    metas = (one for one in page.root.iter("meta") if one.get("name", "").lower() == "referrer")
    return [meta.get("content", "") for meta in metas]


def documents_in(
    html: str | Selector, url: str, selector: str | None = None, *, base: str = "", depth: int = 0
) -> Iterator[Document]:
    """Yield a page as it was served, and the frames whose markup it holds."""
    page = parse_html(html) if isinstance(html, str) else html
    document = document_of(page, url, base)
    yield document._replace(elements=map(element_of, candidates_in(page, selector)))
    frames = page.root.xpath("//iframe[@srcdoc]") if depth < _DEEPEST_FRAME else ()
    chosen = _matches(page, selector) if selector and frames else None
    for frame in frames:
        inner = None if _is_within(frame, chosen) else selector
        yield from documents_in(
            frame.get("srcdoc"), url, inner, base=document.base, depth=depth + 1
        )


def candidates_in(page: Selector, selector: str | None = None) -> list[Any]:
    """Return the elements that may name a picture, within a selector's matches if one is given."""
    chosen = _matches(page, selector) if selector else None
    nodes = filter(_is_candidate, page.root.iter(etree.Element))
    return [node for node in nodes if _is_shown(node) and _is_within(node, chosen)]


def element_of(node: Any) -> Element:
    """Return a candidate of a parsed page in the common form."""
    if node.tag == "img":
        picture = next(node.iterancestors("picture"), None)
        sources = [] if picture is None else [dict(one.items()) for one in picture.iter("source")]
        return Element("img", dict(node.items()), sources, wrappers=list(_wrappers_of(node)))
    text = (node.text or "") if node.tag in ("script", "noscript") else ""
    if node.tag == "noscript":
        text += "".join(tostring(child, encoding="unicode") for child in node)
    return Element(node.tag, dict(node.items()), text=text)


def check_selector(selector: str) -> None:
    """Raise TaskError if `documents_in` could not use the selector."""
    _matches(parse_html(""), selector)


def _is_candidate(node: Any) -> bool:
    tag = node.tag
    if tag in ("img", "noscript") or (tag in _NEEDS and node.get(_NEEDS[tag]) is not None):
        return True
    if tag in ("script", "link"):
        return bool(node.get("type") == "application/ld+json" or node.get("rel") == "image_src")
    for name, value in node.items():
        if name.startswith("data-"):
            if _HOLDS_AN_ADDRESS.search(value):
                return True
        elif name == "style" and "url(" in value.lower():
            return True
    return False


def _wrappers_of(image: Any) -> Iterator[dict[str, str]]:
    for _, outer in zip(range(_MOST_WRAPPERS), image.iterancestors(), strict=False):
        if outer.tag == "body" or outer[_MOST_IN_A_WRAPPER : _MOST_IN_A_WRAPPER + 1]:
            return
        if any(other is not image and _is_shown(other) for other in outer.iter("img")):
            return
        yield dict(outer.items())


def _matches(page: Selector, selector: str) -> set[Any]:
    try:
        return {found.root for found in page.css(selector)}
    except SelectorError:
        raise TaskError(
            Reason.BAD_FIELD, "`pictures.selector` is not a CSS selector that this engine knows."
        ) from None


def _is_shown(node: Any) -> bool:
    around = node.iterancestors("noscript", "template")
    return all("shadowrootmode" in ancestor.attrib for ancestor in around)


def _is_within(node: Any, chosen: set[Any] | None) -> bool:
    return chosen is None or node in chosen or not chosen.isdisjoint(node.iterancestors())
