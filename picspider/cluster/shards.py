"""Joins the short shards that parts have left, on a node."""

import itertools
from collections.abc import Iterator, Sequence

from picspider.cluster.job import Job
from picspider.datasets.catalog import Catalog
from picspider.datasets.dataset import Dataset
from picspider.datasets.index import index_table
from picspider.datasets.leftovers import Leftovers
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.publishing import publish_beside
from picspider.datasets.samples import Sample
from picspider.storage.blocking import BlockingStore
from picspider.storage.scratch import scratch_folder


def open_as(location: str, writer: str) -> Dataset:
    """Open a dataset for one task. `writer` is the id of its driver's lease, and its own name."""
    store = BlockingStore(location)
    return Dataset(store, Catalog(store), writer)


def committed_ids(dataset: Dataset) -> set[str]:
    """Return the ids of the samples that earlier attempts at the same task have committed."""
    ids: set[str] = set()
    for shard in dataset.catalog.shards.values():
        if shard.index.startswith(f"{dataset.writer}-") and (data := dataset.index_of(shard)):
            halves = index_table(data, ["picture_id", "cells_id"]).to_pydict().values()
            ids.update(map("".join, zip(*halves, strict=True)))
    return ids


def join_leftovers(job: Job, group: tuple[str, Sequence[str]]) -> None:
    """Commit as many full shards as some leftovers make, and leave the rest of them as one."""
    writer, names = group
    dataset = open_as(job.places[0], writer)
    leftovers, done = Leftovers(dataset), committed_ids(dataset)
    with scratch_folder() as folder:
        target = OpenShard(folder, dataset.spec)
        for name in names:
            source = leftovers.copy(name, folder)
            samples: Iterator[Sample] = (s for s in source.samples() if s.info.id not in done)
            while left_over := target.append(samples):
                publish_beside(dataset, dataset.add(target))
                target.remove()
                target = OpenShard(folder, dataset.spec)
                samples = itertools.chain([left_over], samples)
            source.remove()
        leftovers.add(target)
