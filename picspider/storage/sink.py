"""Where results go: the one seam below the pipelines."""

from abc import ABC, abstractmethod

from pydantic_core import from_json

from picspider.contract.records import Record, encode
from picspider.storage.store import FileInfo, StoredFile
from picspider.storage.watched import WatchedStore


class Sink(ABC):
    """Takes a task's picture and then its record. A write that fails raises WriteError.

    A task is acknowledged when `add_record` returns, so a sink may hold a picture back until then,
    and flush many tasks at once.
    """

    @abstractmethod
    async def add_picture(self, name: str, body: bytes, *, note: str, replaces: str) -> None:
        """`replaces` is the name that it had before, if any."""

    @abstractmethod
    async def add_record(self, name: str, record: Record) -> Record:
        """Returns the record that stands, once it is durable: this one, or an earlier one."""

    @abstractmethod
    async def earlier_record(self, name: str) -> Record | None:
        """What an earlier delivery of the task has added."""

    @abstractmethod
    async def find_picture(self, stem: str) -> FileInfo | None:
        """None if it is not there, or if the sink has no names to look up."""

    @abstractmethod
    async def read_picture(self, name: str) -> StoredFile | None: ...


class FileSink(Sink):
    """A file for each picture and each record, in a folder or on S3."""

    def __init__(self, pictures: WatchedStore, records: WatchedStore) -> None:
        self._pictures = pictures
        self._records = records

    async def add_picture(self, name: str, body: bytes, *, note: str, replaces: str) -> None:
        watched = self._pictures
        await watched.watch(watched.store.put(name, body, note=note))
        if replaces not in ("", name):
            await watched.watch(watched.store.delete(replaces))

    async def add_record(self, name: str, record: Record) -> Record:
        watched, line = self._records, encode(record) + b"\n"
        if await watched.watch(watched.store.create(name, line)):
            return record
        return await watched.watch(self._record_in_the_way(name))

    async def earlier_record(self, name: str) -> Record | None:
        found = await self._records.store.get(name)
        record: Record | None = found and from_json(found.data)
        return record

    async def find_picture(self, stem: str) -> FileInfo | None:
        return await self._pictures.store.find(stem)

    async def read_picture(self, name: str) -> StoredFile | None:
        return await self._pictures.store.get(name)

    async def _record_in_the_way(self, name: str) -> Record:
        if record := await self.earlier_record(name):
            return record
        raise FileExistsError(f"{name} is taken by something that is no record")
