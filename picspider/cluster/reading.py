"""Reads a list on the cluster, piece by piece, into chunks of its table."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow

from picspider.bulk.list_rows import ListRow, RowMaker
from picspider.bulk.list_table import ListFacts, as_table
from picspider.cluster.job import Job
from picspider.lists.entries import in_groups
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.files import ListFile
from picspider.lists.parquet import count_rows
from picspider.lists.rows import ListError, ListOptions, RowChoice
from picspider.lists.source import CHANGED, ListSource

_LEAST_ROWS, _MOST_ROWS = 1000, 1_000_000  # in a piece of a Parquet file
_FILES_FOR_A_CORE = 4  # With this many, no file needs to be split.
_CHUNK_BYTES = 200 * 1024 * 1024
_ROWS_AT_ONCE = 20_000


class Piece(NamedTuple):
    """Names a file of a list, or some rows of a Parquet file."""

    number: int
    path: str
    label: str
    stamp: tuple[int, int] | None
    span: range | None = None


class Reader(NamedTuple):
    """Says how a list is read."""

    options: ListOptions
    entry_maker: Callable[[], EntryMaker]
    row_maker: Callable[[], RowMaker]


class ReadPiece(NamedTuple):
    """Holds what reading a piece has told, and the names of its chunks."""

    facts: ListFacts
    chunks: list[str]


def pieces_of(source: ListSource, cores: int) -> list[Piece]:
    """Cut a list into enough pieces for so many cores. Only Parquet can be cut within a file."""
    is_few = len(source.files) < cores * _FILES_FOR_A_CORE
    counts = [_rows_in(file) if is_few else 0 for file in source.files]
    size = min(max(-(-sum(counts) // cores), _LEAST_ROWS), _MOST_ROWS)
    pieces: list[Piece] = []
    for file, count in zip(source.files, counts, strict=True):
        path = path_of(file)
        for start in range(0, count or 1, size):
            span = range(start, min(start + size, count)) if count else None
            pieces.append(
                Piece(
                    number=len(pieces),
                    path=path,
                    label=source.label_of(file),
                    stamp=stamp_of(path),
                    span=span,
                )
            )
    return pieces


def path_of(file: ListFile) -> str:
    """Return a name for a file that holds in any working folder."""
    return file.name if "://" in file.name else str(Path(file.name).absolute())


def stamp_of(path: str) -> tuple[int, int] | None:
    """Return what tells a local file from its other versions, or None if there is no such file."""
    if "://" in path or not Path(path).is_file():
        return None
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns


def read_piece(job: Job, reader: Reader, piece: Piece) -> ReadPiece:
    """Read one piece, on a node."""
    logging.getLogger("picspider.lists").setLevel(logging.ERROR)  # The driver gives the notices.
    source = ListSource(piece.path, reader.options)
    source.choice = RowChoice(span=piece.span)
    maker, rows, span = reader.entry_maker(), reader.row_maker(), piece.span
    try:
        labelled = (row._replace(file=piece.label) for row in source)
        entries = maker.entries(labelled, may_be_empty=True)
        own = (entry for entry in entries if span is None or entry.number - 1 in span)
        chunks = write_chunks(job, piece.number, map(rows.rows, in_groups(own)))
        if stamp_of(piece.path) != piece.stamp:
            raise ListError(CHANGED)
    except ListError as error:
        cause = str(error).removeprefix(f"{piece.label}: ")
        raise ListError(f"{piece.label or piece.path}: {cause}") from None
    return ReadPiece(ListFacts.of(source, maker, rows), chunks)


def write_chunks(job: Job, piece: int, groups: Iterable[list[ListRow]]) -> list[str]:
    """Put a piece's rows in the job's folder, and return the names of their chunks."""
    names: list[str] = []
    for table in _chunks_of(groups):
        names.append(f"{piece}-{len(names)}")
        options = pyarrow.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        file = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(file, table.schema, options=options) as writer:
            writer.write_table(table)
        job.put(f"rows/{names[-1]}", file.getvalue().to_pybytes())
    return names


def read_chunk(job: Job, name: str) -> Any:
    """Return a chunk as an Arrow table, whose `n` and `place` count from its piece's start."""
    return pyarrow.ipc.open_stream(job.need(f"rows/{name}")).read_all()


def _chunks_of(groups: Iterable[list[ListRow]]) -> Iterator[Any]:
    tables, waiting, size = [], [], 0
    for rows in groups:
        waiting += rows
        size += sum(len(row.message or b"") + len(row.shown or "") + 300 for row in rows)
        if len(waiting) >= _ROWS_AT_ONCE or size >= _CHUNK_BYTES:
            tables.append(as_table(waiting))
            waiting = []
        if size >= _CHUNK_BYTES:
            yield pyarrow.concat_tables(tables)
            tables, size = [], 0
    if size:
        yield pyarrow.concat_tables([*tables, as_table(waiting)])


def _rows_in(file: ListFile) -> int:
    with file.open() as opened:
        return (opened.peek(4).startswith(b"PAR1") and count_rows(opened)) or 0
