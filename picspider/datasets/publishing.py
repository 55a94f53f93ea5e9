"""Writes the files that other tools read beside the shards. All follow from the catalog.

They are each shard's Parquet index and counts, as img2dataset has them, `sizes.json` and the card.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from pydantic_core import from_json

from picspider.datasets.card import card_files
from picspider.datasets.catalog import Shard
from picspider.datasets.columns import SAMPLE_COLUMN
from picspider.datasets.dataset import Dataset
from picspider.datasets.index import as_parquet, index_table
from picspider.datasets.open_shard import checksum_of

_STATS_ENDING = "_stats.json"


def publish(dataset: Dataset, stems: Collection[str] | None = None) -> None:
    """Make the files true of the catalog, for some shards or for all."""
    catalog, version, written = dataset.catalog, None, dict[str, Shard | None]()
    # Whoever writes last looks again, since another writer may have committed meanwhile.
    while not dataset.has_named_files and version != catalog.version:
        version, shards = catalog.version, dict(catalog.shards)
        if _has_files_beside(dataset):
            stale = {stem for stem, shard in written.items() if shard != shards.get(stem)}
            for stem in sorted(stale.union(_outdated(dataset, stems))):
                _write_beside(dataset, stem, shards.get(stem))
                written[stem] = shards.get(stem)
        files = card_files(dataset.spec, shards, catalog.columns) | _sizes_files(dataset)
        for (name, text), present in zip(
            files.items(), dataset.store.get_all(list(files)), strict=True
        ):
            if present != text.encode():
                dataset.store.put(name, text.encode())
        catalog.refresh()


def publish_beside(dataset: Dataset, stems: Collection[str]) -> None:
    """Write only the files of some shards, for a writer that has many others beside it."""
    for stem in stems if _has_files_beside(dataset) else ():
        _write_beside(dataset, stem, dataset.catalog.shards.get(stem))


def mend_damaged(dataset: Dataset) -> list[str]:
    """Read the Parquet files beside the shards, write each that is damaged again, and name them."""
    damaged = []
    for stem, shard in sorted(dataset.catalog.shards.items()) if _has_indexes(dataset) else ():
        stats, index = dataset.store.get_all([stem + _STATS_ENDING, f"{stem}.parquet"])
        noted = _note_in(stats)
        if noted.get("of") == shard.index and noted.get("checksum") != checksum_of(index or b""):
            _write_beside(dataset, stem, shard)
            damaged.append(f"{stem}.parquet")
    return damaged


def _has_files_beside(dataset: Dataset) -> bool:
    """Return False for a Parquet export, whose whole folder pyarrow must be able to read."""
    spec = dataset.spec
    return not dataset.has_named_files and (spec.export_flags is None or _is_not_parquet(dataset))


def _has_indexes(dataset: Dataset) -> bool:
    return not dataset.has_named_files and _is_not_parquet(dataset)


def _is_not_parquet(dataset: Dataset) -> bool:
    return dataset.spec.shaping.format != "parquet"


def _outdated(dataset: Dataset, stems: Collection[str] | None) -> Iterable[str]:
    if stems is not None:
        return stems
    store, shards = dataset.store, dataset.catalog.shards
    sizes = {
        f"{split}/{name}".lstrip("/"): size
        for split in {stem.rpartition("/")[0] for stem in (*shards, *dataset.catalog.vacated)}
        for name, size in store.sizes_in(split).items()
    }
    endings = [_STATS_ENDING, *[".parquet"] * _has_indexes(dataset)]
    left_over = [one for one in dataset.catalog.vacated if any(one + e in sizes for e in endings)]
    notes = map(_note_in, store.get_all([stem + _STATS_ENDING for stem in shards]))
    return left_over + [
        stem
        for (stem, shard), noted in zip(shards.items(), notes, strict=True)
        if noted.get("of") != shard.index
        or (_has_indexes(dataset) and noted.get("size") != sizes.get(f"{stem}.parquet", -1))
    ]


def _write_beside(dataset: Dataset, stem: str, shard: Shard | None) -> None:
    store, columns = dataset.store, dataset.catalog.columns
    is_current = shard and shard.typed_as == columns.digest
    if not (shard and is_current and (data := dataset.index_of(shard))):
        store.delete(stem + _STATS_ENDING, *[f"{stem}.parquet"] * _has_indexes(dataset))
        return
    note: dict[str, object] = {"of": shard.index}
    if _has_indexes(dataset):
        table = index_table(data, ["facts", "file"])
        samples = [from_json(text) for text in table["facts"].to_pylist()]
        names = [re.sub(r"\..*", "", file) for file in table["file"].to_pylist()]
        index = as_parquet(columns.as_table(samples, **{SAMPLE_COLUMN: names}))
        store.put(f"{stem}.parquet", index)
        note |= {"size": len(index), "checksum": checksum_of(index)}
    # Last, since it says which shard the index is of.
    stats = {"count": shard.samples, "successes": shard.samples, "index": note}
    store.put(stem + _STATS_ENDING, json.dumps(stats).encode())


def _note_in(stats: bytes | None) -> dict[str, object]:
    with suppress(ValueError, LookupError, TypeError):
        return dict(from_json(stats or b"")["index"])
    return {}


def _sizes_files(dataset: Dataset) -> dict[str, str]:
    """Return `sizes.json`, and one in each split's folder, which is where open_clip looks."""
    if not _has_files_beside(dataset):
        return {}
    sizes = defaultdict[str, dict[str, int]](dict, {"sizes.json": {}})
    for stem, shard in sorted(dataset.catalog.shards.items()):
        split, _, name = dataset.name_of(stem).rpartition("/")
        sizes["sizes.json"][dataset.name_of(stem)] = shard.samples
        if split:
            sizes[f"{split}/sizes.json"][name] = shard.samples
    return {name: json.dumps(counts) for name, counts in sizes.items()}
