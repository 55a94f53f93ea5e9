"""Makes an index from a shard's own contents, for one of format 2 or one whose index is lost."""

import logging
from typing import NamedTuple

from picspider.contract.secrets import masked
from picspider.datasets.catalog import Shard
from picspider.datasets.dataset import Dataset
from picspider.datasets.facts import Facts, SourceRow
from picspider.datasets.formats import measure
from picspider.datasets.open_shard import checksum_of
from picspider.datasets.samples import SampleInfo, info_of, of_source_row
from picspider.storage.notes import PictureNote

logger = logging.getLogger(__name__)


class ScannedShard(NamedTuple):
    """Holds the samples that could be read from a shard, and its size and checksum."""

    infos: list[SampleInfo]
    size: int
    checksum: str


def info_by_facts(facts: Facts) -> SampleInfo:
    """Return all that can be known of a sample from its facts alone."""
    row = SourceRow(facts["key"], facts["url"], facts["caption"], facts["meta"])
    # When it was fetched is not among its facts. It was not now, and must not count as new.
    info = of_source_row(info_of(masked(facts)), facts["bucket"], row)._replace(fetched=0)
    final_url = facts.get("final_url") or row.url
    return info if final_url == row.url else info._replace(note=str(PictureNote(final_url)))


def scan_shard(dataset: Dataset, name: str) -> ScannedShard:
    """Read the shard of that name from end to end."""
    with dataset.store.readable(name, is_folder=dataset.format.is_folder) as path:
        infos = [
            info_by_facts(facts)._replace(
                file=file, start=start, length=len(picture), checksum=checksum_of(picture)
            )
            for facts, picture, file, start in dataset.format.scan(path)
        ]
        return ScannedShard(infos, *measure(path))


def rebuild_index(dataset: Dataset, stem: str, shard: Shard) -> bool:
    """Give a shard a new index, and return False if another writer has changed it instead.

    A shard that is damaged too is dropped, since nothing tells its whole pictures from the rest.
    """
    dataset.finish_move(stem, shard)
    if dataset.catalog.shards.get(stem) != shard:
        return False
    new = None
    if not dataset.has_named_files:
        infos, size, checksum = scan_shard(dataset, dataset.name_of(stem))
        if checksum == shard.checksum:
            list_name = shard.lists[0] if len(shard.lists) == 1 else None
            infos = [info._replace(list_name=list_name) for info in infos]
            same = shard.model_dump(include={"has_captions", "columns", "typed_as"})
            new = dataset.stage_index(infos, size=size, checksum=checksum, **same)
    if is_replaced := dataset.replace(stem, shard, new, broken_lists=() if new else shard.lists):
        outcome = "It was made anew." if new else "Its rows are fetched again."
        logger.warning("The index of shard %s is missing or damaged. %s", stem, outcome)
        dataset.remove_index(shard.index)
    return is_replaced
