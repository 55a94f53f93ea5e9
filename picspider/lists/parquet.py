"""Parquet, through the optional pyarrow."""

from collections.abc import Iterator
from typing import BinaryIO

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
                for cells in batch.to_pylist():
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
