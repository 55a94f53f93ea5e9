"""Writes shards. Every sample of every dataset passes through an open shard.

An open shard is a tar that samples are appended to, and a log with a line for each. A line has a
checksum of itself and its part of the tar, so whatever happens to the files, only whole samples are
read back. A full one becomes a WebDataset shard as it is, and is the source of any other format.
"""

import os
import tarfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Self

import xxhash
from pydantic_core import from_json, to_json

from picspider.contract.datasets import DatasetSpec
from picspider.datasets.samples import Sample, SampleInfo, with_caption
from picspider.imaging.formats import EXTENSIONS

MAX_SHARD_BYTES = 2 * 10**9

_BLANK_HEADER = tarfile.TarInfo("").tobuf()
# Room for a sample's headers, padding and caption, and for the end of the tar.
_SLACK_BYTES = 2 * tarfile.RECORDSIZE


def checksum_of(data: bytes) -> str:
    """Return the checksum of a picture or an index."""
    return xxhash.xxh3_64_hexdigest(data)


class OpenShard:
    """Fills one shard, in a local folder. Its calls block, and raise OSError."""

    def __init__(self, folder: Path, spec: DatasetSpec, name: str = "") -> None:
        self.tar = folder / f"{name or uuid.uuid4().hex}.tar"
        self.infos: list[SampleInfo] = []
        self.has_captions = spec.has_captions
        self.is_in_one_piece = True  # Its whole samples are not broken up by damaged ones.
        self.size = 0
        self._spec = spec
        self._log = self.tar.with_suffix(".log")
        self._log_size = 0
        self._hash = xxhash.xxh3_128()

    @classmethod
    def recover(cls, tar: Path, spec: DatasetSpec) -> Self:
        """Open one that was written earlier, with the samples that are still whole."""
        shard = cls(tar.parent, spec, tar.stem)
        if not (tar.exists() and shard._log.exists()):
            return shard
        with tar.open("rb") as pictures, shard._log.open("rb") as lines:
            for line in lines:
                checksum, _, text = line.partition(b" ")
                try:
                    start, end, has_captions, fields = from_json(text)
                    span = os.pread(pictures.fileno(), min(end - start, MAX_SHARD_BYTES), start)
                except (ValueError, TypeError, OverflowError):
                    continue
                if checksum == _checksum_of_line(text, span):
                    shard.is_in_one_piece &= start == shard.size
                    shard.has_captions = has_captions
                    shard._note(SampleInfo(*fields), span, len(line))
        return shard

    @classmethod
    def recover_all(cls, folder: Path, spec: DatasetSpec) -> list[Self]:
        """Open all those in a folder."""
        return [cls.recover(log.with_suffix(".tar"), spec) for log in sorted(folder.glob("*.log"))]

    @property
    def can_grow(self) -> bool:
        """Return whether more may be appended. One that is linked may be in a dataset already."""
        is_linked = self.tar.exists() and self.tar.stat().st_nlink > 1
        is_current = self.has_captions == self._spec.has_captions
        is_overfull = len(self.infos) > self._spec.shaping.shard_size
        return self.is_in_one_piece and is_current and not (is_linked or is_overfull)

    @property
    def is_full(self) -> bool:
        return len(self.infos) >= self._spec.shaping.shard_size

    def append(self, samples: Iterable[Sample], *, may_overfill: bool = False) -> Sample | None:
        """Add samples until it is full, and return the first that it had no room for."""
        with _opened_at(self.tar, self.size) as tar, _opened_at(self._log, self._log_size) as log:
            for sample in samples:
                is_too_large = self.infos and self.size + most_bytes_of(sample) > MAX_SHARD_BYTES
                if (self.is_full or is_too_large) and not may_overfill:
                    return sample
                info, span = self._members_of(sample)
                text = to_json([self.size, self.size + len(span), self.has_captions, info]) + b"\n"
                line = b"%s %s" % (_checksum_of_line(text, span), text)
                tar.write(span)
                log.write(line)
                self._note(info, span, len(line))
        return None

    def flush(self) -> None:
        """Return once all that has been appended is on the disk."""
        for path in (self.tar, self._log):
            with path.open("rb") as file:
                os.fsync(file.fileno())

    def samples(self) -> Iterator[Sample]:
        """Yield its samples."""
        if self.infos:
            with self.tar.open("rb", buffering=0) as file:
                for info in self.infos:
                    yield Sample(info, os.pread(file.fileno(), info.length, info.start))

    def end_tar(self) -> tuple[int, str]:
        """Make a whole tar of it, and return that file's size and checksum."""
        blocks = 2 * tarfile.BLOCKSIZE
        ending, whole = (
            bytes(blocks + -(self.size + blocks) % tarfile.RECORDSIZE),
            self._hash.copy(),
        )
        with _opened_at(self.tar, self.size) as tar:
            tar.write(ending)
        whole.update(ending)
        return self.size + len(ending), whole.hexdigest()

    def remove(self) -> None:
        """Remove its files."""
        self.tar.unlink(missing_ok=True)
        self._log.unlink(missing_ok=True)

    def _members_of(self, sample: Sample) -> tuple[SampleInfo, bytes]:
        """Return a sample's part of the tar, and its info with its place there."""
        info = with_caption(sample.info) if self.has_captions else sample.info
        file = f"{info.id}.{self._spec.extension or EXTENSIONS[info.stored_format]}"
        members = {file: sample.picture, **files_beside(info, has_captions=self.has_captions)}
        parts: list[bytes] = []
        for name, data in members.items():
            parts += (_tar_header(name, len(data)), data, bytes(-len(data) % tarfile.BLOCKSIZE))
        info = info._replace(
            # A plain file's name is the dataset's to choose, and must outlast a rewriting.
            file=info.file if info.name else file,
            start=self.size + tarfile.BLOCKSIZE,
            length=len(sample.picture),
            checksum=checksum_of(sample.picture),
        )
        return info, b"".join(parts)

    def _note(self, info: SampleInfo, span: bytes, line_size: int) -> None:
        self.infos.append(info)
        self._hash.update(span)
        self.size += len(span)
        self._log_size += line_size


def most_bytes_of(sample: Sample) -> int:
    """Return how much a sample can add to a shard."""
    return len(sample.picture) + 2 * len(sample.info.facts) + _SLACK_BYTES


def files_beside(info: SampleInfo, *, has_captions: bool) -> dict[str, bytes]:
    """Return a sample's caption and facts as files. A loader wants captions of all or of none."""
    caption = {f"{info.id}.txt": (info.caption or "").encode()} if has_captions else {}
    return caption | {f"{info.id}.json": info.facts.encode()}


def _opened_at(path: Path, size: int) -> BinaryIO:
    """Open a file for appending, cut back to its last whole sample."""
    file = path.open("ab")
    file.truncate(size)
    return file


def _checksum_of_line(text: bytes, span: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(span, xxhash.xxh3_64_intdigest(text)).encode()


def _tar_header(name: str, size: int) -> bytes:
    """Return the bytes that tarfile would make for a short ASCII name, in a tenth of its time."""
    header = bytearray(_BLANK_HEADER)
    header[: len(name)], header[124:135], header[148:156] = name.encode(), b"%011o" % size, b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    return bytes(header)
