"""Finding what a person would call a page's pictures."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from picspider.contract.data_urls import is_data_url
from picspider.contract.outcomes import TaskError
from picspider.contract.urls import MAX_URL_BYTES, Url, parse_url
from picspider.pages.documents import (
    LAZY_BACKGROUNDS,
    LAZY_SOURCES,
    Document,
    Element,
    documents_in,
)
from picspider.pages.placeholders import is_placeholder, is_tracking_pixel
from picspider.pages.referrers import referrer_for

_LAZY_SRCSETS = ("data-srcset", "data-lazy-srcset", "data-original-set")
_SHARED_AS = {"og:image", "og:image:url", "twitter:image", "twitter:image:src", "image"}
# In JSON-LD. The rest are pictures of whoever made the page.
_PICTURE_KEYS, _OTHERS_KEYS = ("image", "photo"), ("logo", "author", "publisher", "brand")
_WIDEST_BLUR = 64
_SRCSET_ENTRY = re.compile(r"([^\s,](?:\S*[^\s,])?)(?:,|\s+([^,]*)|$)")
_DESCRIPTOR = re.compile(r"(\d*\.?\d+)([wx])\b")
_MEDIA_WIDTH = re.compile(r"(min|max)-width\s*:\s*(\d{1,6})")
_PIXELS = re.compile(r"\s*(\d{1,6})(?:px)?\s*")
_CSS_URL = re.compile(r"""url\(\s*+(?:"([^"]*)"|'([^']*)'|([^()\s]*))\s*\)""", re.IGNORECASE)
_NOT_A_BACKGROUND = re.compile(r"(?:cursor|mask|filter|clip-path|list-style)[\w-]*\s*:[^;]*")
_HAS_ITS_OWN_SOURCE = ("iframe", "script", "link", "video", "audio", "source", "embed")
_PICTURE_PATH = re.compile(r"\.(jpe?g|png|gif|webp|avif)\b", re.IGNORECASE)


class FoundPicture(NamedTuple):
    """A picture's whole URL, and what a browser would send as its `Referer`."""

    url: str
    alt: str
    referrer: str | None


class _Version(NamedTuple):
    """One of a picture's sizes. They sort from small to large."""

    width: float
    density: float
    screen: int  # the least width of the screens that it is for, or -1 if for small ones only
    address: str


def find_pictures(documents: Iterable[Document], referrer_policy: str = "") -> list[FoundPicture]:
    """Each once, in the page's order. `referrer_policy` is that of the page's headers."""
    found: dict[str, FoundPicture] = {}
    for document in documents:
        with suppress(TaskError):
            for picture in _pictures_of(document, referrer_policy):
                first = found.setdefault(picture.url, picture)
                found[picture.url] = first._replace(alt=first.alt or picture.alt)
    return list(found.values())


def named_pictures(
    addresses: Iterable[object], page_url: str, base: str, referrer_policy: str
) -> list[FoundPicture]:
    """Those that a spider has picked. One that is no URL is left out."""
    found = {}
    for address in map(str, addresses):
        with suppress(TaskError):
            url = address if is_data_url(address) else parse_url(address, base=parse_url(base)).href
            found[url] = FoundPicture(url, "", referrer_for(page_url, url, [referrer_policy]))
    return list(found.values())


def _pictures_of(document: Document, page_policy: str) -> Iterator[FoundPicture]:
    base = home = parse_url(document.url)
    with suppress(TaskError):
        base = parse_url(document.base, base=home)
    for element in _with_fallbacks(document):
        attributes = element.attributes
        policies = (page_policy, document.referrer_policy, attributes.get("referrerpolicy", ""))
        for address in _addresses_in(element):
            if url := _resolved(address.strip(), base):
                alt = attributes.get("alt") or attributes.get("aria-label", "")
                yield FoundPicture(url, alt.strip(), referrer_for(home.href, url, policies))


def _with_fallbacks(document: Document) -> Iterator[Element]:
    """A `noscript` mostly repeats a lazy picture beside it, at another size."""
    images = (element for element in document.elements if element.tag == "img")
    known = {version.address for image in images for version in _versions(image)}
    for element in document.elements:
        if element.tag != "noscript":
            yield element
        elif "<img" in element.text.lower():
            for inner in next(documents_in(element.text, document.url)).elements:
                if inner.tag == "img" and known.isdisjoint(one.address for one in _versions(inner)):
                    yield inner


def _resolved(address: str, base: Url) -> str | None:
    if is_placeholder(address):
        return None
    if is_data_url(address):
        return address
    with suppress(TaskError):
        url = parse_url(address, base=base).href
        return url if len(url) <= MAX_URL_BYTES else None
    return None


