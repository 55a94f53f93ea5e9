"""Defines a store, which is a folder or an S3 prefix behind one interface."""

import asyncio
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from picspider.storage.layout import stem_of
from picspider.storage.scratch import scratch_folder

_PUT_AT_ONCE = 64


class FileInfo(NamedTuple):
    """Holds a stored file's name and size."""

    name: str
    size: int


class StoredFile(NamedTuple):
    """Holds a file's bytes, and the note that was kept with them."""

    data: bytes
    note: str


class Store(ABC):
    """Keeps named files. A write is never seen half done; it is durable, or raises OSError."""

    location: str

    @abstractmethod
    async def put(self, name: str, data: bytes, *, note: str = "") -> None:
        """Write or replace a file. `note` is a short ASCII text, kept where the store can."""

    @abstractmethod
    async def create(self, name: str, data: bytes) -> bool:
        """Write a file unless it exists, and return whether this call wrote it.

        Two processes that do so at once may both succeed, unless `has_atomic_create` is true.
        """

    @abstractmethod
    async def has_atomic_create(self) -> bool:
        """Return whether exactly one `create` of a name succeeds, whichever processes race for it.

        The store is tried with a file of no use, so this raises OSError if it can't be written.
        """

    @abstractmethod
    async def get(self, name: str) -> StoredFile | None:
        """Return a file, or None if it does not exist."""

    @abstractmethod
    async def find(self, stem: str) -> FileInfo | None:
        """Return the picture whose name is `stem` and an extension, if there is one."""

    @abstractmethod
    async def modified_at(self, name: str) -> float:
        """Return when a file was written, in seconds since the epoch."""

    @abstractmethod
    async def delete(self, name: str) -> None:
        """Delete a file, if it exists."""

    @abstractmethod
    async def folders(self, folder: str = "") -> list[str]:
        """Return the sorted last segments of the folders directly inside one."""

    @abstractmethod
    async def page(self, folder: str, *, after: str = "", limit: int) -> list[str]:
        """Return the last segments of a folder's first files that sort after `after`."""

    @abstractmethod
    def walk(self, folder: str = "") -> AsyncIterator[list[str]]:
        """Yield the names of all files below a folder, some at a time and in no order."""

    @abstractmethod
    async def probe(self) -> None:
        """Write something and remove it again."""

    @abstractmethod
    async def sweep(self) -> None:
        """Remove what dead writers left behind."""

    def abandon(self) -> None:  # noqa: B027
        """Fail the calls under way and all later ones, if that can be done safely."""

    async def remove_empty_folders(self, folder: str) -> None:  # noqa: B027
        """Remove a folder and those below it if they are empty, in a store that has folders."""

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty local folder, in which to make a file or folder for `move_in`."""
        with scratch_folder() as folder:
            yield folder

    async def move_in(self, name: str, path: Path) -> None:
        """Put a local file or folder under a name, and remove it."""
        if not path.is_dir():
            await self._upload(name, path)
            return path.unlink()
        # A folder can't appear at once, so the file that lists the others comes last.
        files = sorted((file.name for file in path.iterdir()), key=lambda n: n.endswith(".jsonl"))
        for some in [*_in_groups(files[:-1]), files[-1:]]:
            await asyncio.gather(*(self._upload(f"{name}/{one}", path / one) for one in some))
        return await asyncio.to_thread(shutil.rmtree, path)

    async def copy_in(self, name: str, file: Path) -> None:
        """Put a local file under a name, and leave it. It must not be changed afterwards."""
        await self._upload(name, file)

    async def copy_out(self, name: str, scratch: Path, *, is_folder: bool = False) -> Path:
        """Copy a file or a folder into `scratch`, and return its path, which may not exist."""
        path = scratch / "copy"
        if not is_folder:
            await self._download(name, path)
            return path
        path.mkdir()
        for files in _in_groups(list(await self.sizes_in(name))):
            await asyncio.gather(*(self._download(f"{name}/{one}", path / one) for one in files))
        return path

    async def rename(self, name: str, new_name: str, *, is_folder: bool = False) -> None:
        """Move a file or a folder over another, unless it is gone. It may be called again."""
        if not is_folder:
            await self._copy(name, new_name)
            return await self.delete(name)
        files = await self.sizes_in(name)
        # The file that lists the others shows that the folder has not begun to be removed.
        if lists := [one for one in files if one.endswith(".jsonl")]:
            for some in [*_in_groups(list(files.keys() - lists)), lists]:
                await asyncio.gather(*(self._copy(f"{name}/{n}", f"{new_name}/{n}") for n in some))
            for some in _in_groups(list((await self.sizes_in(new_name)).keys() - files.keys())):
                await asyncio.gather(*(self.delete(f"{new_name}/{one}") for one in some))
        return await self.delete_folder(name)

    async def delete_folder(self, name: str) -> None:
        """Remove a folder of files, and first the one that lists the others."""
        files = await self.sizes_in(name)
        lists = [one for one in files if one.endswith(".jsonl")]
        for some in [lists, *_in_groups(list(files.keys() - lists))]:
            await asyncio.gather(*(self.delete(f"{name}/{one}") for one in some))

    async def sizes_in(self, folder: str) -> dict[str, int]:
        """Return the size of each file directly inside a folder, by its last segment."""
        files = await self.page(folder, limit=sys.maxsize)
        sizes = await self.sizes_of([f"{folder}/{file}".lstrip("/") for file in files])
        return {file: size for file, size in zip(files, sizes, strict=True) if size is not None}

    async def sizes_of(self, names: Sequence[str]) -> list[int | None]:
        """Return the size of each file, or None where there is none."""
        return [len(file.data) if file else None for file in await self.get_all(names)]

    async def get_all(self, names: Sequence[str]) -> list[StoredFile | None]:
        """Read many small files, such as records."""
        return await asyncio.gather(*map(self.get, names))

    async def stems(self) -> AsyncIterator[str]:
        """Yield the name of every file, without its extension."""
        async for names in self.walk():
            for name in names:
                yield stem_of(name)

    async def is_empty(self) -> bool:
        """Return whether the store has no file."""
        async for names in self.walk():
            if names:
                return False
        return True

    async def _upload(self, name: str, file: Path) -> None:
        """Copy one local file into the store."""
        await self.put(name, await asyncio.to_thread(file.read_bytes))

    async def _download(self, name: str, file: Path) -> None:
        """Copy one file out of the store, if it is there."""
        if stored := await self.get(name):
            await asyncio.to_thread(file.write_bytes, stored.data)

    async def _copy(self, name: str, new_name: str) -> None:
        """Copy one file within the store, if it is there."""
        if stored := await self.get(name):
            await self.put(new_name, stored.data)


def _in_groups(names: list[str]) -> list[list[str]]:
    return [names[at : at + _PUT_AT_ONCE] for at in range(0, len(names), _PUT_AT_ONCE)]
