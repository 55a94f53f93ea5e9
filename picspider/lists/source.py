"""Opening a list of any kind."""

import gzip
import io
import itertools
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from picspider.lists.delimited import delimited_rows
from picspider.lists.json_rows import document_rows, line_rows
from picspider.lists.parquet import parquet_rows
from picspider.lists.rows import ListError, ListOptions, Row
from picspider.lists.text import numbered_lines

_GZIP, _OLD_EXCEL = b"\x1f\x8b", b"\xd0\xcf\x11\xe0"
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_CHUNK = 64 * 1024
_JSON_ARRAY = re.compile(r'\s*\[\s*([{"\]]|$)')
_INDENTED_JSON = re.compile(r"\s*\{\s*\n")


class ListSource:
    """A file, or standard input for `-`. Its first bytes tell its format; its name breaks ties."""

    def __init__(self, path: str, options: ListOptions) -> None:
        self.name = "standard input" if path == "-" else path
        self._path = path
        self._options = options
        self._estimate: int | None = None
        self._rows_read = 0
        self.is_read = False

    @property
    def estimated_rows(self) -> int | None:
        """Exact once all are read. None for a pipe, until then."""
        return self._rows_read if self.is_read else self._estimate

    def __iter__(self) -> Iterator[Row]:
        try:
            with ExitStack() as files:
                # Not sys.stdin, whose lock a waiting thread would hold while Python exits.
                raw = files.enter_context(
                    open(sys.stdin.fileno(), "rb", closefd=False)
                    if self._path == "-"
                    else Path(self._path).open("rb")
                )
                size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
                rows, stated = self._rows_in(raw, files)
                for row in rows:
                    self._rows_read += 1
                    if self._rows_read % 1000 == 0:
                        by_size = self._rows_read * size // raw.tell() if size else None
                        self._estimate = stated or by_size
                    yield row
            self.is_read = True
        except UnicodeError:
            raise self._wrong_encoding() from None
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise ListError(f"The gzip file is damaged or cut off ({error}).") from None
        except OSError as error:
            raise ListError(f"It can't be read ({error.strerror or error}).") from None

    def _rows_in(
        self, raw: io.BufferedReader, files: ExitStack
    ) -> tuple[Iterator[Row], int | None]:
        """The rows, and their number if the file states it."""
        file: Any = files.enter_context(gzip.open(raw)) if raw.peek(2)[:2] == _GZIP else raw
        signature = file.peek(4)[:4]
        if signature == _OLD_EXCEL:
            raise ListError("It is an old or a protected Excel file; save it as .xlsx or CSV.")
        kind = _SIGNATURES.get(signature, self._options.format)
        if kind not in _SIGNATURES.values():
            return self._text_rows(io.TextIOWrapper(file, self._options.encoding)), None
        if file is not raw or not raw.seekable():
            file = _spooled(file, files)
        if kind == "parquet":
            return parquet_rows(file)
        # Imported here, because that takes longer than for all the other readers together.
        from picspider.lists.xlsx import workbook_rows

        return workbook_rows(file, self._options)

    def _text_rows(self, file: TextIO) -> Iterator[Row]:
        start = file.read(_CHUNK).removeprefix("\ufeff")
        if "\0" in start:
            raise ListError(f"It holds a NUL character. {self._wrong_encoding()}")
        may_be_json = self._options.format in (None, "json", "jsonl")
        in_array = bool(_JSON_ARRAY.match(start))
        if may_be_json and (in_array or _INDENTED_JSON.match(start)):
            chunks = itertools.chain([start], iter(lambda: file.read(_CHUNK), ""))
            return document_rows(chunks, in_array=in_array)
        lines = numbered_lines(start, file)
        named_as = self._options.format or self._path.lower().removesuffix(".gz").rpartition(".")[2]
        if may_be_json and (start.lstrip()[:1] == "{" or named_as.endswith(("json", "jsonl"))):
            return line_rows(lines)
        return delimited_rows(lines, named_as, self._options)

    def _wrong_encoding(self) -> ListError:
        where = f" some way after row {self._rows_read:,}" if self._rows_read else ""
        return ListError(
            f"It is not {self._options.encoding} text{where}. Name its encoding with --encoding: "
            "utf-16 for Excel's Unicode Text, or gb18030, cp1252 and so on."
        )


def _spooled(file: BinaryIO, files: ExitStack) -> BinaryIO:
    """Parquet and xlsx keep their index at the end, so they can't be read from a stream."""
    copy = files.enter_context(tempfile.TemporaryFile())
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy
