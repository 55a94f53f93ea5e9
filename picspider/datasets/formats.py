"""Writes and reads each format of shard. Everything here blocks."""

import errno
import os
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash
from pydantic_core import from_json

from picspider.contract.records import encode
from picspider.datasets.columns import DatasetColumns
from picspider.datasets.facts import COLUMNS, Facts
from picspider.datasets.open_shard import OpenShard, files_beside
from picspider.datasets.samples import Sample, SampleInfo
from picspider.imaging.formats import EXTENSIONS

_ROW_GROUP_BYTES = 32 * 1024 * 1024
_CHUNK_BYTES = 4 * 1024 * 1024
_PICTURES_AT_ONCE = 16
_AS_JSON_TEXT = [name for name, kind in COLUMNS.items() if kind == "json"]


class WrittenShard(NamedTuple):
    """Names a finished shard on this machine, and its index."""

    path: Path
    infos: list[SampleInfo]
    size: int
    checksum: str


class FoundSample(NamedTuple):
    """Holds a sample as it is read from a shard that has no index."""

    facts: Facts
    picture: bytes
    file: str
    start: int


class ShardFormat(ABC):
    """Writes and reads one form of shard. What is missing or damaged is passed over."""

    suffix = ""
    is_folder = False
    has_schema = False  # Its file names the types of the columns, and not only their values.

    @abstractmethod
    def write(self, shard: OpenShard, path: Path, columns: DatasetColumns) -> WrittenShard:
        """Finish an open shard, at a free path if it needs another."""

    @abstractmethod
    def read(self, path: Path, infos: Sequence[SampleInfo]) -> Iterator[Sample]:
        """Yield what is at each sample's place, unchecked."""

    @abstractmethod
    def scan(self, path: Path) -> Iterator[FoundSample]:
        """Yield the samples of a shard by its own contents."""


class TarFormat(ShardFormat):
    """Writes and reads a shard as a WebDataset tar."""

    suffix = ".tar"

    def write(self, shard: OpenShard, path: Path, columns: DatasetColumns) -> WrittenShard:
        return WrittenShard(shard.tar, shard.infos, *shard.end_tar())

    def read(self, path: Path, infos: Sequence[SampleInfo]) -> Iterator[Sample]:
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            for info in infos:
                yield Sample(info, os.pread(file.fileno(), info.length, info.start))

    def scan(self, path: Path) -> Iterator[FoundSample]:
        with suppress(FileNotFoundError, tarfile.TarError, ValueError), tarfile.open(path) as tar:
            picture, place = b"", ("", 0)
            for member in tar:
                data = file.read() if (file := tar.extractfile(member)) else b""
                if member.name.endswith(".json"):
                    yield FoundSample(from_json(data), picture, *place)
                elif not member.name.endswith(".txt"):
                    picture, place = data, (member.name, member.offset_data)


class FolderFormat(ShardFormat):
    """Writes a folder of pictures, each with its facts beside it, and one file of all facts."""

    is_folder = True

    def write(self, shard: OpenShard, path: Path, columns: DatasetColumns) -> WrittenShard:
        path.mkdir()
        infos = []
        with (path / "metadata.jsonl").open("wb") as metadata:
            for info, picture in shard.samples():
                infos.append(
                    info := info._replace(file=f"{info.id}.{EXTENSIONS[info.stored_format]}")
                )
                files = {info.file: picture, **files_beside(info, has_captions=shard.has_captions)}
                for name, data in files.items():
                    (path / name).write_bytes(data)
                metadata.write(encode({"file_name": info.file, **_as_line(info)}) + b"\n")
        return WrittenShard(path, infos, *measure(path))

    def read(self, path: Path, infos: Sequence[SampleInfo]) -> Iterator[Sample]:
        for info in infos:
            with suppress(FileNotFoundError):
                yield Sample(info, (path / info.file).read_bytes())

    def scan(self, path: Path) -> Iterator[FoundSample]:
        for file in sorted(path.glob("*.json")):
            with suppress(FileNotFoundError, ValueError):
                facts = from_json(file.read_bytes())
                picture = file.with_suffix(f".{EXTENSIONS[facts['format']]}")
                yield FoundSample(facts, picture.read_bytes(), picture.name, 0)


