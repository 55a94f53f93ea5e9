"""Overtakes a batch of a million, steers it, and reads its records back."""

import argparse
import json
import random
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import psutil
from PIL import Image

from benchmarks.contenders import CORES
from benchmarks.rig import MB, Service, nginx, scratch, service, wait_for
from picspider.client import Client
from picspider.contract.records import today

_SPIDER = "picture_download"
_SLOW_MICROSECONDS = 5000
_QUIET_SECONDS = 1.5


def _seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def _seconds_to_stop(client: Client, name: str, step: Callable[[], object]) -> float:
    """Return the seconds from a call until the batch's last success."""
    began = changed = time.monotonic()
    step()
    succeeded = client.batch(name).succeeded
    while time.monotonic() - changed < _QUIET_SECONDS:
        time.sleep(0.02)
        if (latest := client.batch(name).succeeded) != succeeded:
            succeeded, changed = latest, time.monotonic()
    return changed - began


def _steer(served: Service, client: Client, url: str, count: int) -> None:
    def push(bucket: str, tasks: int) -> None:
        messages = [
            json.dumps({"url": f"{url}?{n}", "key": str(n), "bucket": bucket}) for n in range(tasks)
        ]
        served.push(_SPIDER, messages)

    def overtake(bucket: str) -> float:
        push(bucket, 10)
        key = f"picspider:batch:{bucket}"
        return _seconds_of(
            lambda: wait_for(lambda: served.redis.hget(key, "succeeded"), pause=0.01)
        )

    push("big", count)
    unsorted = served.redis.llen(f"{_SPIDER}:start_urls")
    print(
        f"Ten tasks behind {unsorted:,} unsorted ones: the first is done in {overtake('a'):.2f} s"
    )
    sorting = _seconds_of(lambda: wait_for(lambda: client.batch("big").total == count, 600))
    print(f"Sorting: {unsorted / sorting:,.0f} a second")
    print(f"Ten tasks behind {count:,} sorted ones: the first is done in {overtake('b'):.2f} s")
    pending = client.batch("big").pending
    print(f"Redis: {served.redis_bytes() / pending:.0f} bytes for each sorted task")

    print(f"Pause: {_seconds_to_stop(client, 'big', lambda: client.steer('big', 'pause')):.2f} s")
    client.steer("big", "resume")
    push("urgent", 20_000)
    time.sleep(1)
    seconds = _seconds_to_stop(client, "big", lambda: client.configure("urgent", priority=1))
    print(f"Priority: {seconds:.2f} s")
    client.steer("urgent", "cancel")
    client.wait("urgent")
    began = time.monotonic()
    print(f"Cancel: {_seconds_to_stop(client, 'big', lambda: client.steer('big', 'cancel')):.2f} s")
    print(f"Ten tasks beside the cancelled: the first is done in {overtake('c'):.2f} s")
    cancelled = client.wait("big").cancelled
    print(f"Records of cancelled tasks: {cancelled / (time.monotonic() - began):,.0f} a second")
    slow = sorted(entry["duration"] for entry in served.redis.slowlog_get(-1))
    steps = served.redis.info("commandstats")["cmdstat_evalsha"]["calls"]
    over = sum(one > 50_000 for one in slow)
    longest = max(slow, default=0) / 1000
    print(f"Redis: {over} of {steps:,} steps over 50 ms, the longest {longest:.0f}")


def _read(served: Service, client: Client, url: str, count: int) -> None:
    gateway = psutil.Process(served.process.pid)
    numbers = random.Random(0).sample(range(count), 100)
    ids = [client.find(bucket="big", key=str(n - 1 if n else 1))[0]["task_id"] for n in numbers]
    queries = {
        "key": [{"bucket": "big", "key": str(n)} for n in numbers],
        "url": [{"url": f"{url}?{n}"} for n in numbers],
        "id": [{"task_id": one} for one in ids],
    }
    for name, some in queries.items():
        times = [_seconds_of(lambda: client.find(**query)[0]) * 1000 for query in some]  # noqa: B023
        print(f"By {name}: {statistics.median(times):.1f} ms, and at most {max(times):.0f}")

    day = f"/results/big/{today()}"
    with httpx.Client(base_url=f"http://127.0.0.1:{served.port}", timeout=60) as http:
        for path in ("/batches/big/records", f"{day}.jsonl"):
            began, lines, sizes = time.monotonic(), 0, []
            with http.stream("GET", path) as response:
                for chunk in response.iter_bytes(4 * MB):
                    lines += chunk.count(b"\n")
                    sizes.append(gateway.memory_info().rss / MB)
            print(
                f"{path}: {lines:,} records, {lines / (time.monotonic() - began):,.0f} a second; "
                f"{sizes[len(sizes) // 10]:.0f} MB resident at a tenth, {sizes[-1]:.0f} at the end"
            )
        began, pages, path = time.monotonic(), 0, f"{day}/?limit=1000"
        while path:
            path, pages = http.get(path).json()["next"], pages + 1
        print(f"Paging: {(time.monotonic() - began) / pages * 1000:.0f} ms for each of {pages:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    count = parser.parse_args().count
    with scratch() as pictures, nginx(pictures) as port, scratch() as folder:
        Image.radial_gradient("L").save(pictures / "a.jpg")
        url = f"http://127.0.0.1:{port}/a.jpg"
        with service(folder, _SPIDER, CORES) as served:
            served.redis.config_set("slowlog-log-slower-than", _SLOW_MICROSECONDS)
            served.redis.config_set("slowlog-max-len", 1_000_000)
            with Client(f"http://127.0.0.1:{served.port}", patience=600) as client:
                _steer(served, client, url, count)
                _read(served, client, url, count)
        index = Path(folder, "output/index")
        size = sum(file.stat().st_size for file in index.iterdir())
        print(f"The index: {size / count:.0f} bytes a record")
        shutil.rmtree(index)
        with (
            service(folder, _SPIDER, 0) as served,
            Client(f"http://127.0.0.1:{served.port}", patience=600) as client,
        ):
            print(f"Building it anew: {_seconds_of(lambda: client.find(key='0')):.0f} s")


if __name__ == "__main__":
    main()
