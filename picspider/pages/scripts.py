"""For `engine: auto`: what a page's scripts might add to it, and whether they have."""

import hashlib
import re
from contextlib import suppress
from functools import cached_property

from cssselect import SelectorError
from parsel import Selector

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


class ServedPage:
    """A page's HTML before any script has run."""

    def __init__(self, html: str, url: str) -> None:
        self.url = url
        self._page = page = parse_html(html)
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
    def is_a_shell(self) -> bool:
        """Hardly any text, and an element for scripts to fill."""
        return self._is_thin and bool(self.empty_places)

    @cached_property
    def _is_thin(self) -> bool:
        return len(_words_of(self._page)) < _FEW_WORDS

    def has_match(self, selector: str) -> bool:
        """What is only in a template, or is for those with no scripts, does not count."""
        with suppress(SelectorError):
            return bool(
                self._page.css(selector).xpath(
                    "self::*[not(ancestor::template | ancestor::noscript)]"
                )
            )
        return False

    def kind(self, scope: str) -> str:
        """The same for pages that differ in their data, but not in what their scripts do."""
        code = [*self._handlers, *(script.root.text or "" for script in self._scripts)]
        files = (script.root.get("src", "").partition("?")[0] for script in self._scripts)
        traits = {
            *(name for text in code for name in _CALLED_OR_SET.findall(_STRINGS.sub("", text))),
            *(f"src {file}" for file in files),
            *(f"id {name}" for name in self.empty_places),
            f"thin {self._is_thin}",
        }
        summary = "\n".join([scope, *sorted({_NUMBERS.sub("", trait) for trait in traits})])
        return hashlib.sha256(summary.encode()).hexdigest()[:32]

    def lacks(self, rendered_html: str, rendered_pictures: set[str]) -> bool:
        """Whether the rendered page has any word, link or picture that this has not."""
        rendered = _content_of(parse_html(rendered_html), self.url) | rendered_pictures
        return not rendered <= _content_of(self._page, self.url)


def _words_of(page: Selector) -> list[str]:
    return " ".join(page.xpath(_TEXT).getall()).split()


def _content_of(page: Selector, url: str) -> set[str]:
    return {
        *_words_of(page),
        *(link.strip() for link in page.xpath("//a/@href").getall()),
        *(picture.url for picture in find_pictures(documents_in(page, url))),
    }
