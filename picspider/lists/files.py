"""Finds the files of a list that is given as files, folders, globs or addresses."""

import glob
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from picspider.config.extras import needing_extra
from picspider.contract.outcomes import TaskError
from picspider.contract.secrets import masked_text
from picspider.lists.addresses import ListFetcher, is_address
from picspider.lists.rows import ListError

_LIST_NAME = re.compile(
    r"(?!(readme|licen[cs]e)\b|.*_stats\.json)"
    r"(.*\.(txt|csv|tsv|json|jsonl|ndjson|parquet|pq|xlsx)|part-[\w-]+)(\.gz)?",
    re.I,
)
_WILDCARD = re.compile(r"[*?[]")
_S3_BUFFER_BYTES = 1024 * 1024


class ListFile(NamedTuple):
    """Stands for one file of a list."""

    name: str
    size: int  # 0 for a pipe
    open: Callable[[], io.BufferedReader]


def files_of(
    paths: Sequence[str], pipe: int | None = None, fetcher: ListFetcher | None = None
) -> list[ListFile]:
    """Return the files that some paths name. `pipe` stands in for standard input."""
    files = []
    for path in paths:
        if fetcher and is_address(path):
            files.append(ListFile(masked_text(path), 0, partial(_fetch, fetcher, path)))
            continue
        try:
            found = list(_on_s3(path) if path.startswith("s3://") else _on_this_machine(path, pipe))
        except OSError as error:
            which = path if len(paths) > 1 else "It"
            raise ListError(f"{which} can't be read ({error.strerror or error}).") from None
        if not found:
            where = f"in {path}" if len(paths) > 1 else "there"
            raise ListError(f"No text, CSV, TSV, JSON, Parquet or xlsx file is {where}.")
        files += found
    return list({file.name: file for file in files}.values())


def _on_this_machine(path: str, pipe: int | None) -> Iterator[ListFile]:
    if path == "-":
        # Not sys.stdin, whose lock a waiting thread would hold while Python exits.
        yield ListFile(path, 0, lambda: open(pipe or sys.stdin.fileno(), "rb", closefd=False))
        return
    is_glob = _WILDCARD.search(path) and not os.path.lexists(path)
    for match in sorted(glob.glob(path, recursive=True)) if is_glob else [path]:  # noqa: PTH207
        names = [] if is_glob and _is_ignored(Path(match).name) else [match]
        if names and Path(match).is_dir():
            inside = (
                str(one.relative_to(match)) for one in Path(match).rglob("*") if one.is_file()
            )
            names = [str(Path(match, name)) for name in _lists_among(inside)]
        for name in names:
            yield ListFile(name, Path(name).stat().st_size, partial(_open, name))


def _fetch(fetcher: ListFetcher, address: str) -> io.BufferedReader:
    try:
        return fetcher.open(address)
    except TaskError as error:
        raise ListError(error.detail) from None


def _open(name: str) -> io.BufferedReader:
    return Path(name).open("rb")


def _on_s3(address: str) -> Iterator[ListFile]:
    with needing_extra("S3", "obstore"):
        from picspider.storage.s3_files import S3Files

    bucket, _, pattern = address.removeprefix("s3://").rstrip("/").partition("/")
    files, (fixed, *wild) = S3Files(bucket), _WILDCARD.split(pattern, maxsplit=1)
    if pattern and (size := files.size_of(pattern)) is not None:
        sizes, names = {pattern: size}, [pattern]
    elif wild:
        sizes = files.sizes_below(fixed.rpartition("/")[0])
        matches = (name for name in sorted(sizes) if fnmatchcase(name, pattern))
        names = [name for name in matches if not _is_ignored(name.rpartition("/")[2])]
    else:
        sizes, start = files.sizes_below(pattern), pattern and f"{pattern}/"
        names = [start + name for name in _lists_among(one.removeprefix(start) for one in sizes)]
    for name in names:
        opener = partial(files.open, name, sizes[name], _S3_BUFFER_BYTES)
        yield ListFile(f"s3://{bucket}/{name}", sizes[name], opener)


def _lists_among(names: Iterable[str]) -> list[str]:
    return sorted(
        name
        for name in names
        if _LIST_NAME.fullmatch(name.rpartition("/")[2])
        and not any(map(_is_ignored, name.split("/")))
    )


def _is_ignored(name: str) -> bool:
    """Return whether a file in a folder is no list."""
    # Spark leaves `_SUCCESS` and `.crc` files, and an open workbook has a `~$` file.
    return name.startswith((".", "_", "~$")) or name.endswith(".crc")
