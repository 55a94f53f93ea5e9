"""The HTTP client's CPU for a fetch, and the service's pace, beside those of the first release."""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import corpus, real_web, sites
from benchmarks.contenders import picspider_serve
from benchmarks.rig import ROOT, running, scratch
from benchmarks.side_by_side import measure
from benchmarks.sites import Work
from tests.support.release import check_out

_ROWS = 10_000
_TARGET = 0.5

Environment = dict[str, object]


def client_ms(work: Work, environment: Environment) -> float:
    with scratch() as folder:
        (folder / "list.txt").write_text("\n".join(work.urls))
        command = [sys.executable, "-P", ROOT / "benchmarks/peers/client_loop.py", "list.txt"]
        allowed = {"PICSPIDER_ALLOW_NETWORKS": "127.0.0.0/8"}
        with running(command, folder, allowed | work.environment | environment) as process:
            if process.wait(600):
                raise SystemExit("The client failed.")
        return float((folder / "log").read_text().split()[-1]) / len(work.urls) * 1000


def pictures_a_second(work: Work, environment: Environment) -> float:
    return measure(partial(picspider_serve, "picture_download", **environment), work).steady


def compare(
    what: str, figure: Callable[[Environment], float], release: Environment, rounds: int
) -> float:
    figures: dict[bool, list[float]] = {True: [], False: []}
    for number in range(rounds):
        for is_old in (True, False) if number % 2 else (False, True):
            figures[is_old].append(figure(release if is_old else {}))
    old, new = statistics.median(figures[True]), statistics.median(figures[False])
    spreads = " and ".join(f"{min(one):.4g} to {max(one):.4g}" for one in figures.values())
    print(f"{what}: {old:.4g} then, {new:.4g} now ({spreads}); {new / old:.2f} times", flush=True)
    return new / old


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of photographs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--client-only", action="store_true")
    options = parser.parse_args()
    pictures = corpus.build(options.pictures)
    with scratch() as folder:
        race = partial(compare, release=check_out(folder), rounds=options.rounds)
        with real_web.serving(pictures, real_web.hosts_in_order(_ROWS)) as work:
            ratio = race("The real-shaped web, ms of CPU a fetch", partial(client_ms, work))
            print(f"  The target of {_TARGET} is {'met' if ratio <= _TARGET else 'MISSED'}.")
        for name, serving in {
            "HTTP": sites.over_http(pictures, _ROWS),
            "HTTPS": sites.over_https(pictures, _ROWS, reuse=True),
        }.items():
            with serving as work:
                race(f"One host over {name}, ms of CPU a fetch", partial(client_ms, work))
                if not options.client_only:
                    race("  pictures a second through `serve`", partial(pictures_a_second, work))


if __name__ == "__main__":
    main()
