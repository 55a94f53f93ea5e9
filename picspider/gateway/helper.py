"""Runs long work in a process of its own, so that the gateway stays small and quick."""

import asyncio
import os
import pickle
import sys
from collections.abc import AsyncGenerator, Callable
from typing import Any

from picspider.config import ConfigError

_REFUSED = 3
_CHUNK = 256 * 1024
_NICENESS = 5


async def output_of(work: Callable[..., None], **arguments: Any) -> AsyncGenerator[bytes]:
    """Yield what a function writes to the file that it is given first. Raises its ConfigError."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        "-m",
        __name__,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        limit=_CHUNK,
    )
    assert process.stdin and process.stdout
    try:
        process.stdin.write(pickle.dumps((work, arguments)))
        process.stdin.close()
        is_refused = await process.stdout.read(1) == bytes([_REFUSED])
        if is_refused:
            raise ConfigError((await process.stdout.read()).decode())
        while chunk := await process.stdout.read(_CHUNK):
            yield chunk
        if await process.wait():
            raise OSError(f"{work.__name__} failed; its traceback is above")
    finally:
        if process.returncode is None:
            process.kill()


class _Output:
    """Writes to standard output, whose first byte says whether a result or a refusal follows."""

    def __init__(self) -> None:
        self.has_begun = False

    def write(self, data: bytes) -> int:
        if not self.has_begun:
            self.has_begun = True
            sys.stdout.buffer.write(b"\0")
        return sys.stdout.buffer.write(data)


def _main() -> None:
    os.nice(_NICENESS)
    work, arguments = pickle.load(sys.stdin.buffer)
    output = _Output()
    try:
        work(output, **arguments)
    except ConfigError as error:
        if output.has_begun:
            raise
        sys.stdout.buffer.write(bytes([_REFUSED]) + str(error).encode())


if __name__ == "__main__":
    _main()
