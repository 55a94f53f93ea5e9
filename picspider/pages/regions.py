"""Tells the regions of a page apart: its subject's gallery, and the furniture around it."""

import re
from collections.abc import Collection
from enum import Flag, auto
from functools import lru_cache
from typing import Any

_FURNITURE_TAGS = ("nav", "footer", "aside", "header")
_FURNITURE_ROLES = ("navigation", "banner", "contentinfo", "complementary")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(words.split())})s?(?![a-z])")


# Whatever these hold is about something else.
_OTHER_SUBJECTS = _any_of(
    r"""related\w* recommend\w* up.?sell\w* cross.?sell\w* xsell similar recently suggest\w* also
    accessorie complete.the more.(?:from|stories|products) bestseller trending popular outbrain
    taboola product.?(?:card|tile|miniature) comment review(?!ed) testimonial ugc instagram
    advert\w* ad sponsor\w* newsletter mini.?cart breadcrumb mega.?menu"""
)
# These are furniture too, but galleries use the words for their own parts.
_FITTINGS = _any_of(
    r"""logo\w* icon badge payment\w* trust\w* avatar gravatar author byline banner promo\w* social
    share sharing swatch\w* flag rating star seal award usp brand manufacturer vendor shipping
    delivery cookie size.?(?:chart|guide) sticker ribbon"""
)
_FRAME = _any_of("header footer nav navbar navigation menu sidebar masthead widget")
_GALLERY = _any_of(
    r"""galler\w+ carousel slider slideshow swiper slick splide flickity fotorama thumb\w* zoom\w*
    lightbox fancybox photoswipe more.?view"""
    r" (?:product|main|pdp|alt|additional|detail|primary|featured|item).{0,2}"
    r"(?:image|img|photo|media|picture|pic|cover|shot)"
)
_TEXT = _any_of(r"description desc rte tab accordion spec\w* feature")
# Such classes say what state an element is in, or what a post is filed under.
_STATE = re.compile(
    r"(?<!\S)(?:has|with|no|is|tag|category|product_(?:cat|tag))[-_]\S*|\S*[:\[]\S*"
)


class Region(Flag):
    """Says what an element, or any around it, is marked as."""

    OTHER_SUBJECT = auto()
    FITTING = auto()
    FRAME = auto()
    GALLERY = auto()
    TEXT = auto()


_NOTHING = Region(0)


class Regions:
    """Judges a page's elements by their tags, classes and ids.

    An element that holds the page's heading is the page itself, whatever it is called.
    """

    def __init__(self, root: Any, heading: Any, other_scopes: Collection[Any]) -> None:
        around = [] if heading is None else [heading, *heading.iterancestors()]
        self.around_heading = set(around)
        whole = (*around, root, *root.iter("body", "main"))
        self._known: dict[Any, Region] = dict.fromkeys(whole, _NOTHING)
        self._other_scopes = other_scopes

    def of(self, node: Any) -> Region:
        """Return the regions that an element lies in."""
        unknown = []
        while node is not None and node not in self._known:
            unknown.append(node)
            node = node.getparent()
        region = self._known.get(node, _NOTHING)
        for inner in reversed(unknown):
            own = _marks_of(inner.tag, inner.get("role"), inner.get("class"), inner.get("id"))
            if inner in self._other_scopes:
                own |= Region.OTHER_SUBJECT
            if Region.GALLERY in region:
                own &= ~Region.FRAME
            region = self._known[inner] = region | own
        return region

    def is_furniture(self, node: Any) -> bool:
        """Return whether an element is part of the site, or is about another subject."""
        return bool(self.of(node) & (Region.OTHER_SUBJECT | Region.FITTING | Region.FRAME))


def heading_of(root: Any) -> Any:
    """Return the `h1` that names the page's subject, and not its site, or None."""
    shared = (
        one.get("content", "") for one in root.iter("meta") if one.get("property") == "og:title"
    )
    title = " ".join([*shared, root.findtext("head/title") or ""]).lower()

    def merit(heading: Any) -> tuple[bool, bool, int]:
        text = " ".join("".join(heading.itertext()).lower().split())
        is_content = heading.xpath("ancestor::main | ancestor::article")
        is_framing = not is_content and heading.xpath("ancestor::header | ancestor::nav")
        is_the_sites = is_framing or "logo" in heading.get("class", "") + heading.get("id", "")
        return not is_the_sites, text in title, len(text) if text in title else 0

    headings = [one for one in root.iter("h1") if "".join(one.itertext()).strip()][:20]
    best = max(headings, key=merit, default=None)
    return best if best is not None and merit(best)[0] else None


@lru_cache(maxsize=8192)
def _marks_of(tag: str, role: str | None, classes: str | None, name: str | None) -> Region:
    words = _WORD_START.sub("-", _STATE.sub("", f"{classes or ''} {name or ''}")).lower()
    region = _NOTHING
    if _OTHER_SUBJECTS.search(words):
        region |= Region.OTHER_SUBJECT
    if _FITTINGS.search(words):
        region |= Region.FITTING
    if _GALLERY.search(words) or "gallery" in tag:
        region |= Region.GALLERY
    elif tag in _FURNITURE_TAGS or role in _FURNITURE_ROLES or _FRAME.search(words):
        region |= Region.FRAME
    elif _TEXT.search(words):
        region |= Region.TEXT
    return region
