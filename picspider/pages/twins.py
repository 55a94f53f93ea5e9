"""Finds the element that shows a declared picture, on a site whose convention is not known."""

import re
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from picspider.pages.pictures import Mention, grouped

_TELLING_WORD = re.compile(r"(?=[a-z]*\d)[a-z\d]{5,}")
_DATE_OR_SIZE = re.compile(r"\d+x\d+|20\d{4,6}|[a-z]{1,6}\d{2,4}")
_COUNT = re.compile(r"(?<!\d)\d{1,2}(?!\d)")


def link_twins(named: Sequence[Mention], shown: Sequence[Mention]) -> None:
    """Give a shown picture the identity of a named one, if they alone share a name or an id."""
    known = {identity for mention in shown for identity in mention.identities}
    owners, showers = _by_mark(named), _by_mark(shown)
    for mark, owning in owners.items():
        if len(owning) == len(showing := showers.get(mark, [])) == 1:
            identity, twin = owning[0][0].identities[0], showing[0][0]
            is_next_in_a_series = _COUNT.sub("", identity) == _COUNT.sub("", twin.identities[0])
            is_taken = any(not set(twin.identities).isdisjoint(one.identities) for one in named)
            if not (identity in known or is_next_in_a_series or is_taken):
                twin.identities.append(identity)
                known.add(identity)


def _by_mark(mentions: Sequence[Mention]) -> dict[str, list[list[Mention]]]:
    """Return the pictures whose paths have each file name, and each word that may be an id."""
    found = defaultdict(list)
    for group in grouped(mentions):
        if not group[0].urls[0].startswith("http"):
            continue
        place = unquote(group[0].identities[0].partition("?")[0]).lower()
        path = place.partition("/")[2]
        stem, dot, _ = path.rpartition("/")[2].rpartition(".")
        words = {word for word in _TELLING_WORD.findall(path) if not _DATE_OR_SIZE.fullmatch(word)}
        for mark in sorted(words | ({stem} if dot and len(stem) > 3 else set())):
            found[mark].append(group)
    return found
