"""Removes a bucket's or a key's pictures and records."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from picspider.archive.records import RecordReader
from picspider.config import Config
from picspider.storage.layout import escape, picture_name_in, stem_of
from picspider.storage.locations import open_store
from picspider.storage.results import open_results
from picspider.storage.scratch import scratch_database
from picspider.storage.store import Store

_AT_ONCE = 200


class DeletionCounts(NamedTuple):
    """Counts how many files of each kind are to go."""

    pictures: int
    backups: int
    records: int


class Deletion:
    """Finds what is meant, and then removes exactly that.

    Records go last, since they say how old a picture is, which a second run has to know. The backup
    goes first, so that nothing removed from the store can be repaired from it.
    """

    def __init__(self, config: Config, bucket: str, key: str | None, before: float | None) -> None:
        """Prepare to delete a bucket's or a key's files, sparing those from `before` or later."""
        places = {"backups": config.backup, "pictures": config.store}
        self._stores = {kind: open_store(place) for kind, place in places.items() if place}
        self._stores["records"] = open_results(config.results)
        self._bucket = escape(bucket)
        self._key = key
        self._before = before
        self._db = scratch_database()
        self._db.executescript(
            "CREATE TABLE files (kind, name); CREATE TABLE ages (stem PRIMARY KEY, is_old)"
        )

    async def plan(self) -> DeletionCounts:
        """List the files that would be deleted, and return how many there are of each kind."""
        await self._find_records()
        folder = self._bucket if self._key is None else f"{self._bucket}/{escape(self._key)}"
        for kind in self._stores.keys() - {"records"}:
            async for names in self._stores[kind].walk(folder):
                self._note(
                    kind, [one for one in names if await self._is_old(self._stores[kind], one)]
                )
        counts = dict(self._db.execute("SELECT kind, count(*) FROM files GROUP BY kind"))
        return DeletionCounts(*(counts.get(kind, 0) for kind in DeletionCounts._fields))

    async def carry_out(self, unindex: Callable[[list[str]], Awaitable[None]]) -> None:
        """Delete the planned files. `unindex` takes records' names out of the index."""
        for kind, store in self._stores.items():
            for names in self._planned(kind):
                # Before, or an interruption would leave them in an index and nowhere else; and
                # after, since a scan may have indexed them again in between.
                if kind == "records":
                    await unindex(names)
                await asyncio.gather(*map(store.delete, names))
                if kind == "records":
                    await unindex(names)
            await store.remove_empty_folders(
                self._bucket
                if self._key is None or kind == "records"
                else f"{self._bucket}/{escape(self._key)}"
            )

    def close(self) -> None:
        """Close the database that holds the plan."""
        self._db.close()

    async def _find_records(self) -> None:
        reader = RecordReader(self._stores["records"])
        async for names in reader.names_below(self._bucket):
            if self._key is None and self._before is None:
                self._note("records", names)
                continue
            async for name, record in reader.named(names, may_be_missing=True):
                if self._key not in (None, record["data"]["key"]):
                    continue
                written = datetime.fromisoformat(record["@timestamp"]).timestamp()
                is_old = self._before is None or written < self._before
                if is_old:
                    self._note("records", [name])
                if source := record["data"]["src"]:
                    self._db.execute(
                        "INSERT INTO ages VALUES (?1, ?2) "
                        "ON CONFLICT DO UPDATE SET is_old = is_old AND ?2",
                        (stem_of(picture_name_in(source)), is_old),
                    )

    async def _is_old(self, store: Store, name: str) -> bool:
        """Return whether a file is old enough to delete."""
        # A picture is as old as its newest record, or with none as its file.
        if self._before is None:
            return True
        query = "SELECT is_old FROM ages WHERE stem = ?"
        if known := self._db.execute(query, [stem_of(name)]).fetchone():
            return bool(known[0])
        return await store.modified_at(name) < self._before

    def _note(self, kind: str, names: list[str]) -> None:
        self._db.executemany("INSERT INTO files VALUES (?, ?)", ((kind, name) for name in names))

    def _planned(self, kind: str) -> Iterator[list[str]]:
        rows = self._db.execute("SELECT name FROM files WHERE kind = ?", [kind])
        while some := rows.fetchmany(_AT_ONCE):
            yield [name for (name,) in some]
