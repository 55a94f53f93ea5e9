"""Tells who is writing a dataset. Each writer keeps a small file fresh in `.picspider/runs`."""

import hashlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from pydantic import BaseModel, Field, ValidationError

from picspider.config import ConfigError
from picspider.datasets.catalog import STATE_FOLDER, ListState, machine_lock
from picspider.storage.blocking import BlockingStore

_FOLDER = f"{STATE_FOLDER}/runs"
# A run on a cluster has a folder here, under the id of its lease.
JOBS_FOLDER = f"{STATE_FOLDER}/jobs"
_RENEW_SECONDS, _EXPIRY_SECONDS = 10, 60


@cache
def this_machine() -> str:
    """Return a name that only processes which can see each other's ids share."""
    names = [socket.gethostname()]
    with suppress(OSError):
        names.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        names.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256(" ".join(names).encode()).hexdigest()[:16]


class Lease(BaseModel):
    """Shows that a writer is at work. The files that it stages start with its id."""

    list_name: str | None = None  # None for a writer that runs no list
    part: int = 1
    parts: int = 1
    spread: int = 0
    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    machine: str = Field(default_factory=this_machine)
    pid: int = Field(default_factory=os.getpid)
    renewed: float = Field(default_factory=time.time)

    @property
    def is_live(self) -> bool:
        """Return whether its writer may still be at work."""
        if self.machine != this_machine():
            return time.time() - self.renewed < _EXPIRY_SECONDS
        try:
            process = psutil.Process(self.pid)
            # One that began since is another process, which has been given the same id.
            is_same = process.create_time() < self.renewed + _RENEW_SECONDS
            return is_same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def overlaps(self, other: "Lease") -> bool:
        """Return whether two runs would fetch some of the same rows of one list."""
        is_same_list = bool(self.list_name) and self.list_name == other.list_name
        is_divided_alike = (self.parts, self.spread) == (other.parts, other.spread)
        return is_same_list and (self.part == other.part or not is_divided_alike)

    def state_from(self, before: ListState | None) -> ListState:
        """Return a list's state, or a new one if the list was divided in another way."""
        is_alike = before and (before.parts, before.spread) == (self.parts, self.spread)
        return before if before and is_alike else ListState(parts=self.parts, spread=self.spread)


def live_leases(store: BlockingStore) -> list[Lease]:
    """Return the leases of the writers that are at work."""
    return [lease for lease in _all_leases(store) if lease.is_live]


@contextmanager
def holding(store: BlockingStore, lease: Lease) -> Iterator[None]:
    """Hold a lease, or raise ConfigError if another writer rules it out."""
    name, stopped = f"{_FOLDER}/{lease.id}.json", threading.Event()

    def write() -> None:
        lease.renewed = time.time()
        store.put(name, lease.model_dump_json().encode())

    def keep_fresh() -> None:
        while not stopped.wait(_RENEW_SECONDS):
            with suppress(OSError):
                write()

    renewer = threading.Thread(target=keep_fresh, daemon=True)
    try:
        with machine_lock(store):
            # Its own comes first, so that of two that start together at least one sees the other.
            write()
            try:
                _refuse_rivals(store, lease)
            except ConfigError:
                store.delete(name)
                raise
        renewer.start()
        yield
    finally:
        stopped.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(OSError):
            store.delete(name)


def _refuse_rivals(store: BlockingStore, own: Lease) -> None:
    for other in _all_leases(store):
        is_far = other.machine != own.machine
        later = f" If it was killed, try again in {_EXPIRY_SECONDS} s." if is_far else ""
        if not other.is_live:
            store.delete(f"{_FOLDER}/{other.id}.json")
        elif other.id != own.id and own.overlaps(other):
            part = f", part {other.part}/{other.parts}," if other.parts > 1 else ""
            if other.parts == own.parts and other.spread != own.spread:
                later += " Give every part the same --per-host."
            raise ConfigError(
                f"Another run of {own.list_name}{part} is writing {store.location}.{later}"
            )
        elif is_far and not store.has_atomic_create():
            raise ConfigError(
                f"Another machine is writing {store.location}, and that store can't refuse to "
                f"overwrite a file, so only one machine may write it at a time.{later}"
            )


def _all_leases(store: BlockingStore) -> list[Lease]:
    leases = []
    for data in store.get_all([f"{_FOLDER}/{name}" for name in store.sizes_in(_FOLDER)]):
        with suppress(ValidationError):
            leases.append(Lease.model_validate_json(data or b""))
    return leases
