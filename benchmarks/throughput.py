"""Times pictures through `picspider serve`, from Redis to the store, backup and records."""

import argparse
import os
import time
from pathlib import Path

from benchmarks import corpus
from benchmarks.contenders import tasks_for
from benchmarks.rig import MB, Meter, nginx, scratch, service, steady_rate, wait_for

SPIDER = "picture_download"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of photographs")
    parser.add_argument("--count", type=int, default=corpus.SIZE)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    count, files = options.count, corpus.build(options.pictures)

    with (
        nginx(files) as port,
        scratch() as folder,
        service(folder, SPIDER, options.workers) as served,
    ):
        tasks = tasks_for(f"http://127.0.0.1:{port}{corpus.path_of(n)}" for n in range(count))
        with Meter(served.process.pid) as meter:
            started = time.monotonic()
            served.push(SPIDER, tasks)
            wait_for(lambda: served.finished(SPIDER) >= count, seconds=60 + count / 50)
            seconds = time.monotonic() - started
        worker_bytes = max(worker.memory_info().rss for worker in served.workers(SPIDER))
        records = list(folder.glob("output/results/*/*/*.json"))
        pictures = list(folder.glob("output/save/*/*/*.jpg"))
        backups = list(folder.glob("output/backup/*/*/*.jpg"))
        if not len(records) == len(pictures) == len(backups) == count:
            raise SystemExit(f"Incomplete: {len(pictures)} pictures of {count}.")
        kilobytes = sum(picture.stat().st_size for picture in pictures) / count / 1000
        print(
            f"{count:,} pictures of {kilobytes:.0f} KB, "
            f"{options.workers} workers: {count / seconds:.0f} a second from push to last record, "
            f"{steady_rate([record.stat().st_mtime for record in records]):.0f} in steady state; "
            f"{meter.cpu_seconds / count * 1000:.2f} ms of CPU each; peak memory "
            f"{meter.peak_bytes / MB:.0f} MB in all, {worker_bytes / MB:.0f} MB resident a worker"
        )


if __name__ == "__main__":
    main()
