"""Replaces one shard with another. Every edit, removal and repair comes to this."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from picspider.datasets.catalog import Shard
from picspider.datasets.dataset import Dataset
from picspider.datasets.index import decode_index
from picspider.datasets.sample_table import SampleTable
from picspider.datasets.samples import Sample, SampleInfo
from picspider.storage.tables import Tables

logger = logging.getLogger(__name__)

# Returns a sample's info as it is to be, or None if the sample is to go.
Change = Callable[[SampleInfo], SampleInfo | None]


class Gains(NamedTuple):
    """Samples that a shard takes from others, which must not have changed since they were read."""

    samples: Iterable[Sample]
    donors: Mapping[str, Shard]


class ShardRewriter:
    """Rewrites a dataset's shards. Its calls block, and raise OSError."""

    def __init__(self, dataset: Dataset, samples: SampleTable, tables: Tables) -> None:
        self._dataset = dataset
        self._samples = samples
        self._tables = tables

    def rewrite(
        self,
        stem: str,
        shard: Shard,
        change: Change = lambda info: info,
        *,
        is_damaged: bool = False,
        is_moved: bool = False,
        new_stem: str = "",
        gains: Gains | None = None,
    ) -> bool:
        """Replace a shard with one of its whole samples, as a function changes or drops them.

        Return False if another writer has replaced it first.
        """
        dataset = self._dataset
        if not (data := dataset.index_of(shard)):
            self._samples.forget(shard.index)
            return False
        old = decode_index(data)
        typed = dataset.typed([new for info in old if (new := change(info))])
        kept = {info.serial: info for info in typed.infos}
        is_retyped = dataset.format.has_schema and typed.columns.digest != shard.typed_as
        lost: list[SampleInfo] = []
        is_same = all(
            info.serial in kept and _shown(info) == _shown(kept[info.serial]) for info in old
        )
        if (
            is_same
            and not (is_damaged or is_moved or is_retyped or gains)
            and shard.has_captions == dataset.spec.has_captions
        ):
            dataset.finish_move(stem, shard)
            fields = shard.model_dump(exclude={"source"}) | typed.fields
            entry: Shard | None = dataset.stage_index(list(kept.values()), **fields)
        else:
            missing = {info.serial: info for info in old if info.serial in kept}

            def samples() -> Iterator[Sample]:
                for info, picture in dataset.whole_samples(stem, shard, old) if kept else ():
                    if missing.pop(info.serial, None):
                        yield Sample(kept[info.serial], picture)
                yield from gains.samples if gains else ()

            entry, lost = dataset.stage(samples()), list(missing.values())
        broken = {info.list_name for info in lost if info.list_name is not None}
        donors = gains.donors if gains else {}
        if not dataset.replace(
            stem, shard, entry, new_stem=new_stem, broken_lists=broken, unchanged=donors
        ):
            return False
        if lost:
            what = lost[0].file if dataset.has_named_files else dataset.name_of(stem)
            logger.warning(
                "%s/%s is missing or damaged. Samples that their lists must fetch again: %d.",
                self._dataset.store.location,
                what,
                len(lost),
            )
        self.retire(shard.index, old)
        return True

    def retire(self, index: str, infos: Sequence[SampleInfo]) -> None:
        """Remove an index that is not in the catalog, and its plain files that no sample has."""
        if self._dataset.has_named_files and infos:
            self._samples.sync()
            self._tables.fill("retired", file=[info.file for info in infos])
            unused = self._tables.all("FROM retired EXCEPT SELECT file FROM samples")
            self._dataset.store.delete(*(file for (file,) in unused))
            for folder in {file.rpartition("/")[0] for (file,) in unused} - {""}:
                self._dataset.store.remove_empty_folders(folder)
        self._dataset.remove_index(index)


def _shown(info: SampleInfo) -> tuple[str | None, ...]:
    """Return what a reader of the dataset sees of a sample, beside its picture."""
    return (info.name,) if info.name else (info.facts,)
