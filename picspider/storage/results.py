"""Opens the store of records, in which those of a dataset's tasks share files.

Such a record is named `bucket/date/TASK_PACK.json`. It is a line of the file
`bucket/date/.packs/PACK.jsonl`.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from cachetools import TTLCache
from pydantic_core import from_json

from picspider.concurrency.grouping import Grouper
from picspider.storage.locations import open_store
from picspider.storage.store import FileInfo, Store, StoredFile

_PACKS = ".packs"
_PACKED_NAME = re.compile(r"(.*)/([0-9a-f-]{36})_([0-9a-f-]{36})\.json")
# Those who read records do so a few at a time, in the order in which they were packed.
_RECORDS_KEPT, _KEPT_SECONDS = 10_000, 2


def open_results(location: str) -> "ResultStore":
    """Return the store of records at a folder's path or an `s3://` address."""
    return ResultStore(open_store(location))


def task_id_in(record_name: str) -> str:
    """Return the task's id in a record's name, whether it is loose or packed."""
    packed = _PACKED_NAME.fullmatch(record_name)
    return packed[2] if packed else record_name.rpartition("/")[2].removesuffix(".json")


class ResultStore(Store):
    """Shows a packed record as a file of its own, in every call but `page`."""

    def __init__(self, files: Store) -> None:
        self.location = files.location
        self._files = files
        self._packs: TTLCache[str, dict[str, bytes]] = TTLCache(
            _RECORDS_KEPT, _KEPT_SECONDS, getsizeof=len
        )
        self._deletions = Grouper(self._delete_packed)

    async def put_packed(self, records: Sequence[tuple[str, bytes]]) -> list[str]:
        """Write records, given as names and lines, into packs, and return their new names.

        The same call writes the same files.
        """
        packs: dict[str, tuple[str, list[bytes]]] = {}
        names = []
        for name, line in records:
            folder, task_id = name.rpartition("/")[0], task_id_in(name)
            pack, lines = packs.setdefault(folder, (task_id, []))
            lines.append(line + b"\n")
            names.append(f"{folder}/{task_id}_{pack}.json")
        await asyncio.gather(
            *(
                self.put(_pack_name(at, pack), b"".join(lines))
                for at, (pack, lines) in packs.items()
            )
        )
        return names

    async def get(self, name: str) -> StoredFile | None:
        if not (packed := _PACKED_NAME.fullmatch(name)):
            return await self._files.get(name)
        line = (await self._lines_of(_pack_name(packed[1], packed[3]))).get(packed[2])
        return StoredFile(line, "") if line else None

    async def get_all(self, names: Sequence[str]) -> list[StoredFile | None]:
        plain = [name for name in names if not _PACKED_NAME.fullmatch(name)]
        found = dict(zip(plain, await self._files.get_all(plain), strict=True))
        return [found[name] if name in found else await self.get(name) for name in names]

    async def walk(self, folder: str = "") -> AsyncIterator[list[str]]:
        """Yield the names of the records below a folder. Those in packs need their day's folder."""
        async for names in self._files.walk(folder):
            yield names
        async for names in self._files.walk(f"{folder}/{_PACKS}".lstrip("/")):
            for name in names:
                pack = name.rpartition("/")[2].removesuffix(".jsonl")
                yield [f"{folder}/{task}_{pack}.json" for task in await self._lines_of(name)]

    async def has_packs(self, folder: str) -> bool:
        """Return whether any of a folder's records have been packed."""
        return bool(await self._files.page(f"{folder}/{_PACKS}", limit=1))

    async def delete(self, name: str) -> None:
        await (self._deletions.submit if _PACKED_NAME.fullmatch(name) else self._files.delete)(name)

    async def remove_empty_folders(self, folder: str) -> None:
        for date in await self._files.folders(folder):
            await self._files.remove_empty_folders(f"{folder}/{date}/{_PACKS}")
        await self._files.remove_empty_folders(folder)

    async def put(self, name: str, data: bytes, *, note: str = "") -> None:
        await self._files.put(name, data, note=note)

    async def create(self, name: str, data: bytes) -> bool:
        return await self._files.create(name, data)

    async def has_atomic_create(self) -> bool:
        return await self._files.has_atomic_create()

    async def find(self, stem: str) -> FileInfo | None:
        return await self._files.find(stem)

    async def modified_at(self, name: str) -> float:
        return await self._files.modified_at(name)

    async def folders(self, folder: str = "") -> list[str]:
        return await self._files.folders(folder)

    async def page(self, folder: str, *, after: str = "", limit: int) -> list[str]:
        return await self._files.page(folder, after=after, limit=limit)

    async def probe(self) -> None:
        await self._files.probe()

    async def sweep(self) -> None:
        await self._files.sweep()

    async def _lines_of(self, pack: str) -> dict[str, bytes]:
        if (lines := self._packs.get(pack)) is None:
            stored = await self._files.get(pack)
            lines = self._packs[pack] = _by_task(stored.data if stored else b"")
        return lines

    async def _delete_packed(self, names: list[str]) -> list[None]:
        unwanted: dict[str, set[str]] = {}
        for packed in filter(None, map(_PACKED_NAME.fullmatch, names)):
            unwanted.setdefault(_pack_name(packed[1], packed[3]), set()).add(packed[2])
        for pack, tasks in unwanted.items():
            self._packs.pop(pack, None)
            left = [
                line for task, line in (await self._lines_of(pack)).items() if task not in tasks
            ]
            await (self.put(pack, b"".join(left)) if left else self._files.delete(pack))
            self._packs.pop(pack, None)
        return [None] * len(names)


def _pack_name(folder: str, pack: str) -> str:
    return f"{folder}/{_PACKS}/{pack}.jsonl"


def _by_task(pack: bytes) -> dict[str, bytes]:
    lines = {}
    for line in pack.splitlines(keepends=True):
        with suppress(ValueError, LookupError, TypeError):
            lines[from_json(line)["task_id"]] = line
    return lines
