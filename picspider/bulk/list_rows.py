"""Turns a list's entries into the rows of its table, which is what a plan works on."""

from collections.abc import Iterable
from functools import lru_cache, partial
from hashlib import blake2b
from typing import NamedTuple

from pydantic_core import to_json

from picspider.bulk.shares import Share
from picspider.contract import sample_ids
from picspider.contract.datasets import INPUT_PREFIX, cell_text
from picspider.contract.messages import Fields
from picspider.contract.records import encode
from picspider.contract.secrets import masked, masked_text
from picspider.contract.signatures import unsigned
from picspider.contract.tasks import key_from_url
from picspider.contract.templates import Template
from picspider.contract.urls import host_of
from picspider.datasets.names import ANY_EXTENSION, name_of
from picspider.lists.entries import FILE_COLUMN, ListEntry
from picspider.lists.given_back import LAYOUT_COLUMN
from picspider.parts.journal import Outcome

RESULT_COLUMNS = ("status", *Outcome._fields)

_DERIVED_KEY_LENGTH = 32
_NO_FAILURE = (None, None, None, False)


class ListRow(NamedTuple):
    """Holds one of a row's pictures, or the reason that it has none."""

    n: int  # its place in the table
    place: int  # that of its row, which its other pictures share
    number: int  # its row's, as a spreadsheet shows it
    is_mine: bool  # It is in this run's share. The others are there only to be compared.
    shown: str | None  # JSON: its columns as the manifest has them
    raw: str | None  # JSON: its columns as they were, if that differs
    # Of a row that is no task.
    task_result: int | None = None
    reason: str | None = None
    detail: str | None = None
    is_unreadable: bool = False
    # Of a task.
    host: str | None = None
    bucket: str | None = None
    key: str | None = None
    message: bytes | None = None
    refresh: bool = False
    id: str | None = None  # Rows that are the same in all that is stored share it.
    request: str | None = None  # Those that would fail together share it.
    # Of a task for a dataset; a SampleInfo has the same.
    picture_id: str | None = None
    cells_id: str | None = None
    url_id: str | None = None
    has_key: bool = False
    name_id: str | None = None
    sha256: str | None = None
    md5: str | None = None
    former_id: str | None = None
    # As a ListEntry has them.
    gap: str | None = None
    is_partial: bool = False
    http_code: int = 0


