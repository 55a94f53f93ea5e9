"""Measures a worker's memory, and Redis's cost for a task, over 200,000 pictures."""

import argparse
import shutil
import statistics
import time
from pathlib import Path

from benchmarks import corpus
from benchmarks.contenders import CORES, tasks_for
from benchmarks.rig import MB, nginx, scratch, service, wait_for

_SPIDER = "picture_download"
_EARLY, _LATE = 20_000, 200_000
# The pictures and their backups come to 30 GB, so they go to memory and are soon thrown away.
_MEMORY, _KEPT_SECONDS = Path("/dev/shm"), 5


def _discard_pictures(folder: Path) -> None:
    for key in [*folder.glob("output/save/bench/*"), *folder.glob("output/backup/bench/*")]:
        if key.stat().st_mtime < time.time() - _KEPT_SECONDS:
            shutil.rmtree(key)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of photographs")
    options = parser.parse_args()
    with (
        nginx(corpus.build(options.pictures)) as port,
        scratch(_MEMORY) as folder,
        service(folder, _SPIDER, CORES, PICSPIDER_TASK_SECONDS=3600) as served,
    ):
        tasks = tasks_for(f"http://127.0.0.1:{port}{corpus.path_of(n)}" for n in range(_LATE))
        worker, samples = served.workers(_SPIDER)[0], []

        def sample_until_done() -> bool:
            _discard_pictures(folder)
            samples.append((served.finished(_SPIDER), worker.memory_info().rss))
            return samples[-1][0] >= _LATE

        # No worker reads these queues, so they show what a task costs while it waits.
        empty = served.redis_bytes()
        served.push("html", tasks)
        waiting = (served.redis_bytes() - empty) / _LATE
        served.redis.delete("html:start_urls")

        cpu_before = served.redis_seconds()
        served.push(_SPIDER, tasks)
        wait_for(sample_until_done, seconds=3600, pause=0.5)
        memory, cpu = served.redis_bytes(), served.redis_seconds()
        stored = served.redis.hget(f"picspider:{_SPIDER}:counts", "result:1000:")
        if int(stored) != _LATE:
            raise SystemExit("Some tasks failed.")
        for key in served.redis.scan_iter("picspider:done:*", count=10_000):
            served.redis.delete(key)
        lasting = served.redis_bytes()

    early, late = (
        statistics.median(size for done, size in samples if mark - 10_000 <= done < mark)
        for mark in (_EARLY, _LATE)
    )
    peak = max(size for _, size in samples)
    print(
        f"A worker: {early / MB:.0f} MB resident at {_EARLY:,} tasks, {late / MB:.0f} MB at "
        f"{_LATE:,} ({late / early - 1:+.1%}), {peak / MB:.0f} MB at the peak\n"
        f"Redis: {(cpu - cpu_before) / _LATE * 1e6:.0f} µs of CPU a task; {waiting:.0f} bytes "
        f"for a waiting task of {statistics.mean(map(len, tasks)):.0f}, and "
        f"{(memory - lasting) / _LATE:.0f} for a finished one until it expires; "
        f"{lasting / MB:.0f} MB that stay"
    )


if __name__ == "__main__":
    main()
