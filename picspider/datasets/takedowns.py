"""Takes samples out of a dataset for good, and lets them in again."""

from collections.abc import Collection
from typing import NamedTuple

from picspider.contract import sample_ids
from picspider.contract.secrets import HIDDEN
from picspider.contract.signatures import unsigned
from picspider.datasets.blocks import hash_block, key_block, url_block
from picspider.datasets.catalog import Commit
from picspider.datasets.dataset import Dataset
from picspider.datasets.leftovers import Leftovers
from picspider.datasets.sample_table import covered_by
from picspider.datasets.spool import Segments
from picspider.datasets.upkeep import Upkeep


class Selection(NamedTuple):
    """Selects the samples that have any of the keys, URLs and hashes that a user names."""

    keys: Collection[str] = ()
    urls: Collection[str] = ()
    hashes: Collection[str] = ()

    @property
    def blocks(self) -> set[str]:
        """Return the blocks that stand for them."""
        urls = (unsigned(sample_ids.normal_url(url)) for url in self.urls)
        return {
            *map(key_block, self.keys),
            *(url_block(sample_ids.url_id(url)) for url in urls),
            *(hash_block(sha256.lower()) for sha256 in self.hashes),
        }


def find(upkeep: Upkeep, selection: Selection) -> tuple[int, set[str]]:
    """Return how many samples a selection covers, and the blocks that would keep them out."""
    upkeep.tidy()
    tables = upkeep.tables
    # A URL may have been copied from a manifest, which hides some of its values.
    tables.fill("shown", url=[url for url in selection.urls if HIDDEN in url])
    found = tables.all("SELECT DISTINCT url_id FROM samples SEMI JOIN shown USING (url)")
    blocks = selection.blocks | {url_block(url_id) for (url_id,) in found}
    tables.fill("selected", block=sorted(blocks))
    return tables.value(f"SELECT count(*) FROM ({covered_by('selected')})"), blocks


def remove(upkeep: Upkeep, blocks: Collection[str]) -> None:
    """Block samples, and rewrite the shards that have them. A later run finishes it, if need be."""
    dataset = upkeep.dataset
    new = set(blocks) - dataset.catalog.blocks
    dataset.commit(lambda: Commit(blocks=dict.fromkeys(new, True)) if new else None)
    upkeep.reconcile()
    Segments(dataset.store).wipe(blocks)
    Leftovers(dataset).remove_blocked(blocks)


def allow(dataset: Dataset, selection: Selection) -> int:
    """Lift blocks, and return how many there were."""
    lifted = selection.blocks & dataset.catalog.blocks
    dataset.commit(lambda: Commit(blocks=dict.fromkeys(lifted)) if lifted else None)
    return len(lifted)
