"""Makes entries of the pictures that the page spider has found on a list's page."""

from collections.abc import Iterator

from pydantic import BaseModel
from pydantic_core import from_json

from picspider.contract.data_urls import shown_url
from picspider.contract.datasets import INPUT_PREFIX, NAME_FIELDS
from picspider.contract.messages import Fields
from picspider.contract.outcomes import TaskError
from picspider.contract.secrets import masked_text
from picspider.datasets.names import name_for_page
from picspider.lists.cells import is_blank
from picspider.lists.entries import URL_COLUMN, ListEntry
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.rows import OWN_PREFIX, PAGE_COLUMNS, ListOptions, folded

_INCOMPLETE_COLUMN = f"{OWN_PREFIX}incomplete"
_PARTIAL_PAGES_NAMED = 20


class ReadPage(BaseModel):
    """Holds what the page spider has found on one page."""

    title: str | None
    sku: str | None
    incomplete: bool | None
    children: list[str]  # the messages of its pictures' tasks
    warnings: list[str]


class PageRows:
    """Makes the entries of pages' pictures. A cell that the list has wins over the page's own."""

    def __init__(self, pages: EntryMaker, pictures: EntryMaker, options: ListOptions) -> None:
        self._pages = pages
        self._pictures = pictures
        self._options = options
        self._partial_pages = 0

    def entries_of(
        self, page: ListEntry, result: ReadPage | TaskError | None
    ) -> Iterator[ListEntry]:
        """Yield an entry for each picture, or one that says why the page has none."""
        url = page.fields.get("url") or ""
        columns = self._own_cells(page.columns) | {"page": url} if url else page.columns
        if not isinstance(result, ReadPage):
            error = result or page.error
            gap = page.gap or (url or f"row {page.number}" if error else "")
            yield page._replace(columns=columns, message=b"", error=error, gap=gap, fields={})
            return
        if result.incomplete:
            self._tell_of_partial(url, result.warnings)
            columns |= {_INCOMPLETE_COLUMN: True}
        found = {"title": result.title or "", "sku": result.sku or ""}
        partial: Fields = {"is_partial": bool(result.incomplete), "key": page.key}
        if not result.children:
            yield ListEntry(page.number, _filled_in(columns, found))._replace(**partial)
        for place, message in enumerate(result.children, start=1):
            fields = from_json(message)
            cells = found | {"alt": fields["meta"]["alt"]}
            meta = _filled_in(self._own_cells(page.fields.get("meta") or {}) | {"page": url}, cells)
            fields = self._pictures.defaults | fields | {"meta": meta}
            if not page.fields.get("batch"):
                del fields["batch"]
            if self._options.name_template:
                fields["name_fields"] = self._name_fields(page, meta, place)
            shown = _filled_in(columns, cells) | {"url": shown_url(fields["url"])}
            yield self._pictures.checker.entry(page.number, shown, fields)._replace(**partial)

    def _own_cells(self, cells: Fields) -> Fields:
        """Return a row's cells without its page's address, which goes under `page`."""
        urls = (*self._pages.url_columns, URL_COLUMN)
        return {
            f"{INPUT_PREFIX}{name}" if folded(name) in ("page", "url") else name: cell
            for name, cell in cells.items()
            if name not in urls
        }

    def _name_fields(self, page: ListEntry, meta: Fields, place: int) -> dict[str, str]:
        given = page.fields["name_fields"] | {"n": str(place)}
        cells = {folded(name): cell for name, cell in meta.items()}
        for field in given.keys() - NAME_FIELDS:
            if folded(field) in PAGE_COLUMNS and not given[field]:
                given[field] = masked_text(str(cells[folded(field)])).strip()
            given[field] = given[field] or name_for_page(page.href)
        return dict(given)

    def _tell_of_partial(self, url: str, warnings: list[str]) -> None:
        self._partial_pages += 1
        cause = warnings[0] if warnings else "It did not finish loading."
        if self._partial_pages <= _PARTIAL_PAGES_NAMED:
            self._options.say(f"{masked_text(url)} may have more pictures. {cause}")
        else:
            self._options.say(
                f"So may more pages; the manifest marks each in {_INCOMPLETE_COLUMN}."
            )


def _filled_in(cells: Fields, found: Fields) -> Fields:
    names = {folded(name): name for name in cells}
    return cells | {
        names.get(name, name): value
        for name, value in found.items()
        if is_blank(cells.get(names.get(name, name)))
    }
