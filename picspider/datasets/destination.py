"""A dataset that grows as its rows are fetched, in a folder or on S3.

A shard is written, and then its contents: the list of its rows, under `.picspider/contents`. That
is what seals it. Until then its number is used again, so no row is ever in two shards.
"""

import asyncio
import hashlib
import re
import secrets
from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec, Shaping
from picspider.contract.templates import Template
from picspider.datasets.card import SplitSize, write_card
from picspider.datasets.names import name_of, put_unless_taken
from picspider.datasets.shards import SHARD_KINDS, Shard
from picspider.datasets.spool import STATE_FOLDER, SamplePlace, SampleSpool, SpooledSample
from picspider.imaging.facts import Picture
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.store import Store

_SPEC, _CONTENTS = f"{STATE_FOLDER}/dataset.json", f"{STATE_FOLDER}/contents"
_CONTENTS_NAME = re.compile(r"(?:p(\d+)-)?(\d+)_(\d+)\.json")
_NO_LIMIT = 10**9


class SealedShard(NamedTuple):
    """A shard that is part of its dataset for good."""

    part: int  # 0 where there are no parts
    number: int
    samples: int

    @property
    def stem(self) -> str:
        return f"{f'p{self.part:03}-' if self.part else ''}{self.number:05}"


class SealedRow(NamedTuple):
    """A row in a shard's contents."""

    row: str
    file: str  # below the dataset
    original: Picture


