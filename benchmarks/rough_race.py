"""Races picspider with no flags, and img2dataset at its best, on a slow web with dead hosts."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import corpus, rough_web
from benchmarks.contenders import install_peers
from benchmarks.dataset_race import QUIET, enter_namespace, img2dataset, samples_in
from benchmarks.rig import BIN, running, scratch


class Conditions(NamedTuple):
    rows: int
    misses: int = 150  # that the resolver takes at once
    megabits: float = 0
    queue_ms: int = 100  # that a packet may wait for the link
    has_peer: bool = False


class Result(NamedTuple):
    seconds: float
    lost: int  # good rows
    good: int
    link_share: float  # that was used, from the start of the command to its end
    picture_share: float  # of the link, that the stored pictures' own bytes took


CONDITIONS = {
    "open": Conditions(10_000, has_peer=True),
    "small resolver": Conditions(3000, misses=30, has_peer=True),
    "20 Mbit/s": Conditions(3000, megabits=20, has_peer=True),
    "8 Mbit/s": Conditions(1500, megabits=8),
    "8 Mbit/s, long queue": Conditions(1500, megabits=8, queue_ms=2000),
    "2 Mbit/s": Conditions(500, megabits=2),
}


def picspider(rows: int) -> list[object]:
    command = [BIN / "picspider", "download", "list.txt", "--dataset", "dataset"]
    return [*command, "--resize", 256, "--resize-mode", "pad", "--allow-network", "127.0.0.0/8"]


def run(command: Callable[[int], list[object]], pictures: Path, conditions: Conditions) -> Result:
    """Time a command on a new web, whose resolver knows no name yet."""
    rows, misses, megabits, queue_ms, _ = conditions
    web = rough_web.serving(pictures, rows, misses=misses, megabits=megabits, queue_ms=queue_ms)
    with web as work, scratch() as folder:
        (folder / "list.txt").write_text("\n".join(work.urls))
        began, carried = time.monotonic(), -_bytes_carried()
        with running(command(rows), folder, work.environment | QUIET) as process:
            if process.wait(1200) > 1:
                raise SystemExit(f"{command(rows)[0]} failed.")
        seconds, carried = time.monotonic() - began, carried + _bytes_carried()
        stored = len(dict(samples_in(folder / "dataset")))
    capacity = megabits * 125_000 * seconds or float("inf")
    picture_bytes = work.good_bytes * stored / work.good
    return Result(
        seconds, work.good - stored, work.good, carried / capacity, picture_bytes / capacity
    )


def _bytes_carried() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_recv


def hold(name: str, pictures: Path, rounds: int) -> None:
    conditions, field = CONDITIONS[name], {"picspider": picspider}
    if conditions.has_peer:
        field["img2dataset"] = partial(img2dataset, threads=256)
    results: dict[str, list[Result]] = {who: [] for who in field}
    for number in range(rounds):
        for who in reversed(field) if number % 2 else field:
            results[who].append(run(field[who], pictures, conditions))
    for who, own in results.items():
        seconds = [one.seconds for one in own]
        worst = max(own, key=lambda one: (one.lost, one.seconds))
        link = f", link {worst.link_share:.0%} used and {worst.picture_share:.0%} by pictures"
        print(
            f"{name}: {who}, {statistics.median(seconds):.1f} s ({min(seconds):.1f} to "
            f"{max(seconds):.1f}), at worst {worst.lost:,} of {worst.good:,} good rows lost"
            + link
            * bool(conditions.megabits),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of photographs")
    parser.add_argument("--rounds", type=int, default=3, help="of the race on an open link")
    parser.add_argument("--only", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    options = parser.parse_args()
    install_peers()
    pictures = corpus.build_mixed(options.pictures)
    enter_namespace()
    for name in options.only:
        hold(name, pictures, options.rounds if name == "open" else 1)


if __name__ == "__main__":
    main()
