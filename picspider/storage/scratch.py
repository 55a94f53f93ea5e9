"""Makes temporary room on disk, which is freed even if its process is killed."""

import fcntl
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = "picspider-run-"


def scratch_database(*, autocommit: bool = False) -> sqlite3.Connection:
    """Return a database in a temporary file, for what need not fit in memory."""
    return sqlite3.connect("", isolation_level=None if autocommit else "DEFERRED")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder, having removed those of dead processes."""
    for stale in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # It may be in use, or another user's.
        with suppress(OSError), _locked(stale):
            shutil.rmtree(stale)
    with ExitStack() as stack:
        while True:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
            # Another run that starts in the same instant may take it for a dead one's.
            with suppress(BlockingIOError, FileNotFoundError):
                stack.enter_context(_locked(folder))
                if folder.exists():
                    break
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock a folder for the length of the block."""
    # The kernel ends the lock with its process, however that ends.
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
