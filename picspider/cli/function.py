"""`picspider download` as a function."""

import json
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from picspider.config import ConfigError
from picspider.contract.summaries import DownloadSummary
from picspider.lists.cells import is_text, plain
from picspider.storage.scratch import scratch_folder
from picspider.supervision.child import exit_with_parent

# The arguments are in a file, because `ps` shows a command line to everyone.
_COMMAND = (
    "import json, pathlib, sys; sys.argv[1:] = json.loads(pathlib.Path(sys.argv[1]).read_text()); "
    "from picspider.cli.main import main; main()"
)
_PAIR_SIGNS = {"header": ": ", "setting": "="}
_LAST_LINES = 10


def download(rows_or_path: str | os.PathLike[str] | Iterable[Any], **flags: Any) -> DownloadSummary:
    """Download a list, which is a path or rows: dicts, URLs or a data frame.

    `flags` are the command's, with `_` for `-`. One that may be repeated takes a list, and `header`
    and `setting` take a dict. `transform` may be a function.

    Raises ConfigError if it could not run; a row that fails is counted.

    It runs in its own process, so it leaves the caller's event loop, signals and logging alone.
    """
    with scratch_folder() as folder, (folder / "rows").open("w+b") as rows:
        path = "-"
        if isinstance(rows_or_path, str | os.PathLike):
            path = os.fspath(rows_or_path)
        else:
            rows.writelines(
                f"{json.dumps(plain(_without_bytes(row)))}\n".encode()
                for row in _rows_of(rows_or_path)
            )
            rows.seek(0)
            flags["format"] = "jsonl"
        if callable(transform := flags.get("transform")):
            flags |= {"transform": _name_of(transform), "pickled_transform": folder / "transform"}
            flags["pickled_transform"].write_bytes(_pickled(transform))
        summary = Path(flags.pop("summary", None) or folder / "summary")
        arguments = ["download", *_as_arguments(flags | {"summary": summary}), "--", path]
        (folder / "arguments").write_text(json.dumps(arguments))
        _run([sys.executable, "-P", "-c", _COMMAND, str(folder / "arguments")], rows)
        return DownloadSummary(**json.loads(summary.read_bytes()))


def _name_of(function: Any) -> str:
    """Return the name that a dataset knows a transform by."""
    function = function.func if isinstance(function, partial) else function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__ or '__main__'}:{named.__qualname__}"


def _pickled(function: Any) -> bytes:
    """Return a function as imaging/editing.py loads it, with the folders of what it imports."""
    import cloudpickle  # The standard library can't pickle what a notebook defines.

    try:
        return pickle.dumps(
            ([str(Path(one).absolute()) for one in sys.path], cloudpickle.dumps(function))
        )
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(
            f"The transform can't be sent to the workers ({error}). Have it open what it needs "
            "when it is first called."
        ) from None


def _without_bytes(value: Any) -> Any:
    """Leave out the cells that hold bytes, as the reader of Parquet leaves out such columns."""
    if not isinstance(value, dict):
        return value
    return {
        name: _without_bytes(cell)
        for name, cell in value.items()
        if name == "key" or not isinstance(cell, bytes) or is_text(cell)
    }


def _rows_of(rows: Any) -> Iterable[Any]:
    """Iterating over a data frame would give its columns."""
    # Asked of the class, since pandas makes an attribute of each column.
    kind = type(rows)
    if hasattr(kind, "collect"):  # A lazy frame.
        return _rows_of(rows.collect())
    for method in ("to_pylist", "to_dicts"):  # pyarrow's and polars's
        if hasattr(kind, method):
            return list(getattr(rows, method)())
    if hasattr(kind, "columns") and hasattr(kind, "reset_index"):  # pandas's
        # An index with a name was a column, such as `key`, and `to_dict` would leave it out.
        levels = [name for name in rows.index.names if name and name not in rows.columns]
        return list((rows.reset_index(levels) if levels else rows).to_dict("records"))
    if isinstance(rows, Mapping):
        return _rows_of_columns(rows)
    return map(_as_row, rows)


def _rows_of_columns(columns: Mapping[Any, Any]) -> Iterator[dict[Any, Any]]:
    if any(isinstance(one, str) or not isinstance(one, Iterable) for one in columns.values()):
        raise ConfigError("A dict is read as columns, each a list. Put a single row in a list.")
    try:
        for row in zip(*columns.values(), strict=True):
            yield dict(zip(columns, row, strict=True))
    except ValueError:
        raise ConfigError("The dict's columns differ in length.") from None


def _as_row(row: Any) -> Any:
    if isinstance(row, os.PathLike):
        raise ConfigError("To download several files, give their folder or a glob.")
    if hasattr(row, "_asdict"):  # A named tuple, as `itertuples` gives.
        return row._asdict()
    return dict(row) if hasattr(row, "keys") else row


def _as_arguments(flags: Mapping[str, Any]) -> Iterator[str]:
    values: list[Any]
    for name, given in flags.items():
        flag = "--set" if name == "setting" else f"--{name.replace('_', '-')}"
        if isinstance(given, Mapping):
            values = [f"{key}{_PAIR_SIGNS.get(name, '=')}{given[key]}" for key in given]
        elif isinstance(given, list | tuple):
            values = [",".join(given)] if name == "columns" else list(given)
        else:
            values = [] if given is None or given is False else [given]
        yield from (flag if value is True else f"{flag}={value}" for value in values)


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
