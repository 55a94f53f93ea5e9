"""Finds a gallery that a page holds as JSON, for a script to draw."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from picspider.pages.linked_data import parse_json
from picspider.pages.pictures import Mention, MentionReader
from picspider.pages.sources import PICTURE_PATH, Sizes, size_named_by

_DATA_TYPE = re.compile(r"(?:application|text)/json|text/x-magento-init")
_LONGEST_SCRIPT, _MOST_SLIDES = 2_000_000, 100
# A list whose items have these is one of products or of pages, and not of slides.
_OF_ANOTHER_SUBJECT = {"price", "sku", "handle", "slug", "href", "link"}


def galleries_in_scripts(root: Any, reader: MentionReader, own: Sequence[Mention]) -> list[Mention]:
    """Return the pictures of the first list of slides that has one of the subject's own."""
    known = {identity for mention in own for identity in mention.identities}
    for script in root.iter("script"):
        text = script.text or ""
        if not _DATA_TYPE.fullmatch(script.get("type", "")):
            continue
        if len(text) > _LONGEST_SCRIPT or not PICTURE_PATH.search(text):
            continue
        for slides in _lists_of_slides(parse_json(text)):
            mentions = [mention for sizes in slides for mention in reader.mentions(sizes)]
            if any(not known.isdisjoint(mention.identities) for mention in mentions):
                return mentions
    return []


def _lists_of_slides(value: Any) -> Iterator[list[Sizes]]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += reversed(value.values())
        elif isinstance(value, list) and value:
            if len(value) <= _MOST_SLIDES and _sizes_of(value[0]).addresses:
                yield list(map(_sizes_of, value))
            else:
                waiting += reversed(value)


def _sizes_of(slide: Any) -> Sizes:
    fields = slide if isinstance(slide, dict) else {"": slide}
    found = [
        (size_named_by(name.lower()), address)
        for name, address in fields.items()
        if isinstance(address, str) and "/" in address and PICTURE_PATH.search(address)
    ]
    if not _OF_ANOTHER_SUBJECT.isdisjoint(fields):
        return Sizes([])
    found.sort(key=lambda one: -one[0])
    return Sizes([address for _, address in found], sum(rank > 0 for rank, _ in found))
