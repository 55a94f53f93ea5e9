"""Reads the rows of a Google Merchant feed, and of RSS and Atom."""

import html
import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

from picspider.lists.addresses import resolved
from picspider.lists.cells import ends_as_a_picture
from picspider.lists.xml_items import children, text_in
from picspider.pages.sizes import facts_of

# Prices and stock are left out: they change each night, and the pictures do not.
_OF_A_PRODUCT = ("brand", "gtin", "mpn", "item_group_id", "color", "product_type")
_IS_OTHER_MEDIA = re.compile(r"\.(?:mp[34]|m4[av]|webm|mov|ogg|pdf|swf)\b|gravatar\.com/|/embed/")


def cells_of_entry(entry: Element, base: str, *, as_page: bool) -> dict[str, Any]:
    """Return an entry's columns, with its pictures in `url`, or else its link in `page`."""
    base = resolved(entry.get("xml:base", ""), base) or base
    is_product = bool(text_in(entry, "g:id", "g:image_link", "image_link"))
    cells: dict[str, Any] = {
        "id": text_in(entry, "g:id", "id", "guid"),
        "title": _title_of(entry),
        "link": resolved(_link_of(entry), base),
    }
    if is_product:
        cells |= {name: text_in(entry, f"g:{name}", name) for name in _OF_A_PRODUCT}
    if as_page:
        return {"page": cells["link"]} | cells
    addresses = _pictures_of_product(entry) if is_product else _pictures_of_post(entry)
    return {"url": [resolved(address, base) for address in addresses if address]} | cells


def _title_of(entry: Element) -> str:
    title = text_in(entry, "g:title", "title", "media:title")
    is_markup = any(one.get("type") == "html" for one in children(entry, "title"))
    return " ".join((html.unescape(re.sub("<[^<>]*>", "", title)) if is_markup else title).split())


def _link_of(entry: Element) -> str:
    links = (one for one in children(entry, "link") if one.get("rel", "alternate") == "alternate")
    permanent = (one for one in children(entry, "guid") if one.get("isPermaLink") != "false")
    return (
        text_in(entry, "g:link", "link")
        or next(filter(None, (one.get("href") for one in links)), "")
        or next((one.text for one in permanent if one.text and one.text.startswith("http")), "")
    )


def _pictures_of_product(product: Element) -> list[str]:
    first = children(product, "g:image_link", "image_link")
    more = children(product, "g:additional_image_link", "additional_image_link")
    return [(one.text or "").strip() for one in (*first, *more)]


def _pictures_of_post(entry: Element) -> list[str]:
    """Return the largest of each set of alternatives, whether or not a `media:group` holds them."""
    pictures: list[list[Element]] = []
    for alternatives in _media_of(entry):
        identities = set(map(_identity_of, alternatives))
        same = (one for one in pictures if not identities.isdisjoint(map(_identity_of, one)))
        if (earlier := next(same, None)) is not None:
            earlier += alternatives
        elif alternatives:
            pictures.append(alternatives)
    return list(map(_largest_of, pictures))


def _largest_of(alternatives: list[Element]) -> str:
    # An enclosure gives no width, though the same address may have one as `media:content`.
    measured = {_address_of(one) for one in alternatives if one.get("width")}
    known = (one for one in alternatives if one.get("width") or _address_of(one) not in measured)
    return _address_of(max(known, key=_size_of))


def _media_of(entry: Element) -> Iterator[list[Element]]:
    for child in entry[:2000]:
        if child.tag == "media:group":
            yield list(filter(_is_picture, children(child, "media:content")))
        elif child.tag in ("media:content", "enclosure") or child.get("rel") == "enclosure":
            yield list(filter(_is_picture, [child]))


def _is_picture(media: Element) -> bool:
    kind, address = (media.get("medium") or media.get("type", "")).lower(), _address_of(media)
    if not address or "gravatar.com/" in address:
        return False
    if kind and "octet-stream" not in kind:
        return kind.startswith("image")
    is_content = media.tag == "media:content" and not _IS_OTHER_MEDIA.search(address)
    return is_content or ends_as_a_picture(resolved(address, "http://example.org/"))


def _address_of(media: Element) -> str:
    return (media.get("url") or media.get("href") or media.get("rdf:resource", "")).strip()


def _identity_of(media: Element) -> str:
    return facts_of(_address_of(media)).identity


def _size_of(media: Element) -> tuple[float, ...]:
    names = ("width", "height", "fileSize", "length")
    width, height, *sizes = (
        int(text) if (text := media.get(n, "")[:12]).isdecimal() else 0 for n in names
    )
    return width or facts_of(_address_of(media)).width, height, max(sizes)
