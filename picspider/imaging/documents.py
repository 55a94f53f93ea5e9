"""Checks the files that a task may `accept` beside pictures: SVG and PDF."""

import hashlib
import re

from lxml import etree

from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging.facts import Picture

_LENGTH = re.compile(r"\s*(\d{1,7}(?:\.\d*)?)(?:px)?\s*")
_END_OF_A_PDF = re.compile(rb"startxref\s+(\d{1,12})\s+%%EOF")
_TAIL_BYTES = 4096


def check_document(data: bytes, name: str) -> Picture:
    """Return the facts of a whole document, whose sides are 0 where it gives none in pixels."""
    width, height = _size_of_svg(data) if name == "svg" else _check_pdf(data)
    return Picture(
        format=name,
        width=width,
        height=height,
        size=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
    )


def _check_pdf(data: bytes) -> tuple[int, int]:
    offsets = _END_OF_A_PDF.findall(data[-_TAIL_BYTES:])
    # One that is made for the web has a first ending near its start, and states its whole length.
    stated = re.search(rb"/Linearized\s[^>]*?/L\s+(\d{1,12})", data[:1024])
    if not offsets or int(offsets[-1]) >= len(data) or (stated and int(stated[1]) > len(data)):
        raise _damaged("a PDF", "its end is missing")
    return 0, 0


def _size_of_svg(data: bytes) -> tuple[int, int]:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise _damaged("an SVG", error.msg) from None
    box = [*root.get("viewBox", "").replace(",", " ").split()[2:], "", ""]
    for sides in ([root.get("width", ""), root.get("height", "")], box[:2]):
        width, height = map(_LENGTH.fullmatch, sides)
        if width and height:
            return round(float(width[1])), round(float(height[1]))
    return 0, 0


def _damaged(kind: str, cause: str) -> TaskError:
    return TaskError(
        Reason.DAMAGED,
        f"The file starts like {kind} but is not a whole one ({cause}); "
        "look for a better copy at the source.",
    )
