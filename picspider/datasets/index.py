"""A shard's index: a Parquet file with a SampleInfo for each of its samples."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from picspider.datasets.samples import SampleInfo

# pyarrow is imported where it is used, since it is slow to import and a short run's workers need
# none of this.

_NUMBERS = ("width", "height", "size", "start", "length")


@cache
def index_schema() -> Any:
    """Return the Arrow schema of an index."""
    import pyarrow

    types = dict.fromkeys(SampleInfo._fields, pyarrow.string())
    types |= dict.fromkeys(_NUMBERS, pyarrow.int64())
    types |= dict.fromkeys(("has_key", "is_opted_out"), pyarrow.bool_())
    types |= dict.fromkeys(("aliases", "added"), pyarrow.list_(pyarrow.string()))
    return pyarrow.schema(types | {"fetched": pyarrow.float64()})


def as_table(infos: Sequence[SampleInfo]) -> Any:
    """Return samples' infos as an Arrow table."""
    import pyarrow

    if not infos:
        return index_schema().empty_table()
    return pyarrow.table(list(zip(*infos, strict=True)), schema=index_schema())


def encode_index(infos: Sequence[SampleInfo]) -> bytes:
    """Return the bytes of an index."""
    import pyarrow.parquet

    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(as_table(infos), sink, compression="zstd")
    return bytes(sink.getvalue())


def index_table(data: bytes, columns: Sequence[str] = SampleInfo._fields) -> Any:
    """Return some of an index's columns as an Arrow table."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
    return file.read(list(columns), use_threads=False)


def decode_index(data: bytes) -> list[SampleInfo]:
    """Return the infos in an index."""
    columns = (column.to_pylist() for column in index_table(data).columns)
    return list(map(SampleInfo._make, zip(*columns, strict=True)))
