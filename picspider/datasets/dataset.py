"""Reads a dataset's shards, and commits new ones.

A shard is staged, then committed, which gives it its number, and then moved into its place. So a
reader only ever sees whole shards, and whoever finds a committed shard still staged can move it.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from picspider.contract.datasets import DatasetSpec
from picspider.contract.records import encode
from picspider.datasets.blocks import is_blocked
from picspider.datasets.catalog import STATE_FOLDER, Catalog, Commit, ListState, Shard, machine_lock
from picspider.datasets.columns import DatasetColumns
from picspider.datasets.formats import FORMATS
from picspider.datasets.index import encode_index
from picspider.datasets.named_files import read_files, write_files
from picspider.datasets.open_shard import OpenShard, checksum_of
from picspider.datasets.samples import Sample, SampleInfo
from picspider.storage.blocking import BlockingStore

INDEXES, STAGED = f"{STATE_FOLDER}/index", f"{STATE_FOLDER}/staged"
# A lost index is made anew from its shard, but plain files say nothing of their rows.
_SPARE_INDEXES = f"{STATE_FOLDER}/spare-index"


class TypedSamples(NamedTuple):
    """Holds a shard's samples in the dataset's column types, and those fields of a Shard."""

    infos: list[SampleInfo]
    columns: DatasetColumns
    fields: dict[str, Any]


class Dataset:
    """Reads and changes a dataset for one writer. Its calls block, and raise OSError."""

    def __init__(self, store: BlockingStore, catalog: Catalog, writer: str = "") -> None:
        self.store = store
        self.catalog = catalog
        self.writer = writer  # the id of its lease
        self.format = FORMATS[self.spec.shaping.format]
        self.has_named_files = bool(self.spec.shaping.name)

    @property
    def spec(self) -> DatasetSpec:
        assert self.catalog.spec
        return self.catalog.spec

    def name_of(self, stem: str) -> str:
        """Return the name of a shard's file or folder."""
        return stem + self.format.suffix

    def index_of(self, shard: Shard) -> bytes | None:
        """Return the bytes of a shard's index, or None if it is missing or damaged."""
        for copy in self.copies_of_index(shard.index):
            if (data := self.store.get(copy)) and checksum_of(data) == shard.index_checksum:
                return data
        return None

    def copies_of_index(self, name: str) -> list[str]:
        """Return the names of the files that hold an index."""
        folders = [INDEXES, _SPARE_INDEXES] if self.has_named_files else [INDEXES]
        return [f"{folder}/{name}" for folder in folders]

    def remove_index(self, name: str) -> None:
        """Remove every copy of an index."""
        # The spare goes first, since strays are looked for among the others.
        for copy in reversed(self.copies_of_index(name)):
            self.store.delete(copy)

    def whole_samples(
        self, stem: str, shard: Shard, infos: Sequence[SampleInfo]
    ) -> Iterator[Sample]:
        """Yield those of a shard's samples whose pictures are as its index says."""

        def whole(samples: Iterable[Sample]) -> Iterator[Sample]:
            return (one for one in samples if checksum_of(one.picture) == one.info.checksum)

        if self.has_named_files:
            yield from whole(read_files(self.store, infos))
            return
        self.finish_move(stem, shard)
        with self.store.readable(self.name_of(stem), is_folder=self.format.is_folder) as path:
            yield from whole(self.format.read(path, infos))

    def few_samples(self, stem: str, infos: Sequence[SampleInfo]) -> Iterator[Sample]:
        """Yield some of a shard's samples, unchecked, and read as little else as may be."""
        store, name = self.store, self.name_of(stem)
        if self.has_named_files:
            yield from read_files(store, infos)
        elif store.is_local or self.format.has_schema:
            with store.readable(name, is_folder=self.format.is_folder) as path:
                yield from self.format.read(path, infos)
        elif self.format.is_folder:
            yield from (Sample(info, store.get(f"{name}/{info.file}") or b"") for info in infos)
        else:
            for info in infos:
                yield Sample(info, store.get_range(name, info.start, info.start + info.length))

    def typed(self, infos: Sequence[SampleInfo]) -> TypedSamples:
        """Return a shard's samples as they must be, once it is among the dataset's."""
        columns = self.catalog.columns
        if self.has_named_files:
            return TypedSamples(list(infos), columns, {})
        samples = [from_json(info.facts) for info in infos]
        columns = columns.including(needs := columns.needs_of(samples))
        texts = (encode(columns.applied_to(facts)).decode() for facts in samples)
        typed = [
            info if text == info.facts else info._replace(facts=text)
            for info, text in zip(infos, texts, strict=True)
        ]
        return TypedSamples(typed, columns, {"columns": needs, "typed_as": columns.digest})

    def add(self, shard: OpenShard, split: str = "") -> list[str]:
        """Commit an open shard without what is blocked, and return its stem if it has one."""
        self.catalog.refresh()
        blocks = self.catalog.blocks
        is_clean = not (blocks and any(is_blocked(info, blocks) for info in shard.infos))
        if is_clean and shard.can_grow:
            entry = self._stage(shard)
        else:
            entry = self.stage(one for one in shard.samples() if not is_blocked(one.info, blocks))
        if not entry:
            return []
        with machine_lock(self.store):
            commit = self.catalog.commit(
                lambda: Commit(shards={self.catalog.free_stem(split): entry})
            )
        assert commit
        # Outside the lock, since on S3 it is a copy, which other workers need not wait for.
        (stem,) = commit.shards
        self._move_in(stem, entry)
        return [stem]

    def stage(self, samples: Iterable[Sample]) -> Shard | None:
        """Write samples as one shard that is not committed yet. Return None if there are none."""
        with self.store.staging() as folder:
            shard = OpenShard(folder, self.spec)
            shard.append(samples, may_overfill=True)
            return self._stage(shard)

    def stage_index(self, infos: Sequence[SampleInfo], name: str = "", **fields: Any) -> Shard:
        """Write an index, and return the entry of its shard, which has these other fields."""
        name, data = name or f"{self._new_name()}.parquet", encode_index(infos)
        for copy in self.copies_of_index(name):
            self.store.put(copy, data)
        fields |= {
            "index": name,
            "index_checksum": checksum_of(data),
            "samples": len(infos),
            "lists": sorted({one.list_name for one in infos if one.list_name is not None}),
            "has_former_ids": any(one.former_id for one in infos),
        }
        return Shard(**fields)

    def replace(
        self,
        stem: str,
        old: Shard,
        new: Shard | None,
        *,
        new_stem: str = "",
        broken_lists: Iterable[str] = (),
        unchanged: Mapping[str, Shard] | None = None,
    ) -> bool:
        """Commit a staged shard, or none, in another's place. Return False if that has changed.

        `broken_lists` have lost samples, and so are unfinished again. Nothing is committed if
        any of the shards in `unchanged` has changed.
        """
        new_stem = new_stem or stem

        def change() -> Commit | None:
            shards, lists = self.catalog.shards, self.catalog.lists
            is_same = all(
                name in shards and shards[name].index == shard.index
                for name, shard in {stem: old, **(unchanged or {})}.items()
            )
            if not is_same or (new_stem != stem and new_stem in shards):
                return None
            return Commit(
                shards={stem: None} | {new_stem: new},
                lists={
                    name: lists.get(name, ListState()).with_finished(()) for name in broken_lists
                },
            )

        with machine_lock(self.store):
            if not (commit := self.catalog.commit(change)):
                return False
            if not commit.shards[stem]:
                self.remove_file(self.name_of(stem))
            if new:
                self._move_in(new_stem, new)
        return True

    def commit(self, change: Callable[[], Commit | None]) -> None:
        """Commit what a function makes of the latest state, if anything."""
        with machine_lock(self.store):
            self.catalog.commit(change)

    def finish_move(self, stem: str, shard: Shard) -> None:
        """Move a committed shard into its place, if its writer has not."""
        with machine_lock(self.store):
            self.catalog.refresh()
            if self.catalog.shards.get(stem) == shard:
                self._move_in(stem, shard)

    def sizes_of_shards(self, stems: list[str]) -> dict[str, int]:
        """Return the size of each of these shards that is there."""
        if self.format.is_folder:
            files = {stem: self.store.sizes_in(stem) for stem in stems}
            return {stem: sum(sizes.values()) for stem, sizes in files.items() if sizes}
        sizes = {
            f"{split}/{name}".lstrip("/"): size
            for split in {stem.rpartition("/")[0] for stem in stems}
            for name, size in self.store.sizes_in(split).items()
        }
        names = {stem: self.name_of(stem) for stem in stems}
        return {stem: sizes[name] for stem, name in names.items() if name in sizes}

    def remove_file(self, name: str) -> None:
        """Remove a shard's file or folder."""
        if not self.has_named_files:
            (self.store.delete_folder if self.format.is_folder else self.store.delete)(name)

    def _move_in(self, stem: str, shard: Shard) -> None:
        if shard.source:
            self.store.rename(shard.source, self.name_of(stem), is_folder=self.format.is_folder)

    def _stage(self, shard: OpenShard) -> Shard | None:
        if not shard.infos:
            return None
        name = self._new_name()
        common: dict[str, Any] = {"name": f"{name}.parquet", "has_captions": shard.has_captions}
        if self.has_named_files:
            size, entries = sum(info.length for info in shard.infos), []
            write_files(
                self.store,
                shard,
                lambda infos: entries.append(
                    self.stage_index(infos, size=size, checksum="", **common)
                ),
            )
            return entries[-1]
        source, typed = f"{STAGED}/{self.name_of(name)}", self.typed(shard.infos)
        common |= typed.fields
        with self.store.staging() as folder:
            if typed.infos != shard.infos:
                pictures = (sample.picture for sample in shard.samples())
                shard = OpenShard(folder, self.spec)
                shard.append(map(Sample, typed.infos, pictures), may_overfill=True)
            path, infos, size, checksum = self.format.write(shard, folder / "shard", typed.columns)
            # An open shard stays until the commit, so that a kill before then loses nothing.
            (self.store.copy_in if path == shard.tar else self.store.move_in)(source, path)
        return self.stage_index(infos, source=source, size=size, checksum=checksum, **common)

    def _new_name(self) -> str:
        return f"{self.writer}-{secrets.token_hex(8)}"
