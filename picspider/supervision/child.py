"""Starts, watches and stops one child process."""

import asyncio
import os
import subprocess
import time
from collections.abc import Mapping, Sequence

from picspider.supervision.processes import start_process
from picspider.supervision.spare import take_spare


class ChildProcess:
    """Runs a process that can be started again, and that ends with its parent."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        *,
        environment: Mapping[str, str] | None = None,
        standard_input: bytes = b"",
        inherited_files: Sequence[int] = (),
        has_output: bool = False,
    ) -> None:
        self.name = name
        self._command = command
        self._environment = {**os.environ, **(environment or {})}
        self._standard_input = standard_input
        self._inherited_files = inherited_files
        self._has_output = has_output
        self.start()

    def start(self) -> None:
        """Start the process, or take over one that was started ahead for this command."""
        self.started = time.monotonic()
        if spare := take_spare(self._command, self._environment):
            self.process = spare
            return
        self.process = start_process(
            self._command,
            self._environment,
            has_output=self._has_output,
            inherited_files=self._inherited_files,
        )
        if self.process.stdin:
            with self.process.stdin:
                self.process.stdin.write(self._standard_input)

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def describe_exit(self) -> str:
        """Return the words that say how the process ended."""
        status = self.process.returncode
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def read_output(self) -> bytes:
        """Return what it has written to its standard output since the last call."""
        return (self.process.stdout and self.process.stdout.read()) or b""

    def end_by(self, deadline: float) -> None:
        """Wait for it to end, and kill it at a time of the monotonic clock."""
        try:
            self.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    async def stop(self, seconds: float) -> None:
        """Ask the process to end, and kill it if it has not within some seconds."""
        self.process.terminate()
        deadline = time.monotonic() + seconds
        try:
            while self.is_running and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
        finally:
            self.process.kill()
            self.process.wait()
