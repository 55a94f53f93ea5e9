"""Reads a list of what is to be taken out of a dataset."""

import re
from collections.abc import Iterator

from picspider.contract.datasets import cell_text
from picspider.lists.cells import plain, urls_in
from picspider.lists.rows import ListError, ListOptions, folded
from picspider.lists.source import ListSource

_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_KINDS = ("url", "sha256", "key")


def named_in(paths: list[str], options: ListOptions) -> Iterator[tuple[str, str]]:
    """Yield `url`, `sha256` or `key`, with a value, for each thing that a list names.

    A row's key counts only if it has neither of the others, since a key may have many pictures.
    """
    for row in ListSource(paths, options):
        if row.problem:
            raise ListError(f"Row {row.number}: {row.problem}")
        cells = {folded(name): cell for name, cell in row.cells.items()}
        texts = {name: cell_text(plain(cell)).strip() for name, cell in cells.items()}
        if len(cells) == 1 and cells.keys() <= {"url", "column1"}:
            yield from _by_its_looks(*texts.values())
            continue
        if not cells.keys() & {*_KINDS, "picspider_url"}:
            raise ListError("It needs a column called url, sha256 or key, or one value to a line.")
        found = [("url", url) for url in urls_in(cells.get("picspider_url") or cells.get("url"))]
        if sha256 := texts.get("sha256"):
            if not _SHA256.fullmatch(sha256):
                raise ListError(f"Row {row.number}: its sha256 is not 64 hexadecimal digits.")
            found.append(("sha256", sha256))
        yield from found or [("key", key) for key in filter(None, [texts.get("key")])]


def _by_its_looks(text: str) -> Iterator[tuple[str, str]]:
    if urls := urls_in(text):
        yield from (("url", url) for url in urls)
    elif _SHA256.fullmatch(text):
        yield "sha256", text
    elif text and text.lower() not in _KINDS:  # Those would be its header.
        yield "key", text
