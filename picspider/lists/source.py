"""Opens a list of any kind."""

import gzip
import io
import itertools
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from picspider.contract.messages import MAX_TASK_BYTES
from picspider.contract.sample_ids import normal_url
from picspider.contract.secrets import masked_text
from picspider.contract.signatures import unsigned
from picspider.lists.addresses import FetchedFile, is_address
from picspider.lists.column_watch import ColumnWatch
from picspider.lists.delimited import delimited_rows
from picspider.lists.files import ListFile, files_of
from picspider.lists.json_documents import is_document, rows_within
from picspider.lists.json_rows import document_rows, line_rows
from picspider.lists.rows import ListError, ListOptions, Row, RowChoice
from picspider.lists.text import numbered_lines
from picspider.lists.web_lists import WebList, kind_of_web_list, unzipped

CHANGED = "It changed while it was being read. Run the command again, once nothing is writing it."
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_LFS_POINTER = b"version https://git-lfs."
_NAMES_KEPT = 3
_CHUNK = 64 * 1024
_JSON_ARRAY = re.compile(r'\s*\[\s*([{"\]]|$)')
_INDENTED_JSON = re.compile(r'\s*\{(\s*|\s*".*[,[{]\s*)\n(?!\{)')


class ListSource:
    """Reads files, or standard input for `-`. First bytes tell the format; names break ties."""

    def __init__(
        self, path: str | Sequence[str], options: ListOptions, pipe: int | None = None
    ) -> None:
        """Open nothing yet. `pipe` is a file descriptor that stands in for standard input."""
        self.choice = RowChoice()
        self._pipe = pipe
        self.paths = [path] if isinstance(path, str) else list(path)
        first = "standard input" if self.paths[0] == "-" else masked_text(self.paths[0])
        self.name = first if len(self.paths) == 1 else "The list"
        self.files: list[ListFile] = []  # once reading has begun
        self.options = options
        self.columns = ColumnWatch()
        self._web_list = WebList(options)
        self._estimate: int | None = None
        self._rows_read = 0
        self._text: TextIO | None = None
        self.is_read = False
        self.ends_within_a_line = False  # Its last file does, which a cut one would.
        self._stamps: dict[str, tuple[int, int]] = {}  # of each plain file, as it was opened
        self._open: tuple[str, int] | None = None  # the name and descriptor of the one being read

    @property
    def estimated_rows(self) -> int | None:
        """Return about how many rows there are. It is None for a pipe until all have been read."""
        return self.rows_read if self.is_read else self._estimate

    @property
    def rows_read(self) -> int:
        return self._rows_read + self.choice.passed_over

    @property
    def file_name(self) -> str:
        """Return the name that a dataset knows the list by, or "" for a pipe."""
        if any(map(_is_pipe, self.paths)):
            return ""
        names = sorted(set(map(_name_of, self.paths)))
        name = ", ".join(names[:_NAMES_KEPT]) + ", …" * (len(names) > _NAMES_KEPT)
        # Another sheet or column of a file is another list.
        options = self.options
        template = options.url_template.text if options.url_template else ""
        columns = options.url_columns if "url" in options.named else ()
        chosen = ", ".join(filter(None, (options.sheet, *columns, template)))
        return masked_text(f"{name} ({chosen})" if chosen else name)

    def label_of(self, file: ListFile) -> str:
        """Return the name that a file's rows carry, which is "" unless the list has several."""
        return file.name if len(self.files) > 1 else ""

    def refuse_if_changed(self) -> None:
        """Raise ListError if the file that is being read has changed since it was opened."""
        if self._open and _stamp(os.fstat(self._open[1])) != self._stamps[self._open[0]]:
            raise ListError(CHANGED)

    def is_as_it_was_read(self) -> bool:
        """Return whether all its files are plain ones, which have not changed since."""
        if self._web_list.has_fetched:
            return False
        with suppress(OSError):
            return all(
                self._stamps.get(one.name) == _stamp(Path(one.name).stat()) for one in self.files
            )
        return False

    def __iter__(self) -> Iterator[Row]:
        self.files = files_of(self.paths, self._pipe, self.options.fetcher)
        self._web_list = WebList(self.options)
        self._rows_read, self.is_read = 0, False
        size, size_read = sum(file.size for file in self.files), 0
        for file in self.files:
            label = self.label_of(file)
            try:
                for row in self._rows_of(file, size_read, size):
                    yield row._replace(file=label) if label else row
            except ListError as error:
                raise ListError(
                    error
                    if self.name == file.name or self.paths == ["-"]
                    else f"{file.name}: {error}",
                    columns=error.columns,
                ) from None
            size_read += file.size
        self.is_read = True

    def _rows_of(self, file: ListFile, size_before: int, size: int) -> Iterator[Row]:
        rows_before = self.rows_read
        try:
            with ExitStack() as files:
                raw = files.enter_context(file.open())
                self.ends_within_a_line = False
                if file.size and "://" not in file.name:
                    self._stamps[file.name] = _stamp(os.fstat(raw.fileno()))
                    self._open = file.name, raw.fileno()
                    # Also when reading fails, since the change is then the likely cause.
                    files.callback(self._close_unchanged)
                rows, stated = self._rows_in(raw, file.name, files)
                for row in rows:
                    self._rows_read += 1
                    if self._rows_read % 1000 == 0 and stated:
                        share = (size_before + file.size) / size if file.size else 1
                        self._estimate = round((rows_before + stated) / share)
                    elif self._rows_read % 1000 == 0 and file.size:
                        self._estimate = self._rows_read * size // (size_before + raw.tell())
                    yield row
        except UnicodeError:
            raise self._wrong_encoding() from None
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise ListError(f"The gzip file is damaged or cut off ({error}).") from None
        except OSError as error:
            raise ListError(f"It can't be read ({error.strerror or error}).") from None

    def _rows_in(
        self, raw: io.BufferedReader, name: str, files: ExitStack
    ) -> tuple[Iterator[Row], int | None]:
        """Return a file's rows, and their number if the file states it."""
        file = unzipped(raw, files)
        url = raw.url if isinstance(raw, FetchedFile) else ""
        kind = kind_of_web_list(file, name)
        if not kind and url and self.options.of_pages and file.peek(1).lstrip().startswith(b"<"):
            kind = "html"  # A page may start with any tag.
        if kind and not self.options.format:
            return self.columns.passing(self._web_list.rows(file, kind, url)), None
        signature = file.peek(4)[:4]
        if signature == _OLD_EXCEL:
            raise ListError("It is an old or a protected Excel file; save it as .xlsx or CSV.")
        if file.peek(len(_LFS_POINTER)).startswith(_LFS_POINTER):
            raise ListError("It is a Git LFS pointer, not the file itself; run `git lfs pull`.")
        kind = _SIGNATURES.get(signature, self.options.format)
        if kind not in _SIGNATURES.values():
            text = io.TextIOWrapper(file, self.options.encoding)
            # Held, since it would close the file when it is dropped, before that is checked.
            self._text = text
            return self._text_rows(text, name, files), None
        if file is not raw or not raw.seekable():
            file = _spooled(file, files)
        # These two are imported here, because each takes longer than all the others together.
        if kind == "parquet":
            from picspider.lists.parquet import parquet_rows

            return parquet_rows(file, self.options, self.columns, self.choice)
        from picspider.lists.xlsx import workbook_rows

        rows, count = workbook_rows(file, self.options)
        return self.columns.passing(rows), count

    def _text_rows(self, file: TextIO, name: str, files: ExitStack) -> Iterator[Row]:
        start = file.read(_CHUNK).removeprefix("\ufeff")
        if "\0" in start:
            raise ListError(f"It holds a NUL character. {self._wrong_encoding()}")
        may_be_json = self.options.format in (None, "json", "jsonl")
        in_array = bool(_JSON_ARRAY.match(start))
        has_objects = may_be_json and start.lstrip()[:1] == "{"
        if has_objects and "\n{" not in start:
            start += file.read(MAX_TASK_BYTES)
        chunks = itertools.chain([start], iter(lambda: file.read(_CHUNK), ""))
        named_as = self.options.format or name.lower().removesuffix(".gz").rpartition(".")[2]
        may_be_one = has_objects and named_as not in ("jsonl", "ndjson")
        if may_be_one and is_document(start, self.options, is_all=len(start) < MAX_TASK_BYTES):
            copy: Any = files.enter_context(tempfile.TemporaryFile())
            return self.columns.passing(rows_within(chunks, copy, self.options))
        if may_be_json and (in_array or _INDENTED_JSON.match(start)):
            return self.columns.passing(document_rows(chunks, in_array=in_array))
        lines = numbered_lines(start, file, self._note_open_end)
        if has_objects or (may_be_json and named_as.endswith(("json", "jsonl"))):
            return self.columns.passing(line_rows(lines))
        return delimited_rows(lines, named_as, self.options, self.columns)

    def _close_unchanged(self) -> None:
        try:
            self.refuse_if_changed()
        finally:
            self._open = None

    def _note_open_end(self) -> None:
        self.ends_within_a_line = True

    def _wrong_encoding(self) -> ListError:
        where = f" some way after row {self._rows_read:,}" if self._rows_read else ""
        return ListError(
            f"It is not {self.options.encoding} text{where}. Name its encoding with --encoding: "
            "utf-16 for Excel's Unicode Text, or gb18030, cp1252 and so on."
        )


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _is_pipe(path: str) -> bool:
    if is_address(path) or not Path(path).exists():
        return path == "-"
    return (path.startswith("/dev/") and not path.startswith("/dev/shm/")) or Path(path).is_fifo()


def _name_of(path: str) -> str:
    if is_address(path):  # Each shop has a feed.xml of its own.
        return masked_text(unsigned(normal_url(path))).partition("://")[2]
    return Path(path).name or Path(path).resolve().name  # `.` has no name of its own.


def _spooled(file: BinaryIO, files: ExitStack) -> BinaryIO:
    """Copy a stream to a temporary file, and return that."""
    # Parquet and xlsx keep their index at the end, so they can't be read from a stream.
    copy = files.enter_context(tempfile.TemporaryFile())
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy
