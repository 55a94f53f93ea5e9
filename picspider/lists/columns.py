"""Finds which columns of a list hold its URLs, its keys and the rest of a task's fields."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from picspider.contract.data_urls import is_data_url
from picspider.contract.datasets import NAME_FIELDS
from picspider.contract.templates import Template
from picspider.lists.cells import Link, ends_as_a_picture, is_blank, plain, urls_in
from picspider.lists.rows import PAGE_COLUMNS, ListError, ListOptions, Row, folded, is_url

_NAMES_A_PICTURE = re.compile(r"image|img|(?<![a-z])(photo|picture|pic|attachment)s?(?![a-z])|图")
_MEANT_AS_URL = re.compile(r"\s*(?!s3:|gs:|file:)(\w+:/|www\.|//)", re.I)
_NUMBER = re.compile(r"[\s_.#-]*\d+")
# Where a caption is a URL now and then, it is not taken for a picture's.
_NAMES_A_TEXT = re.compile(r"(?<![a-z])(alt|text|caption|title|name|credit|page|licen[cs]e)")
# A column of these holds the same pictures again, which few users want.
_NAMES_A_SIZE = re.compile(r"thumb|small|medium|large|preview|orig|full|hi.?res|\d+x\d+|\d+px")


class ColumnRoles(NamedTuple):
    """Columns by their folded names."""

    fields: dict[str, str]  # the field that each gives
    urls: tuple[str, ...]  # whatever these hold is taken for a URL
    # Columns of pictures are often blank for thousands of rows, so this goes by the name.
    may_hold_urls: Callable[[str], bool] = lambda _: False
    is_guessed: bool = False  # No flag names the columns of pictures, and none is called `url`.


def find_roles(sample: list[Row], options: ListOptions, roles: Sequence[str]) -> ColumnRoles:
    """Decide from the flags and a list's first rows which columns hold URLs and task fields."""
    names = list(dict.fromkeys(name for row in sample for name in row.cells))
    known, named = set(map(folded, names)), options.named
    flagged = [*named.items(), *(("url", name) for name in options.more_url_columns)]
    for role, name in flagged:
        if folded(name) not in known:
            raise ListError(f"--{role}-column names {name!r}, but {columns_are(names)}.")
    gained = PAGE_COLUMNS if options.gains_page_columns else ()
    if not all(row.gap for row in sample):
        _check_template(
            "--name", options.name_template, [*names, *gained], {*NAME_FIELDS, "key", "bucket"}
        )
    fields = {role: role for role in roles if role not in named and role != "url"}
    fields |= {folded(name): role for role, name in named.items() if role != "url"}
    urls = () if options.url_template else tuple(map(folded, options.url_columns))
    for row in sample:
        _refuse_same_names([name for name in row.cells if folded(name) in (*fields, *urls)], row)
    if template := options.url_template:
        # A list of bare ids has no name for them.
        if not (len(template.fields) == 1 and names in (["column1"], ["url"])):
            _check_template("--url-template", template, names, set())
        return ColumnRoles(fields, ())
    if urls[0] in known or "queueItem" in names:
        return ColumnRoles(fields, urls)
    if found := _columns_by_convention(names, sample, of_pages=options.of_pages):
        return ColumnRoles(fields, found)
    found = tuple(map(folded, _columns_of_urls(sample, names, are_pictures="sha256" in roles)))
    if "sha256" not in roles:  # They are not pictures.
        return ColumnRoles(fields, found)
    family = _NUMBER.sub("", found[0])
    if family != "column":
        found = tuple(
            name for name in map(folded, names) if name in found or _NUMBER.sub("", name) == family
        )
    taken = {
        folded(name)
        for row in sample
        for name, cell in row.cells.items()
        if not (urls_in(cell) or is_meant_as_url(cell) or is_blank(plain(cell)))
    }

    def is_related(name: str) -> bool:
        is_named_so = _names_a_picture(name) and _names_a_picture(family)
        return (is_named_so and name not in taken) or _NUMBER.sub("", name) == family != "column"

    return ColumnRoles(fields, found, lru_cache(maxsize=4096)(is_related), is_guessed=True)


def _columns_by_convention(
    names: list[str], sample: list[Row], *, of_pages: bool
) -> tuple[str, ...]:
    """Return the columns of URLs of a sitemap, or of a Merchant feed that is a table."""
    spelled = {folded(name).removeprefix("g:").replace(" ", "_"): name for name in names}
    if of_pages:
        for name in filter(None, map(spelled.get, ("page", "link"))):
            if any(is_url(row.cells.get(name)) or row.may_lack_urls for row in sample):
                return (folded(name),)
    elif "image_link" in spelled:
        wanted = ("image_link", "additional_image_link")
        return tuple(folded(spelled[name]) for name in wanted if name in spelled)
    return ()