def _addresses_in(element: Element) -> Iterator[str]:
    tag, attributes = element.tag, element.attributes
    if tag == "img":
        yield from _largest(element)
    elif tag == "meta":
        if _SHARED_AS.intersection(map(attributes.get, ("property", "name", "itemprop"))):
            yield attributes.get("content", "")
    elif tag == "link":
        yield attributes.get("href", "") if attributes.get("rel") == "image_src" else ""
    elif tag == "script":
        with suppress(ValueError, RecursionError):
            yield from _in_linked_data(json.loads(element.text, strict=False))
    else:
        yield attributes.get("poster", "")
        yield from _backgrounds(element)


def _largest(image: Element) -> Iterator[str]:
    # Of equals the first, as in a browser.
    if best := max(_versions(image), key=lambda one: (one.screen >= 0, *one[:3]), default=None):
        is_lazy = any(name.startswith("data-") and "src" in name for name in image.attributes)
        is_lazy |= any(name in image.attributes for name in LAZY_SOURCES)
        if is_lazy or not is_tracking_pixel(image.attributes, best.address):
            yield best.address


def _versions(image: Element) -> list[_Version]:
    versions: list[_Version] = []
    for attributes in (*image.sources, image.attributes):
        bound = _MEDIA_WIDTH.search(attributes.get("media", ""))
        screen = 0 if not bound else int(bound[2]) if bound[1] == "min" else -1
        for name in (*_LAZY_SRCSETS, "srcset"):
            versions += _in_srcset(attributes.get(name, ""), screen)
    # Shopify's themes leave the width for a script to fill in.
    widths = re.findall(r"\d{1,5}", image.attributes.get("data-widths", ""))
    widest = max(widths, key=int, default="{width}")
    lazy = [
        one.replace("{width}", widest) for one in _lazy_addresses(image.attributes, LAZY_SOURCES)
    ]
    if lazy:
        versions = [version for version in versions if not 0 < version.width <= _WIDEST_BLUR]
    main, *others = (address.strip() for address in (*lazy, image.attributes.get("src", "")))
    # Beside a lazy `srcset`, a `src` is only what shows until that loads.
    is_preview = not lazy and any(name in image.attributes for name in _LAZY_SRCSETS)
    width = 0 if is_preview else _width_beside(versions, main, image.attributes)
    versions += [_Version(width, 1, 0, main), *(_Version(0, 1, 0, other) for other in others)]
    return [version for version in versions if not is_placeholder(version.address)]


def _width_beside(listed: list[_Version], address: str, attributes: Mapping[str, str]) -> int:
    """For a source that a `srcset` of widths leaves out, the element's `width` is the only clue."""
    if not any(one.width for one in listed) or any(one.address == address for one in listed):
        return 0
    pixels = _PIXELS.fullmatch(attributes.get("width", ""))
    return int(pixels[1]) if pixels else 0


def _in_srcset(srcset: str, screen: int = 0) -> Iterator[_Version]:
    for address, descriptor in _SRCSET_ENTRY.findall(srcset):
        size = _DESCRIPTOR.match(descriptor)
        number, unit = (float(size[1]), size[2]) if size else (1, "x")
        width, density = (number, 1.0) if unit == "w" else (0.0, number)
        yield _Version(width, density, screen, address)


def _lazy_addresses(attributes: Mapping[str, str], names: Iterable[str]) -> list[str]:
    """Such an attribute may also be a switch or a colour, as in `data-lazy="true"`."""
    values = (attributes.get(name, "") for name in names)
    return [value for value in values if "/" in value or _PICTURE_PATH.search(value)]


def _backgrounds(element: Element) -> Iterator[str]:
    attributes = element.attributes
    lazy = _lazy_addresses(attributes, LAZY_BACKGROUNDS)
    if element.tag not in _HAS_ITS_OWN_SOURCE:
        lazy += filter(_PICTURE_PATH.search, _lazy_addresses(attributes, LAZY_SOURCES))
    for value in lazy[:1]:
        largest = max(_in_srcset(value)).address if _DESCRIPTOR.search(value[-8:]) else value
        yield from _in_css(value) or [largest]
    if not lazy:
        yield from _in_css(_NOT_A_BACKGROUND.sub("", attributes.get("style", "")))


def _in_css(style: str) -> list[str]:
    found = ["".join(groups) for groups in _CSS_URL.findall(style)]
    # An image-set is one picture, whose sizes people write from small to large.
    return found[-1:] if "image-set(" in style else found


def _in_linked_data(value: Any, *, is_picture: bool = False) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _in_linked_data(item, is_picture=is_picture)
    elif isinstance(value, str) and is_picture:
        yield value
    elif isinstance(value, dict) and (is_picture or value.get("@type") == "ImageObject"):
        yield from _in_linked_data(value.get("contentUrl") or value.get("url"), is_picture=True)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in _OTHERS_KEYS:
                is_only_one = key == "thumbnailUrl" and "image" not in value
                yield from _in_linked_data(item, is_picture=key in _PICTURE_KEYS or is_only_one)
