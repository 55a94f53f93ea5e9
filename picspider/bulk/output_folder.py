"""Locks a run's output folder, and lays it out."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from picspider.archive.listings import STATE_FOLDER
from picspider.config import ConfigError


class OutputFolder(NamedTuple):
    """Names the places that a run keeps its own files in."""

    state: Path  # for what later runs need
    work: Path  # for what only this run does
    workers_lock: Path


@contextmanager
def holding_output(output: str) -> Iterator[OutputFolder]:
    """Lock an output folder, once the workers of a killed run have gone from it."""
    state = Path(output, STATE_FOLDER)
    state.mkdir(parents=True, exist_ok=True)
    state.chmod(0o700)  # The rows of the present run have their secrets.
    folder = OutputFolder(state, state / "work", state / "workers.lock")
    with (state / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"Another download is using {output}; give this one its own --output."
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        with folder.workers_lock.open("w") as workers, suppress(OSError):
            fcntl.flock(workers, fcntl.LOCK_EX)
        shutil.rmtree(folder.work, ignore_errors=True)
        folder.work.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder.work, ignore_errors=True)