class Destination:
    """Seals the shards of one part of a dataset. Its calls raise OSError."""

    def __init__(self, store: Store, spec: DatasetSpec, part: int = 0) -> None:
        self.store, self.spec, self.part = store, spec, part
        self._kind = SHARD_KINDS[spec.shaping.format]
        # Decoders go by a picture's bytes, but Hugging Face makes a column of each extension.
        self._extension = EXTENSIONS[spec.shaping.picture_format or "jpeg"]

    @classmethod
    async def open(
        cls, store: Store, shaping: Shaping, *, has_captions: bool, part: int = 0
    ) -> Self:
        """Makes the dataset, or refuses one that was made with other flags."""
        if not (stored := await store.get(_SPEC)):
            # Another part may have made it in the meantime.
            if not (shaping.name or await _has_no_shards(store) or await store.get(_SPEC)):
                raise ConfigError(f"{store.location} holds other files; name a new folder.")
            new = DatasetSpec(id=secrets.randbits(48), shaping=shaping, has_captions=has_captions)
            await store.create(_SPEC, new.model_dump_json().encode())
            stored = await store.get(_SPEC)
        try:
            spec = DatasetSpec.model_validate_json(stored.data if stored else b"")
        except ValidationError:
            raise ConfigError(
                f"{store.location}/{_SPEC} is damaged, or from a newer picspider."
            ) from None
        _refuse_differences(store.location, spec.shaping, shaping)
        return cls(store, spec, part)

    async def sealed(self) -> list[SealedShard]:
        """Of every part."""
        names = map(_CONTENTS_NAME.fullmatch, await self.store.page(_CONTENTS, limit=_NO_LIMIT))
        return [SealedShard(*(int(part or 0) for part in name.groups())) for name in names if name]

    async def rows_of(self, shard: SealedShard) -> list[SealedRow]:
        stored = await self.store.get(_contents_name(shard))
        rows = from_json(stored.data) if stored else []
        return [SealedRow(row, file, Picture(*original)) for row, file, original in rows]

    async def recover(self) -> list[SealedShard]:
        """Returns this part's shards, once those that are unsealed or gone are forgotten.

        Nothing else may be sealing this part's shards meanwhile.
        """
        await self.store.sweep()
        shards = [shard for shard in await self.sealed() if shard.part == self.part]
        if self.spec.shaping.name:
            return shards
        files = (
            await self.store.page("", limit=_NO_LIMIT)
            if self._kind.suffix
            else await self.store.folders()
        )
        present = {name.removesuffix(self._kind.suffix) for name in files}
        unsealed = SealedShard(self.part, next_number(shards), 0).stem
        if unsealed in present:
            await self._remove(unsealed + self._kind.suffix)
        for shard in shards:
            if shard.stem not in present:
                await self.store.delete(_contents_name(shard))
        return [shard for shard in shards if shard.stem in present]

    async def seal(
        self, number: int, places: Sequence[SamplePlace], spool: SampleSpool
    ) -> tuple[SealedShard, list[SealedRow]]:
        """If that number is sealed already, it stays as it is, whichever rows it holds."""
        shard = SealedShard(self.part, number, len(places))
        for earlier in await self.store.page(_CONTENTS, after=f"{shard.stem}_", limit=1):
            if (name := _CONTENTS_NAME.fullmatch(earlier)) and earlier.startswith(f"{shard.stem}_"):
                await self.update_card()
                return (shard := shard._replace(samples=int(name[3]))), await self.rows_of(shard)
        if self.spec.shaping.name:
            rows = await self._write_named(Template(self.spec.shaping.name), places, spool)
        else:
            rows = await self._write_shard(shard.stem + self._kind.suffix, places, spool)
        await self.store.put(_contents_name(shard), to_json(rows))
        await self.update_card()
        return shard, rows

    async def update_card(self) -> None:
        """Whoever writes last looks again, so the counts are right when parts end together."""
        written = None
        while not self.spec.shaping.name and (shards := await self.sealed()) != written:
            size = SplitSize(sum(shard.samples for shard in shards), len(shards))
            await write_card(
                *(self.store, self.spec.shaping, {"": size}),
                extension=self._extension,
                has_captions=self.spec.has_captions,
                contents=hashlib.sha256(to_json([self.spec.id, shards])).hexdigest(),
            )
            written = shards

    async def _write_shard(
        self, name: str, places: Sequence[SamplePlace], spool: SampleSpool
    ) -> list[SealedRow]:
        rows: list[SealedRow] = []

        def add(shard: Shard, samples: list[tuple[str, SpooledSample]]) -> None:
            for row, sample in samples:
                inside = shard.add(row, sample.picture, sample.facts)
                rows.append(SealedRow(row, f"{name}/{inside}".rstrip("/"), _original_of(sample)))

        with self.store.staging() as folder:
            shard = await asyncio.to_thread(self._kind, folder / "shard")
            shard.extension, shard.has_captions = self._extension, self.spec.has_captions
            async for samples in spool.read(places):
                await asyncio.to_thread(add, shard, samples)
            await asyncio.to_thread(shard.close)
            await self.store.move_in(name, folder / "shard")
        return rows

    async def _write_named(
        self, template: Template, places: Sequence[SamplePlace], spool: SampleSpool
    ) -> list[SealedRow]:
        async def write(row: str, sample: SpooledSample) -> SealedRow:
            name = await put_unless_taken(
                self.store, name_of(template, sample), row, sample.picture
            )
            return SealedRow(row, name, _original_of(sample))

        rows: list[SealedRow] = []
        async for samples in spool.read(places):
            rows += await asyncio.gather(*(write(*pair) for pair in samples))
        return rows

    async def _remove(self, name: str) -> None:
        if self._kind.suffix:
            return await self.store.delete(name)
        await self.store.delete(f"{name}/metadata.jsonl")
        for names in [names async for names in self.store.walk(name)]:
            await asyncio.gather(*map(self.store.delete, names))
        return await self.store.remove_empty_folders(name)


def next_number(shards: Sequence[SealedShard]) -> int:
    return max((shard.number for shard in shards), default=-1) + 1


def _contents_name(shard: SealedShard) -> str:
    return f"{_CONTENTS}/{shard.stem}_{shard.samples}.json"


def _original_of(sample: SpooledSample) -> Picture:
    facts = (sample.facts[f"original_{fact}"] for fact in ("format", "width", "height", "size"))
    return Picture._make((*facts, sample.facts["sha256"]))


async def _has_no_shards(store: Store) -> bool:
    """Nor anything else that a loader would take for one, or that the card would replace."""
    files = await store.page("", limit=1000)
    return not (
        set(await store.folders()) - {"lost+found"}
        or any(name.endswith((".tar", ".parquet", "README.md")) for name in files)
    )


def _refuse_differences(location: str, made: Shaping, given: Shaping) -> None:
    then, now = made.flags(), given.flags()
    names = [name for name in then | now if then.get(name) != now.get(name)]
    if names:
        described = (
            ", ".join(one[name] for name in names if name in one) or "the defaults"
            for one in (then, now)
        )
        raise ConfigError(
            "{} was begun with {}, but this run has {}. Give the same flags, or name a new "
            "dataset.".format(location, *described)
        )