class RowMaker:
    """Makes the rows of one list, for originals or for a dataset."""

    def __init__(
        self,
        share: Share,
        *,
        is_for_dataset: bool,
        names: Template | None = None,
        needs_former_ids: bool = False,
        fails_by_cells: bool = False,
    ) -> None:
        self.column_names: dict[str, None] = {}  # in the order first seen
        self.has_secrets = False
        # Makes another that has seen no row, and can be sent to another machine.
        self.anew = partial(
            RowMaker,
            share,
            is_for_dataset=is_for_dataset,
            names=names,
            needs_former_ids=needs_former_ids,
            fails_by_cells=fails_by_cells,
        )
        self.signature = [share, is_for_dataset, needs_former_ids, fails_by_cells]
        self.share = share
        self._is_for_dataset = is_for_dataset
        self._names = names
        self._needs_former_ids = needs_former_ids
        self._fails_by_cells = fails_by_cells  # The user's own steps may fail a row by those.
        self._renamed = lru_cache(maxsize=1024)(self._note_names)
        self._count = self._place = 0
        self._last_row: tuple[int, str | None] | None = None

    def rows(self, entries: Iterable[ListEntry]) -> list[ListRow]:
        """Return the rows of the next entries."""
        rows = []
        for entry in entries:
            if (row := (entry.number, entry.columns.get(FILE_COLUMN))) != self._last_row:
                self._last_row, self._place = row, self._place + 1
            is_mine = self.share.holds(entry)
            if is_mine or self._is_for_dataset:
                made = self._row(entry, is_mine)
                rows.append(
                    made._replace(is_partial=True, key=entry.key) if entry.is_partial else made
                )
                self._count += 1
        return rows

    def _row(self, entry: ListEntry, is_mine: bool) -> ListRow:
        columns, raw = entry.columns, None
        shown = masked(columns)
        has_secrets = shown != columns
        self.has_secrets |= has_secrets
        renamed = self._renamed(tuple(columns))
        if is_mine and (renamed or has_secrets):
            raw = encode(columns).decode()
        if renamed:
            shown = {renamed[name]: cell for name, cell in shown.items() if name in renamed}
        start = (
            self._count,
            self._place,
            entry.number,
            is_mine,
            encode(shown).decode() if is_mine else None,
            raw,
        )
        if entry.error:
            return self._refused(start, entry)
        if not entry.message:
            return ListRow(*start)
        fields, bucket, key = entry.fields, entry.bucket, entry.key
        # Rows are made by position, which is faster, since there may be millions.
        message = entry.message if is_mine else None
        task = (*_NO_FAILURE, entry.host, bucket, key, message, entry.refresh)
        meta, sha256, md5 = fields.get("meta"), fields.get("sha256"), fields.get("expected_md5")
        if not self._is_for_dataset:
            # Rows that differ only in their captions differ, so that each gets a record.
            request = _digest([bucket, key, entry.href, sha256, meta, *filter(None, [md5])], 16)
            return ListRow._make((*start, *task, request, request, *_NOT_FOR_A_DATASET))
        url = unsigned(entry.href)
        picture_id = request = sample_ids.picture_id(bucket, key, url)
        if url != entry.href or sha256 or md5:
            request = _digest([bucket, key, entry.href, sha256, md5], 12)
        cells_id = sample_ids.cells_id(masked(meta) if has_secrets else meta)
        if self._fails_by_cells:
            request += cells_id
        has_key = len(key) != _DERIVED_KEY_LENGTH or key != sample_ids.derived_key(fields["url"])
        former_id = None
        if self._needs_former_ids:
            former_key = key if has_key else key_from_url(fields["url"])
            former_id = sample_ids.former_id(bucket, former_key, entry.href, meta, sha256, md5)
        return ListRow._make(
            (
                *start,
                *task,
                picture_id + cells_id,
                request,
                picture_id,
                cells_id,
                sample_ids.url_id(url),
                has_key,
                self._names and name_of(self._names, fields["name_fields"], url, ANY_EXTENSION),
                sha256 and sha256.lower(),
                md5 and md5.lower(),
                former_id,
                None,
                False,
                0,
            )
        )

    def _refused(
        self, start: tuple[int, int, int, bool, str | None, str | None], entry: ListEntry
    ) -> ListRow:
        """Return the row of an entry that is no task, with what still tells its sample."""
        assert entry.error
        fields: Fields = entry.fields
        url = sample_ids.normal_url(cell_text(fields.get("url")))
        return ListRow(
            *start,
            task_result=entry.error.reason.result.value,
            reason=entry.error.reason.value,
            detail=masked_text(entry.error.detail),
            is_unreadable=entry.is_unreadable,
            gap=masked_text(entry.gap) or None,
            http_code=entry.error.http_code,
            host=host_of(entry.gap) if entry.gap else None,
            key=cell_text(fields.get("key")) or None,
            url_id=sample_ids.url_id(unsigned(url)) if url else None,
        )

    def _note_names(self, names: tuple[str, ...]) -> dict[str, str] | None:
        """Note a row's column names, and return their names in the manifest if any differs."""
        self.column_names.update(dict.fromkeys(names))
        renamed = manifest_names(names)
        return None if tuple(renamed.values()) == names else renamed


_NOT_FOR_A_DATASET = ListRow(n=0, place=0, number=0, is_mine=True, shown=None, raw=None)[
    ListRow._fields.index("picture_id") :
]


def manifest_names(names: Iterable[str]) -> dict[str, str]:
    """Return what the manifest calls a list's columns. They give way to its own."""
    own = [name for name in names if name != LAYOUT_COLUMN]
    taken, renamed = {"row", *RESULT_COLUMNS}, {}
    for name in own:
        renamed[name] = name
        while renamed[name] in taken or (renamed[name] != name and renamed[name] in own):
            renamed[name] = f"{INPUT_PREFIX}{renamed[name]}"
    return renamed


def _digest(values: list[object], size: int) -> str:
    return blake2b(to_json(values), digest_size=size).hexdigest()
