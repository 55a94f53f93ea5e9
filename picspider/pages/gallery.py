"""Chooses which of a page's pictures are those of its subject."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from picspider.contract.urls import parse_url
from picspider.pages.addresses import is_advert_or_analytics
from picspider.pages.declared import Declarations, words_of
from picspider.pages.documents import element_of
from picspider.pages.pictures import (
    Mention,
    MentionReader,
    grouped,
    images_in_noscript,
)
from picspider.pages.regions import Region, Regions
from picspider.pages.scripted_galleries import galleries_in_scripts
from picspider.pages.sources import links_to_a_picture, pixels_in
from picspider.pages.twins import link_twins

_WORDS_OF_FURNITURE = re.compile(
    r"(?<![a-z])(logo|icon|favicon|sprite|badge|banner|avatar|flag|payment|visa|mastercard|paypal"
    r"|amex|klarna|trustpilot|facebook|twitter|pinterest|youtube|whatsapp|rating|arrow|button|btn"
    r"|captcha|spinner|loader|overlay|bttn|emoji|swatch|no.?(?:image|photo|picture)|coming.?soon|size.?(?:chart|guide)"
    r"|(?:og|share|social).?(?:default|share)|default.?(?:og|share|social|image))s?(?![a-z])"
)
_FOLDERS_OF_FURNITURE = re.compile(
    r"/(?:icons?|logos?|flags|badges|banners?|avatars?|payments?|emoji|buttons?|navigation|wp-content/(?:themes|plugins))/"
)
_LARGEST_ICON, _LARGE_PICTURE, _LONGEST_SHAPE = 64, 250, 5
_MOST_NAMED = 20


class _Shown(NamedTuple):
    mention: Mention
    node: Any


class GalleryChooser:
    """Takes the pictures that a page declares, and those that it shows in a gallery with them.

    Where it declares none, the likeliest picture near its heading stands in for those.
    """

    def __init__(
        self,
        root: Any,
        reader: MentionReader,
        declared: Declarations,
        regions: Regions,
        title: str,
        sku: str | None,
    ) -> None:
        self.has_whole_gallery = False
        self._root = root
        self._reader = reader
        self._declared = declared
        self._regions = regions
        self._shown: list[_Shown] = []
        self._title = title.casefold()
        self._sku = (sku or "").casefold()
        self._is_product = declared.is_product or bool(sku)
        self._logos = {one.identities[0] for one in reader.named(declared.logos)}

    def choose(self, nodes: list[Any], *, is_narrowed: bool) -> list[list[Mention]]:
        """Return the mentions of each picture. If narrowed, only those that the nodes show."""
        if self._declared.is_listing:
            self.has_whole_gallery = True
            return []
        declared = [one for one in self._reader.named(self._declared.pictures) if self._fits(one)]
        shared = list(self._reader.named(self._declared.shared_pictures))
        content = self._read(nodes, [*declared, *shared])
        shared = list(filter(self._may_be_shared, shared))
        for named in (declared, shared):
            link_twins(named, _mentions(content))
        seeds = self._showing(declared) or self._showing(shared, among=content)
        seeds_or_guess = seeds or self._likeliest(content, is_needed=not (declared or shared))
        gallery = self._gallery_around(seeds_or_guess, content)
        if declared and not seeds and len(grouped(declared)) >= len(grouped(_mentions(gallery))):
            gallery = []  # These are the same pictures, under addresses that don't show it.
        own = [*declared, *_mentions(gallery)]
        is_sure = own and (declared or self._is_product or seeds)
        own = own if is_sure and not self._showing(shared, among=content) else [*shared, *own]
        if own and len(grouped(_mentions(gallery))) <= 1:
            in_scripts = galleries_in_scripts(self._root, self._reader, own)
            own += in_scripts
            self.has_whole_gallery = bool(in_scripts)
        self.has_whole_gallery |= bool(gallery) and bool(declared or shared or self._is_product)
        self.has_whole_gallery |= len(grouped(declared)) > 1
        # Any other mention may be of a larger size.
        chosen = set(own)
        others = [one for one in (*shared, *_mentions(content)) if one not in chosen]
        groups = [group for group in grouped([*own, *others]) if not chosen.isdisjoint(group)]
        on_show = set(_mentions(self._shown))
        return [group for group in groups if not (is_narrowed and on_show.isdisjoint(group))]

    def _read(self, nodes: list[Any], named: list[Mention]) -> list[_Shown]:
        """Note what the nodes show, and return those that may be content."""
        # Most of a page's pictures are furniture, which matters only if it is a named one.
        files = {_file_of(one).partition(".")[0] for one in named[:_MOST_NAMED]}
        content: list[_Shown] = []
        for node in nodes:
            if node.tag in ("meta", "link", "script"):
                continue
            is_out = self._regions.is_furniture(node) or self._leads_elsewhere(node)
            if is_out and not any(map(" ".join(node.values()).casefold().__contains__, files)):
                continue
            element, url = element_of(node), self._reader.home.href
            for one in images_in_noscript(element, url) if node.tag == "noscript" else [element]:
                shown = [_Shown(mention, node) for mention in self._reader.shown_by(one)]
                self._shown += shown
                content += [] if is_out else filter(self._is_content, shown)
        return content

    def _fits(self, mention: Mention) -> bool:
        """Return whether a declared picture is the subject's, and not what stands in for one."""
        is_standing_in = re.search(r"no.?(?:image|photo)|coming.?soon", _file_of(mention))
        is_logo = mention.identities[0] in self._logos or _file_of(mention).startswith("logo.")
        return not (is_standing_in or is_logo)

    def _may_be_shared(self, mention: Mention) -> bool:
        places = [
            one.node for one in self._shown if mention.identities[0] in one.mention.identities
        ]
        is_the_sites = places and all(map(self._is_of_the_site, places))
        return not (is_the_sites or self._is_named_as_furniture(mention))

    def _is_of_the_site(self, node: Any) -> bool:
        return bool(self._regions.of(node) & (Region.FITTING | Region.FRAME))

    def _is_named_as_furniture(self, mention: Mention) -> bool:
        if mention.identities[0] in self._logos:
            return True
        if _FOLDERS_OF_FURNITURE.search(mention.urls[0].lower()):
            return True
        alt = mention.alt.casefold()
        text = f"{_file_of(mention)} {alt if len(alt.split()) <= 3 else ''}"
        # A shop may well sell a flag, or a shirt with a logo.
        return any(word not in self._title for word in _WORDS_OF_FURNITURE.findall(text))

    def _is_content(self, shown: _Shown) -> bool:
        mention, node = shown
        if self._is_named_as_furniture(mention):
            return False
        url = mention.urls[0]
        if url.startswith("http") and is_advert_or_analytics(parse_url(url), self._reader.home):
            return False
        is_in_gallery = mention.enlarged or Region.GALLERY in self._regions.of(node)
        return not _is_ornament(shown, is_in_gallery=bool(is_in_gallery))

    def _leads_elsewhere(self, node: Any) -> bool:
        link = node if node.tag == "a" else next(node.iterancestors("a"), None)
        href = "" if link is None else link.get("href", "").strip()
        if not href or href.startswith(("#", "javascript:")) or links_to_a_picture(href):
            return False
        # A picture's own page, as wikis and galleries have, or a script that serves the file.
        if re.search(r"\.(?:jpe?g|png|gif|webp)\b|/is/image/|attachment|zoom|popup", href, re.I):
            return False
        try:
            target = urldefrag(urljoin(self._reader.base.href, href)).url
        except ValueError:
            return False
        home = self._reader.home.href
        has_no_query = "?" not in home or "variant=" in home
        return target != home and not (has_no_query and _path_of(target) == _path_of(home))

    def _showing(self, named: Sequence[Mention], among: list[_Shown] | None = None) -> list[_Shown]:
        """Return the elements that show some named pictures. Those in content are preferred."""
        identities = {one.identities[0] for one in named}
        candidates = self._shown if among is None else among
        found = [one for one in candidates if not identities.isdisjoint(one.mention.identities)]
        own = [one for one in found if Region.OTHER_SUBJECT not in self._regions.of(one.node)]
        return [one for one in own if not self._regions.is_furniture(one.node)] or own

    def _likeliest(self, content: list[_Shown], *, is_needed: bool) -> list[_Shown]:
        """Return the likeliest picture. Unless one is needed, there must be good grounds for it."""
        title = words_of(self._title)

        def merit(shown: _Shown) -> int:
            region, alt = self._regions.of(shown.node), words_of(shown.mention.alt)
            return int(
                3 * bool(shown.mention.enlarged)
                + 3 * (len(alt & title) * 2 > max(len(alt), len(title) // 2))
                + 3 * bool(self._sku and self._sku in _file_of(shown.mention))
                + 2 * (Region.GALLERY in region)
                + 2 * (self._meeting_place(shown.node).tag not in ("body", "html"))
                + 2 * ((pixels_in(shown.node.get("width", "")) or 0) >= _LARGE_PICTURE)
                + (shown.node.tag == "img")
                - 2 * (Region.TEXT in region)
            )

        best = sorted(content, key=merit, reverse=True)[:1]
        return [one for one in best if is_needed or merit(one) > 3]

    def _gallery_around(self, seeds: list[_Shown], content: list[_Shown]) -> list[_Shown]:
        """Return the seeds and the pictures that belong with them, in the page's order."""
        if not seeds:
            return []
        area = self._meeting_place(seeds[0].node)
        if not self._is_product:
            articles = [*seeds[0].node.iterancestors("article", "main")]
            area = articles[0] if articles and area in articles[0].iter() else area
        is_article = area.tag in ("article", "main")
        frames = {self._frame_of(seed.node) for seed in seeds}
        hosts = {_host_of(seed.mention) for seed in seeds}
        folders = {_folder_of(seed.mention) for seed in seeds}

        def belongs(shown: _Shown) -> bool:
            around, region = set(shown.node.iterancestors()), self._regions.of(shown.node)
            if len(self._sku) > 3 and self._sku in _file_of(shown.mention):
                return True
            if not frames.isdisjoint(around) and _host_of(shown.mention) in hosts:
                return True
            if area not in around:
                return False
            if not self._is_product:
                # With no article around them, only their host tells pictures from the site's own.
                return is_article or _host_of(shown.mention) in hosts
            is_alike = _folder_of(shown.mention) in folders
            if shown.mention.enlarged or Region.GALLERY in region:
                return is_alike or (Region.TEXT not in region and _host_of(shown.mention) in hosts)
            is_beside = any(shown.node.getparent() is seed.node.getparent() for seed in seeds)
            return is_alike and is_beside

        chosen = {*seeds, *filter(belongs, content)}
        return [shown for shown in self._shown if shown in chosen]

    def _meeting_place(self, node: Any) -> Any:
        """Return the smallest element that holds both a picture and the page's heading."""
        around = self._regions.around_heading
        return next((one for one in node.iterancestors() if one in around), self._root)

    def _frame_of(self, node: Any) -> Any:
        """Return the nearest element around a picture that holds more of them, but no prose."""
        frame = node
        for outer in node.iterancestors():
            if outer in self._regions.around_heading or outer.tag in ("body", "main", "html"):
                break
            if outer.xpath(".//h2 | .//h3 | .//p[string-length(normalize-space()) > 150]"):
                break
            frame = outer
        return frame


def _mentions(shown: Sequence[_Shown]) -> list[Mention]:
    return [one.mention for one in shown]


def _path_of(url: str) -> str:
    return url.partition("?")[0].rstrip("/")


def _file_of(mention: Mention) -> str:
    return unquote(_path_of(mention.identities[0][:2000]).rpartition("/")[2]).casefold()


def _is_ornament(shown: _Shown, *, is_in_gallery: bool) -> bool:
    """Return whether a picture's size or kind shows it to be an icon, a rule or a backdrop."""
    mention, node = shown
    sides = [
        side for name in ("width", "height") if (side := pixels_in(node.get(name, "")) or 0) > 2
    ]
    if mention.enlarged:
        return False
    if len(sides) == 2 and max(sides) > _LONGEST_SHAPE * min(sides):
        return True
    if _file_of(mention).endswith(".gif") and max(sides, default=0) < _LARGE_PICTURE:
        return True
    if is_in_gallery or len(mention.urls) > 1:
        return False
    is_backdrop = node.tag not in ("img", "noscript") and node.get("style") is not None
    return is_backdrop or (bool(sides) and max(sides) <= _LARGEST_ICON)


def _host_of(mention: Mention) -> str:
    return re.sub(r"\d+", "", mention.identities[0].partition("/")[0].partition(":")[0])


def _folder_of(mention: Mention) -> str:
    """Return the host and the first folder of a picture, without their numbers."""
    *folders, _ = _path_of(mention.identities[0][:2000]).split("/")
    return re.sub(r"\d+", "", "/".join(folders[:3]))
