"""Keeps a job's folder in the destination, through which its driver and its nodes pass rows.

Rows may hold secrets, and a killed driver leaves the folder behind. So all of it is encrypted, with
a key that only the driver and its tasks ever have.
"""

import itertools
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from picspider.config import ConfigError
from picspider.lists.rows import ListError
from picspider.storage.blocking import BlockingStore

T = TypeVar("T")

_STATE, _RUNNING, _STOPPING = "state", b"running", b"stopping"
_NONCE_BYTES = 12
_BOUNDS = struct.Struct(">QQ")


def _login_for_s3() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("AWS_")}


@dataclass(frozen=True)
class Job:
    """Reads and writes the files of one run on a cluster. Its calls block, and raise OSError."""

    places: Sequence[str]  # that the nodes will write to. The folder is in the first.
    folder: str
    key: bytes = field(default_factory=lambda: AESGCM.generate_key(256), repr=False)
    login: dict[str, str] = field(default_factory=_login_for_s3, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.places, self.folder, self.key, self.login)

    @cached_property
    def store(self) -> BlockingStore:
        return BlockingStore(self.places[0])

    @property
    def is_running(self) -> bool:
        """Return whether the driver still wants work to be done."""
        return self.get(_STATE) == _RUNNING

    def start(self) -> None:
        """Make the folder, and leave a mark in each place for the nodes to look for."""
        self.remove()
        for place in self.places:
            BlockingStore(place).put(f"{self.folder}/{_STATE}", self._encrypted(_RUNNING))

    def stop(self) -> None:
        """Ask the tasks to save what they have, and end."""
        self.put(_STATE, _STOPPING)

    def remove(self) -> None:
        """Delete the job's folder wherever it has one."""
        for store in map(BlockingStore, self.places):
            if store.sizes_in(self.folder):
                store.delete_folder(self.folder)
                store.remove_empty_folders(self.folder.rpartition("/")[0])

    def run(self, task: Callable[..., T], *arguments: Any) -> T | ConfigError:
        """Call a task on a node. What a retry would not mend is returned rather than raised."""
        try:
            with self._logged_in():
                self._refuse_if_unshared()
                return task(self, *arguments)
        except (ConfigError, ListError) as error:
            return ConfigError(str(error))

    def put(self, name: str, data: bytes) -> None:
        """Write one of the job's files, encrypted."""
        self.store.put(f"{self.folder}/{name}", self._encrypted(data))

    def get(self, name: str) -> bytes | None:
        """Return the contents of one of the job's files, or None if it does not exist."""
        return self.get_all([name])[0]

    def get_all(self, names: Sequence[str]) -> list[bytes | None]:
        """Return the contents of several files, with None for each that does not exist."""
        found = self.store.get_all([f"{self.folder}/{name}" for name in names])
        return [data and self._decrypted(data) for data in found]

    def need(self, name: str) -> bytes:
        """Return a file that must be there."""
        if (data := self.get(name)) is None:
            raise ConfigError(f"{self.places[0]}/{self.folder}/{name} has gone; run it again.")
        return data

    def names_in(self, folder: str) -> set[str]:
        """Return the names of the files in one of the job's folders."""
        return set(self.store.sizes_in(f"{self.folder}/{folder}"))

    def put_sections(self, name: str, sections: Sequence[bytes]) -> None:
        """Write one file whose sections can be read apart. It starts with their bounds."""
        pieces = [section and self._encrypted(section) for section in sections]
        starts = itertools.accumulate(map(len, pieces), initial=_BOUNDS.size * len(pieces))
        bounds = itertools.starmap(_BOUNDS.pack, itertools.pairwise(starts))
        self.store.put(f"{self.folder}/{name}", b"".join([*bounds, *pieces]))

    def get_section(self, name: str, number: int) -> bytes:
        """Return one numbered section of a file, without reading the others."""
        name, at = f"{self.folder}/{name}", number * _BOUNDS.size
        start, end = _BOUNDS.unpack(self.store.get_range(name, at, at + _BOUNDS.size))
        return self._decrypted(self.store.get_range(name, start, end)) if start < end else b""

    def _refuse_if_unshared(self) -> None:
        for place in self.places:
            if not BlockingStore(place).get(f"{self.folder}/{_STATE}"):
                raise ConfigError(
                    f"The node {os.uname().nodename} does not share {place} with this machine. "
                    "Name a place on S3, or a folder that every node has at the same path."
                )

    @contextmanager
    def _logged_in(self) -> Iterator[None]:
        # The engine uses this process again, perhaps for someone else.
        before = _login_for_s3()
        os.environ.update(self.login)
        try:
            yield
        finally:
            for name in self.login.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)

    def _encrypted(self, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + AESGCM(self.key).encrypt(nonce, data, None)

    def _decrypted(self, data: bytes) -> bytes:
        try:
            return AESGCM(self.key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except InvalidTag:
            raise ConfigError(
                f"A file in {self.places[0]}/{self.folder} is damaged; run it again."
            ) from None
