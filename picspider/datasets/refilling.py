"""Fills shards that lose samples with those of the last shards, so that only one is short."""

from collections import deque
from collections.abc import Iterator

from picspider.datasets.catalog import Shard, number_of
from picspider.datasets.dataset import Dataset
from picspider.datasets.index import decode_index
from picspider.datasets.open_shard import MAX_SHARD_BYTES, most_bytes_of
from picspider.datasets.rewriting import Change, Gains, ShardRewriter
from picspider.datasets.samples import Sample
from picspider.storage.tables import Tables


class Refill:
    """Rewrites some shards without the samples in the table `unwanted`, and with others instead.

    A sample that moves is in two shards, until the later one is reconciled.
    """

    def __init__(
        self, dataset: Dataset, rewriter: ShardRewriter, tables: Tables, stems: set[str]
    ) -> None:
        self._dataset = dataset
        self._rewriter = rewriter
        self._tables = tables
        self._shards = dict(dataset.catalog.shards)
        self._stems = stems
        # Those that have neither been passed from the front, nor begun to give from the back.
        self._between = deque(sorted(self._shards, key=number_of))
        self._donor: dict[str, Shard] = {}

    def run(self) -> None:
        """Fill the first shards from the last, until they meet."""
        donations = self._donations()
        while self._between and len(self._between) + len(self._donor) > 1:
            if (stem := self._between.popleft()) in self._stems:
                shard, donors = self._shards[stem], dict(self._donor)
                unwanted = self._unwanted_in(shard)
                gains = Gains(self._fitting(donations, shard, len(unwanted), donors), donors)
                if not self._rewriter.rewrite(stem, shard, _without(unwanted), gains=gains):
                    return

    def _fitting(
        self, donations: Iterator[Sample], shard: Shard, lost: int, donors: dict[str, Shard]
    ) -> Iterator[Sample]:
        """Yield as many samples as a shard has room for, and note where they are from."""
        size = shard.size * (shard.samples - lost) // shard.samples
        for _ in range(self._dataset.spec.shaping.shard_size - shard.samples + lost):
            if not (sample := next(donations, None)):
                return
            if (size := size + most_bytes_of(sample)) > MAX_SHARD_BYTES:
                return
            donors |= self._donor
            yield sample

    def _donations(self) -> Iterator[Sample]:
        while self._between:
            shard = self._shards[stem := self._between.pop()]
            self._donor, unwanted = {stem: shard}, self._unwanted_in(shard)
            infos = decode_index(data) if (data := self._dataset.index_of(shard)) else []
            wanted = [info for info in infos if info.serial not in unwanted]
            yield from self._dataset.whole_samples(stem, shard, wanted)
        self._donor = {}

    def _unwanted_in(self, shard: Shard) -> set[str]:
        query = "SELECT serial FROM unwanted WHERE shard = $shard"
        return {serial for (serial,) in self._tables.rows(query, shard=shard.index)}


def _without(serials: set[str]) -> Change:
    return lambda info: None if info.serial in serials else info
