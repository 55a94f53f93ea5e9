"""Starts a process that ends with its parent."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def worker_command(spider: str) -> list[str]:
    """Return the command that runs one worker."""
    # -P: a file in the user's folder must not stand in for one of our modules.
    return [sys.executable, "-P", "-m", "picspider", "crawl", spider]


def start_process(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    has_output: bool,
    inherited_files: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Start a process whose standard input is a pipe. Reading its output never blocks."""
    # Its own session, so that Ctrl-C reaches only the parent, which stops children in order.
    process = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE if has_output else subprocess.DEVNULL,
        pass_fds=inherited_files,
        start_new_session=True,
        preexec_fn=exit_with_parent,
    )
    if process.stdout:
        os.set_blocking(process.stdout.fileno(), False)
    return process


def exit_with_parent() -> None:
    """Have this process ended when its parent is, even by `kill -9`."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
