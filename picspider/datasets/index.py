"""Encodes and decodes a shard's index, a Parquet file with a SampleInfo for each sample."""

from collections.abc import Collection, Sequence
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
    types |= dict.fromkeys(("has_key", "is_vouched_for", "is_opted_out"), pyarrow.bool_())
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
    return as_parquet(as_table(infos))


def as_parquet(table: Any) -> bytes:
    """Return an Arrow table as the bytes of a Parquet file."""
    import pyarrow.parquet

    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, sink, compression="zstd")
    return bytes(sink.getvalue())


def index_table(data: bytes, columns: Sequence[str] = SampleInfo._fields) -> Any:
    """Return some of an index's columns as an Arrow table."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
    return file.read(list(columns), use_threads=False)


def decode_index(data: bytes) -> list[SampleInfo]:
    """Return the infos in an index."""
    return _infos_in(index_table(data))


def decode_some(data: bytes, serials: Collection[str]) -> list[SampleInfo]:
    """Return the infos of a few of an index's samples."""
    table = index_table(data)
    places = [at for at, serial in enumerate(table["serial"].to_pylist()) if serial in serials]
    return [info for at in places for info in _infos_in(table.slice(at, 1))]


def _infos_in(table: Any) -> list[SampleInfo]:
    columns = (column.to_pylist() for column in table.columns)
    return list(map(SampleInfo._make, zip(*columns, strict=True)))
