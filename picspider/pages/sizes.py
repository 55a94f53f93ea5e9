"""Recognises the sizes of one picture by their addresses, and which of them is the largest."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from picspider.pages.platforms import original_of

# A rough width for each word, which only has to put them in order.
_WIDTHS = {
    **dict.fromkeys(("thumb", "thumbs", "thumbnail", "thumbnails", "tn", "tiny", "mini"), 100),
    **dict.fromkeys(("small", "preview"), 200),
    "medium": 500,
    **dict.fromkeys(("large", "big"), 1000),
    **dict.fromkeys(("xlarge", "zoom", "hires"), 1600),
    **dict.fromkeys(("full", "fullsize", "scaled"), 2500),
    **dict.fromkeys(("orig", "original", "originals"), 5000),
}
_SIZE = rf"({'|'.join(_WIDTHS)}|\d{{2,4}}x\d{{2,4}}|\d{{3,4}}(?:w|px)|w\d{{3,4}})"
_SIZE_IN_PATH = re.compile(
    rf"/{_SIZE}(?=/)|[-_.]{_SIZE}(?=(?:@\dx)?\.\w{{3,4}}$)|(?<=/)(thumb|thumbnail|tn)[-_](?=[^/]+$)"
)
# Amazon's sizes, a density, and the shapes in which search engines want a picture.
_OTHER_FORM = re.compile(r"\._[\w,]+_(?=\.\w+$)|@\dx(?=\.\w+$)|/(?:1x1|4x3|16x9)(?=/)")
_ENDING = re.compile(r"\.(?:jpe?g|png|webp|avif)\.webp$")
_WIDTH_PARAMETERS = ("w", "width", "wid", "sw", "imwidth", "maxwidth")
_OTHER_PARAMETERS = (
    "h",
    "height",
    "hei",
    "sh",
    "maxheight",
    "fit",
    "resize",
    "dpr",
    "quality",
    "qlt",
    "format",
    "fmt",
    "fm",
    "auto",
)
# Beside the name of a picture's file these say nothing of which picture it is. Elsewhere they may.
_PARAMETERS_OF_A_FILE = ("q", "size", "crop", "ssl", "strip", "s", "sig")
_FILE = re.compile(r"\.(?:jpe?g|png|gif|webp|avif)$")
_VERSION = re.compile(r"(?:v|ver|ts|t|c)=\d{8,}")
_NUMBER = re.compile(r"\d{1,5}")
_SMALLEST_SIDE = 100


class AddressFacts(NamedTuple):
    """Holds what an address says of its picture."""

    identity: str  # the same for all its sizes
    width: float  # infinite if it names no size
    original: str


@lru_cache(maxsize=4096)
def facts_of(url: str, alt: str = "") -> AddressFacts:
    """Read an address. A size that `alt` names too is the subject's own, as a poster's is."""
    if not url.startswith("http"):
        return AddressFacts(url, math.inf, url)
    original = original_of(url)
    identity, width = _without_sizes(original, alt.lower())
    if original != url:
        width = min(_without_sizes(url, "")[1], _WIDTHS["original"])
    return AddressFacts(identity, width, original)


def _without_sizes(url: str, alt: str) -> tuple[str, float]:
    place, _, query = url.partition("://")[2].removeprefix("www.").partition("?")
    widths: list[float] = []

    def remove(found: re.Match[str]) -> str:
        size = found[found.lastindex or 0]
        sides = [int(number) for number in _NUMBER.findall(size)] or [_WIDTHS[size]]
        is_subjects_own = size in alt.replace(" x ", "x") and sides[0] != _WIDTHS["thumb"]
        if max(sides) < _SMALLEST_SIDE // 2 or is_subjects_own:
            return found[0]
        if max(sides) < _SMALLEST_SIDE and min(sides) != max(sides):
            return found[0]
        widths.append(sides[0])
        return ""

    place = _ENDING.sub(lambda found: found[0].removesuffix(".webp"), place)
    place = _OTHER_FORM.sub("", _SIZE_IN_PATH.sub(remove, place))
    is_file, kept = _FILE.search(place.lower()), []
    for pair in query.split("&"):
        name, _, value = pair.lower().partition("=")
        if name in _WIDTH_PARAMETERS and (number := _NUMBER.match(value)):
            widths.append(int(number[0]))
        elif name in _OTHER_PARAMETERS or name.startswith(("$", "%24")):  # Scene7's presets
            continue
        elif not (is_file and (name in _PARAMETERS_OF_A_FILE or _VERSION.fullmatch(pair))):
            kept.append(pair)
    return f"{place}?{'&'.join(kept)}", min(widths, default=math.inf)
