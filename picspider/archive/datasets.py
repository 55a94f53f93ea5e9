"""The forms that a dataset is written in. A shard gets its name only once it is whole."""

import io
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from picspider.contract.records import encode
from picspider.extras import needing_extra
from picspider.imaging.formats import EXTENSIONS

_ROW_GROUP_BYTES = 64 * 1024 * 1024


class Shard(ABC):
    """One file or folder of a dataset, being written."""

    suffix = ""

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @abstractmethod
    def add(self, name: str, picture: bytes, facts: dict[str, Any]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class TarShard(Shard):
    """A WebDataset tar."""

    suffix = ".tar"

    def __init__(self, path: Path) -> None:
        self._tar = tarfile.TarFile(path, "w")

    def add(self, name: str, picture: bytes, facts: dict[str, Any]) -> None:
        for file_name, data in _files(name, picture, facts):
            member = tarfile.TarInfo(file_name)
            member.size = len(data)
            self._tar.addfile(member, io.BytesIO(data))

    def close(self) -> None:
        self._tar.close()


class FolderShard(Shard):
    """A folder of pictures, each with its facts beside it."""

    def __init__(self, path: Path) -> None:
        path.mkdir()
        self._folder = path

    def add(self, name: str, picture: bytes, facts: dict[str, Any]) -> None:
        for file_name, data in _files(name, picture, facts):
            (self._folder / file_name).write_bytes(data)

    def close(self) -> None:
        """Its files are closed already."""


class ParquetShard(Shard):
    """A Parquet file, with the pictures' bytes in a column."""

    suffix = ".parquet"

    def __init__(self, path: Path) -> None:
        with needing_extra("Parquet", "pyarrow"):
            import pyarrow
            import pyarrow.parquet

        text, number = pyarrow.string(), pyarrow.int32()
        columns = {
            **dict.fromkeys(("key", "url", "caption"), text),
            "image": pyarrow.binary(),
            "format": text,
            "width": number,
            "height": number,
            "original_width": number,
            "original_height": number,
            "sha256": text,
            # As JSON, because rows need not agree on their columns or their types.
            "meta": text,
            "duplicates": text,
        }
        self._writer = pyarrow.parquet.ParquetWriter(path, pyarrow.schema(columns))
        self._as_table = pyarrow.Table.from_pylist
        self._rows: list[dict[str, Any]] = []
        self._bytes = 0

    def add(self, name: str, picture: bytes, facts: dict[str, Any]) -> None:
        as_json = {column: encode(facts[column]).decode() for column in ("meta", "duplicates")}
        self._rows.append(facts | as_json | {"image": picture})
        self._bytes += len(picture)
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(self._as_table(self._rows, self._writer.schema))
        self._rows, self._bytes = [], 0


class Dataset:
    """Writes samples to numbered shards of one kind."""

    def __init__(self, kind: type[Shard], folder: Path, shard_size: int) -> None:
        self._kind = kind
        self._folder = folder
        self._unfinished = folder / ".unfinished"
        self._shard_size = shard_size
        self._shard: Shard | None = None
        self._count = 0

    def add(self, picture: bytes, facts: dict[str, Any]) -> None:
        if self._shard is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._shard = self._kind(self._unfinished)
        # A number, because WebDataset takes all after a name's first dot for its type.
        self._shard.add(f"{self._count:09}", picture, facts)
        self._count += 1
        if self._count % self._shard_size == 0:
            self.end_shard()

    def end_shard(self) -> None:
        if self._shard:
            self._shard.close()
            number = (self._count - 1) // self._shard_size
            self._unfinished.rename(self._folder / f"{number:05}{self._kind.suffix}")
            self._shard = None


def open_dataset(format: str, folder: Path, shard_size: int) -> Dataset:
    kinds: dict[str, type[Shard]] = {
        "webdataset": TarShard,
        "parquet": ParquetShard,
        "folder": FolderShard,
    }
    return Dataset(kinds[format], folder, shard_size)


def _files(name: str, picture: bytes, facts: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    yield f"{name}.{EXTENSIONS[facts['format']]}", picture
    if facts["caption"] is not None:
        yield f"{name}.txt", facts["caption"].encode()
    yield f"{name}.json", encode(facts)
