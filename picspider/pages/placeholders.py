"""Tells what a person would not call a picture: placeholders, spinners and tracking pixels."""

import re
from collections.abc import Mapping

_TELLING_WORDS = {
    "1x1",
    "beacon",
    "blank",
    "dummy",
    "empty",
    "loading",
    "pixel",
    "spacer",
    "spinner",
    "tracker",
    "tracking",
    "transparent",
}
_TELLING_FOR_A_GIF = {"clear", "lazy", "lazyload", "loader", "track"}
_IDLE_WORDS = {"ajax", "default", "icon", "image", "img", "large", "load", "small", "white"}
# Anything smaller is a dot, or the blur that stands in while a picture loads.
_SMALLEST_DATA_URL = 4096
_LARGEST_DOT = 2
_UNFILLED = re.compile(r"\{\{|\$\{|\{\w+\}|<%")
_STYLED_SIZE = re.compile(r"(?:^|;)\s*(width|height)\s*:\s*(\d+)(?:px)?\s*(?=[;!]|$)")
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden")
_PICTURE_ENDING = re.compile(r"\.(jpe?g|png|webp|avif|heic|jxl|tiff?|bmp)\b", re.IGNORECASE)


def is_placeholder(address: str, *, takes_svg: bool = False) -> bool:
    """Return whether its name shows an address to be no picture's, or an unwanted drawing's."""
    lower = address.lower()
    if lower.startswith("data:"):
        is_raster = lower.startswith("data:image/") and not lower.startswith("data:image/svg")
        return not is_raster or len(address) < _SMALLEST_DATA_URL
    if (
        lower.startswith(("#", "about:", "blob:", "javascript:"))
        or not lower
        or _UNFILLED.search(lower)
    ):
        return True
    stem, dot, ending = re.split(r"[?#]", lower)[0].rpartition("/")[2].rpartition(".")
    words = set(re.findall(r"[^\W_]+", stem if dot else ending))
    telling = _TELLING_WORDS | (_TELLING_FOR_A_GIF if ending == "gif" or not dot else set())
    # "loading-dock.jpg" and "pixel-8.png" are pictures.
    says_nothing_else = bool(words & telling) and words <= telling | _IDLE_WORDS
    return "placeholder" in words or (ending == "svg" and not takes_svg) or says_nothing_else


def is_tracking_pixel(attributes: Mapping[str, str], address: str) -> bool:
    """Return whether an `img` that is not loaded lazily is a tracking pixel."""
    # A hidden slide or tab is still a picture.
    style = attributes.get("style", "").lower()
    sizes = {name: attributes.get(name, "").removesuffix("px") for name in ("width", "height")}
    sizes |= dict(_STYLED_SIZE.findall(style))
    given = [size.strip() for size in sizes.values() if size.strip()]
    if given and all(size in map(str, range(_LARGEST_DOT + 1)) for size in given):
        # Some frameworks write 0 by 0 for "as the styles say", and give a `srcset`.
        return "srcset" not in attributes
    is_hidden = "hidden" in attributes or _HIDDEN.search(style)
    return bool(is_hidden and not attributes.get("alt") and not _PICTURE_ENDING.search(address))
