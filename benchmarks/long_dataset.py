"""A million rows through `download --dataset`: each once, in linear time and flat memory."""

import argparse
import sqlite3
import tarfile
import time
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.rig import BIN, MB, nginx, running, scratch

_SHARD = 10_000


def _memory_of(pid: int) -> str:
    parent = psutil.Process(pid)
    workers = [child for child in parent.children() if "crawl" in child.cmdline()]
    (redis,) = set(parent.children()) - set(workers)
    sizes = [
        max(one.memory_info().rss for one in some) / MB for some in (workers, [parent], [redis])
    ]
    return "{:.0f} MB a worker, {:.0f} the command and {:.0f} Redis".format(*sizes)


def _count_names(folder: Path) -> tuple[int, int]:
    """Of pictures in all the shards: how many there are, and how many different ones."""
    names = sqlite3.connect("")
    names.execute("CREATE TABLE names (name)")
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as tar:
            pictures = [(name,) for name in tar.getnames() if name.endswith(".jpg")]
        names.executemany("INSERT INTO names VALUES (?)", pictures)
    return names.execute("SELECT count(*), count(DISTINCT name) FROM names").fetchone()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    count = parser.parse_args().count
    with scratch() as pictures, nginx(pictures) as port, scratch() as folder:
        Image.radial_gradient("L").convert("RGB").resize((96, 64)).save(pictures / "a.jpg")
        with (folder / "list.csv").open("w") as file:
            file.write("url,label\n")
            file.writelines(f"http://127.0.0.1:{port}/a.jpg?{n},row {n}\n" for n in range(count))
        command = [BIN / "picspider", "download", "list.csv", "--dataset", "set", "--resize", 32]
        began = time.monotonic()
        with running([*command, "--allow-network", "127.0.0.1"], folder) as process:
            for rows in (count // 10, count // 2, count * 95 // 100):
                while not (folder / f"set/{rows // _SHARD - 1:05}.tar").exists():
                    if process.poll() is not None:
                        raise SystemExit("It ended early.")
                    time.sleep(0.2)
                seconds = time.monotonic() - began
                print(f"{rows:,} rows after {seconds:.0f} s: {_memory_of(process.pid)}", flush=True)
            if process.wait():
                raise SystemExit("Some rows failed.")
        print(f"{count:,} rows and their manifest after {time.monotonic() - began:.0f} s")
        if (found := _count_names(folder / "set")) != (count, count):
            raise SystemExit("The shards have {:,} samples, of which {:,} differ.".format(*found))


if __name__ == "__main__":
    main()
