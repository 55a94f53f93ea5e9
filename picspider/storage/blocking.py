"""Offers a store to code that blocks, such as that which reads and writes shards."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from picspider.storage.locations import open_store

T = TypeVar("T")


class BlockingStore:
    """Makes a Store's calls from any thread, and waits for them. They raise OSError."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.is_local = "://" not in location
        self._store = open_store(location)
        self._files: Any = None
        self.staging = self._store.staging

    def get(self, name: str) -> bytes | None:
        return self.get_all([name])[0]

    def get_all(self, names: Sequence[str]) -> list[bytes | None]:
        return [file.data if file else None for file in self._wait(self._store.get_all(names))]

    def get_range(self, name: str, start: int, end: int) -> bytes:
        """Return some bytes of a file that exists."""
        if self.is_local:
            with Path(self.location, name).open("rb", buffering=0) as file:
                return os.pread(file.fileno(), end - start, start)
        bucket, _, key = f"{self.location}/{name}".removeprefix("s3://").partition("/")
        if not self._files:
            from picspider.storage.s3_files import S3Files  # It needs the `s3` extra.

            self._files = S3Files(bucket)
        return bytes(self._files.read(key, start, end))

    def put(self, name: str, data: bytes) -> None:
        self._wait(self._store.put(name, data))

    def create(self, name: str, data: bytes) -> bool:
        return self._wait(self._store.create(name, data))

    def create_all(self, files: Mapping[str, bytes]) -> list[str]:
        """Write each file unless it exists, and return the names that were taken."""

        async def create(name: str) -> bool:
            try:
                return await self._store.create(name, files[name])
            except (NotADirectoryError, FileExistsError):  # A file is in the way of its folder.
                return False

        made = self._wait(_together([create(name) for name in files]))
        return [name for name, is_made in zip(files, made, strict=True) if not is_made]

    def delete(self, *names: str) -> None:
        self._wait(_together([self._store.delete(name) for name in names]))

    def delete_folder(self, name: str) -> None:
        self._wait(self._store.delete_folder(name))

    def remove_empty_folders(self, folder: str) -> None:
        self._wait(self._store.remove_empty_folders(folder))

    def rename(self, name: str, new_name: str, *, is_folder: bool) -> None:
        self._wait(self._store.rename(name, new_name, is_folder=is_folder))

    def move_in(self, name: str, path: Path) -> None:
        self._wait(self._store.move_in(name, path))

    def copy_in(self, name: str, file: Path) -> None:
        self._wait(self._store.copy_in(name, file))

    @contextmanager
    def readable(self, name: str, *, is_folder: bool) -> Iterator[Path]:
        """Yield a local path with a file's or a folder's contents. It may not exist."""
        if self.is_local:
            yield Path(self.location, name)
            return
        with self.staging() as scratch:
            yield self._wait(self._store.copy_out(name, scratch, is_folder=is_folder))

    def sizes_in(self, folder: str) -> dict[str, int]:
        return self._wait(self._store.sizes_in(folder))

    def sizes_of(self, names: Sequence[str]) -> list[int | None]:
        return self._wait(self._store.sizes_of(names))

    def folders(self, folder: str = "") -> list[str]:
        return self._wait(self._store.folders(folder))

    def modified_at(self, name: str) -> float:
        return self._wait(self._store.modified_at(name))

    def has_atomic_create(self) -> bool:
        return self._wait(self._store.has_atomic_create())

    def probe(self) -> None:
        self._wait(self._store.probe())

    def sweep(self) -> None:
        self._wait(self._store.sweep())

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, _loop()).result()


async def _together(calls: list[Coroutine[Any, Any, T]]) -> list[T]:
    return await asyncio.gather(*calls)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Return the one event loop of all blocking stores, which runs in a thread of its own."""
    loop = asyncio.SelectorEventLoop()
    threading.Thread(target=loop.run_forever, name="stores", daemon=True).start()
    return loop
