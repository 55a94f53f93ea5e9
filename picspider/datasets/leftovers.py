"""Keeps the short shards that a cluster's parts leave in a dataset, until they are joined.

Each is an open shard's two files. Its name starts with the id of its run's lease.
"""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from picspider.datasets.blocks import is_blocked
from picspider.datasets.catalog import STATE_FOLDER
from picspider.datasets.dataset import Dataset
from picspider.datasets.leases import live_leases
from picspider.datasets.open_shard import OpenShard
from picspider.storage.scratch import scratch_folder

FOLDER = f"{STATE_FOLDER}/leftovers"


class Leftovers:
    """Writes and reads a dataset's short shards. Its calls block, and raise OSError."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._store = dataset.store

    def names(self, *, of_live_runs: bool = False) -> list[str]:
        """Return the names of this writer's, and of those whose runs have ended."""
        names = {name.partition(".")[0] for name in self._store.sizes_in(FOLDER)}
        leases = live_leases(self._store) if names and not of_live_runs else []
        others = {lease.id for lease in leases} - {self._dataset.writer}
        return sorted(name for name in names if name.partition("-")[0] not in others)

    def add(self, shard: OpenShard) -> None:
        """Leave a shard, unless it has no samples."""
        name = f"{FOLDER}/{self._dataset.writer}-{shard.tar.stem}"
        for ending in (".tar", ".log") if shard.infos else ():
            self._store.move_in(name + ending, shard.tar.with_suffix(ending))

    def copy(self, name: str, folder: Path) -> OpenShard:
        """Open a copy of one in a local folder, with those of its samples that are whole."""
        for ending in (".tar", ".log"):
            with (
                suppress(FileNotFoundError),  # Another run has taken it.
                self._store.readable(f"{FOLDER}/{name}{ending}", is_folder=False) as path,
            ):
                shutil.copyfile(path, folder / f"{name}{ending}")
        return OpenShard.recover(folder / f"{name}.tar", self._dataset.spec)

    def move_to(self, folder: Path) -> None:
        """Take those that no other run is going to join into a local folder."""
        for name in self.names():
            if (shard := self.copy(name, folder)).infos:
                shard.flush()
            else:
                shard.remove()
            self.remove([name])

    def remove(self, names: Collection[str]) -> None:
        """Delete the named leftovers, each with its log."""
        self._store.delete(*(f"{FOLDER}/{name}{end}" for name in names for end in (".log", ".tar")))

    def remove_blocked(self, blocks: Collection[str]) -> None:
        """Remove each that has a blocked sample. Its other rows are then fetched again."""
        for name in self.names(of_live_runs=True):
            with scratch_folder() as folder:
                if any(is_blocked(info, blocks) for info in self.copy(name, folder).infos):
                    self.remove([name])
