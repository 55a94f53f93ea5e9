"""Checks that `download` takes linear time and bounded memory on long lists."""

import argparse
import itertools
import os
import time
from pathlib import Path

from benchmarks import corpus
from benchmarks.rig import BIN, MB, Meter, nginx, running, scratch, wait_for

_SHORT, _LONG, _ALLOWED_RATIO = 10_000, 100_000, 11
_HUGE, _WATCHED = 5_000_000, 200_000
_ALLOWED_START_SECONDS, _ALLOWED_BYTES = 5, 1000 * MB
_DOWNLOAD = [BIN / "picspider", "download", "list.csv", "--allow-network", "127.0.0.0/8"]


def write_list(folder: Path, port: int, rows: int) -> None:
    with (folder / "list.csv").open("w") as file:
        file.write("url,caption\n")
        file.writelines(
            f"http://127.0.0.1:{port}{corpus.path_of(row)},A photograph from row {row}\n"
            for row in range(rows)
        )
    os.sync()


def seconds_for(port: int, rows: int) -> float:
    with scratch() as folder:
        write_list(folder, port, rows)
        started = time.monotonic()
        with running(_DOWNLOAD, folder) as process:
            if process.wait():
                raise SystemExit("Some rows failed.")
        return time.monotonic() - started


def start_of_huge_list(port: int) -> tuple[float, int]:
    """Return the seconds until the first picture is stored, and the peak memory by then."""
    with scratch() as folder:
        write_list(folder, port, _HUGE)
        started = time.monotonic()
        with running(_DOWNLOAD, folder) as process, Meter(process.pid, pause=1) as meter:
            wait_for(lambda: any(folder.glob("output/save/default/*/*.jpg")))
            first = time.monotonic() - started
            wait_for(lambda: _holds(folder / "output/save/default", _WATCHED), 3600, pause=10)
        return first, meter.peak_bytes


def _holds(folder: Path, count: int) -> bool:
    with os.scandir(folder) as entries:
        return any(itertools.islice(entries, count - 1, None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of photographs")
    with nginx(corpus.build(parser.parse_args().pictures)) as port:
        short, long = (seconds_for(port, rows) for rows in (_SHORT, _LONG))
        print(
            f"{_SHORT:,} rows: {short:.1f} s; {_LONG:,} rows: {long:.1f} s, "
            f"{long / short:.1f} times as long",
            flush=True,
        )
        first, peak = start_of_huge_list(port)
    print(
        f"{_HUGE:,} rows: the first picture after {first:.1f} s; "
        f"{peak / MB:.0f} MB at the peak in the first {_WATCHED:,}"
    )
    raise SystemExit(
        long > short * _ALLOWED_RATIO or first > _ALLOWED_START_SECONDS or peak > _ALLOWED_BYTES
    )


if __name__ == "__main__":
    main()
