"""The elements of a document that may name a picture, in the one form that both engines give."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cssselect import SelectorError
from lxml.html import tostring
from parsel import Selector

from picspider.contract.outcomes import Reason, TaskError

LAZY_BACKGROUNDS = (
    *("data-bg", "data-bg-image", "data-bgset"),
    *("data-background", "data-background-image"),
)
LAZY_SOURCES = (
    *("data-src", "data-original", "data-lazy-src", "data-lazy", "data-lazyload"),
    *("data-original-src", "data-actualsrc", "data-echo", "data-flickity-lazyload"),
)
# A CSS selector for all such elements.
CANDIDATES = ", ".join(
    [
        *("img", "noscript", "video[poster]", "meta[content]", 'link[rel="image_src"]'),
        *('script[type="application/ld+json"]', '[style*="url("]', '[style*="URL("]'),
        *(f"[{name}]" for name in (*LAZY_BACKGROUNDS, *LAZY_SOURCES)),
    ]
)
META_POLICIES = "//meta[translate(@name, 'REF', 'ref')='referrer']/@content"
_DEEPEST_FRAME = 5


class Element(NamedTuple):
    """One candidate."""

    tag: str
    attributes: dict[str, str]
    sources: Sequence[dict[str, str]] = ()  # of an `img`: the `source`s of its `picture`
    text: str = ""  # of a `script` or a `noscript`


class Document(NamedTuple):
    """A page or one of its frames."""

    url: str
    base: str  # its `<base>`, which may be relative
    referrer_policy: str
    elements: Sequence[Element]


def parse_html(html: str) -> Selector:
    return Selector(text=html, type="html")


def documents_in(
    html: str | Selector, url: str, selector: str | None = None, *, base: str = "", depth: int = 0
) -> Iterator[Document]:
    """Of a page as it was served: itself, and the frames whose markup it holds."""
    page = parse_html(html) if isinstance(html, str) else html
    chosen = _matches(page, selector) if selector else None

    def wanted(query: str) -> list[Any]:
        nodes = (found.root for found in page.css(query))
        return [node for node in nodes if _is_shown(node) and _is_within(node, chosen)]

    base = page.css("base[href]::attr(href)").get(base)
    policies = page.xpath(META_POLICIES).getall()
    yield Document(url, base, ",".join(policies), [_element(node) for node in wanted(CANDIDATES)])
    for frame in page.css("iframe[srcdoc]") if depth < _DEEPEST_FRAME else ():
        inner = None if _is_within(frame.root, chosen) else selector
        yield from documents_in(frame.root.get("srcdoc"), url, inner, base=base, depth=depth + 1)


def check_selector(selector: str) -> None:
    """Raise TaskError if `documents_in` could not use the selector."""
    _matches(parse_html(""), selector)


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


def _element(node: Any) -> Element:
    picture = next(node.iterancestors("picture"), None) if node.tag == "img" else None
    sources = [] if picture is None else [dict(one.items()) for one in picture.iter("source")]
    text = (node.text or "") if node.tag in ("script", "noscript") else ""
    if node.tag == "noscript":
        text += "".join(tostring(child, encoding="unicode") for child in node)
    return Element(node.tag, dict(node.items()), sources, text)
