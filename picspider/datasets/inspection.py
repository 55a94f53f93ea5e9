"""Says what a dataset holds, and whether it is whole."""

from collections.abc import Iterator
from typing import Any

from picspider.datasets.catalog import Catalog, Commit, Shard
from picspider.datasets.dataset import Dataset
from picspider.datasets.formats import measure
from picspider.datasets.index import decode_index
from picspider.datasets.leases import live_leases
from picspider.datasets.publishing import mend_damaged
from picspider.datasets.upkeep import Upkeep


def describe(dataset: Dataset) -> dict[str, Any]:
    """Return what `dataset show --json` prints. Of the shards, it reads only the sizes."""
    store, catalog = dataset.store, dataset.catalog
    assert catalog.spec
    shards, leases = catalog.shards.values(), live_leases(store)
    lists = [
        {
            "name": name,
            "parts": state.parts,
            "unfinished": state.unfinished,
            "running": sorted(lease.part for lease in leases if lease.list_name == name),
        }
        for name, state in sorted(catalog.lists.items())
    ]
    damaged = {stem for stem, shard in catalog.shards.items() if shard.is_damaged}
    # A writer that is at work may be about to move a shard into its place.
    if not (leases or dataset.has_named_files):
        sizes = dataset.sizes_of_shards(list(catalog.shards))
        damaged |= {stem for stem, shard in catalog.shards.items() if sizes.get(stem) != shard.size}
    return {
        "location": store.location,
        "format": "files" if catalog.spec.shaping.name else catalog.spec.shaping.format,
        "samples": catalog.samples,
        "shards": 0 if catalog.spec.shaping.name else len(shards),
        "bytes": sum(shard.size for shard in shards),
        "flags": catalog.spec.flags(),
        "lists": lists,
        "blocks": len(catalog.blocks),
        "damaged": sorted(damaged),
        "complete": not (damaged or any(one["unfinished"] for one in lists)),
    }


def unfinished_runs(catalog: Catalog) -> Iterator[str]:
    """Yield a sentence for each list that has not been run to its end."""
    for name, state in sorted(catalog.lists.items()):
        parts = ", ".join(f"{part}/{state.parts}" for part in state.unfinished[:20])
        if state.unfinished:
            which = f" Parts: {parts}." if state.parts > 1 else ""
            yield f"The run of {name or 'a list from a pipe'} is unfinished.{which}"


def check(upkeep: Upkeep) -> Iterator[str]:
    """Read every shard against its index, mark those that differ, and yield each fault in words."""
    dataset = upkeep.dataset
    upkeep.tidy()
    for stem in upkeep.samples.rebuilt:
        yield f"The index of shard {stem} was missing or damaged."
    for stem, shard in sorted(dataset.catalog.shards.items()):
        faults = list(_faults_of(upkeep, stem, shard))
        # A shard that another writer has replaced meanwhile only seems to be damaged.
        if faults and _mark(upkeep, stem, shard):
            yield from faults
    yield from (f"{name} was damaged, and is mended." for name in mend_damaged(dataset))
    upkeep.sync()
    doubled = upkeep.tables.value("SELECT count(*) - count(DISTINCT id) FROM samples")
    if doubled:
        yield f"Samples that are there twice: {doubled:,}. The next run removes them."
    yield from unfinished_runs(dataset.catalog)


def _faults_of(upkeep: Upkeep, stem: str, shard: Shard) -> Iterator[str]:
    dataset, name = upkeep.dataset, upkeep.dataset.name_of(stem)
    if not dataset.has_named_files:
        with dataset.store.readable(name, is_folder=dataset.format.is_folder) as path:
            size, checksum = measure(path)
        if (size, checksum) != (shard.size, shard.checksum) or shard.is_damaged:
            yield f"{name} is {'damaged' if size else 'missing'}."
        return
    infos = decode_index(data) if (data := dataset.index_of(shard)) else []
    whole = {sample.info.serial for sample in dataset.whole_samples(stem, shard, infos)}
    yield from (f"{info.file} is missing or damaged." for info in infos if info.serial not in whole)


def _mark(upkeep: Upkeep, stem: str, shard: Shard) -> bool:
    shards, marked = upkeep.dataset.catalog.shards, shard.model_copy(update={"is_damaged": True})
    upkeep.dataset.commit(
        lambda: Commit(shards={stem: marked}) if shards.get(stem) == shard != marked else None
    )
    return shards.get(stem) == marked
