"""Takes a picture's URL apart, and makes up others of its shape."""

import random
import re
import string
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

_SIZE_WORDS = "thumb|thumbs|thumbnail|thumbnails|small|medium|large|big|full|original|preview"
_SIZE_PARAMETERS = {"w", "h", "width", "height", "size", "format", "fm", "quality", "dpr", "fit"}
_WORD = re.compile(r"[A-Za-z0-9]+")
_TWO_SIDES = re.compile(r"(\d+)x(\d*)|x(\d+)")
_ONE_SIDE = re.compile(r"[a-z]?(\d+)(?:px|w)?")
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}\Z")
_PICTURE_EXTENSION = re.compile(r"\.(jpe?g|png|gif|webp|avif|hei[cf]|jxl|tiff?|bmp|ico)\Z", re.I)
_SAYS_MISSING = (
    "removed|deleted|unavailable|notavailable|notfound|missing|placeholder|expired|forbidden"
    "|comingsoon|hotlink(?:ing|ed)?|no(?:image|img|photo|picture|pic)"
)
_SAYS_NOTHING = "image|img|photo|picture|pic|file|default|error|available|no"
_SAYS_NOTHING += rf"|{_SIZE_WORDS}|\d{{2,4}}x\d{{2,4}}"
_STAND_IN_NAME = re.compile(f"(?:{_SAYS_NOTHING})*(?:{_SAYS_MISSING})(?:{_SAYS_NOTHING})*")
# A shorter name or number than these may well exist.
_LEAST_LETTERS, _LEAST_DIGITS, _LEAST_MIXED = 7, 9, 7
_LONGEST_NAME = 60
# How many other pictures must share a first folder with no digit, or any other part of a URL.
_WITNESSES_OF_A_FOLDER, _WITNESSES_OF_A_CONSTANT = 2, 3


class Sighting(NamedTuple):
    """Describes a picture that a host has sent for one URL."""

    url: str
    final_url: str
    sha256: str
    width: int
    height: int

    @property
    def target(self) -> str:
        """Return where it was redirected to, unless that was the same path elsewhere."""
        return target_of(self.url, self.final_url)

    @property
    def leads_to_a_stand_in(self) -> bool:
        """Return whether it was redirected to a name such as `removed.png`."""
        return bool(self.target) and _is_stand_in(self.final_url) and not _is_stand_in(self.url)

    @property
    def identity(self) -> tuple[str, ...]:
        """Return what its URL has in common with those of the same picture in other sizes."""
        return tuple(part.text for part in _parts_of(self) if part.role in ("name", "value"))

    @property
    def variant(self) -> tuple[str, ...]:
        """Return the size and the format that its URL asks for."""
        sizes = (part.text for part in _parts_of(self) if part.role in ("size", "side"))
        return (*sizes, *_EXTENSION.findall(urlsplit(self.url).path))


class _Part(NamedTuple):
    """Holds a piece of a URL. Its role is `name`, `value`, `size`, `side` or `fixed`.

    A `side` is a number that is the picture's width or height, and so may be a size or an id.
    """

    text: str
    role: str
    segment: int = -1  # its place among the path's segments and the query's pairs


class Pattern(NamedTuple):
    """Holds the shape of some URLs, with the parts that are to be made up."""

    parts: tuple[_Part, ...]

    @property
    def key(self) -> str:
        """Return what is the same in all the URLs that it gives."""
        text = "".join(part.text if part.role == "fixed" else "*" for part in self.parts)
        return re.sub(r"\*[-_.*]*\*", "*", text)

    def made_up(self) -> str:
        """Return a URL of this shape that names no picture."""
        return "".join(p.text if p.role == "fixed" else _made_up(p.text) for p in self.parts)


def target_of(url: str, final_url: str) -> str:
    """Return the host and path that a URL was redirected to, or "" if its path stayed."""
    if not final_url or final_url == url:
        return ""
    final = urlsplit(final_url)
    return "" if urlsplit(url).path == final.path else final.netloc + final.path


def patterns_for(suspect: Sighting, others: Sequence[Sighting]) -> list[Pattern]:
    """Return the shapes to ask for. `others` are different pictures of the same host.

    The first keeps only the size and the extension, since a host may ignore any other part. The
    second also keeps what the other pictures' URLs are seen to have in common with it.
    """
    parts = _parts_of(suspect)
    known = [_parts_of(other) for other in others]
    sized = {part.segment for other in known for part in other if part.role == "side"}

    def pattern(kept: set[int]) -> Pattern:
        return Pattern(
            tuple(
                part._replace(role="fixed")
                if part.role == "size"
                or (part.role == "side" and part.segment in sized)
                or part.segment in kept
                else part
                for part in parts
            )
        )

    patterns = [pattern(set()), pattern(_shared_segments(suspect, others))]
    usable = (one for one in patterns if any(part.role != "fixed" for part in one.parts))
    return list(dict.fromkeys(usable))


