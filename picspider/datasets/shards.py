"""The forms that a dataset is written in. Everything here blocks."""

import tarfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from picspider.contract.records import encode
from picspider.datasets.facts import COLUMNS
from picspider.imaging.formats import EXTENSIONS

_ROW_GROUP_BYTES = 32 * 1024 * 1024
_BUFFER_BYTES = 1024 * 1024
_BLANK_HEADER = tarfile.TarInfo("").tobuf()


class Shard(ABC):
    """One file or folder of a dataset, being written."""

    suffix = ""
    # Of every picture, where a loader would take another extension for another column.
    extension: str | None = None
    has_captions = True  # as files of their own, which a loader expects of all samples or none

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @abstractmethod
    def add(self, name: str, picture: bytes, facts: dict[str, Any]) -> str:
        """Returns what the picture is called in the shard."""

    @abstractmethod
    def close(self) -> None: ...

    def _files_beside(self, name: str, facts: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
        if self.has_captions and facts["caption"] is not None:
            yield f"{name}.txt", facts["caption"].encode()
        yield f"{name}.json", encode(facts)


class TarShard(Shard):
    """A WebDataset tar."""

    suffix = ".tar"

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=_BUFFER_BYTES)

    def add(self, name: str, picture: bytes, facts: dict[str, Any]) -> str:
        picture_name = f"{name}.{self.extension or EXTENSIONS[facts['format']]}"
        for file_name, data in [(picture_name, picture), *self._files_beside(name, facts)]:
            padding = bytes(-len(data) % tarfile.BLOCKSIZE)
            self._file.writelines((_tar_header(file_name, len(data)), data, padding))
        return picture_name

    def close(self) -> None:
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))
        self._file.write(bytes(-self._file.tell() % tarfile.RECORDSIZE))
        self._file.close()


class FolderShard(Shard):
    """A folder of pictures, each with its facts beside it, and all the facts in one file."""

    def __init__(self, path: Path) -> None:
        path.mkdir()
        self._folder = path
        self._metadata = (path / "metadata.jsonl").open("wb")

    def add(self, name: str, picture: bytes, facts: dict[str, Any]) -> str:
        picture_name = f"{name}.{EXTENSIONS[facts['format']]}"
        for file_name, data in [(picture_name, picture), *self._files_beside(name, facts)]:
            (self._folder / file_name).write_bytes(data)
        columns = _as_columns(facts) | {"caption": facts["caption"] or ""}
        self._metadata.write(encode({"file_name": picture_name, **columns}) + b"\n")
        return picture_name

    def close(self) -> None:
        self._metadata.close()


class ParquetShard(Shard):
    """A Parquet file, with the pictures' bytes in a column."""

    suffix = ".parquet"

    def __init__(self, path: Path) -> None:
        # Here, because it is slow to import and most workers write no Parquet.
        import pyarrow
        import pyarrow.parquet

        types = dict(COLUMNS)
        types |= {name: "binary" for name, kind in COLUMNS.items() if kind == "image"}
        types |= {name: "string" for name, kind in COLUMNS.items() if kind == "json"}
        self._writer = pyarrow.parquet.ParquetWriter(path, pyarrow.schema(types))
        self._as_table = pyarrow.Table.from_pylist
        self._rows: list[dict[str, Any]] = []
        self._bytes = 0

    def add(self, name: str, picture: bytes, facts: dict[str, Any]) -> str:
        self._rows.append(_as_columns(facts) | {"image": picture})
        self._bytes += len(picture)
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()
        return ""

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(self._as_table(self._rows, self._writer.schema))
        self._rows, self._bytes = [], 0


SHARD_KINDS: dict[str, type[Shard]] = {
    "webdataset": TarShard,
    "parquet": ParquetShard,
    "folder": FolderShard,
}


class Dataset:
    """Writes samples to numbered shards of one kind. A shard gets its name once it is whole."""

    def __init__(self, kind: type[Shard], folder: Path, shard_size: int) -> None:
        self.folder = folder
        self.extension: str | None = None  # as a shard's
        self.ended: list[str] = []  # the names of its shards, for a caller who moves them away
        self._kind = kind
        self._unfinished = folder / ".unfinished"
        self._shard_size = shard_size
        self._shard: Shard | None = None
        self._split = ""
        self._count = self._count_before_split = 0

    def start_split(self, name: str) -> None:
        """Later shards go in a folder of that name."""
        if name != self._split:
            self.end_shard()
            self._split, self._count_before_split = name, self._count

    def add(self, picture: bytes, facts: dict[str, Any]) -> None:
        if self._shard is None:
            (self.folder / self._split).mkdir(parents=True, exist_ok=True)
            self._shard = self._kind(self._unfinished)
            self._shard.extension = self.extension
        # A number, because WebDataset takes all after a name's first dot for its type.
        self._shard.add(f"{self._count:09}", picture, facts)
        self._count += 1
        if (self._count - self._count_before_split) % self._shard_size == 0:
            self.end_shard()

    def end_shard(self) -> None:
        if self._shard:
            self._shard.close()
            number = (self._count - self._count_before_split - 1) // self._shard_size
            self.ended.append(f"{self._split}/{number:05}{self._kind.suffix}".lstrip("/"))
            self._unfinished.rename(self.folder / self.ended[-1])
            self._shard = None


def open_dataset(format: str, folder: Path, shard_size: int) -> Dataset:
    return Dataset(SHARD_KINDS[format], folder, shard_size)


def _tar_header(name: str, size: int) -> bytes:
    """The bytes that tarfile makes, which took a quarter of a packer's time to do so."""
    if len(name) > tarfile.LENGTH_NAME or not name.isascii():
        member = tarfile.TarInfo(name)
        member.size = size
        return member.tobuf()
    header = bytearray(_BLANK_HEADER)
    header[: len(name)], header[124:135], header[148:156] = name.encode(), b"%011o" % size, b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    return bytes(header)


def _as_columns(facts: dict[str, Any]) -> dict[str, Any]:
    """Some as JSON text, because rows need not agree on their columns or their types."""
    return facts | {
        name: encode(facts.get(name)).decode() for name in COLUMNS if COLUMNS[name] == "json"
    }
