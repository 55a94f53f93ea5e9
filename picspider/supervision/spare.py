"""Starts a picture worker before it is needed, since its imports take a second."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from threading import Thread
from typing import IO

from picspider.supervision.processes import start_process, worker_command

SPARE_VARIABLE = "PICSPIDER_WORKER_IS_SPARE"

_COMMAND = worker_command("picture_download")
_spares: list[subprocess.Popen[bytes]] = []


@contextmanager
def spare_worker() -> Iterator[None]:
    """Keep one ready for `take_spare`, and end it if it is never taken."""
    _spares.append(start_process(_COMMAND, {**os.environ, SPARE_VARIABLE: "1"}, has_output=True))
    try:
        yield
    finally:
        while _spares:
            with _spares.pop() as unused:
                unused.kill()


def take_spare(
    command: Sequence[str], environment: Mapping[str, str]
) -> subprocess.Popen[bytes] | None:
    """Set the spare worker to work with this environment, if there is one for this command."""
    if not (_spares and command == _COMMAND and _spares[0].poll() is None):
        return None
    process = _spares.pop()
    assert process.stdin
    # From a thread, since a pipe holds only so much and the worker may not be reading yet.
    Thread(target=_send, args=(process.stdin, json.dumps(environment)), daemon=True).start()
    return process


def _send(pipe: IO[bytes], text: str) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(text.encode())


def wait_for_environment() -> None:
    """Wait, in the spare worker, until it is taken. It exits if the command ends first."""
    if not (given := sys.stdin.buffer.read()):
        sys.exit()
    os.environ.update(json.loads(given))
