"""Reads the addresses behind a workbook's cells, which openpyxl's streaming reader skips.

This has all that picspider uses of openpyxl's private parts.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from zipfile import ZipFile

from openpyxl.formula.tokenizer import Token, Tokenizer
from openpyxl.packaging.relationship import get_dependents
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.xml.constants import REL_NS
from openpyxl.xml.functions import iterparse

from picspider.contract.datasets import cell_text

_CALL = re.compile(r"(_xlfn\.)?\b(HYPERLINK|IMAGE)\s*\(", re.I)
_BEFORE_THE_CALL = re.compile(r"=\s*(IFERROR\s*\(\s*)?", re.I)
_CALL_IN_XML = re.compile(rb"(HYPERLINK|IMAGE)\s*\(", re.I)
_CELL = re.compile(r"\$?[A-Z]{1,3}\$?\d+")
_JOINING = ("CONCAT(", "CONCATENATE(", "_XLFN.CONCAT(")
_CHUNK = 1024 * 1024
_LARGEST_RANGE = 10_000


def links_of(archive: ZipFile, sheet: Any) -> dict[tuple[int, int], str]:
    """Return a sheet's hyperlinks by row and column. Excel allows 65,530 of them."""
    sheet_path = sheet._worksheet_path
    folder, _, file = sheet_path.rpartition("/")
    if (relations_path := f"{folder}/_rels/{file}.rels") not in archive.namelist():
        return {}
    relations = get_dependents(archive, relations_path)
    targets = {one.id: one.Target for one in relations if one.Type.endswith("/hyperlink")}
    links: dict[tuple[int, int], str] = {}
    for element in _elements(archive, sheet_path, "hyperlink") if targets else ():
        left, top, right, bottom = (side or 1 for side in range_boundaries(element.get("ref")))
        target = targets.get(element.get(f"{{{REL_NS}}}id"))
        if target and (right - left + 1) * (bottom - top + 1) <= _LARGEST_RANGE:
            for row in range(top, bottom + 1):
                links |= {(row, column): target for column in range(left, right + 1)}
    return links


def may_have_link_formulas(archive: ZipFile, sheet: Any) -> bool:
    """Return whether a sheet may have formulas that make links."""
    # Reading formulas takes a second pass, which most sheets are spared.
    with archive.open(sheet._worksheet_path) as xml:
        tail = b""
        while chunk := xml.read(_CHUNK):
            if _CALL_IN_XML.search(tail + chunk):
                return True
            tail = chunk[-32:]
    return False


def address_in(formula: Any, number: int, values: Sequence[Any]) -> str | None:
    """Return the address in `=HYPERLINK(…)` or `=IMAGE(…)`, which may join cells of its row.

    Return None for any other cell, and "" where only a spreadsheet could work it out.
    """
    formula = getattr(formula, "text", formula)  # Excel saves IMAGE as an array formula.
    if not (isinstance(formula, str) and formula[:1] == "=" and (call := _CALL.search(formula))):
        return None
    if not (before := _BEFORE_THE_CALL.fullmatch(formula, 0, call.start())):
        return ""
    address, depth = "", 0
    for token in Tokenizer(formula).items[2 if before[1] else 1 :]:
        if token.type in (Token.SEP, Token.FUNC) and token.subtype != Token.OPEN and not depth:
            break
        if token.subtype == Token.TEXT:
            address += token.value[1:-1].replace('""', '"')
        elif token.subtype == Token.RANGE and _CELL.fullmatch(token.value):
            row, column = coordinate_to_tuple(token.value.replace("$", ""))
            if row != number:
                return ""
            address += cell_text(values[column - 1]) if column <= len(values) else ""
        elif token.value.upper() in (*_JOINING, ")"):
            depth += -1 if token.value == ")" else 1
        elif token.value.strip() not in ("&", ",", ""):
            return ""
    return address


def _elements(archive: ZipFile, path: str, tag: str) -> Iterator[Any]:
    with archive.open(path) as xml:
        for _, element in iterparse(xml):
            if element.tag.endswith(f"}}{tag}"):
                yield element
            element.clear()
