"""The fault drill: kill workers and Redis at random, then audit every task and every file."""

import argparse
import hashlib
import io
import json
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import redis
from PIL import Image

from benchmarks.rig import BIN, free_port, nginx, running, scratch, wait_for
from picspider.storage.layout import picture_name_in

_PICTURES = 50
_WORKERS = 3
_PREFIX = "picspider:picture_download:"


class Fleet:
    """Bare workers with no supervisor, so that only leases can bring a dead one's tasks back."""

    def __init__(self, folder: Path, processes: ExitStack) -> None:
        self._folder, self._processes, self._port = folder, processes, free_port()
        self.client = redis.Redis(port=self._port, retry=None)
        self._redis = self._start_redis()
        self._workers = [self._start_worker() for _ in range(_WORKERS)]

    def kill_a_busy_worker(self, chance: random.Random) -> bool:
        busy = {int(key.split(b":")[-2]) for key in self.client.keys(f"{_PREFIX}held:*")}
        victims = [worker for worker in self._workers if worker.pid in busy]
        if not victims:
            return False
        victim = chance.choice(victims)
        victim.send_signal(signal.SIGKILL)
        victim.wait()
        self._workers[self._workers.index(victim)] = self._start_worker()
        return True

    def restart_redis(self, chance: random.Random) -> bool:
        self._redis.send_signal(signal.SIGKILL)
        self._redis.wait()
        time.sleep(chance.uniform(0.2, 2))
        self._redis = self._start_redis()
        return True

    def unfinished(self) -> int:
        with self.client.pipeline() as transaction:
            transaction.llen("picture_download:start_urls").hlen(f"{_PREFIX}states")
            return sum(transaction.execute())

    def _start_redis(self) -> subprocess.Popen[bytes]:
        command = ["redis-server", "--port", self._port, "--bind", "127.0.0.1", "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", "always"]
        process = self._processes.enter_context(running(command, self._folder))

        def answers() -> bool:
            with suppress(redis.RedisError):
                return bool(self.client.ping())
            return False

        wait_for(answers)
        return process

    def _start_worker(self) -> subprocess.Popen[bytes]:
        settings = {
            "REDIS_URL": f"redis://127.0.0.1:{self._port}/0",
            "PICSPIDER_ALLOW_NETWORKS": "127.0.0.1/32",
            "PICSPIDER_LEASE_SECONDS": 3,
            # So that messages are being admitted all through the drill, not only at its start.
            "PICSPIDER_LOOKAHEAD": 500,
        }
        command = [BIN / "picspider", "crawl", "picture_download"]
        return self._processes.enter_context(running(command, self._folder, settings))


def draw_pictures(folder: Path) -> list[str]:
    """Returns their hashes."""
    hashes = []
    for number in range(_PICTURES):
        file = io.BytesIO()
        pixels = random.Random(number).randbytes(200 * 200 * 3)
        Image.frombytes("RGB", (200, 200), pixels).save(file, "JPEG")
        (folder / f"{number}.jpg").write_bytes(file.getvalue())
        hashes.append(hashlib.sha256(file.getvalue()).hexdigest())
    return hashes


def audit(output: Path, tasks: int, hashes: list[str]) -> dict[str, int]:
    records = [json.loads(file.read_bytes()) for file in output.glob("results/*/*/*.json")]
    seen = Counter(int(record["data"]["key"]) for record in records)
    expected = {
        output / root / picture_name_in(record["data"]["src"]): hashes[
            int(record["data"]["key"]) % _PICTURES
        ]
        for record in records
        if record["task_result"] == 1000
        for root in ("save", "backup")
    }
    present = {
        path for root in ("save", "backup") for path in (output / root).rglob("*") if path.is_file()
    }
    return {
        "lost": tasks - len(seen) + len(expected.keys() - present),
        "doubled": len(records) - len(seen),
        "failed": sum(record["task_result"] != 1000 for record in records),
        "partial files": len(list(output.glob("results/.tmp/*")))
        + sum(
            hashlib.sha256(path.read_bytes()).hexdigest() != expected.get(path) for path in present
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--restarts", type=int, default=3, help="of Redis, by kill -9")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, started = random.Random(options.seed), time.monotonic()
    faults = [Fleet.kill_a_busy_worker] * options.kills + [Fleet.restart_redis] * options.restarts
    chance.shuffle(faults)

    with scratch() as files, nginx(files) as port, scratch() as folder, ExitStack() as processes:
        hashes = draw_pictures(files)
        fleet = Fleet(folder, processes)
        tasks = [
            json.dumps(
                {"url": f"http://127.0.0.1:{port}/{n % _PICTURES}.jpg", "key": n, "bucket": "drill"}
            )
            for n in range(options.tasks)
        ]
        fleet.client.rpush("picture_download:start_urls", *tasks)
        for number, fault in enumerate(faults, start=1):
            # Spread over the first four fifths of the work, so that every fault meets tasks.
            left = options.tasks * (1 - 0.8 * number / len(faults))
            wait_for(lambda: fleet.unfinished() <= left and fault(fleet, chance), pause=0.01)  # noqa: B023
        wait_for(lambda: not fleet.unfinished(), seconds=120 + options.tasks / 50)
        # Workers remove the temporary files of the dead within seconds.
        with suppress(SystemExit):
            wait_for(lambda: not list(folder.glob("output/*/.tmp/*")), seconds=15)
        findings = audit(folder / "output", options.tasks, hashes)

    print(
        f"{options.tasks:,} tasks, {options.kills} worker kills, "
        f"{options.restarts} Redis restarts, {time.monotonic() - started:.0f} s: "
        + ", ".join(f"{count} {finding}" for finding, count in findings.items())
    )
    raise SystemExit(any(findings.values()))


if __name__ == "__main__":
    main()
