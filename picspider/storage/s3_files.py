"""Reads files on S3 as if they were local. Everything here blocks, and raises OSError."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from picspider.storage.s3 import as_os_error, open_bucket


class S3Files:
    """Opens the files of one bucket."""

    def __init__(self, bucket: str) -> None:
        self._location = f"s3://{bucket}"
        self._bucket = open_bucket(self._location)
        self._patient_bucket = open_bucket(self._location, patient=True)

    def size_of(self, name: str) -> int | None:
        """Return a file's size, or None if it is missing or empty."""
        with self._request():
            try:
                return self._bucket.head(name)["size"] or None  # Some servers have empty folders.
            except FileNotFoundError:
                return None

    def sizes_below(self, folder: str) -> dict[str, int]:
        """Return the size of every file below a folder, by its name."""
        with self._request():
            return {
                one["path"]: one["size"]
                for page in self._bucket.list(folder or None)
                for one in page
            }

    def open(self, name: str, size: int, buffer_bytes: int) -> io.BufferedReader:
        """Open a file of a known size for reading, a range at a time."""
        return io.BufferedReader(_RangeReader(self, name, size), buffer_bytes)

    def read(self, name: str, start: int, end: int) -> bytes:
        """Return a file's bytes from `start` up to `end`."""
        with self._request():
            return bytes(self._patient_bucket.get_range(name, start=start, end=end))

    @contextmanager
    def _request(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The library raises its own, built-in ones, and Rust's panics.
            raise as_os_error(error, self._location) from None


class _RangeReader(io.RawIOBase):
    """Makes a request for each read, since no connection lasts the hours that a list may take."""

    def __init__(self, files: S3Files, name: str, size: int) -> None:
        self._files, self._name, self._size, self._position = files, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        data = self._files.read(self._name, start, end) if start < end else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