def _shared_segments(suspect: Sighting, others: Sequence[Sighting]) -> set[int]:
    """Return the places of the segments and pairs that are no ids, since others have them."""
    own, depth = _pieces_of(suspect), len(_segments_of(suspect))
    urls = {one.identity: _pieces_of(one) for one in others if len(_segments_of(one)) == depth}
    alike = [pieces for pieces in urls.values() if len(pieces) == len(own)]
    shared = set()
    if len(alike) >= _WITNESSES_OF_A_CONSTANT:
        shared = {at for at, piece in enumerate(own) if all(one[at] == piece for one in alike)}
    for place, segment in enumerate(own[:depth]):
        alike = [pieces for pieces in alike if pieces[place] == segment]
        if len(alike) < _WITNESSES_OF_A_FOLDER or re.search(r"\d", segment):
            break
        shared.add(place)
    # Under one picture's own path, the query can only choose among its versions.
    is_one_picture = shared >= set(range(depth)) and _PICTURE_EXTENSION.search(own[depth - 1])
    return set() if is_one_picture else shared


def _pieces_of(sighting: Sighting) -> list[str]:
    query = urlsplit(sighting.url).query
    return [*_segments_of(sighting), *(query.split("&") if query else ())]


def _segments_of(sighting: Sighting) -> list[str]:
    return urlsplit(sighting.url).path.split("/")[1:] or [""]


def _parts_of(sighting: Sighting) -> list[_Part]:
    url, segments = urlsplit(sighting.url), _segments_of(sighting)
    sides = {str(sighting.width), str(sighting.height)}
    parts = [_Part(f"{url.scheme}://{url.netloc}", "fixed")]
    for place, segment in enumerate(segments):
        is_last = place == len(segments) - 1
        extension = found[0] if is_last and (found := _EXTENSION.search(segment)) else ""
        parts.append(_Part("/", "fixed"))
        pieces = re.split(r"((?:[A-Za-z0-9]|%[0-9A-Fa-f]{2})+)", segment.removesuffix(extension))
        for at, piece in enumerate(pieces):
            # One letter beside others says what they are, as in `w_200` and `abc_m.jpg`.
            is_label = len(piece) == 1 and piece.isalpha() and len(pieces) > 3
            role = "fixed" if at % 2 == 0 else "size" if is_label else _role_of(piece, sides)
            parts.append(_Part(piece, role, place))
        parts.append(_Part(extension, "fixed"))
    for at, pair in enumerate(url.query.split("&") if url.query else ()):
        name, equals, value = pair.partition("=") if "=" in pair else ("", "", pair)
        is_size = name.lower() in _SIZE_PARAMETERS and len(value) <= 9
        parts.append(_Part(f"{'&' if at else '?'}{name}{equals}", "fixed"))
        parts.append(_Part(value, "size" if is_size else "value", len(segments) + at))
    return [part for part in parts if part.text]


def _role_of(word: str, sides: set[str]) -> str:
    if re.fullmatch(_SIZE_WORDS, word.lower()):
        return "size"
    if (numbers := _TWO_SIDES.fullmatch(word)) and sides.intersection(numbers.groups()):
        return "size"
    number = _ONE_SIDE.fullmatch(word)
    return "side" if number and number[1] in sides else "name"


def _is_stand_in(url: str) -> bool:
    name = _EXTENSION.sub("", urlsplit(url).path.rpartition("/")[2])
    letters = "".join(_WORD.findall(name)).lower()
    return len(letters) <= _LONGEST_NAME and bool(_STAND_IN_NAME.fullmatch(letters))


def _made_up(text: str) -> str:
    """Return other characters of the same kinds, and enough of them to name nothing."""
    return _WORD.sub(
        lambda word: _made_up_word(word[0]), re.sub(r"%[0-9A-Fa-f]{2}", "", text) or "x"
    )


def _made_up_word(word: str) -> str:
    if word.isdigit():
        return "9" + _random_text(string.digits, max(len(word), _LEAST_DIGITS) - 1)
    if len(word) >= _LEAST_MIXED and re.fullmatch(r"[0-9a-f]+", word):
        return _random_text("0123456789abcdef", len(word))
    if len(word) < _LEAST_MIXED and not word.isalpha():
        return "".join(map(_made_up_word, re.findall(r"\d+|\D+", word)))
    kinds = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
    longer = word.ljust(_LEAST_LETTERS, word[-1])
    return "".join(_random_text(next(k for k in kinds if one in k), 1) for one in longer)


def _random_text(characters: str, length: int) -> str:
    return "".join(random.choices(characters, k=length))
