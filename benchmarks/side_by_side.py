"""Runs picspider and its peers in turn, on the same work and cores."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import contenders as run
from benchmarks import corpus, sites
from benchmarks.contenders import Contender
from benchmarks.rig import MB, Meter, scratch, steady_rate
from benchmarks.sites import Work


class Race(NamedTuple):
    work: Callable[[], AbstractContextManager[Work]]
    ours: Contender
    peers: dict[str, tuple[Contender, float | None]]  # with the ratio that we mean to reach


class Figures(NamedTuple):
    steady: float  # good results a second
    whole: float  # the same, from the first process's start to the last result
    cpu_ms: float  # of the whole machine, for each task
    megabytes: float


def races(pictures: Path) -> dict[str, Race]:
    def img2dataset(threads: int) -> Contender:
        return partial(run.img2dataset, threads=threads)

    def stock(spider: str, at_once: int, batch: int, workers: int = run.CORES) -> Contender:
        return partial(
            run.stock_scrapy,
            spider,
            workers=workers,
            CONCURRENT_REQUESTS=at_once,
            CONCURRENT_REQUESTS_PER_DOMAIN=at_once,
            REDIS_START_URLS_BATCH_SIZE=batch,
        )

    return {
        "http": Race(
            partial(sites.over_http, pictures, 12_000),
            run.picspider_download,
            {"img2dataset": (img2dataset(16), 1.55)},
        ),
        "https": Race(
            partial(sites.over_https, pictures, 2000, reuse=True),
            run.picspider_download,
            {"img2dataset": (img2dataset(16), 5)},
        ),
        "https-no-reuse": Race(
            partial(sites.over_https, pictures, 2000, reuse=False),
            run.picspider_download,
            {"img2dataset": (img2dataset(16), None)},
        ),
        "web": Race(
            partial(sites.like_the_web, pictures, 12_000),
            run.picspider_download,
            {
                "img2dataset": (img2dataset(128), 1.5),
                "scrapy-redis": (stock("picture_download", 2048, 6000), 5),
            },
        ),
        "bare": Race(
            partial(sites.over_http, pictures, 12_000),
            partial(run.picspider_serve, "picture_download"),
            {"aiohttp": (partial(run.bare_loop, at_once=256), 0.75)},
        ),
        "pages": Race(
            partial(sites.rendered_pages, 150),
            partial(run.picspider_serve, "html", workers=1, PICSPIDER_SETTLE_SECONDS=0),
            {"scrapy-playwright": (stock("html", 8, 150, workers=1), 1.69)},
        ),
        "calls": Race(
            partial(sites.api_calls, 20_000),
            partial(run.picspider_serve, "interface", workers=1),
            {"scrapy-redis": (stock("interface", 16, 20_000, workers=1), 2)},
        ),
    }


def measure(contender: Contender, work: Work) -> Figures:
    # ext4 steps over inodes that were freed in the last five seconds, which slows each new file.
    time.sleep(6)
    ends = []
    with scratch() as folder, ExitStack() as measuring:
        meter = measuring.enter_context(Meter(os.getpid(), pause=1, only_newcomers=True))

        def done() -> None:
            ends.append((time.monotonic(), _busy_seconds()))
            measuring.close()

        started, busy = time.monotonic(), _busy_seconds()
        times = contender(work, folder, done)
    if len(times) != work.good:
        raise SystemExit(f"{len(times):,} good results instead of {work.good:,}.")
    seconds, cpu_seconds = ends[0][0] - started, ends[0][1] - busy
    cpu_ms = cpu_seconds / len(work.urls) * 1000
    return Figures(steady_rate(times), work.good / seconds, cpu_ms, meter.peak_bytes / MB)


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def _median(rounds: Sequence[Figures]) -> Figures:
    return Figures._make(map(statistics.median, zip(*rounds, strict=True)))


def _describe(rounds: Sequence[Figures]) -> str:
    median, rates = _median(rounds), [figures.steady for figures in rounds]
    digits = int(median.steady < 100)
    return (
        f"{median.steady:,.{digits}f} a second ({min(rates):,.{digits}f} to "
        f"{max(rates):,.{digits}f}), {median.whole:,.{digits}f} for the whole process, "
        f"{median.cpu_ms:.2f} ms of CPU each, {median.megabytes:,.0f} MB"
    )


def hold(name: str, race: Race, rounds: int) -> None:
    field = {"picspider": race.ours} | {peer: entry[0] for peer, entry in race.peers.items()}
    results: dict[str, list[Figures]] = {who: [] for who in field}
    with race.work() as work:
        for number in range(rounds):
            for who in reversed(field) if number % 2 else field:
                results[who].append(measure(field[who], work))
    print(f"{name}: {len(work.urls):,} tasks")
    for who, figures in results.items():
        print(f"  {who:<18}{_describe(figures)}")
    for peer, (_, target) in race.peers.items():
        ratio = _median(results["picspider"]).steady / _median(results[peer]).steady
        verdict = (
            f"; the target of {target:g} is {'met' if ratio >= target else 'MISSED'}"
            if target
            else ""
        )
        print(f"  {ratio:.2f} times {peer}{verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of photographs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=list(races(Path())))
    options = parser.parse_args()
    run.install_peers()
    for name, race in races(corpus.build(options.pictures)).items():
        if name in (options.only or [name]):
            hold(name, race, options.rounds)


if __name__ == "__main__":
    main()
