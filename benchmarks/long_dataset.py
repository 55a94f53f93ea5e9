"""Times a million rows to shards, with kills, and then a rerun, an edit and a removal."""

import argparse
import select
import socket
import sqlite3
import subprocess
import tarfile
import time
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.rig import BIN, MB, nginx, running, scratch

_SHARD = 10_000
_DOWNLOAD = [BIN / "picspider", "download", "list.csv", "--dataset", "set", "--resize", 32]
_DOWNLOAD += ["--allow-network", "127.0.0.1"]


def _write_list(folder: Path, port: int, count: int, edited: int = -1) -> None:
    with (folder / "list.csv").open("w") as file:
        file.write("url,label\n")
        for n in range(count):
            file.write(
                f"http://127.0.0.1:{port}/a.jpg?{n},{'edited' if n == edited else 'row'} {n}\n"
            )


def _memory_of(command: psutil.Process) -> str:
    worker = max(child.memory_info().rss for child in command.children())
    return f"{worker / MB:.0f} MB a worker, {command.memory_info().rss / MB:.0f} MB the command"


def _count_names(folder: Path) -> tuple[int, int]:
    """Return how many pictures all the shards have, and how many different ones."""
    names = sqlite3.connect("")
    names.execute("CREATE TABLE names (name)")
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as tar:
            pictures = [(name,) for name in tar.getnames() if name.endswith(".jpg")]
        names.executemany("INSERT INTO names VALUES (?)", pictures)
    return names.execute("SELECT count(*), count(DISTINCT name) FROM names").fetchone()


def _kill_workers(folder: Path, command: psutil.Process, marks: range, began: float) -> None:
    """Kill one of the command's workers whenever the dataset reaches one of these sizes."""
    for rows in marks:
        while not (folder / f"set/{rows // _SHARD - 1:05}.tar").exists():
            if command.status() == psutil.STATUS_ZOMBIE:
                raise SystemExit("It ended early.")
            time.sleep(0.2)
        seconds = time.monotonic() - began
        print(f"{rows:,} rows after {seconds:.0f} s: {_memory_of(command)}", flush=True)
        max(command.children(), key=lambda child: child.memory_info().rss).kill()


def _first_run(folder: Path, count: int) -> None:
    """Fetch the list, with a worker killed at each tenth of it, and the command itself halfway."""
    began, tenths = time.monotonic(), range(count // 10, count, count // 10)
    with running(_DOWNLOAD, folder) as process:
        _kill_workers(folder, psutil.Process(process.pid), tenths[:5], began)
        process.kill()
    with running(_DOWNLOAD, folder) as process:
        _kill_workers(folder, psutil.Process(process.pid), tenths[5:], began)
        if process.wait():
            raise SystemExit("Some rows failed.")
    print(f"{count:,} rows and their manifest after {time.monotonic() - began:.0f} s", flush=True)


def _time_change(what: str, command: list[object], folder: Path) -> None:
    """Run a command, and say how long it took and how many shards it wrote."""
    before = {path: path.stat().st_mtime_ns for path in folder.glob("set/*.tar")}
    began = time.monotonic()
    subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=subprocess.DEVNULL)
    seconds = time.monotonic() - began
    written = sum(path.stat().st_mtime_ns != earlier for path, earlier in before.items())
    print(f"{what}: {seconds:.1f} s, and {written} of {len(before)} shards written", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    count = parser.parse_args().count
    with scratch() as pictures, scratch() as folder:
        Image.radial_gradient("L").convert("RGB").resize((96, 64)).save(pictures / "a.jpg")
        with nginx(pictures) as port:
            _write_list(folder, port, count)
            _first_run(folder, count)
        with socket.create_server(("127.0.0.1", port)) as silent_site:
            _time_change("the same list again", _DOWNLOAD, folder)
            _time_change("the same, from a new output", [*_DOWNLOAD, "--output", "new"], folder)
            _write_list(folder, port, count, edited=1)
            _time_change("one caption edited", _DOWNLOAD, folder)
            urls = [f"--url=http://127.0.0.1:{port}/a.jpg?{n}" for n in range(0, count, count // 5)]
            remove = [BIN / "picspider", "dataset", "remove", "set", "--yes", *urls]
            _time_change("five samples removed", remove, folder)
            _time_change("checked", [BIN / "picspider", "dataset", "check", "set"], folder)
            if select.select([silent_site], [], [], 0)[0]:
                raise SystemExit("A later run made a request.")
        if (found := _count_names(folder / "set")) != (count - 5, count - 5):
            raise SystemExit("The shards have {:,} samples, of which {:,} differ.".format(*found))


if __name__ == "__main__":
    main()
