"""Writes a task's picture and record as files, unless a sink or a dataset takes them."""

from pydantic_core import from_json

from picspider.contract.records import Record, encode
from picspider.storage.store import FileInfo, StoredFile
from picspider.storage.watched import WatchedStore


class TaskFiles:
    """Gives each picture and record a file, in a folder or on S3. Writes raise WriteError."""

    def __init__(self, pictures: WatchedStore, records: WatchedStore) -> None:
        self._pictures = pictures
        self._records = records

    async def add_picture(self, name: str, body: bytes, *, note: str, replaces: str) -> None:
        """Store a picture, and remove the file that it had under another name, if any."""
        watched = self._pictures
        await watched.watch(watched.store.put(name, body, note=note))
        if replaces not in ("", name):
            await watched.watch(watched.store.delete(replaces))

    async def add_record(self, name: str, record: Record) -> Record:
        """Write a record unless the task has one, and return the one that stands."""
        watched, line = self._records, encode(record) + b"\n"
        if await watched.watch(watched.store.create(name, line)):
            return record
        return await watched.watch(self._record_in_the_way(name))

    async def earlier_record(self, name: str) -> Record | None:
        """Return the record that an earlier delivery of the task wrote."""
        found = await self._records.store.get(name)
        record: Record | None = found and from_json(found.data)
        return record

    async def find_picture(self, stem: str) -> FileInfo | None:
        """Return the name and size of the picture with a stem, or None if there is none."""
        return await self._pictures.store.find(stem)

    async def read_picture(self, name: str) -> StoredFile | None:
        """Return a stored picture, or None if it does not exist."""
        return await self._pictures.store.get(name)

    async def _record_in_the_way(self, name: str) -> Record:
        if record := await self.earlier_record(name):
            return record
        raise FileExistsError(f"{name} is taken by something that is no record")
