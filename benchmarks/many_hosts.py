"""Measures a worker's memory and connections, and Redis's time, over 100,000 hosts."""

import shutil
import statistics
from pathlib import Path

from PIL import Image

from benchmarks import corpus, real_web
from benchmarks.contenders import tasks_for
from benchmarks.rig import MB, scratch, service, wait_for

_SPIDER = "picture_download"
_EARLY, _LATE = 30_000, 100_000
_MEMORY = Path("/dev/shm")


def main() -> None:
    with scratch(_MEMORY) as pictures, scratch(_MEMORY) as folder:
        Image.radial_gradient("L").save(pictures / "0.jpg")
        for number in range(1, corpus.SIZE):
            shutil.copy(pictures / "0.jpg", pictures / f"{number}.jpg")
        with (
            real_web.serving(pictures, list(range(_LATE))) as work,
            service(folder, _SPIDER, 1, PICSPIDER_BACKUP="", **work.environment) as served,
        ):
            worker, samples = served.workers(_SPIDER)[0], []

            def sample_until_done() -> bool:
                samples.append(
                    (served.finished(_SPIDER), worker.memory_info().rss, worker.num_fds())
                )
                return samples[-1][0] >= _LATE

            served.push(_SPIDER, tasks_for(work.urls))
            wait_for(sample_until_done, seconds=1800, pause=0.5)
            if int(served.redis.hget(f"picspider:{_SPIDER}:counts", "result:1000:")) != _LATE:
                raise SystemExit("Some tasks failed.")
            print(f"Redis: {served.redis_seconds() / _LATE * 1e6:.0f} µs of CPU a task")
    for mark in (_EARLY, _LATE):
        _, sizes, files = zip(
            *(one for one in samples if mark - 10_000 <= one[0] < mark), strict=True
        )
        print(
            f"At {mark:,} hosts: {statistics.median(sizes) / MB:.0f} MB resident, "
            f"and at most {max(files):,} open files"
        )


if __name__ == "__main__":
    main()
