"""Lets a crawl's samples take the places of those that an earlier crawl brought."""

from functools import lru_cache
from typing import NamedTuple

from picspider.contract.datasets import CRAWL
from picspider.datasets.samples import Sample
from picspider.datasets.upkeep import Upkeep


class _Earlier(NamedTuple):
    serial: str
    picture_id: str
    id: str
    name_id: str | None
    sha256: str


class Recrawls:
    """Links each crawled sample to the one that it updates, since no plan has done that."""

    def __init__(self, upkeep: Upkeep) -> None:
        self._upkeep = upkeep
        self._has_synced = False
        self._earlier_with = lru_cache(maxsize=1024)(self._look_up)

    def __call__(self, sample: Sample) -> Sample:
        info = sample.info
        if info.list_name != CRAWL:
            return sample
        earlier = self._earlier_with(info.bucket, info.key)
        # The same URL, or else a new one that is to have the name of a sample of its key.
        same = [one for one in earlier if one.id == info.id]
        same += [one for one in earlier if one.picture_id == info.picture_id]
        same += [one for one in earlier if info.name_id and one.name_id == info.name_id]
        if not same:
            return sample
        if (same[0].id, same[0].sha256, same[0].name_id) == (info.id, info.sha256, info.name_id):
            return sample  # The dataset has it, so it is left out.
        return Sample(info._replace(replaces=same[0].serial), sample.picture)

    def _look_up(self, bucket: str | None, key: str | None) -> list[_Earlier]:
        if not self._has_synced:
            self._has_synced = True
            self._upkeep.sync()
        query = f"""
            SELECT {", ".join(_Earlier._fields)} FROM samples
            WHERE key = $key AND bucket = $bucket AND serial NOT IN (SELECT replaces FROM links)
        """
        return list(map(_Earlier._make, self._upkeep.tables.all(query, key=key, bucket=bucket)))
