"""Races picspider, img2dataset and Daft from a list to shards, of copies or of originals.

The peers use the system's resolver, so it all runs in a network and mount namespace of its own.
"""

import argparse
import fcntl
import io
import json
import math
import os
import socket
import statistics
import struct
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy
import pyarrow.parquet
from PIL import Image, ImageOps

from benchmarks import corpus, real_web, sites
from benchmarks.contenders import CORES, install_peers
from benchmarks.rig import BIN, MB, ROOT, WORK, Meter, nginx, running, scratch
from benchmarks.sites import Work

Command = Callable[[int], list[object]]  # from the number of rows

_ROWS, _ORIGINALS = 6000, 12_000
_INSIDE = "BENCHMARK_NAMESPACE"
_SIOCSIFFLAGS, _UP_AND_RUNNING = 0x8914, 0x41
QUIET = {"NO_ALBUMENTATIONS_UPDATE": 1, "DO_NOT_TRACK": 1, "DAFT_PROGRESS_BAR": 0}


def picspider(rows: int, mode: str | None = "pad") -> list[object]:
    command = [BIN / "picspider", "download", "list.txt", "--dataset", "dataset"]
    command += ["--resize", 256, "--resize-mode", mode] if mode else []
    command += ["--timeout", 10, "--retries", 0, "--allow-network", "127.0.0.0/8"]
    return [*command, "--shard-size", -(-rows // CORES)]


def img2dataset(rows: int, mode: str | None = "border", threads: int = 16) -> list[object]:
    command = [WORK / "img2dataset/bin/img2dataset", "--url_list", "list.txt"]
    command += ["--resize_mode", mode or "no", "--skip_reencode", not mode, "--image_size", 256]
    command += ["--output_folder", "dataset", "--output_format", "webdataset"]
    command += ["--processes_count", CORES, "--thread_count", threads]
    return [*command, "--number_sample_per_shard", -(-rows // CORES)]


def daft(rows: int) -> list[object]:
    return [WORK / "daft/bin/python", "-P", ROOT / "benchmarks/peers/daft_pipeline.py", 32, 256]


def bare_loop(rows: int) -> list[object]:
    (libraries,) = WORK.glob("pycurl/lib/*/site-packages")
    script = ROOT / "benchmarks/peers/bare_shards.py"
    return ["env", f"PYTHONPATH={libraries}", sys.executable, "-P", script, CORES]


class Race(NamedTuple):
    work: Callable[[], AbstractContextManager[Work]]
    ours: Command
    peer: Command
    target: float  # the ratio that we must reach
    peers_rows: int | None = None  # if it is too slow to be given them all


def races(pictures: Path, mixed: Path) -> dict[str, Race]:
    def web(trust: str) -> Callable[[], AbstractContextManager[Work]]:
        hosts, path_of = real_web.hosts_in_order(_ROWS), corpus.mixed_path_of
        return partial(real_web.serving, mixed, hosts, path_of=path_of, trust=trust, dns=53)

    return {
        "bare loop": Race(web("one certificate"), picspider, bare_loop, 0.8),
        "bundle": Race(web("bundle"), picspider, img2dataset, 6.5, peers_rows=2000),
        "one certificate": Race(web("one certificate"), picspider, img2dataset, 2.6),
        "no TLS": Race(web("no TLS"), picspider, daft, 2),
        "originals": Race(
            partial(sites.over_http, pictures, _ORIGINALS),
            partial(picspider, mode=None),
            partial(img2dataset, mode=None),
            1.5,
        ),
    }


def samples_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as tar:
            for member in (one for one in tar.getmembers() if one.name.endswith(".jpg")):
                facts = json.load(tar.extractfile(member.name.replace(".jpg", ".json")))
                yield facts["url"], tar.extractfile(member).read()
    if not any(folder.glob("*.tar")):
        rows = pyarrow.parquet.read_table(folder).to_pylist()
        yield from ((row["url"], row["image"]) for row in rows if row["image"])


def _run(command: Command, work: Work, rows: int) -> tuple[float, Meter, dict[str, bytes]]:
    with scratch() as folder:
        (folder / "list.txt").write_text("\n".join(work.urls[:rows]))
        began = time.monotonic()
        with running(command(rows), folder, work.environment | QUIET) as process:
            with Meter(process.pid, pause=1) as meter:
                if process.wait(1200):
                    raise SystemExit(f"{command(rows)[0]} failed.")
                seconds = time.monotonic() - began
            samples = dict(samples_in(folder / "dataset"))
            if len(samples) != rows:
                raise SystemExit(f"{len(samples):,} samples instead of {rows:,}.")
    return seconds, meter, samples


def hold(name: str, race: Race, rounds: int) -> None:
    runs: dict[str, list[tuple[float, Meter]]] = {"picspider": [], "its peer": []}
    with race.work() as work:
        field = {
            "picspider": (race.ours, len(work.urls)),
            "its peer": (race.peer, race.peers_rows or len(work.urls)),
        }
        for number in range(rounds):
            for who in reversed(field) if number % 2 else field:
                command, rows = field[who]
                seconds, meter, _ = _run(command, work, rows)
                runs[who].append((rows / seconds, meter))
    medians = []
    for who, figures in runs.items():
        rates = [rate for rate, _ in figures]
        medians.append(statistics.median(rates))
        print(
            f"{name}: {who}, {medians[-1]:.0f} rows a second ({min(rates):.0f} to "
            f"{max(rates):.0f}), {max(one.peak_bytes for _, one in figures) / MB:.0f} MB in all, "
            f"{max(one.largest_bytes for _, one in figures) / MB:.0f} MB in its largest process"
        )
    ratio = medians[0] / medians[1]
    verdict = "met" if ratio >= race.target else "MISSED"
    print(f"  {ratio:.2f} times; the target of {race.target} is {verdict}", flush=True)


def compare_quality(photographs: Path) -> None:
    """Print each command's PSNR against Pillow's Lanczos on the full picture."""
    with scratch() as files, nginx(files) as port:
        for number, path in enumerate(corpus.photographs_in(photographs)):
            photograph = Image.open(path).convert("RGB")
            photograph.save(files / f"PNG-{number}.png", compress_level=1)
            for side in (400, 620, 768, 1600):
                ImageOps.contain(photograph, (side, side)).save(
                    files / f"{side}-{number}.jpg", quality=90
                )
        urls = [f"http://127.0.0.1:{port}/{file.name}" for file in sorted(files.iterdir())]
        work = Work(urls, len(urls))
        for who in (picspider, img2dataset):
            by_kind: dict[str, list[float]] = {}
            *_, samples = _run(partial(who, mode="keep_ratio_largest"), work, len(urls))
            for url, data in samples.items():
                name, copy = url.rpartition("/")[2], Image.open(io.BytesIO(data))
                ideal = Image.open(files / name).resize(copy.size, Image.Resampling.LANCZOS)
                error = ((numpy.asarray(copy, float) - ideal) ** 2).mean()
                by_kind.setdefault(name.partition("-")[0], []).append(
                    10 * math.log10(255**2 / error)
                )
            means = (f"{kind} {statistics.mean(by_kind[kind]):.1f}" for kind in sorted(by_kind))
            print(f"PSNR in dB, {who.__name__}: {', '.join(means)}", flush=True)


def enter_namespace() -> None:
    """Start this program again with a network and a resolv.conf of its own."""
    if _INSIDE not in os.environ:
        command = ["unshare", "--net", "--mount", *["--map-root-user"] * (os.geteuid() > 0)]
        os.execvpe(command[0], [*command, *sys.orig_argv], os.environ | {_INSIDE: "1"})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_AND_RUNNING))
    (WORK / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    subprocess.run(["mount", "--bind", WORK / "resolv.conf", "/etc/resolv.conf"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of photographs")
    parser.add_argument("--rounds", type=int, default=3)
    names = [*races(Path(), Path()), "quality"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    install_peers()
    field = races(corpus.build(options.pictures), corpus.build_mixed(options.pictures))
    enter_namespace()
    for name in options.only:
        if name == "quality":
            compare_quality(options.pictures)
        else:
            hold(name, field[name], options.rounds)


if __name__ == "__main__":
    main()