class ParquetFormat(ShardFormat):
    """Writes and reads a shard as a Parquet file, with the pictures' bytes in a column."""

    suffix = ".parquet"
    has_schema = True

    def write(self, shard: OpenShard, path: Path, columns: DatasetColumns) -> WrittenShard:
        import pyarrow.parquet

        infos, rows, pictures, size = list[SampleInfo](), [], [], 0
        with pyarrow.parquet.ParquetWriter(path, columns.as_table([], image=[]).schema) as writer:
            for info, picture in shard.samples():
                infos.append(info._replace(file="", start=len(infos)))
                rows.append(from_json(info.facts))
                pictures.append(picture)
                size += len(picture)
                if size >= _ROW_GROUP_BYTES or len(infos) == len(shard.infos):
                    writer.write_table(columns.as_table(rows, image=pictures))
                    rows, pictures, size = [], [], 0
        return WrittenShard(path, infos, *measure(path))

    def read(self, path: Path, infos: Sequence[SampleInfo]) -> Iterator[Sample]:
        by_place = {info.start: info for info in infos}
        for place, row in _parquet_rows(path, ["image"], by_place.keys()):
            if place in by_place:
                yield Sample(by_place[place], row["image"] or b"")

    def scan(self, path: Path) -> Iterator[FoundSample]:
        for place, row in _parquet_rows(path, list(COLUMNS)):
            picture = row.pop("image")
            facts = row | {name: from_json(row[name]) for name in _AS_JSON_TEXT}
            yield FoundSample(facts, picture, "", place)


FORMATS: dict[str, ShardFormat] = {
    "webdataset": TarFormat(),
    "parquet": ParquetFormat(),
    "folder": FolderFormat(),
}


def measure(path: Path) -> tuple[int, str]:
    """Return the size and the checksum of a file, or of a folder's files together."""
    size, digest = 0, xxhash.xxh3_128()
    for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
        with suppress(FileNotFoundError, IsADirectoryError), file.open("rb", buffering=0) as source:
            while chunk := source.read(_CHUNK_BYTES):
                size += len(chunk)
                digest.update(chunk)
    return size, digest.hexdigest()


def _parquet_rows(
    path: Path, columns: list[str], wanted: Set[int] | None = None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the rows with their places, from the row groups that have any of those wanted."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (pyarrow.ArrowException, OSError) as error:
        _raise_unless_damage(error)
        return
    end = 0
    for group in range(file.num_row_groups):
        first, end = end, end + file.metadata.row_group(group).num_rows
        if wanted is not None and wanted.isdisjoint(range(first, end)):
            continue
        try:
            table = file.read_row_group(group, columns, use_threads=False)
        except (pyarrow.ArrowException, OSError) as error:
            _raise_unless_damage(error)
        else:
            for at in range(0, len(table), _PICTURES_AT_ONCE):
                yield from enumerate(table.slice(at, _PICTURES_AT_ONCE).to_pylist(), first + at)


def _raise_unless_damage(error: Exception) -> None:
    """Raise a disk's own failure. pyarrow calls damaged data an OSError too, but with no number."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.ENOENT):
        raise error


def _as_line(info: SampleInfo) -> Facts:
    """Return a sample's facts for `metadata.jsonl`, whose readers guess each file's types."""
    facts = {name: value for name, value in from_json(info.facts).items() if name in COLUMNS}
    texts = {name: facts.get(name) or "" for name in ("caption", "final_url")}
    return facts | texts | {name: encode(facts.get(name)).decode() for name in _AS_JSON_TEXT}
