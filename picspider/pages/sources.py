"""Lists the addresses that one element gives for its picture, from the largest down."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from picspider.pages.documents import Element
from picspider.pages.placeholders import is_placeholder, is_tracking_pixel

PICTURE_PATH = re.compile(r"\.(?:jpe?g|png|gif|webp|avif|jxl|svg)\b", re.IGNORECASE)

_LINK_TO_A_PICTURE = re.compile(r"[^?#]*\.(?:jpe?g|png|gif|webp|avif|jxl|tiff?)(?:[?#].*)?", re.I)
# A wiki's page about a file is named as the file is.
_PAGE_ABOUT_A_FILE = re.compile(r"/[^/?#]+(?::|%3A)[^/?#]+$")
_ADDRESS = re.compile(r"(?:https?:)?/|\.\.?/|data:image/", re.IGNORECASE)
_NOT_A_PICTURE = re.compile(
    r"[<>{]|\.(?:html?|php|aspx?|json|js|css|mp4|webm|m3u8|pdf|glb)$", re.IGNORECASE
)
# An attribute is found by what it holds. Its name only says which size that is, or that it is
# another picture altogether.
_NAMES_A_PICTURE = re.compile(r"src|im(?:a)?g|lazy|orig|photo|pic|bg|background|echo")
_NAMES_A_LARGER = re.compile(r"zoom|large|full|big|hi.?res|high|max|master|orig-|light|fancy|-xl")
_NAMES_A_SMALLER = re.compile(r"thumb|small|medium|mobile|low|lqip|blur|preview|tiny|mini")
_NAMES_ANOTHER = re.compile(
    r"error|fallback|default|placeholder|loading|missing|no.?(?:im|photo)|hover|roll|swap|second"
    r"|permalink|share|pin-|icon|logo|badge|avatar|mask|alt$|title|caption|descr|name$"
)
_WIDEST_BLUR = 64
_SRCSET_ENTRY = re.compile(r"([^\s,](?:\S*[^\s,])?)(?:,|\s+([^,]*)|$)")
_DESCRIPTOR = re.compile(r"(\d*\.?\d+)([wx])\b")
_IS_SRCSET = re.compile(r"\s[\d.]+[wx]\s*(?:,|$)")
_MEDIA_WIDTH = re.compile(r"(min|max)-width\s*:\s*(\d{1,6})")
_PIXELS = re.compile(r"\s*(\d{1,6})(?:px)?\s*")
_CSS_URL = re.compile(r"""url\(\s*+(?:"([^"]*)"|'([^']*)'|([^()\s]*))\s*\)""", re.IGNORECASE)
_NOT_A_BACKGROUND = re.compile(r"(?:cursor|mask|filter|clip-path|list-style)[\w-]*\s*:[^;]*")
_HAS_ITS_OWN_SOURCE = ("iframe", "script", "link", "audio", "source", "embed", "meta")
_SMALLER, _USUAL, _LARGER = -1, 0, 1


class Sizes(NamedTuple):
    """Holds the addresses of one picture, as the page has them."""

    addresses: list[str]  # from the largest down
    enlarged: int = 0  # how many of those a click or a zoom would show, and not the page itself


class _Version(NamedTuple):
    address: str
    rank: int = _USUAL
    width: float = 0
    density: float = 1
    screen: int = 0  # the least width of the screens that it is for, or -1 if for small ones only


def pictures_in(element: Element, *, takes_svg: bool = False) -> Iterator[Sizes]:
    """Yield the pictures that an element shows, or holds for a script to show."""
    if element.tag == "img":
        groups = [_versions_of_image(element, takes_svg)]
    elif element.tag in _HAS_ITS_OWN_SOURCE:
        groups = []
    else:
        groups = _versions_of_backgrounds(element)
    for group in groups:
        versions = [one for one in group if not is_placeholder(one.address, takes_svg=takes_svg)]
        # Of equals the first, as in a browser.
        versions.sort(
            key=lambda one: (one.rank, one.screen >= 0, one.width, one.density, one.screen),
            reverse=True,
        )
        if versions:
            shown = {one.address for one in versions if one.rank < _LARGER}
            addresses = list(dict.fromkeys(one.address for one in versions))
            yield Sizes(addresses, sum(address not in shown for address in addresses))


def pixels_in(text: str) -> int | None:
    """Return the number in a `width` or a `height`, unless it is relative."""
    pixels = _PIXELS.fullmatch(text)
    return int(pixels[1]) if pixels else None


def size_named_by(name: str) -> int:
    """Return 1 for the name of a larger size than the one shown, -1 for a smaller, and else 0."""
    if _NAMES_A_SMALLER.search(name):
        return _SMALLER
    return _LARGER if _NAMES_A_LARGER.search(name) else _USUAL


def links_to_a_picture(href: str) -> bool:
    """Return whether a link leads to a picture's file."""
    return bool(_LINK_TO_A_PICTURE.fullmatch(href)) and not _PAGE_ABOUT_A_FILE.search(href)


