"""Tells `engine: auto` what a page's scripts might add to it, and whether they have."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from cssselect import SelectorError
from parsel import Selector

from picspider.contract.outcomes import TaskError
from picspider.contract.urls import Url, parse_url
from picspider.pages.documents import documents_in, parse_html
from picspider.pages.pictures import find_pictures

_SCRIPT_TYPE = re.compile(r"\s*(|module|\w+/(x-)?(java|ecma)script.*)\s*", re.IGNORECASE)
_TEXT = (
    "//text()[not(ancestor::script | ancestor::style | ancestor::noscript | ancestor::template)]"
)
_EMPTY_PLACES = "//body//*[@id][not(*)][not(normalize-space())][not(self::img | self::input)]/@id"
_STRINGS = re.compile(r"""\"(?:[^"\\\n]|\\.)*+\"?|'(?:[^'\\\n]|\\.)*+'?""")
_CALLED_OR_SET = re.compile(r"\b([A-Za-z_]\w*+)\s*+[(=]")
_NUMBERS = re.compile(r"\d+")
_FEW_WORDS = 30
_ASKS_FOR_DATA = re.compile(
    r"\b(?:fetch|ajax|getJSON|getScript|import)\s*+\(|(?:\$|\bjQuery)\.(?:get|post)\s*+\("
    r"|\.load\s*+\(\s*+['\"`]|\b(?:XMLHttpRequest|WebSocket|EventSource|axios)\b"
)
# It can ask for data, but does so only where another script tells it to.
_LIBRARY = re.compile(r"/(?:jquery|zepto)(?:[-.]\d[\d.]*)?(?:\.slim)?(?:\.min)?\.js(?:\?|$)")
# A name in a script or in JSON, whose value or only argument is nothing.
_LEFT_EMPTY = re.compile(
    r"""\b(\w++)["']?\s*+[:=(]\s*+(?:\[\s*+\]|\{\s*+\}|""|''|null\b|false\b|0(?![\w.]))"""
)
_KEYS = re.compile(r"""\b([A-Za-z_]\w*+)["']?\s*+:\s*+[\[{]""")
_NOTHING = ("", "[]", "{}", "null", "false", "0")
# Part of each kind, so that what was found under earlier rules is never looked up.
_RULES = "rules 2"


def asks_for_data(code: str, url: str = "") -> bool:
    """Return whether a script has the means to ask for data, whether or not it does so now."""
    return not _LIBRARY.search(url) and bool(_ASKS_FOR_DATA.search(code))


class ServedPage:
    """Describes a page's HTML before any script has run."""

    def __init__(self, page: Selector, url: str) -> None:
        self.url = url
        self._page = page
        self._scripts = [
            script
            for script in page.css("script")
            if _SCRIPT_TYPE.fullmatch(script.root.get("type", ""))
        ]
        self._handlers = page.xpath("//@onload | //@onerror | //@onpageshow").getall()
        self.empty_places = page.xpath(_EMPTY_PLACES).getall()
        self.has_frames = bool(page.css("iframe[src], frame[src]"))
        self.has_refresh = bool(
            page.xpath("//meta[translate(@http-equiv, 'REFSH', 'refsh')='refresh']")
        )

    @property
    def has_scripts(self) -> bool:
        return bool(self._scripts or self._handlers)

    @property
    def asks_for_data(self) -> bool:
        """Return whether a script in the markup itself can ask for data."""
        return any(map(asks_for_data, self._code))

    @property
    def script_files(self) -> list[Url]:
        """Return the addresses of the scripts that the markup names."""
        files = []
        base = parse_url(self.url)
        with suppress(TaskError):
            base = parse_url(self._page.css("base[href]::attr(href)").get(""), base=base)
        for script in self._scripts:
            if address := script.root.get("src", "").strip():
                with suppress(TaskError):
                    files.append(parse_url(address, base=base))
        return files

    @property
    def _code(self) -> list[str]:
        return [*self._handlers, *(script.root.text or "" for script in self._scripts)]

    @property
    def is_a_shell(self) -> bool:
        """Return whether the page has hardly any text, and an element for scripts to fill."""
        return self._is_thin and bool(self.empty_places)

    @cached_property
    def _is_thin(self) -> bool:
        return len(_words_of(self._page)) < _FEW_WORDS

    def has_match(self, selector: str) -> bool:
        """Return whether a selector matches anything outside templates and `noscript`."""
        with suppress(SelectorError):
            return bool(
                self._page.css(selector).xpath(
                    "self::*[not(ancestor::template | ancestor::noscript)]"
                )
            )
        return False

    def kind(self, scope: str) -> str:
        """Return a name that is the same for pages whose scripts have the same work to do."""
        code = (_STRINGS.sub("", text) for text in self._code)
        files = (script.root.get("src", "").partition("?")[0] for script in self._scripts)
        traits = {
            *(name for text in code for name in _CALLED_OR_SET.findall(text)),
            *(f"src {file}" for file in files),
            *(f"id {name}" for name in self.empty_places),
            *self._shape_of_data(),
            f"thin {self._is_thin}",
        }
        summary = sorted({_NUMBERS.sub("", trait) for trait in traits})
        return digest_of([_RULES, scope, *summary])

    def _shape_of_data(self) -> Iterator[str]:
        """Yield what tells a page that brings data for its scripts from one that brings none."""
        for text in self._page.xpath("//script[not(contains(@type, 'ld+json'))]/text()").getall():
            yield from (f"empty {name}" for name in _LEFT_EMPTY.findall(text))
            yield from (f"key {name}" for name in _KEYS.findall(text))
        for value in self._page.root.xpath("//@*[starts-with(name(), 'data-')]"):
            yield f"{value.attrname} {value.strip() in _NOTHING}"

    def lacks(self, rendered_html: str, rendered_pictures: set[str]) -> bool:
        """Return whether the rendered page has any word, link or picture that this has not."""
        rendered = _content_of(parse_html(rendered_html), self.url) | rendered_pictures
        return not rendered <= _content_of(self._page, self.url)


def digest_of(parts: Iterable[str]) -> str:
    """Return a short name for these texts, in this order."""
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def _words_of(page: Selector) -> list[str]:
    return " ".join(page.xpath(_TEXT).getall()).split()


def _content_of(page: Selector, url: str) -> set[str]:
    return {
        *_words_of(page),
        *(link.strip() for link in page.xpath("//a/@href").getall()),
        *(picture.url for picture in find_pictures(documents_in(page, url))),
    }