def is_meant_as_url(cell: Any) -> bool:
    """Return whether a cell looks like an attempt at a URL, valid or not."""
    return isinstance(cell, str) and bool(_MEANT_AS_URL.match(cell))


def may_hide_pictures(name: str, cell: Any) -> bool:
    """Say whether a cell of a column that is not fetched could be a picture's address."""
    return _leads_to_a_site(cell) and not _NAMES_A_TEXT.search(folded(name))


def _names_a_picture(name: str) -> bool:
    return bool(_NAMES_A_PICTURE.search(name)) and not _NAMES_A_TEXT.search(name)


def _are_all_pictures(names: list[str], sample: list[Row]) -> bool:
    """Say whether columns such as `Image Src` and `Variant Image` each hold pictures of their own.

    Unsplash's `photo_url` is named for a picture too, but leads to its page on another host.
    """
    if any(not _names_a_picture(name) or _NAMES_A_SIZE.search(name) for name in map(folded, names)):
        return False
    urls = [[url for row in sample for url in urls_in(row.cells.get(name))] for name in names]
    hosts = [{url.split("/")[2] for url in some if url.count("/") > 1} for some in urls]
    endings = [any(map(ends_as_a_picture, some)) for some in urls]
    return all(endings) or bool(not any(endings) and set.intersection(*hosts))


def _columns_of_urls(sample: list[Row], names: list[str], *, are_pictures: bool) -> list[str]:
    counts: dict[str, int] = {}
    # Beside a column of addresses, one of `data:` pictures holds their placeholders, and one of
    # links leads to pages.
    for counts_as_url in (_is_address, is_url, _is_written_out, urls_in):
        if not any(counts.values()):
            counts = {
                name: sum(bool(counts_as_url(row.cells.get(name))) for row in sample)
                for name in names
            }
    most = max(counts.values(), default=0)
    # A caption is a URL now and then.
    found = [name for name, count in counts.items() if count and count * 4 >= most]
    if len(found) == 1 and not _names_a_picture(folded(found[0])):
        # It may be the products' pages, beside their pictures in lists or behind links.
        found += [
            name
            for name in names
            if _names_a_picture(folded(name))
            and sum(_leads_to_a_site(row.cells.get(name)) for row in sample) * 4 >= most
        ]
    families = {_NUMBER.sub("", folded(name)) for name in found}
    if len(found) == 1 or (len(families) == 1 and families != {"column"}):
        return found
    if found and are_pictures and _are_all_pictures(found, sample):
        return found
    if found:
        raise ListError(
            f"Several columns hold URLs: {_quoted(found)}. Name each that you want with "
            "--url-column."
        )
    if any(isinstance(value, dict | list) for value in sample[0].cells.values()):
        raise ListError(
            f"No row has a URL at its top level; {columns_are(names)}. A JSON list is an array of "
            'rows, or one row a line, as pandas writes with orient="records".'
        )
    if not names:
        raise ListError(f"Row {sample[0].number}: {sample[0].problem or 'It is empty.'}")
    raise ListError(
        f"No column is called url, and none holds an http or https URL in the first rows; "
        f"{columns_are(names)}. Name one with --url-column, or build URLs with --url-template."
    )


def _is_address(cell: Any) -> bool:
    return is_url(cell) and not is_data_url(cell)


def _leads_to_a_site(cell: Any) -> bool:
    return any(map(_is_address, urls_in(cell)))


def _is_written_out(cell: Any) -> bool:
    return not isinstance(cell, Link) and bool(urls_in(cell))


def _check_template(flag: str, template: Template | None, names: list[str], also: set[str]) -> None:
    for field in template.fields if template else ():
        if field not in also and folded(field) not in map(folded, names):
            raise ListError(f"{flag} has the field {{{field}}}, but {columns_are(names)}.")


def _refuse_same_names(names: list[str], row: Row) -> None:
    for one, other in itertools.combinations(names, 2):
        if folded(one) == folded(other) and row.cells[one] != row.cells[other]:
            raise ListError(f"Two columns are called {one!r} and {other!r}; rename one of them.")


def columns_are(names: Sequence[str]) -> str:
    """Return the words that name a list's columns in a message."""
    return f"its columns are {_quoted(names)}"


def _quoted(names: Sequence[str]) -> str:
    more = f" and {len(names) - 60} more" if len(names) > 60 else ""
    return ", ".join(repr(name[:40]) for name in names[:60]) + more
