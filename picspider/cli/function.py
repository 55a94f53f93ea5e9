"""Offers `picspider download` as a Python function."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from picspider.cli.arguments import as_arguments, rows_of, with_transform_in, without_bytes
from picspider.config import ConfigError
from picspider.contract.summaries import DownloadSummary
from picspider.lists.cells import plain
from picspider.storage.scratch import scratch_folder
from picspider.supervision.processes import exit_with_parent

# The arguments are in a file, because `ps` shows a command line to everyone.
_COMMAND = (
    "import json, pathlib, sys; sys.argv[1:] = json.loads(pathlib.Path(sys.argv[1]).read_text()); "
    "from picspider.cli.main import main; main()"
)
_LAST_LINES = 10


def download(rows_or_path: str | os.PathLike[str] | Iterable[Any], **flags: Any) -> DownloadSummary:
    """Download a list, which is a path or rows: dicts, URLs or a data frame.

    `flags` are the command's, with `_` for `-`. One that may be repeated takes a list, and `header`
    and `setting` take a dict. `transform` may be a function.

    Raises ConfigError if it could not run; a row that fails is counted.

    It runs in its own process, so it leaves the caller's event loop, signals and logging alone.
    With `on`, it runs in the caller's, which has the connection to Ray or the Spark session.
    """
    with scratch_folder() as folder, (folder / "rows").open("w+b") as rows:
        path = "-"
        if isinstance(rows_or_path, str | os.PathLike):
            path = os.fspath(rows_or_path)
        else:
            rows.writelines(
                f"{json.dumps(plain(without_bytes(row)))}\n".encode()
                for row in rows_of(rows_or_path)
            )
            rows.seek(0)
            flags["format"] = "jsonl"
        flags = with_transform_in(folder, flags)
        if flags.get("on"):
            return _download_here([*as_arguments(flags), "--", path], rows.fileno())
        summary = Path(flags.pop("summary", None) or folder / "summary")
        arguments = ["download", *as_arguments(flags | {"summary": summary}), "--", path]
        (folder / "arguments").write_text(json.dumps(arguments))
        _run([sys.executable, "-P", "-c", _COMMAND, str(folder / "arguments")], rows)
        return DownloadSummary(**json.loads(summary.read_bytes()))


def _download_here(arguments: list[str], pipe: int) -> DownloadSummary:
    # Imported here, since a caller who needs only a process should not wait for these.
    from picspider.cli.download import parse_flags, run_download
    from picspider.cli.options import checked_config

    flags = parse_flags(arguments)
    config = checked_config(flags.overrides())
    try:
        return run_download(flags, config, ["download", *arguments], lambda _: None, pipe)
    except OSError as error:
        raise ConfigError(str(error)) from error


def _run(command: list[str], rows: Any) -> None:
    with subprocess.Popen(
        command,
        stdin=rows,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | {"TYPER_USE_RICH": "0"},
        text=True,
        start_new_session=True,
        preexec_fn=exit_with_parent,
    ) as process:
        last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        try:
            for line in process.stderr or ():
                sys.stderr.write(line)
                last_lines.append(line)
        except BaseException:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    if process.returncode not in (0, 1):
        cause = "".join(last_lines).rpartition("picspider: ")[2].rpartition("Error: ")[2].strip()
        raise ConfigError(cause or f"The download ended with status {process.returncode}.")
