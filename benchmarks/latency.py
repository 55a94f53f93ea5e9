"""Times a `real: 1` call against a direct fetch from a 50 ms site, idle and behind a backlog."""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path

from benchmarks import corpus
from benchmarks.contenders import CORES, tasks_for
from benchmarks.rig import nginx, scratch, service, wait_for
from benchmarks.sites import DELAYS

_SPIDER = "picture_download"
_BACKLOG, _CALLS, _ROUNDS = 50_000, 100, 3


def _milliseconds(connection: HTTPConnection, path: str, task: object = None) -> float:
    started = time.perf_counter()
    connection.request("POST" if task else "GET", path, json.dumps(task) if task else None)
    response = connection.getresponse()
    body = response.read()
    elapsed = time.perf_counter() - started
    if response.status != 200 or (task and json.loads(body)["data"].get("duplicate", True)):
        raise SystemExit(f"A call failed: {body[:300]!r}")
    return elapsed * 1000


def _one_round(port: int, paths: Iterator[str]) -> dict[str, list[float]]:
    origin = f"http://127.0.0.1:{port}"
    with scratch() as folder, service(folder, _SPIDER, CORES) as served:
        site, gateway = HTTPConnection("127.0.0.1", port), HTTPConnection("127.0.0.1", served.port)

        def calls() -> list[float]:
            task = {"key": "k", "bucket": "calls", "real": 1}
            return [
                _milliseconds(gateway, f"/{_SPIDER}", task | {"url": origin + path})
                for path in itertools.islice(paths, _CALLS)
            ]

        direct = [_milliseconds(site, path) for path in itertools.islice(paths, _CALLS)]
        idle = calls()
        # For the same host, and long enough that 50,000 are still waiting at the last call.
        backlog = [origin + path for path in itertools.islice(paths, 2 * _BACKLOG)]
        served.push(_SPIDER, tasks_for(backlog))
        wait_for(lambda: served.finished(_SPIDER) > _CALLS + 2000)
        busy = calls()
        if len(backlog) - served.finished(_SPIDER) < _BACKLOG:
            raise SystemExit("The backlog ran too low.")
    return {"direct": direct, "idle": idle, f"behind {_BACKLOG:,}": busy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of photographs")
    paths = (f"/after/0.05{corpus.path_of(number)}" for number in itertools.count())
    with nginx(corpus.build(parser.parse_args().pictures), extra=DELAYS) as port:
        rounds = [_one_round(port, paths) for _ in range(_ROUNDS)]
    pooled = {name: [ms for times in rounds for ms in times[name]] for name in rounds[0]}
    for name, times in pooled.items():
        median, medians = statistics.median(times), [statistics.median(r[name]) for r in rounds]
        print(
            f"{name}: median {median:.1f} ms ({min(medians):.1f} to {max(medians):.1f}), "
            f"{median / statistics.median(pooled['direct']):.2f} times direct; "
            f"p99 {statistics.quantiles(times, n=100)[98]:.0f} ms"
        )


if __name__ == "__main__":
    main()
