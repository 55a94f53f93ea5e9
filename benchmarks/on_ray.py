"""Races `--on ray` with plain processes, and measures what a part costs its driver and S3.

Ray looks for a route to the internet, so it all runs in a network namespace of its own.
"""

import argparse
import secrets
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from PIL import Image

from benchmarks import corpus
from benchmarks.contenders import CORES
from benchmarks.dataset_race import enter_namespace, picspider, races
from benchmarks.rig import BIN, MB, nginx, running, scratch, wait_for
from benchmarks.sites import Work
from tests.support.fleet import S3Server

_ROWS_FOR_A_PART, _MANY_ROWS = 16, 100_000


class Cost(NamedTuple):
    driver_seconds: float  # of CPU
    driver_bytes: int  # resident, at the most
    requests: Counter[str]  # to S3, by method


@contextmanager
def ray_cluster(environment: Mapping[str, object]) -> Iterator[dict[str, object]]:
    """Start one node with all the cores, and yield the variables that reach it."""
    shared = {**environment, "RAY_USAGE_STATS_ENABLED": 0, "RAY_AUTH_TOKEN": secrets.token_hex()}
    # The paths of its sockets must be short.
    with scratch() as folder, tempfile.TemporaryDirectory() as sockets:
        command = [BIN / "ray", "start", "--head", "--block", "--port=6380", f"--num-cpus={CORES}"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false"]
        with running([*command, f"--temp-dir={sockets}"], folder, shared):
            wait_for(lambda: "--block" in (folder / "log").read_text(), 300)
            yield shared | {"RAY_ADDRESS": "127.0.0.1:6380"}


def _timed(work: Work, flags: list[str], environment: Mapping[str, object]) -> tuple[float, float]:
    """Return the seconds of a whole command, and those for the middle 80% of its bytes."""
    with scratch() as folder:
        (folder / "list.txt").write_text("\n".join(work.urls))
        began, carried = time.monotonic(), []
        with running([*picspider(len(work.urls)), *flags], folder, environment) as process:
            while process.poll() is None:
                carried.append((psutil.net_io_counters().bytes_recv, time.monotonic()))
                time.sleep(0.1)
            if process.returncode:
                raise SystemExit("It failed.")
        whole, (first, _), (last, _) = time.monotonic() - began, carried[0], carried[-1]
    middle = [when for count, when in carried if 0.1 < (count - first) / (last - first) < 0.9]
    return whole, middle[-1] - middle[0]


def race(pictures: Path, rounds: int) -> None:
    web = races(pictures, corpus.build_mixed(pictures))["one certificate"].work
    times: dict[str, list[tuple[float, float]]] = {"plain": [], "on Ray": []}
    with web() as work:
        for _ in range(rounds):
            times["plain"].append(_timed(work, [], work.environment))
            with ray_cluster(work.environment) as environment:
                times["on Ray"].append(_timed(work, ["--on", "ray"], environment))
    for who, own in times.items():
        whole, steady = map(statistics.median, zip(*own, strict=True))
        print(f"{who}: {whole:.1f} s in all, {len(work.urls) * 0.8 / steady:.0f} rows a second")


def _cost(rows: int, parts: int) -> Cost:
    with scratch() as folder:
        Image.new("RGB", (32, 32)).save(folder / "a.jpg")
        s3, log = S3Server(folder), folder / "requests"
        counting = f"""access_log {log}; client_max_body_size 0; location / {{
            proxy_pass {s3.environment["AWS_ENDPOINT_URL"]}; proxy_set_header Host $http_host; }}"""
        try:
            with (
                nginx(folder) as site,
                nginx(folder, extra=counting) as counter,
                ray_cluster(s3.environment) as environment,
            ):
                urls = (f"http://127.0.0.1:{site}/a.jpg?{n}\n" for n in range(rows))
                (folder / "list.txt").write_text("".join(urls))
                command = [BIN / "picspider", "download", "list.txt", "--on", "ray"]
                command += ["--dataset", s3.new_location(), "--workers", parts]
                environment |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{counter}"}
                with running(
                    [*command, "--allow-network", "127.0.0.1"], folder, environment
                ) as run:
                    # Reaped by no one else, it still tells its own CPU time once it has ended.
                    driver, most = psutil.Process(run.pid), 0
                    while driver.status() != psutil.STATUS_ZOMBIE:
                        most = max(most, driver.memory_info().rss)
                        time.sleep(0.5)
                    seconds = sum(driver.cpu_times()[:2])
                    if run.wait():
                        raise SystemExit("It failed.")
        finally:
            s3.close()
        lines = log.read_text().splitlines()
    return Cost(seconds, most, Counter(line.split('"')[1].split()[0] for line in lines))


def costs(parts: int) -> None:
    rows = parts * _ROWS_FOR_A_PART
    for some_rows, some_parts in ((rows, CORES), (_MANY_ROWS, CORES), (rows, parts)):
        began, cost = time.monotonic(), _cost(some_rows, some_parts)
        print(
            f"{some_rows:,} rows in {some_parts:,} parts, in {time.monotonic() - began:.0f} s: the "
            f"driver {cost.driver_seconds:.1f} s of CPU and {cost.driver_bytes / MB:.0f} MB, "
            f"S3 {dict(cost.requests)}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--pictures", type=Path, help="race, with this folder of photographs")
    what.add_argument("--parts", type=int, help="measure the cost of so many parts")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    enter_namespace()
    if options.parts:
        costs(options.parts)
    else:
        race(options.pictures, options.rounds)


if __name__ == "__main__":
    main()
