"""Stores files in a local folder. All its disk work happens in threads."""

import asyncio
import heapq
import itertools
import os
import shutil
import sys
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from picspider.concurrency.grouping import Grouper
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.commit import (
    NOTE_ATTRIBUTE,
    REPLACED_SUFFIX,
    TEMPORARY_FOLDER,
    FileWrite,
    commit,
    commit_made,
    has_hard_links,
    writer_name,
)
from picspider.storage.store import FileInfo, Store, StoredFile

# Another machine's processes can't be asked whether they live, and no write takes this long.
_ABANDONED_AFTER_SECONDS = 3600
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_WALK_AT_ONCE = 1000

T = TypeVar("T")


class LocalStore(Store):
    """Stores files in a folder, and flushes its writes in groups."""

    def __init__(self, root: str) -> None:
        self.location = root
        # Its own threads, so that a hung disk holds up nothing else.
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="store")
        self._writes = Grouper(self._commit)
        self._searches = Grouper(self._find_all)

    async def put(self, name: str, data: bytes, *, note: str = "") -> None:
        await self._writes.submit(FileWrite(name, data, replace=True, note=note))

    async def create(self, name: str, data: bytes) -> bool:
        return await self._writes.submit(FileWrite(name, data, replace=False))

    async def has_atomic_create(self) -> bool:
        def try_a_link() -> bool:
            with self.staging() as folder:
                return has_hard_links(folder)

        return await self._in_thread(try_a_link)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield a folder on the store's own disk, so that moving in is a rename."""
        folder = Path(self.location, self._temporary_name())
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    async def move_in(self, name: str, path: Path) -> None:
        await self._in_thread(lambda: commit_made(self.location, name, str(path)))

    async def copy_in(self, name: str, file: Path) -> None:
        def link_or_copy() -> None:
            with self.staging() as folder:
                try:
                    os.link(file, folder / "file")
                except OSError:  # It is on another disk, or on one with no hard links.
                    shutil.copyfile(file, folder / "file")
                commit_made(self.location, name, str(folder / "file"))

        await self._in_thread(link_or_copy)

    async def rename(self, name: str, new_name: str, *, is_folder: bool = False) -> None:
        if os.path.exists(path := f"{self.location}/{name}"):
            with suppress(FileNotFoundError):
                await self._in_thread(lambda: commit_made(self.location, new_name, path))
        if is_folder:
            await self.delete_folder(name + REPLACED_SUFFIX)

    async def delete_folder(self, name: str) -> None:
        def remove() -> None:
            # It leaves its place at once, so that no reader sees a part of it.
            with self.staging() as folder, suppress(FileNotFoundError):
                os.rename(f"{self.location}/{name}", folder / "removed")

        await self._in_thread(remove)

    async def sizes_of(self, names: Sequence[str]) -> list[int | None]:
        return await self._in_thread(lambda: [_size(f"{self.location}/{one}") for one in names])

    async def get(self, name: str) -> StoredFile | None:
        return await self._in_thread(lambda: _read(f"{self.location}/{name}"))

    async def get_all(self, names: Sequence[str]) -> list[StoredFile | None]:
        return await self._in_thread(lambda: [_read(f"{self.location}/{name}") for name in names])

    async def find(self, stem: str) -> FileInfo | None:
        return await self._searches.submit(stem)

    async def modified_at(self, name: str) -> float:
        return await self._in_thread(lambda: os.path.getmtime(f"{self.location}/{name}"))

    async def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            await self._in_thread(lambda: os.unlink(f"{self.location}/{name}"))

    async def remove_empty_folders(self, folder: str) -> None:
        await self._in_thread(lambda: self._remove_if_empty(folder))

    async def folders(self, folder: str = "") -> list[str]:
        return await self._in_thread(
            lambda: sorted(entry.name for entry in self._entries(folder) if entry.is_dir())
        )

    async def page(self, folder: str, *, after: str = "", limit: int) -> list[str]:
        names = (e.name for e in self._entries(folder) if e.name > after and e.is_file())
        return await self._in_thread(lambda: heapq.nsmallest(limit, names))

    async def walk(self, folder: str = "") -> AsyncIterator[list[str]]:
        names = self._names_below(folder)
        while group := await self._in_thread(lambda: list(itertools.islice(names, _WALK_AT_ONCE))):
            yield group

    async def probe(self) -> None:
        name = self._temporary_name()
        # As large as a picture: a full disk may still have room for a few bytes.
        await self.put(name, bytes(1024 * 1024))
        await self.delete(name)

    async def sweep(self) -> None:
        await self._in_thread(self._sweep)

    def _temporary_name(self) -> str:
        return f"{TEMPORARY_FOLDER}/{writer_name(os.getpid())}-{uuid.uuid4().hex}"

    async def _commit(self, writes: list[FileWrite]) -> list[bool | OSError]:
        return await self._in_thread(lambda: commit(self.location, writes))

    async def _find_all(self, stems: list[str]) -> list[FileInfo | None]:
        return await self._in_thread(lambda: [self._find(stem) for stem in stems])

    def _find(self, stem: str) -> FileInfo | None:
        if os.path.isdir(os.path.dirname(f"{self.location}/{stem}")):
            for extension in EXTENSIONS.values():
                name = f"{stem}.{extension}"
                with suppress(*_ABSENT):
                    return FileInfo(name, os.path.getsize(f"{self.location}/{name}"))
        return None

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with suppress(*_ABSENT), os.scandir(f"{self.location}/{folder}") as entries:
            yield from (entry for entry in entries if not entry.name.startswith("."))

    def _names_below(self, folder: str) -> Iterator[str]:
        for entry in self._entries(folder):
            name = f"{folder}/{entry.name}" if folder else entry.name
            if not entry.is_dir():
                yield name
            elif name != "lost+found":  # Only root may read it, where the store is a whole disk.
                yield from self._names_below(name)

    def _remove_if_empty(self, folder: str) -> None:
        for entry in self._entries(folder):
            if entry.is_dir(follow_symlinks=False):
                self._remove_if_empty(f"{folder}/{entry.name}")
        with suppress(OSError):
            os.rmdir(f"{self.location}/{folder}")

    def _sweep(self) -> None:
        for entry in self._entries(TEMPORARY_FOLDER):
            pid = entry.name.removeprefix(writer_name("")).partition("-")[0]
            with suppress(FileNotFoundError):
                age = time.time() - entry.stat().st_mtime
                ours = entry.name.startswith(writer_name("")) and pid.isdigit()
                if age > _ABANDONED_AFTER_SECONDS or (ours and not _is_running(int(pid))):
                    shutil.rmtree(entry.path) if entry.is_dir() else os.unlink(entry.path)

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)


def _read(path: str) -> StoredFile | None:
    with suppress(*_ABSENT), open(path, "rb", buffering=0) as file:
        note = ""
        if sys.platform == "linux":
            with suppress(OSError):
                note = os.getxattr(file.fileno(), NOTE_ATTRIBUTE).decode()
        return StoredFile(file.readall(), note)
    return None


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except _ABSENT:
        return None


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
