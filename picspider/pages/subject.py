"""Finds a page's own subject: its pictures, its title and its SKU."""

from typing import NamedTuple

from parsel import Selector

from picspider.pages.declared import Declarations
from picspider.pages.documents import candidates_in, document_of
from picspider.pages.gallery import GalleryChooser
from picspider.pages.pictures import (
    FoundPicture,
    MentionReader,
    largest_of,
)
from picspider.pages.regions import Regions, heading_of
from picspider.pages.skus import sku_of

_LONGEST_TITLE = 1000
_MOST_CANDIDATES = 5000


class Subject(NamedTuple):
    """Says what a page is about."""

    pictures: list[FoundPicture]
    title: str | None
    sku: str | None
    is_in_markup: bool  # The markup shows its pictures, so that scripts are unlikely to add any.


def subject_of(
    page: Selector,
    url: str,
    referrer_policy: str = "",
    *,
    selector: str | None = None,
    takes_svg: bool = False,
) -> Subject:
    """Return a page's subject. With a selector, only the pictures in its matches count."""
    root = page.root
    heading = heading_of(root)
    declared = Declarations(root, url, heading)
    regions = Regions(root, heading, declared.other_scopes)
    named = "" if heading is None else "".join(heading.itertext())
    title = declared.name or named or declared.page_title or root.findtext(".//title") or ""
    title = " ".join(title.split())[:_LONGEST_TITLE]
    sku = sku_of(root, url, declared, regions)
    reader = MentionReader.of(document_of(page, url), referrer_policy, takes_svg=takes_svg)
    chooser = GalleryChooser(
        root=root, reader=reader, declared=declared, regions=regions, title=title, sku=sku
    )
    groups = chooser.choose(
        candidates_in(page, selector)[:_MOST_CANDIDATES], is_narrowed=bool(selector)
    )
    return Subject(
        pictures=[largest_of(group) for group in groups],
        title=title or None,
        sku=sku,
        is_in_markup=chooser.has_whole_gallery,
    )
