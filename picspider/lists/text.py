"""The lines of a text file, none longer than a task may be."""

import itertools
from collections.abc import Iterator
from typing import TextIO

from picspider.contract.messages import MAX_TASK_BYTES

TOO_LONG = "It is over 1 MiB."

NumberedLine = tuple[int, str | None]  # None stands for a line that is too long


def numbered_lines(start: str, file: TextIO) -> Iterator[NumberedLine]:
    """`start` is what has been read of the file already."""
    *whole, begun = start.split("\n")
    numbers = itertools.count(1)
    for text in whole:
        yield next(numbers), text.removeprefix("\ufeff")
    while line := begun + file.readline(MAX_TASK_BYTES + 1):
        begun = ""
        if len(line) <= MAX_TASK_BYTES:
            yield next(numbers), line.removesuffix("\n").removeprefix("\ufeff")
            continue
        yield next(numbers), None
        while line and not line.endswith("\n"):
            line = file.readline(MAX_TASK_BYTES)
