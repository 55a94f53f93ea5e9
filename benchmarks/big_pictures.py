"""Measures a worker's peak memory when 200 pictures of 50 MB arrive at once, among bombs."""

import gzip
import json
import os
import struct
import time
from collections import Counter
from pathlib import Path

from PIL import Image

from benchmarks.rig import Meter, nginx, scratch, service, wait_for

SPIDER = "picture_download"

_GIB = 2**30
_LIMIT = 2 * _GIB
# Enough hosts that the limit for each does not hold any task back.
_HOSTS = [f"127.0.0.{number}" for number in range(1, 21)]
# File: how many tasks name it, and the reason that each must end with.
_WORK = {
    "50mb.png": (100, None),
    "50mb.jpg": (100, None),
    "at-the-limit.png": (5, None),
    "50mb-cut.jpg": (40, "damaged"),
    "gzip-bomb": (20, "too_large"),
    "pixel-bomb.jpg": (20, "too_many_pixels"),
    "pixel-bomb.png": (20, "too_many_pixels"),
}


def draw(folder: Path) -> None:
    def noise(side: int) -> Image.Image:
        return Image.frombytes("RGB", (side, side), os.urandom(side * side * 3))

    noise(4083).save(folder / "50mb.png", compress_level=0)
    noise(3490).save(folder / "50mb.jpg", quality=100, subsampling=0)
    (folder / "50mb-cut.jpg").write_bytes((folder / "50mb.jpg").read_bytes()[:-100_000])
    # Just under PICSPIDER_MAX_PIXELS: a small file that takes a gigabyte to decode.
    Image.new("RGBA", (15_800, 15_800)).save(folder / "at-the-limit.png", compress_level=1)
    Image.new("1", (60_000, 60_000)).save(folder / "pixel-bomb.png", compress_level=1)
    noise(64).save(folder / "pixel-bomb.jpg")
    jpeg = (folder / "pixel-bomb.jpg").read_bytes()
    size_at = jpeg.index(b"\xff\xc0") + 5
    declared = struct.pack(">HH", 60_000, 60_000)
    (folder / "pixel-bomb.jpg").write_bytes(jpeg[:size_at] + declared + jpeg[size_at + 4 :])
    with gzip.open(folder / "gzip-bomb", "wb", compresslevel=6) as bomb:
        for _ in range(1024):
            bomb.write(bytes(2**20))


def main() -> None:
    encoding = "location /gzip-bomb { add_header Content-Encoding gzip; }"
    with (
        scratch() as files,
        nginx(files, hosts=_HOSTS, extra=encoding) as port,
        scratch() as folder,
        service(folder, SPIDER, workers=1) as served,
    ):
        draw(files)
        tasks = [
            {"url": f"http://{_HOSTS[key % 20]}:{port}/{file}", "key": key, "bucket": file}
            for key in range(100)
            for file, (count, _) in _WORK.items()
            if key < count
        ]
        (worker,) = served.workers(SPIDER)
        with Meter(worker.pid) as meter:
            started = time.monotonic()
            served.push(SPIDER, [json.dumps(task) for task in tasks])
            wait_for(lambda: served.finished(SPIDER) >= len(tasks), seconds=900, pause=0.5)
        seconds = time.monotonic() - started
        # The kernel's own high-water mark, which no sampling can miss.
        status = Path(f"/proc/{worker.pid}/status").read_text()
        peak = max(int(status.split("VmHWM:")[1].split()[0]) * 1024, meter.peak_bytes)
        records = (json.loads(file.read_bytes()) for file in folder.glob("output/results/*/*/*"))
        ended = Counter((one["bucket"], one["error"] and one["error"]["reason"]) for one in records)

    print(f"{len(tasks)} tasks in {seconds:.0f} s; the worker's peak: {peak / _GIB:.2f} GiB")
    if ended != {(file, reason): count for file, (count, reason) in _WORK.items()}:
        raise SystemExit(f"Wrong results: {dict(ended)}")
    raise SystemExit(peak >= _LIMIT)


if __name__ == "__main__":
    main()
