"""Reads the lines of a text file, none longer than a task may be."""

import itertools
from collections.abc import Callable, Iterator
from typing import TextIO

from picspider.contract.messages import MAX_TASK_BYTES
from picspider.lists.rows import ListError

TOO_LONG = "It is over 1 MiB."

_HOPELESS_LINE_BYTES = 64 * 1024 * 1024

NumberedLine = tuple[int, str | None]  # None stands for a line that is too long


def numbered_lines(
    start: str, file: TextIO, on_open_end: Callable[[], None]
) -> Iterator[NumberedLine]:
    """Yield the lines of a file, of which `start` has been read already.

    `on_open_end` is called if no line break follows the last.
    """
    *whole, begun = start.split("\n")
    numbers = itertools.count(1)
    for text in whole:
        yield next(numbers), text.removeprefix("\ufeff")
    while line := begun + file.readline(MAX_TASK_BYTES + 1):
        begun = ""
        if len(line) <= MAX_TASK_BYTES:
            if not line.endswith("\n"):
                on_open_end()
            yield next(numbers), line.removesuffix("\n").removeprefix("\ufeff")
            continue
        number, length = next(numbers), len(line)
        while line and not line.endswith("\n"):
            line = file.readline(MAX_TASK_BYTES)
            if (length := length + len(line)) > _HOPELESS_LINE_BYTES:
                raise ListError(f"Line {number} is over 64 MiB long, where a row may have 1 MiB.")
        yield number, None
