"""Writes a batch's pictures as a zip file, from start to end, without ever holding it."""

import asyncio
import hashlib
import io
import tempfile
import time
import zipfile
from collections.abc import AsyncIterator, Iterator
from typing import IO, Any

from pydantic_core import from_json, to_json

from picspider.archive.batch_records import cause_of, opened_finder, records_of, shown_cells_of
from picspider.config import Config, ConfigError
from picspider.contract.datasets import (
    INPUT_PREFIX,
    MOST_COLUMNS,
    NAME_FIELDS,
    as_name_template,
    cell_text,
)
from picspider.contract.records import Record
from picspider.contract.secrets import masked, masked_text
from picspider.contract.teams import Team
from picspider.contract.templates import Template
from picspider.datasets.names import name_for_page, name_of, other_names
from picspider.lists.columns import columns_are
from picspider.lists.spreadsheets import csv_line
from picspider.storage.layout import picture_name_in
from picspider.storage.locations import open_store

DEFAULT_NAME = "{key}_{n}.{ext}"

_MANIFEST = "manifest.csv"
_OWN_COLUMNS = ("file", "status", "reason", "url", "key", "bucket", "width", "height", "sha256")
_RECORDS_LOOKED_AT = 1000


def write_archive(
    output: Any, *, config: Config, batch: str, template: str, team: Team | None = None
) -> None:
    """Write a batch's pictures and its manifest. Raises ConfigError for a bad template."""
    try:
        names = Template(as_name_template(template))
    except ValueError as error:
        raise ConfigError(f"The template of names {error}.") from None
    asyncio.run(
        _write(output=_Forward(output), config=config, batch=batch, template=names, team=team)
    )


async def _write(
    output: "_Forward", config: Config, batch: str, template: Template, team: Team | None
) -> None:
    store, names = open_store(config.store), _Names(template)
    columns = dict.fromkeys(_OWN_COLUMNS)
    async with opened_finder(config) as finder:
        await _check_fields(template, records_of(finder, batch, failed=False))
        with tempfile.TemporaryFile() as rows, zipfile.ZipFile(output, "w") as archive:
            async for record in records_of(finder, batch, failed=False):
                src, error = picture_name_in(record["data"]["src"]), record["error"]
                file, is_new = "", False
                if src and not error and (not team or team.owns(record["bucket"])):
                    file, is_new = names.name_for(record, src)
                if is_new and (stored := await store.get(src)):
                    archive.writestr(_member(file), stored.data)
                    output.send()
                elif is_new:
                    file, error = "", {"reason": "deleted"}
                    names.forget(src, record)
                if src or error or not record["data"].get("pictures"):
                    row = _row_of(record, file, error)
                    columns |= dict.fromkeys(row if len(columns) < MOST_COLUMNS else ())
                    rows.write(to_json(row) + b"\n")
            _write_manifest(archive, rows, list(columns)[:MOST_COLUMNS])
    output.send()


async def _check_fields(template: Template, records: AsyncIterator[Record]) -> None:
    columns, count = {"key": None, "bucket": None}, 0
    asked = set(template.fields) - set(NAME_FIELDS)
    async for record in records:
        columns |= dict.fromkeys(shown_cells_of(record))
        known = {name.casefold() for name in columns}
        if not (unknown := sorted(field for field in asked if field.casefold() not in known)):
            return
        if (count := count + bool(record["data"]["src"])) > _RECORDS_LOOKED_AT:
            break
    if count:
        raise ConfigError(
            f"The name has the field {{{unknown[0]}}}, but {columns_are([*columns])}."
        )


def _row_of(record: Record, file: str, error: dict[str, str] | None) -> dict[str, Any]:
    data = record["data"]
    own = {
        "file": file,
        "status": "failed" if error else "stored" if data["src"] else "skipped",
        "reason": error and cause_of(record, error),
        "url": masked_text(record["parames"]["url"]),
        "key": masked_text(data["key"]),
        "bucket": record["bucket"],
    } | {name: data.get(name) for name in ("width", "height", "sha256")}
    cells = shown_cells_of(record).items()
    return own | {f"{INPUT_PREFIX}{name}" if name in own else name: cell for name, cell in cells}


def _write_manifest(archive: zipfile.ZipFile, rows: IO[bytes], columns: list[str]) -> None:
    def lines() -> Iterator[bytes]:
        yield csv_line(columns, is_first=True)
        rows.seek(0)
        yield from (csv_line(map(from_json(row).get, columns)) for row in rows)

    member = _member(_MANIFEST)
    member.compress_type = zipfile.ZIP_DEFLATED
    with archive.open(member, "w") as file:
        file.writelines(lines())


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name, time.localtime()[:6])
    member.external_attr = 0o644 << 16
    return member


class _Names:
    """Gives each picture a name of its own, also where letter case makes no difference."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._files = {_MANIFEST: ""}  # the picture that each name in lower case stands for
        self._folders: set[str] = set()

    def name_for(self, record: Record, src: str) -> tuple[str, bool]:
        """Return a picture's name, and whether it has yet to be added under that."""
        for name in self._candidates(src, record):
            folded = name.casefold()
            if self._files.get(folded) == src:
                return name, False
            folders = {folded[:at] for at, letter in enumerate(folded) if letter == "/"}
            is_taken = folded in self._files or folded in self._folders
            if not (is_taken or any(folder in self._files for folder in folders)):
                self._files[folded] = src
                self._folders |= folders
                return name, True
        raise FileExistsError(f"Every name for {src} is taken")

    def forget(self, src: str, record: Record) -> None:
        """Free the name of a picture that has turned out not to be stored any longer."""
        for name in self._candidates(src, record):
            if self._files.get(name.casefold()) == src:
                del self._files[name.casefold()]

    def _candidates(self, src: str, record: Record) -> list[str]:
        data = record["data"]
        given = masked({"key": data["key"], "bucket": record["bucket"]} | (record["meta"] or {}))
        cells = {name.casefold(): cell_text(cell).strip() for name, cell in given.items()}
        blank = name_for_page(cells["page"]) if cells.get("page") else ""
        fields = {field: cells.get(field.casefold()) or blank for field in self._template.fields}
        fields["n"] = str(data.get("position", 1))
        name = name_of(self._template, fields, record["parames"]["url"], src.rpartition(".")[2])
        return [name, *other_names(name, hashlib.sha256(src.encode()).hexdigest()[:32])]


class _Forward(io.RawIOBase):
    """Acts as a file that can seek only in what it has not sent yet.

    zipfile goes back to put a member's size before it, without which some programs can't read it.
    """

    def __init__(self, output: Any) -> None:
        self._output = output
        self._unsent = tempfile.SpooledTemporaryFile(8 * 1024 * 1024)  # noqa: SIM115
        self._sent = 0

    def write(self, data: Any) -> int:
        return self._unsent.write(data)

    def tell(self) -> int:
        return self._sent + self._unsent.tell()

    def seek(self, position: int, whence: int = 0) -> int:
        return self._sent + self._unsent.seek(position - self._sent)

    def send(self) -> None:
        """Pass on all that has been written."""
        self._unsent.seek(0)
        while chunk := self._unsent.read(1024 * 1024):
            self._sent += len(chunk)
            self._output.write(chunk)
        self._unsent.seek(0)
        self._unsent.truncate()
