"""Reads schema.org's descriptions from a page: JSON-LD, and microdata in the same form."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Thing = dict[str, Any]

# What templates leave in: comments or CDATA around it, and a comma before a closing bracket.
_AROUND = re.compile(r"^[^{\[]*(?:\[CDATA\[[^{\[]*)?")
_LAST_COMMA = re.compile(r",(?=\s*[}\]])")
_DECODER = json.JSONDecoder(strict=False)
_PICTURE_KEYS = ("image", "photo")
_KEYS_OF_ITS_MAKERS = ("logo", "author", "publisher", "brand")
_HOLDERS_OF_A_VALUE = {"img": "src", "a": "href", "link": "href", "source": "src"}
_DEEPEST = 12


def parse_json(text: str) -> Any:
    """Return the JSON in a script, or None if it has none that can be read."""
    text = _AROUND.sub("", text, count=1)
    with suppress(ValueError, RecursionError):
        return _DECODER.raw_decode(text)[0]
    with suppress(ValueError, RecursionError):
        return _DECODER.raw_decode(_LAST_COMMA.sub("", text))[0]
    return None


def all_pictures_in(script: str) -> list[str]:
    """Return the pictures that a script of JSON-LD names, but for those of the page's makers."""
    with suppress(RecursionError):
        return list(_pictures_in(parse_json(script)))
    return []


def listed(value: Any) -> list[Any]:
    """Return a property's values, of which it may have one or several."""
    return value if isinstance(value, list) else [] if value is None else [value]


def types_of(thing: Thing) -> set[str]:
    """Return the names of a thing's types, in lower case and without their vocabulary."""
    names = (name for one in listed(thing.get("@type")) for name in str(one).split())
    return {re.split(r"[/:#]", name.rstrip("/"))[-1].lower() for name in names}


def microdata_of(scope: Any, depth: int = 0) -> Thing:
    """Return the item that an element with `itemscope` describes."""
    thing: Thing = {"@type": scope.get("itemtype", "")}
    for node in scope.xpath(".//*[@itemprop]"):
        if next(one for one in node.iterancestors() if "itemscope" in one.attrib) is scope:
            for name in node.get("itemprop").split():
                if not name.startswith("@"):
                    thing.setdefault(name, []).append(_value_of(node, name, depth))
    return thing


def _value_of(node: Any, name: str, depth: int) -> Any:
    if "itemscope" in node.attrib:
        return microdata_of(node, depth + 1) if depth < _DEEPEST else {}
    is_address = name in (*_PICTURE_KEYS, "url", "contentUrl")
    given = node.get("content") or (
        is_address and node.get(_HOLDERS_OF_A_VALUE.get(node.tag, "href"))
    )
    is_wanted = name in ("name", "headline", "sku", "productGroupID", "productID")
    return given or ("".join(node.itertext()) if is_wanted else "")


def _pictures_in(value: Any, *, is_picture: bool = False) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _pictures_in(item, is_picture=is_picture)
    elif isinstance(value, str) and is_picture:
        yield value
    elif isinstance(value, dict) and (is_picture or value.get("@type") == "ImageObject"):
        yield from _pictures_in(value.get("contentUrl") or value.get("url"), is_picture=True)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in _KEYS_OF_ITS_MAKERS:
                is_only_one = key == "thumbnailUrl" and "image" not in value
                yield from _pictures_in(item, is_picture=key in _PICTURE_KEYS or is_only_one)
