"""Checks pictures against their records' hashes, and mends one copy from the other."""

import asyncio
import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from picspider.archive.records import RecordReader
from picspider.config import Config
from picspider.contract.data_urls import as_target
from picspider.contract.records import Record
from picspider.contract.urls import parse_url
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.layout import picture_name_in, picture_stem, stem_of
from picspider.storage.locations import open_store
from picspider.storage.results import open_results
from picspider.storage.scratch import scratch_database
from picspider.storage.store import Store, StoredFile

_CHECK_AT_ONCE = 8


class _Version(NamedTuple):
    """Holds what one record says of a picture. A refresh gives a picture several."""

    name: str
    sha256: str
    succeeded: bool


class Verifier:
    """Checks each picture's copies against its records, and can mend one from the other."""

    def __init__(self, config: Config, *, repair: bool, report: Callable[[str], None]) -> None:
        self._records = RecordReader(open_results(config.results))
        self.store = open_store(config.store)
        self._copies = {"store": self.store}
        if config.backup:
            self._copies["backup"] = open_store(config.backup)
        # Beside a shared store, each machine's backup has only what that machine fetched.
        self._backup_is_partial = config.store.startswith("s3://")
        self._started = time.time()
        self._repair = repair
        self._report = report
        self._counts: Counter[str] = Counter()

    async def run(self, folder: str = "", since: str = "") -> Counter[str]:
        """Check each picture, and return the count of each verdict, such as `whole` or `lost`."""
        with closing(scratch_database()) as index:
            index.execute("CREATE TABLE versions (stem, time, name, sha256, succeeded)")
            async for record in self._records.below(folder, since):
                if version := _version_in(record):
                    when = datetime.fromisoformat(record["@timestamp"]).timestamp()
                    row = (stem_of(version.name), when, *version)
                    index.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?)", row)
            rows = index.execute("SELECT * FROM versions ORDER BY stem, time DESC")
            pictures = (
                [_Version(*row[2:]) for row in group]
                for _, group in itertools.groupby(rows, itemgetter(0))
            )
            await asyncio.gather(*(self._check_each(pictures) for _ in range(_CHECK_AT_ONCE)))
        self._counts["unreadable records"] = self._records.unreadable
        return +self._counts

    async def _check_each(self, pictures: Iterator[list[_Version]]) -> None:
        for newest_first in pictures:
            verdict = await self._check(newest_first)
            self._counts[verdict] += 1

    async def _check(self, newest_first: list[_Version]) -> str:
        for version in newest_first:
            whole, faults = await self._examine(version, newest_first)
            if faults and await self._was_refreshed(version):
                return "changed meanwhile"
            if whole:
                return await self._mend(version, whole, faults) if faults else "whole"
            if version.succeeded:
                elsewhere = "try the other nodes, or " if self._backup_is_partial else ""
                advice = f"{elsewhere}push its task with `refresh`"
                self._report(f"{version.name}: {_in_words(faults)}; {advice}")
                return "lost"
        return "never stored"

    async def _was_refreshed(self, version: _Version) -> bool:
        """Return whether a picture has been replaced since this check began."""
        # If so, its newest record came too late to be read, and a repair would undo it.
        entry = await self.store.find(stem_of(version.name))
        return entry is not None and await self.store.modified_at(entry.name) > self._started

    async def _examine(
        self, version: _Version, all_versions: list[_Version]
    ) -> tuple[StoredFile | None, dict[str, str]]:
        whole, faults = None, {}
        for place, store in self._copies.items():
            stored = await store.get(version.name)
            digest = stored and (await asyncio.to_thread(hashlib.sha256, stored.data)).hexdigest()
            # Another node may have fetched it, or refreshed it.
            is_excused = place == "backup" and self._backup_is_partial
            if digest == version.sha256:
                whole = whole or stored
            elif not (is_excused and digest in (None, *(one.sha256 for one in all_versions))):
                faults[place] = "damaged in" if stored else "missing from"
        return whole, faults

    async def _mend(self, version: _Version, whole: StoredFile, faults: dict[str, str]) -> str:
        if self._repair:
            for place in faults:
                await _replace(self._copies[place], version.name, whole)
        self._report(
            f"{version.name}: {_in_words(faults)}" + ("; restored" if self._repair else "")
        )
        return "repaired" if self._repair else "repairable"


async def _replace(store: Store, name: str, whole: StoredFile) -> None:
    earlier = await store.find(stem_of(name))
    await store.put(name, whole.data, note=whole.note)
    if earlier and earlier.name != name:
        await store.delete(earlier.name)


def _version_in(record: Record) -> _Version | None:
    data = record["data"]
    if "sha256" not in data or "format" not in data or "dataset" in data:
        return None
    if data["src"]:
        return _Version(picture_name_in(data["src"]), data["sha256"], succeeded=True)
    url = record["parames"]["url"]
    target = as_target(url) if url.startswith("data:") else parse_url(url)
    stem = picture_stem(data["bucket"], data["key"], target)
    return _Version(f"{stem}.{EXTENSIONS[data['format']]}", data["sha256"], succeeded=False)


def _in_words(faults: dict[str, str]) -> str:
    return " and ".join(f"{fault} the {place}" for place, fault in faults.items())
