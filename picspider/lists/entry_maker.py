"""Reads each row of a list as the tasks that it stands for."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import quote

from picspider.contract.cookies import is_same_site
from picspider.contract.data_urls import is_data_url, shown_url
from picspider.contract.datasets import NAME_FIELDS, cell_text
from picspider.contract.messages import Fields
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.secrets import is_credential_header, is_secret_column, masked, masked_text
from picspider.contract.tasks import PictureTask, Task, key_from_url
from picspider.contract.urls import parse_url
from picspider.lists.cells import is_blank, items_in, plain, urls_in
from picspider.lists.columns import ColumnRoles, find_roles, is_meant_as_url, may_hide_pictures
from picspider.lists.entries import FILE_COLUMN, URL_COLUMN, ListEntry, refused_entry
from picspider.lists.field_columns import FieldColumns
from picspider.lists.given_back import RowLayout, as_first_given, layout_of, options_of_first_run
from picspider.lists.paired_cells import cells_by_picture, paired_columns
from picspider.lists.rows import (
    PAGE_COLUMNS,
    REASON_COLUMN,
    SAMPLE_ROWS,
    ListError,
    ListOptions,
    Row,
    folded,
)
from picspider.lists.task_checker import TaskChecker

_ROLES = ("url", "key", "bucket", "sha256")

_folded = lru_cache(maxsize=4096)(folded)


class _FileLayout(NamedTuple):
    roles: ColumnRoles
    fields: FieldColumns
    paired: list[str]


class EntryMaker:
    """Makes tasks of rows. A flag wins over a cell, and a cell over one of the `defaults`."""

    def __init__(
        self,
        task_type: type[Task],
        defaults: Fields,
        options: ListOptions,
        derive_key: Callable[[str], str] = key_from_url,
    ) -> None:
        self.defaults = defaults
        # Makes another that has read nothing, and can be sent to another machine.
        self.anew = partial(EntryMaker, task_type, defaults, options, derive_key)
        self._derive_key = derive_key
        self.checker = TaskChecker(task_type, options)
        self._task_type = task_type
        self._options = options
        self._flags = {name: value for name, value in options.flags.items() if name != "header"}
        self._layouts: list[_FileLayout] = []
        self._url_columns: dict[str, None] = {}  # of all the rows so far
        self._own_columns: set[str] = set()  # the folded names of its first rows' other columns
        # Of the first rows, once `entries` has returned.
        self.columns: list[str] = []
        self.first_layout: RowLayout | None = None  # if they are from a failures.csv
        # The samples that those rows were to replace, each with the number of its row.
        self.may_replace: dict[str, int] = {}

    @property
    def layout(self) -> RowLayout:
        """Return how the rows so far were read, so that a few can be read in the same way."""
        layout = RowLayout(
            urls=list(self._url_columns),
            paired=list({name: None for one in self._layouts for name in one.paired}),
            only_columns=list({n: None for one in self._layouts for n in one.fields.only_columns}),
            has_proxy=bool(self._flags.get("proxy")),
        )
        if not self._options.gains_page_columns:
            return layout
        gained = [name for name in ("url", "title", "sku", "alt") if name not in self._own_columns]
        return layout.model_copy(update={"urls": ["page"], "gained": gained})

    @property
    def url_columns(self) -> list[str]:
        """Return the columns that have held URLs so far."""
        return list(self._url_columns)

    def only_column_of_urls(self, names: Sequence[str]) -> str | None:
        """Return the column of the present file that has its URLs, unless others may have some."""
        roles = self._layouts[-1].roles
        found = [
            name
            for name in names
            if _folded(name) in roles.urls or roles.may_hold_urls(_folded(name))
        ]
        is_plain = len(found) == len(roles.urls) == 1 and "queueItem" not in names
        return found[0] if is_plain and not self.first_layout else None

    def entries(self, rows: Iterable[Row], *, may_be_empty: bool = False) -> Iterator[ListEntry]:
        """Return the entries of a list's rows. The first file's columns are checked at once."""
        files = itertools.groupby(rows, attrgetter("file"))
        by_file = itertools.starmap(self._entries_of_file, files)
        if not ((first := next(by_file, None)) or may_be_empty):
            raise ListError("It holds no rows.")
        return itertools.chain(first or (), itertools.chain.from_iterable(by_file))

    def _entries_of_file(self, file: str, rows: Iterator[Row]) -> Iterator[ListEntry]:
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        options = self._options
        if REASON_COLUMN in sample[0].cells:
            # It may have both pages and pictures, and one run is for one kind.
            fitting = (row for row in sample if layout_of(row).is_page == options.of_pages)
            first = next(fitting, sample[0])
            self.first_layout = layout_of(first)
            options = options_of_first_run(first, options)
            if self.first_layout.has_proxy and "proxy" not in self._flags:
                raise ListError(
                    "Its rows were fetched through a proxy. Give --proxy again, or --proxy direct."
                )
            if self.first_layout.is_page and not options.of_pages:
                raise ListError("Its rows are pages. Give --pages again.")
            sample = [self._as_first_given(row, options) for row in sample]
            rows = (self._as_first_given(row, options) for row in rows)
        names = (name for row in sample for name in (*row.cells, *_names_in_meta(row)))
        gained = PAGE_COLUMNS if options.gains_page_columns else ()
        self.columns = self.columns or list(dict.fromkeys([*names, *gained]))
        self._own_columns |= {_folded(name) for row in sample for name in row.cells} - {"url"}
        try:
            roles = find_roles(
                sample, options, _ROLES if self._task_type is PictureTask else _ROLES[:3]
            )
        except ListError as error:
            raise ListError(f"{file}: {error}" if file else error) from None
        layout = _FileLayout(
            roles=roles,
            fields=FieldColumns(self._task_type, roles.fields, sample, options),
            paired=[*options.paired_columns, *paired_columns(sample, roles.urls)],
        )
        self._layouts.append(layout)
        return (one for row in itertools.chain(sample, rows) for one in self._entries(row, layout))

    def _as_first_given(self, row: Row, options: ListOptions) -> Row:
        self.may_replace |= dict.fromkeys(layout_of(row).replaces, row.number)
        has_pages = bool(self.first_layout and self.first_layout.is_page)
        return as_first_given(row, options, has_pages=has_pages)

    def _entries(self, row: Row, layout: _FileLayout) -> list[ListEntry]:
        columns, others, urls_by_column = self._read(row, layout.roles)
        if row.gap:
            return [ListEntry(row.number, columns, gap=row.gap[0], error=row.gap[1])]
        try:
            if row.problem:
                raise TaskError(Reason.BAD_FIELD, row.problem)
            pictures = self._pictures(row, layout, columns, urls_by_column)
            fields = self._fields(others, layout)
            _refuse_shared_credential(fields, [url for url, _ in pictures])
        except TaskError as error:
            first = next((url for urls in urls_by_column.values() for url in urls), "")
            refused = refused_entry(row.number, columns, first, error)
            return [refused._replace(is_unreadable=bool(row.problem))]
        if "queueItem" in fields and not pictures:
            return [self.checker.entry(row.number, columns, fields)]
        entries = []
        for place, (url, own_cells) in enumerate(pictures, start=row.position):
            own = (self._fields(others | own_cells, layout) if own_cells else fields) | {"url": url}
            if "key" not in own and isinstance(url, str):
                own["key"] = self._derive_key(url)
            if self._options.name_template:
                own["name_fields"] = self._name_fields(own | row.cells | own_cells, own, place)
            elif place > 1 and self._options.is_named_later and self._task_type is PictureTask:
                own["name_fields"] = {"n": place}
            says_which = len(pictures) > 1 or len(layout.roles.urls) != 1
            shown = {URL_COLUMN: shown_url(str(url))} if says_which else {}
            entries.append(self.checker.entry(row.number, columns | shown, own))
        return entries or [ListEntry(row.number, columns)]

    def _read(self, row: Row, roles: ColumnRoles) -> tuple[Fields, Fields, dict[str, list[Any]]]:
        """Return the row's columns as the manifest has them, its other cells, and its URLs."""
        columns, others, urls = {}, {}, {}
        for name, cell in row.cells.items():
            value = columns[name] = plain(cell)
            column = _folded(name)
            holds_urls = column in roles.urls
            may_hold_urls = holds_urls or roles.may_hold_urls(column)
            found = urls_in(cell) if may_hold_urls else []
            if may_hold_urls and not holds_urls:
                holds_urls = not found[0].startswith("data:") if found else is_meant_as_url(cell)
            if holds_urls:
                self._url_columns[name] = None
                # What is no URL becomes a task all the same, so that the failure names it.
                urls[name] = [url for url in found or [value] if not is_blank(url)]
                if found == [cell] and cell.startswith("http"):
                    continue
                if found and len(found) >= len(items_in(cell)):
                    columns[name] = "|".join(shown_url(u) if is_data_url(u) else u for u in found)
            else:
                others[name] = value
                if roles.is_guessed and may_hide_pictures(name, value):
                    self._options.say(
                        f"The column {name!r} has URLs too, which are not fetched. If they are "
                        "pictures, name each column of pictures with --url-column."
                    )
        if row.file:
            columns[FILE_COLUMN] = row.file
        return columns, others, urls

    def _pictures(
        self, row: Row, layout: _FileLayout, columns: Fields, urls: dict[str, list[Any]]
    ) -> list[tuple[Any, Fields]]:
        """Return each of the row's URLs, with the cells that belong to it alone."""
        if self._options.url_template:
            return [(self._url_from_template(columns), {})]
        pictures: list[tuple[Any, Fields]] = []
        for name, found in urls.items():
            is_list = len(found) > 1 or (found and found[0] != row.cells[name])
            paired = cells_by_picture(row.cells, name, layout.paired) if is_list else []
            for picture in paired or [(url, {}) for url in found]:
                if picture not in pictures:
                    pictures.append(picture)
        # In a shop's export most columns of pictures are blank, but `url` is meant to have one.
        may_be_blank = layout.roles.urls != ("url",) and any(
            _folded(name) in layout.roles.urls for name in row.cells
        )
        if not (pictures or may_be_blank or row.may_lack_urls or row.cells.get("queueItem")):
            raise TaskError(Reason.BAD_FIELD, "It has no URL.")
        return pictures

    def _fields(self, cells: Fields, layout: _FileLayout) -> Fields:
        """Return the fields that these cells give, with the rest of them as `meta`."""
        given: Fields = {}
        meta: Fields = {}
        for name, value in cells.items():
            if value is None or (isinstance(value, str) and not value.strip()):
                if not layout.fields.may_give_a_field(name):
                    meta[name] = value
                continue
            field, content = layout.fields.field_in(name, value) or ("", None)
            if field and not self._is_overruled(field, content):
                given[field] = content
                if not (field == "key" != _folded(name) and self._options.is_named_later):
                    continue
            meta[name] = value
            if is_secret_column(name, value):
                self._options.say(
                    f"The column {name!r} may hold secrets. It is not sent to the sites, and is "
                    "left out of shards and manifests."
                )
        fields = self.defaults | given | self._flags
        if "proxyInfo" in fields and "proxy" not in given | self._flags:
            fields.pop("proxy", None)
        if meta or "meta" in given:
            fields["meta"] = meta | given.get("meta", {}) | self._flags.get("meta", {})
        if isinstance(fields.get("key"), float):
            fields["key"] = f"{fields['key']:.15g}"
        elif isinstance(key := fields.get("key"), str) and "://" in key:
            fields["key"] = masked_text(key)  # It names a folder, which the manifest shows.
        return fields

    def _is_overruled(self, field: str, value: Any) -> bool:
        if field == "proxyInfo" and "proxy" in self._flags:
            return True
        if field not in self._flags or field == "meta":
            return False
        return cell_text(value).strip() != cell_text(self._flags[field])

    def _url_from_template(self, columns: Fields) -> str:
        values = {_folded(name): value for name, value in columns.items()}
        # A list of bare ids has no name for them, so the reader has given them one of these.
        is_bare = values.keys() - {FILE_COLUMN} in ({"column1"}, {"url"})
        bare_id = values.get("column1", values.get("url")) if is_bare else None

        def value_of(field: str) -> str:
            text = cell_text(values.get(_folded(field), bare_id)).strip()
            # However they are escaped, dots alone would lead to another folder.
            if text in ("", ".", ".."):
                raise TaskError(Reason.BAD_FIELD, f"It has no {field} to build its URL from.")
            return quote(text, safe="")

        assert self._options.url_template
        return self._options.url_template.filled(value_of)

    def _name_fields(self, values: Fields, fields: Fields, place: int) -> dict[str, str]:
        assert self._options.name_template
        by_name = {_folded(name): plain(value) for name, value in values.items()}
        by_name = masked(by_name | {"bucket": fields["bucket"]})
        return {"n": str(place)} | {
            field: cell_text(by_name.get(_folded(field))).strip()
            for field in self._options.name_template.fields
            if field not in NAME_FIELDS
        }


def _refuse_shared_credential(fields: Fields, urls: list[Any]) -> None:
    if len(urls) > 1 and any(map(is_credential_header, fields.get("header", ()))):
        first, *others = (parse_url(str(url)) for url in urls)
        if not all(is_same_site(first, other) for other in others):
            raise TaskError(
                Reason.BAD_FIELD,
                "Its `header` has a credential, and its URLs are on several sites; give each site "
                "a row of its own.",
            )


def _names_in_meta(row: Row) -> Iterable[str]:
    return meta if isinstance(meta := row.cells.get("meta"), dict) else ()
