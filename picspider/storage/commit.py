"""Puts a group of files on a local disk. It flushes their data, names them, and flushes again."""

import copy
import ctypes
import errno
import itertools
import os
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TEMPORARY_FOLDER = ".tmp"
REPLACED_SUFFIX = ".replaced"
NOTE_ATTRIBUTE = "user.picspider.note"

# From this many files on, one flush of the file system is cheaper than a flush of each. Below it,
# a waiting caller is better off not waiting for other programs' writes too.
_SYNCFS_FROM = 4
_syncfs = ctypes.CDLL(None, use_errno=True).syncfs if sys.platform == "linux" else None
# What `link` fails with on exFAT and some network shares, which have no hard links.
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP)
_serial_numbers = itertools.count()


class FileWrite(NamedTuple):
    """Holds one file of a group that is to be written."""

    name: str
    data: bytes
    replace: bool
    note: str = ""


def writer_name(pid: int | str) -> str:
    """Return what a process's temporary files start with, which tells them from a dead one's."""
    return f"{socket.gethostname()}@{pid}"


def commit(root: str, writes: list[FileWrite]) -> list[bool | OSError]:
    """Write files durably. Return for each whether it took its name, or the error that it met."""
    together = _syncfs is not None and len(writes) >= _SYNCFS_FROM
    start = f"{root}/{TEMPORARY_FOLDER}/{writer_name(os.getpid())}-"
    temporary = {index: f"{start}{next(_serial_numbers)}" for index in range(len(writes))}
    # An error is copied in without its traceback, which would hold this list and all the data.
    outcomes: list[bool | OSError] = [False] * len(writes)

    def discard(index: int) -> None:
        with suppress(OSError):
            os.unlink(temporary.pop(index))

    def for_each(step: Callable[[str, FileWrite], bool]) -> None:
        for index, path in list(temporary.items()):
            try:
                outcomes[index] = step(path, writes[index])
            except OSError as error:
                outcomes[index] = copy.copy(error)
                discard(index)

    try:
        for_each(lambda path, write: _write(path, write, flush=not together))
        if together and temporary:
            _flush_file_system(root)
        for_each(lambda path, write: _publish(path, f"{root}/{write.name}", write.replace))
        if together and temporary:
            _flush_file_system(root)
        else:
            _flush_folders(root, (writes[index].name for index in temporary))
    except OSError as error:
        for index in list(temporary):
            outcomes[index] = copy.copy(error)
            discard(index)
    return outcomes


def commit_made(root: str, name: str, path: str) -> None:
    """Give its name to a file, or to a folder of files, that was made on the same disk."""
    if not os.path.isdir(path):
        _with_folder(path, os.fsync)
    elif _syncfs:
        _flush_file_system(root)
    else:
        os.sync()
    try:
        _publish(path, f"{root}/{name}", replace=True)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        # The folder in its way goes aside, where it is removed with the rest of that one.
        os.rename(f"{root}/{name}", path + REPLACED_SUFFIX)
        os.rename(path, f"{root}/{name}")
    _flush_folders(root, [name])


def has_hard_links(empty_folder: Path) -> bool:
    """Return whether a folder's file system has hard links, which make a new name atomic."""
    (empty_folder / "file").touch()
    try:
        os.link(empty_folder / "file", empty_folder / "link")
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        return False
    return True


def _write(path: str, write: FileWrite, *, flush: bool) -> bool:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        descriptor = os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, flags, 0o666)
    try:
        rest = memoryview(write.data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if write.note and sys.platform == "linux":
            with suppress(OSError):  # Not every file system has extended attributes.
                os.setxattr(descriptor, NOTE_ATTRIBUTE, write.note.encode())
        if flush:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return True


def _publish(temporary: str, path: str, replace: bool) -> bool:
    move = _replace if replace else _move_unless_taken
    try:
        return move(temporary, path)
    except FileNotFoundError:
        # Usually only the key's own folder is new, and makedirs would first look at those above.
        try:
            os.mkdir(os.path.dirname(path))
        except (FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return move(temporary, path)


def _replace(temporary: str, path: str) -> bool:
    os.replace(temporary, path)
    return True


def _move_unless_taken(temporary: str, path: str) -> bool:
    try:
        os.link(temporary, path)
        created = True
    except FileExistsError:
        created = False
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        if not os.path.exists(path):
            return _replace(temporary, path)
        created = False
    os.unlink(temporary)
    return created


def _flush_file_system(root: str) -> None:
    def flush(descriptor: int) -> None:
        if _syncfs and _syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), root)

    _with_folder(root, flush)


def _flush_folders(root: str, names: Iterable[str]) -> None:
    """Flush every folder on the way to some files."""
    # Any folder on the way to a file may be new, and its name is in the folder above.
    folders = {
        "/".join([root, *name.split("/")[:depth]])
        for name in names
        for depth in range(name.count("/") + 1)
    }
    for folder in folders:
        _with_folder(folder, os.fsync)


def _with_folder(path: str, action: Callable[[int], None]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        action(descriptor)
    finally:
        os.close(descriptor)
