"""Reads a list that is a Parquet file."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from picspider.contract import column_types
from picspider.lists.cells import is_text
from picspider.lists.column_watch import ColumnWatch
from picspider.lists.rows import SAMPLE_ROWS, ListError, ListOptions, Row, RowChoice, folded

# A sieve compiles its patterns anew for each batch, so batches are large.
_GROUP_ROWS, _GROUP_BYTES = 30_000, 16 * 1024 * 1024
_DICTS_AT_ONCE = 2000
_BUFFER_BYTES = 1024 * 1024
_VALUES_THAT_TELL = 32
_LONGEST_UNMARKED_TEXT = 16 * 1024  # on average. Such a column is not read at all.


def parquet_rows(
    file: BinaryIO, options: ListOptions, columns: ColumnWatch, choice: RowChoice
) -> tuple[Iterator[Row], int]:
    """Return the chosen rows, without their columns of bytes, and how many the file has."""

    def batches(start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """Yield the rows between two places, and the place where each batch of them starts."""
        groups, place = _groups_between(table.metadata, start, stop)
        for batch in table.reader.iter_batches(at_once, groups, list(sizes), use_threads=False):
            skipped = max(start - place, 0)
            if skipped < len(batch):
                yield place + skipped, batch[skipped : stop - place]
            if (place := place + len(batch)) >= stop:
                return

    def rows() -> Iterator[Row]:
        number = 0
        # The first rows tell the layout, so they are read whichever others are chosen.
        head, span = min(SAMPLE_ROWS, total), choice.span or range(total)
        try:
            for start, batch in itertools.chain(
                batches(0, head), batches(max(span.start, head), span.stop)
            ):
                if not start:
                    columns.note({field.name: _column_type(field.type) for field in batch.schema})
                places: Any = range(len(batch))
                if start >= head and choice.sieve and (mask := choice.sieve(batch)) is not None:
                    places = mask.nonzero()[0].tolist()
                    choice.passed_over += len(batch) - len(places)
                    batch = batch.filter(mask)
                starts = range(0, len(batch), _DICTS_AT_ONCE)
                dicts = (row for at in starts for row in _as_dicts(batch.slice(at, _DICTS_AT_ONCE)))
                for place, cells in zip(places, dicts, strict=True):
                    yield Row(number := start + place + 1, cells)
        except (pyarrow.ArrowException, OSError) as error:
            raise ListError(f"The Parquet file is damaged after row {number} ({error}).") from None

    try:
        table = _opened(file)
        sizes, total = _wanted_columns(table, options), table.metadata.num_rows
    except (pyarrow.ArrowException, OSError) as error:
        raise ListError(f"It is not a whole Parquet file ({error}).") from None
    row_bytes = sum(sizes.values()) // max(total, 1)
    at_once = max(1, min(_GROUP_ROWS, _GROUP_BYTES // max(row_bytes, 1)))
    return rows(), total


def count_rows(file: BinaryIO) -> int | None:
    """Return the number of rows in a file, or None if it is no whole Parquet file."""
    with suppress(pyarrow.ArrowException):
        return int(_opened(file).metadata.num_rows)
    return None


def _opened(file: BinaryIO) -> Any:
    # With a buffer it reads page by page, however large the file's row groups are.
    return pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _groups_between(metadata: Any, start: int, stop: int) -> tuple[list[int], int]:
    """Return the row groups that have the rows between two places, and where the first starts."""
    sizes = (metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
    bounds = [0, *itertools.accumulate(sizes)]
    groups = [
        index
        for index, (first, end) in enumerate(itertools.pairwise(bounds))
        if max(first, start) < min(end, stop)
    ]
    return groups, bounds[groups[0]] if groups else start


def _wanted_columns(table: Any, options: ListOptions) -> dict[int, int]:
    """Return the size in bytes of each leaf column that is to be read, by its index."""
    metadata, sizes = table.metadata, {}
    needed = {"key", *map(folded, (*options.named.values(), *options.url_columns))}
    for index in range(metadata.num_columns):
        column = metadata.schema.column(index)
        chunks = [metadata.row_group(at).column(index) for at in range(metadata.num_row_groups)]
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        is_unmarked = "BYTE_ARRAY" in column.physical_type and column.logical_type.type == "NONE"
        if is_unmarked and folded(column.path) not in needed:
            is_long = size > _LONGEST_UNMARKED_TEXT * sum(chunk.num_values for chunk in chunks)
            if is_long or not _starts_with_text(table, index):
                options.say(f"The column {column.path!r} holds bytes, and is left out.")
                continue
        sizes[index] = size
    return sizes


def _column_type(kind: Any) -> column_types.ColumnType:
    """Return an Arrow type as a column's. Where that has none like it, its values will tell."""
    types = pyarrow.types
    if types.is_dictionary(kind):
        return _column_type(kind.value_type)
    if types.is_struct(kind):
        return {field.name: _column_type(field.type) for field in kind}
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return [_column_type(kind.value_type)]
    if types.is_timestamp(kind):
        return column_types.UTC_TIME if kind.tz else column_types.TIME
    if types.is_date(kind):
        return column_types.DATE
    if types.is_floating(kind):
        return "float64" if types.is_float64(kind) else "float32"
    if types.is_integer(kind) or types.is_boolean(kind):
        return str(kind)
    is_text = "string" in str(kind) or "binary" in str(kind)
    return column_types.TEXT if is_text and not types.is_nested(kind) else column_types.NULL


def _starts_with_text(table: Any, index: int) -> bool:
    seen = 0
    groups = range(table.num_row_groups)
    for batch in table.reader.iter_batches(256, groups, [index], use_threads=False):
        values = list(_bytes_in(batch.column(0).drop_null().to_pylist()))
        if not all(map(is_text, values)):
            return False
        if (seen := seen + len(values)) >= _VALUES_THAT_TELL:
            break
    return True


def _bytes_in(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _bytes_in(item)


def _as_dicts(batch: Any) -> list[dict[str, Any]]:
    columns = []
    for column in batch.columns:
        try:
            columns.append(column.to_pylist())
        except (ValueError, OverflowError):
            as_text = column.cast(_with_times_as_text(column.type)).to_pylist()
            columns.append(list(map(_value, column, as_text)))
    names = batch.schema.names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _value(scalar: Any, as_text: Any) -> Any:
    """Return a Parquet value as Python's, or as text if Python has none like it."""
    # Python's times have no nanoseconds, and no years past 9999.
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):
        return as_text.replace(" ", "T", 1) if isinstance(as_text, str) else as_text


def _with_times_as_text(kind: Any) -> Any:
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([(one.name, _with_times_as_text(one.type)) for one in kind])
    if pyarrow.types.is_map(kind):
        return pyarrow.map_(*map(_with_times_as_text, (kind.key_type, kind.item_type)))
    if pyarrow.types.is_nested(kind):
        return pyarrow.large_list(_with_times_as_text(kind.value_type))
    return pyarrow.string() if pyarrow.types.is_temporal(kind) else kind
