"""Finds what a person would call a page's pictures: each once, in its largest form."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from picspider.contract.data_urls import is_data_url
from picspider.contract.outcomes import TaskError
from picspider.contract.urls import MAX_URL_BYTES, Url, parse_url
from picspider.pages.documents import Document, Element, documents_in
from picspider.pages.linked_data import all_pictures_in
from picspider.pages.placeholders import is_placeholder
from picspider.pages.referrers import referrer_for
from picspider.pages.sizes import facts_of
from picspider.pages.sources import Sizes, pictures_in

MOST_FOUND = 5000  # The search ends there, far past the number that a page may queue.
SHARED_AS = ("og:image", "og:image:url", "twitter:image", "twitter:image:src")


class FoundPicture(NamedTuple):
    """Holds a picture's whole URL, and what a browser would send as its `Referer`."""

    url: str
    alt: str
    referrer: str | None
    fallbacks: Sequence[str] = ()  # the page's other addresses for it, to be tried if `url` fails


@dataclass(eq=False, slots=True)
class Mention:
    """Describes one place where a page names a picture."""

    urls: list[str]  # from the largest down
    enlarged: int  # how many of those a click or a zoom would show
    alt: str
    page_url: str
    policies: Sequence[str]
    identities: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.identities = [facts_of(url, self.alt).identity for url in self.urls]


class MentionReader(NamedTuple):
    """Turns the addresses in one document into whole URLs."""

    home: Url
    base: Url
    policies: tuple[str, ...]
    takes_svg: bool

    @classmethod
    def of(cls, document: Document, page_policy: str, *, takes_svg: bool) -> Self:
        """Return the reader of a document. Raises TaskError if its address is no web page's."""
        base = home = parse_url(document.url)
        with suppress(TaskError):
            base = parse_url(document.base, base=home)
        return cls(home, base, (page_policy, document.referrer_policy), takes_svg)

    def shown_by(self, element: Element) -> Iterator[Mention]:
        """Yield the pictures that an element shows."""
        attributes = element.attributes
        alt = (attributes.get("alt") or attributes.get("aria-label", "")).strip()
        policies = (*self.policies, attributes.get("referrerpolicy", ""))
        for sizes in pictures_in(element, takes_svg=self.takes_svg):
            yield from self.mentions(sizes, alt, policies)

    def named(self, addresses: Iterable[str]) -> Iterator[Mention]:
        """Yield the pictures at some addresses, of which nothing else is known."""
        for address in addresses:
            yield from self.mentions(Sizes([address.strip()]))

    def mentions(
        self, sizes: Sizes, alt: str = "", policies: Sequence[str] = ()
    ) -> Iterator[Mention]:
        """Yield the picture that has these sizes, unless none of them has a usable address."""
        urls = [self._resolved(address) for address in sizes.addresses]
        if any(urls):
            enlarged = sum(map(bool, urls[: sizes.enlarged]))
            usable = list(filter(None, urls))
            yield Mention(
                urls=usable,
                enlarged=enlarged,
                alt=alt,
                page_url=self.home.href,
                policies=policies or self.policies,
            )

    def _resolved(self, address: str) -> str:
        if is_placeholder(address, takes_svg=self.takes_svg):
            return ""
        if is_data_url(address):
            return address
        try:
            url = parse_url(address, base=self.base).href
        except TaskError:
            return ""
        return url if len(url) <= MAX_URL_BYTES else ""


def find_pictures(
    documents: Iterable[Document], referrer_policy: str = "", *, takes_svg: bool = False
) -> list[FoundPicture]:
    """Return all of a page's pictures in its order. `referrer_policy` is that of its headers."""
    mentions: list[Mention] = []
    identities: set[str] = set()
    for mention in _mentions_in(documents, referrer_policy, takes_svg):
        mentions.append(mention)
        identities.add(mention.identities[0])
        if len(identities) == MOST_FOUND:
            break
    return [largest_of(group) for group in grouped(mentions)]


def named_pictures(
    addresses: Iterable[object], page_url: str, base: str, referrer_policy: str
) -> list[FoundPicture]:
    """Return the pictures that a spider has picked, without any address that is no URL."""
    found = {}
    for address in map(str, addresses):
        with suppress(TaskError):
            url = address if is_data_url(address) else parse_url(address, base=parse_url(base)).href
            found[url] = FoundPicture(url, "", referrer_for(page_url, url, [referrer_policy]))
    return list(found.values())


def images_in_noscript(element: Element, url: str) -> Iterator[Element]:
    """Yield the images that a `noscript` has for a browser without scripts."""
    if "<img" in element.text.lower():
        inner = next(documents_in(element.text, url)).elements
        yield from (one for one in inner if one.tag == "img")


def grouped(mentions: Sequence[Mention]) -> list[list[Mention]]:
    """Return the mentions of each picture, in the order in which the pictures first come."""
    # Smaller sizes don't join pictures by themselves, since many may wait behind one stand-in.
    larger: dict[str, str] = {}
    for mention in mentions:
        for identity in mention.identities[1:]:
            if identity != mention.identities[0]:
                larger.setdefault(identity, mention.identities[0])
    groups: dict[str, list[Mention]] = {}
    for mention in mentions:
        chain = [mention.identities[0]]
        while (above := larger.get(chain[-1], "")) and above not in chain and len(chain) < 8:
            chain.append(above)
        name = min(chain[chain.index(above) :]) if above in chain else chain[-1]
        groups.setdefault(name, []).append(mention)
    return list(groups.values())


def largest_of(mentions: Sequence[Mention]) -> FoundPicture:
    """Return the picture that some mentions have in common."""
    outdone = {url for mention in mentions for url in mention.urls[1:] if url != mention.urls[0]}

    def size_of(mention: Mention) -> tuple[bool, bool, float, bool]:
        url = mention.urls[0]
        is_secure = url.startswith("https:")
        return url not in outdone, mention.enlarged > 0, facts_of(url).width, is_secure

    best = max(mentions, key=size_of) if len(mentions) > 1 else mentions[0]
    # Open Graph often has `http:` for what the page itself loads securely.
    originals = [facts_of(mention.urls[0], mention.alt).original for mention in mentions]
    original = originals[mentions.index(best)]
    if (secure := original.replace("http:", "https:", 1)) in originals:
        original = secure
    url, *fallbacks = dict.fromkeys([original, best.urls[0], *best.urls[best.enlarged :][:1]])
    return FoundPicture(
        url=url,
        alt=next(filter(None, (mention.alt for mention in mentions)), ""),
        referrer=referrer_for(best.page_url, url, best.policies),
        fallbacks=fallbacks,
    )


def _mentions_in(documents: Iterable[Document], policy: str, takes_svg: bool) -> Iterator[Mention]:
    for document in documents:
        with suppress(TaskError):
            reader = MentionReader.of(document, policy, takes_svg=takes_svg)
            for element in document.elements:
                yield from _mentions_by(element, reader)


def _mentions_by(element: Element, reader: MentionReader) -> Iterator[Mention]:
    tag, attributes = element.tag, element.attributes
    if tag == "meta":
        names = map(attributes.get, ("property", "name", "itemprop"))
        if any(name in (*SHARED_AS, "image") for name in names):
            yield from reader.named([attributes.get("content", "")])
    elif tag == "link":
        if attributes.get("rel") == "image_src":
            yield from reader.named([attributes.get("href", "")])
    elif tag == "script":
        yield from reader.named(all_pictures_in(element.text))
    elif tag == "noscript":
        for image in images_in_noscript(element, reader.home.href):
            yield from reader.shown_by(image)
    else:
        yield from reader.shown_by(element)