def _versions_of_image(image: Element, takes_svg: bool) -> list[_Version]:
    own, listed, lazy = image.attributes, list[_Version](), list[_Version]()
    for attributes in (*image.sources, own):
        bound = _MEDIA_WIDTH.search(attributes.get("media", ""))
        screen = 0 if not bound else int(bound[2]) if bound[1] == "min" else -1
        held = [one._replace(screen=screen) for one in _held_in(attributes, is_image=True)]
        lazy += held
        listed += _in_srcset(attributes.get("srcset", ""), screen)
    src = own.get("src", "").strip()
    waits = any(one.rank == _USUAL for one in lazy)
    if waits:
        listed = [one for one in listed if not 0 < one.width <= _WIDEST_BLUR]
    elif not lazy and is_tracking_pixel(own, src):
        return []
    # For a source that a `srcset` of widths leaves out, the element's `width` is the only clue.
    sized = {one.address for one in (*lazy, *listed) if one.width}
    width = (pixels_in(own.get("width", "")) or 0) if sized else 0
    lazy = [one if one.address in sized else one._replace(width=width) for one in lazy]
    shown = _Version(src, width=0 if waits or src in sized else width)
    around = [one for wrapper in image.wrappers for one in _offered_by(wrapper)]
    if is_placeholder(src, takes_svg=takes_svg) or waits:
        return [*lazy, *listed, *around, shown]
    return [*lazy, *listed, shown, *around]


def _offered_by(wrapper: Mapping[str, str]) -> Iterator[_Version]:
    """Yield what an element around an image offers in its place, such as a link to the original."""
    for version in _held_in(wrapper, is_image=False):
        # Lightboxes put the full size on the wrapper, under the names that lazy images use.
        yield version._replace(rank=_LARGER) if version.rank == _USUAL else version
    if links_to_a_picture(href := wrapper.get("href", "").strip()):
        yield _Version(href, _LARGER)


def _versions_of_backgrounds(element: Element) -> list[list[_Version]]:
    attributes = element.attributes
    held = list(_held_in(attributes, is_image=False))
    styled = _in_css(_NOT_A_BACKGROUND.sub("", attributes.get("style", "")))
    shown = [_Version(address) for address in (attributes.get("poster", ""), *styled) if address]
    if held and links_to_a_picture(href := attributes.get("href", "").strip()):
        held.append(_Version(href, _LARGER))
    return [[*held, *shown[:1]], *([one] for one in shown[1:])] if held else [[s] for s in shown]


def _held_in(attributes: Mapping[str, str], *, is_image: bool) -> Iterator[_Version]:
    """Yield the pictures' addresses that an element's attributes hold for a script."""
    for name, value in attributes.items():
        is_for_scripts = name.startswith("data-") or (is_image and name.endswith(("-src", "file")))
        if not (is_for_scripts and ("/" in value or "." in value)) or _NAMES_ANOTHER.search(name):
            continue
        # Only a source of an image itself is taken on trust when it has no picture's ending.
        is_trusted = _NAMES_A_PICTURE.search(name) if not is_image else "link" not in name
        is_trusted = is_trusted and (is_image or not name.endswith(("src", "orig", "original")))
        for version in _versions_in(value.strip(), attributes):
            address = version.address
            if _NOT_A_PICTURE.search(address):
                continue
            if PICTURE_PATH.search(address) or (is_trusted and _ADDRESS.match(address)):
                yield version._replace(rank=size_named_by(name))


def _versions_in(value: str, attributes: Mapping[str, str]) -> list[_Version]:
    if "{width}" in value:  # Shopify's themes leave it for a script to fill in.
        widths = re.findall(r"\d{1,5}", attributes.get("data-widths", ""))
        return [_Version(value.replace("{width}", max(widths, key=int, default="2048")))]
    if value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _in_options(json.loads(value))
        return []
    if addresses := _in_css(value):
        return [_Version(addresses[0])]
    if _IS_SRCSET.search(value):
        return list(_in_srcset(value))
    return [] if " " in value and "/" not in value else [_Version(value)]


def _in_options(options: object) -> list[_Version]:
    """Return the source that a widget's options name, if they are those of one picture."""
    names = ("src", "url", "image", "background")
    found = [options.get(name) for name in names] if isinstance(options, dict) else []
    return [_Version(one) for one in found if isinstance(one, str) and PICTURE_PATH.search(one)][:1]


def _in_srcset(srcset: str, screen: int = 0) -> Iterator[_Version]:
    for address, descriptor in _SRCSET_ENTRY.findall(srcset):
        size = _DESCRIPTOR.match(descriptor)
        number, unit = (float(size[1]), size[2]) if size else (1, "x")
        width, density = (number, 1.0) if unit == "w" else (0.0, number)
        yield _Version(address, width=width, density=density, screen=screen)


def _in_css(style: str) -> list[str]:
    found = ["".join(groups).strip() for groups in _CSS_URL.findall(style)]
    # An image-set is one picture, whose sizes people write from small to large.
    return found[-1:] if "image-set(" in style else found
