"""Keeps a dataset's catalog, which is the only truth about what it holds.

It is a log of numbered commits in `.picspider/log`. A commit is written create-only, so of two
writers only one gets a number, and the other reads that commit and thinks again.
"""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from picspider.config import ConfigError
from picspider.contract.column_types import ColumnType
from picspider.contract.datasets import DatasetSpec
from picspider.datasets.columns import DatasetColumns, ListColumns
from picspider.storage.blocking import BlockingStore

STATE_FOLDER = ".picspider"

_LOG = f"{STATE_FOLDER}/log"
# All the commits up to some number as one, which spares a reader most of the log.
_CHECKPOINT = f"{STATE_FOLDER}/checkpoint.json"
_CHECKPOINT_EVERY = 200


class Shard(BaseModel):
    """Describes one shard. Where `--name` writes plain files, a shard is a group of them."""

    model_config = ConfigDict(frozen=True)

    index: str  # the name of its index in `.picspider/index`, which no other has ever had
    index_checksum: str
    source: str | None = None  # where it waited to be moved into its place, and may still
    samples: int
    size: int
    checksum: str
    has_captions: bool
    lists: list[str]  # the names of those that brought its samples
    has_former_ids: bool = False
    is_damaged: bool = False
    columns: dict[str, ColumnType] = {}  # what its values need, beyond the lists' own types
    typed_as: str = ""  # the digest of the dataset's columns when it was written


class ListState(BaseModel):
    """Says how far the latest runs of one list have come."""

    model_config = ConfigDict(frozen=True)

    parts: int = 1
    spread: int = 0  # as in a Share. With another, the parts have other rows.
    finished: frozenset[int] = frozenset()

    def with_finished(self, parts: Iterable[int]) -> "ListState":
        """Return this state with another set of finished parts."""
        return ListState(parts=self.parts, spread=self.spread, finished=frozenset(parts))

    @property
    def unfinished(self) -> list[int]:
        """Return the parts that have not run to their end."""
        return [part for part in range(1, self.parts + 1) if part not in self.finished]


class Commit(BaseModel):
    """Describes one change to a dataset. None removes a shard, a list or a block."""

    model_config = ConfigDict(extra="forbid")

    version: int = 0
    spec: DatasetSpec | None = None
    shards: dict[str, Shard | None] = {}  # by their stems, such as `00012` or `train/00012`
    lists: dict[str, ListState | None] = {}
    columns: dict[str, ListColumns | None] = {}  # by the names of their lists
    blocks: dict[str, bool | None] = {}  # as blocks.py names them
    # The pushes that have ended. A sample of one can only come from a Redis that was rolled back.
    ended_pushes: list[str] = []


class Catalog:
    """Holds a dataset's state, as of the latest commit that has been read."""

    def __init__(self, store: BlockingStore) -> None:
        self._store = store
        self._state = Commit()
        self.shards: dict[str, Shard] = {}
        self._columns: DatasetColumns | None = None
        if checkpoint := store.get(_CHECKPOINT):
            with suppress(ValidationError):  # The log has all that it had.
                self._apply(Commit.model_validate_json(checkpoint))
        names = sorted(name for name in store.sizes_in(_LOG) if name > _file_of(self.version))
        for data in store.get_all([f"{_LOG}/{name}" for name in names]):
            self._read_next(data or b"")

    @property
    def version(self) -> int:
        return self._state.version

    @property
    def spec(self) -> DatasetSpec | None:
        return self._state.spec

    @property
    def lists(self) -> dict[str, ListState]:
        return {name: state for name, state in self._state.lists.items() if state}

    @property
    def list_columns(self) -> dict[str, ListColumns]:
        return {name: one for name, one in sorted(self._state.columns.items()) if one}

    @property
    def columns(self) -> DatasetColumns:
        """Return the dataset's columns, with types that fit every list and shard."""
        if not self._columns:
            needs = (shard.columns for shard in self.shards.values())
            self._columns = DatasetColumns(list(self.list_columns.values()), needs)
        return self._columns

    @property
    def blocks(self) -> set[str]:
        return {name for name, is_set in self._state.blocks.items() if is_set}

    @property
    def ended_pushes(self) -> set[str]:
        return set(self._state.ended_pushes)

    @property
    def vacated(self) -> list[str]:
        """Return the stems that once had a shard, and have none now."""
        return [stem for stem, shard in self._state.shards.items() if not shard]

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards.values())

    def free_stem(self, split: str = "") -> str:
        """Return the lowest stem of a split that has no shard."""
        number = 0
        while (stem := f"{split}/{number:05}".lstrip("/")) in self.shards:
            number += 1
        return stem

    def refresh(self) -> None:
        """Read the commits that others have made."""
        while (data := self._store.get(f"{_LOG}/{_file_of(self.version + 1)}")) is not None:
            self._read_next(data)

    def commit(self, change: Callable[[], Commit | None]) -> Commit | None:
        """Commit what `change` makes of the latest state, and return it. It may be asked again."""
        while True:
            self.refresh()
            if not (commit := change()):
                return None
            commit.version = self.version + 1
            if self._store.create(f"{_LOG}/{_file_of(commit.version)}", _encoded(commit)):
                break
        self._apply(commit)
        if self.version % _CHECKPOINT_EVERY == 0:
            self._store.put(_CHECKPOINT, _encoded(self._state))
        return commit

    def _read_next(self, data: bytes) -> None:
        try:
            commit = Commit.model_validate_json(data)
        except ValidationError:
            commit = Commit()
        if commit.version != self.version + 1:
            raise ConfigError(
                f"{self._store.location}/{_LOG}/{_file_of(self.version + 1)} is missing, damaged "
                "or from a newer picspider. Restore it from a copy; the shards are untouched."
            )
        self._apply(commit)

    def _apply(self, commit: Commit) -> None:
        state = self._state
        state.version, state.spec = commit.version, commit.spec or state.spec
        state.shards |= commit.shards
        state.lists |= commit.lists
        state.columns |= commit.columns
        self._columns = None
        state.blocks |= commit.blocks
        state.ended_pushes += commit.ended_pushes
        for stem, shard in commit.shards.items():
            if shard:
                self.shards[stem] = shard
            else:
                self.shards.pop(stem, None)


@contextmanager
def machine_lock(store: BlockingStore, folder: str = STATE_FOLDER) -> Iterator[None]:
    """Keep this machine's other writers of a dataset waiting. Each `folder` is a lock of its own.

    Create-only commits already keep the catalog right. This keeps the files of one shard's number
    in order, and stands in for them on a store that ignores `If-None-Match`.
    """
    if store.is_local:
        path = Path(store.location, folder)
    else:
        name = f"{os.getuid()} {store.location}/{folder}"
        digest = hashlib.sha256(name.encode()).hexdigest()[:16]
        path = Path(tempfile.gettempdir(), f".picspider-lock-{digest}")
    path.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def number_of(stem: str) -> int:
    """Return a shard's number within its split."""
    return int(stem.rpartition("/")[2])


def _file_of(version: int) -> str:
    return f"{version:010}.json"


def _encoded(commit: Commit) -> bytes:
    return commit.model_dump_json(exclude_defaults=True).encode()
