"""What a store is: a folder or an S3 prefix behind one interface."""

import asyncio
import shutil
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from picspider.storage.layout import stem_of
from picspider.storage.scratch import scratch_folder

_PUT_AT_ONCE = 64


class FileInfo(NamedTuple):
    """A stored file's name and size."""

    name: str
    size: int


class StoredFile(NamedTuple):
    """A file's bytes, and the note that was kept with them."""

    data: bytes
    note: str


class Store(ABC):
    """Named files. A write returns once durable, is never seen half done, or raises OSError."""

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
    async def get(self, name: str) -> StoredFile | None: ...

    @abstractmethod
    async def find(self, stem: str) -> FileInfo | None:
        """The picture whose name is `stem` and an extension."""

    @abstractmethod
    async def modified_at(self, name: str) -> float:
        """When a file was written, in seconds since the epoch."""

    @abstractmethod
    async def delete(self, name: str) -> None: ...

    @abstractmethod
    async def folders(self, folder: str = "") -> list[str]:
        """The last segments of the folders directly inside one, sorted."""

    @abstractmethod
    async def page(self, folder: str, *, after: str = "", limit: int) -> list[str]:
        """The last segments of a folder's first files that sort after `after`."""

    @abstractmethod
    def walk(self, folder: str = "") -> AsyncIterator[list[str]]:
        """The names of all files below a folder, in batches and in no order."""

    @abstractmethod
    async def probe(self) -> None:
        """Write something and remove it again."""

    @abstractmethod
    async def sweep(self) -> None:
        """Remove what dead writers left behind."""

    def abandon(self) -> None:  # noqa: B027
        """Fail the calls under way and all later ones, if that can be done safely."""

    async def remove_empty_folders(self, folder: str) -> None:  # noqa: B027
        """That one and those below it, in a store whose folders outlive their files."""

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
        files = sorted(path.iterdir(), key=lambda file: file.suffix == ".jsonl")
        groups = [
            files[at : min(at + _PUT_AT_ONCE, len(files) - 1)]
            for at in range(0, len(files), _PUT_AT_ONCE)
        ]
        for group in [*groups, files[-1:]]:
            await asyncio.gather(*(self._upload(f"{name}/{one.name}", one) for one in group))
        return await asyncio.to_thread(shutil.rmtree, path)

    async def get_all(self, names: Sequence[str]) -> list[StoredFile | None]:
        """Read many small files, such as records."""
        return await asyncio.gather(*map(self.get, names))

    async def stems(self) -> AsyncIterator[str]:
        async for names in self.walk():
            for name in names:
                yield stem_of(name)

    async def is_empty(self) -> bool:
        async for names in self.walk():
            if names:
                return False
        return True

    async def _upload(self, name: str, file: Path) -> None:
        """Copy one local file into the store."""
        await self.put(name, await asyncio.to_thread(file.read_bytes))
