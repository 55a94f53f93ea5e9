"""Parquet, through the optional pyarrow."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from picspider.extras import needing_extra
from picspider.lists.rows import ListError, Row

_BATCH_ROWS = 2000
_BUFFER_BYTES = 1024 * 1024


def parquet_rows(file: BinaryIO) -> tuple[Iterator[Row], int]:
    """The rows, and how many there are."""
    with needing_extra("Parquet", "pyarrow"):
        import pyarrow
        import pyarrow.parquet

    def rows() -> Iterator[Row]:
        number = 0
        try:
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                for cells in _as_dicts(batch):
                    number += 1
                    yield Row(number, cells)
        except (pyarrow.ArrowException, OSError) as error:
            raise ListError(f"The Parquet file is damaged after row {number} ({error}).") from None

    try:
        # With a buffer it reads page by page, however large the file's row groups are.
        table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise ListError(f"It is not a whole Parquet file ({error}).") from None
    return rows(), table.metadata.num_rows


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
    """Python's times have no nanoseconds, and no years past 9999."""
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):
        return as_text.replace(" ", "T", 1) if isinstance(as_text, str) else as_text


def _with_times_as_text(kind: Any) -> Any:
    import pyarrow

    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([(one.name, _with_times_as_text(one.type)) for one in kind])
    if pyarrow.types.is_map(kind):
        return pyarrow.map_(*map(_with_times_as_text, (kind.key_type, kind.item_type)))
    if pyarrow.types.is_nested(kind):
        return pyarrow.large_list(_with_times_as_text(kind.value_type))
    return pyarrow.string() if pyarrow.types.is_temporal(kind) else kind
