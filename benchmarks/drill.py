"""The fault drill: break each part of a fleet in turn, then audit every task and every file.

It uses the tests' servers, so run `make test-fleet` once first.
"""

import argparse
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import Any

import redis

from benchmarks.rig import nginx, scratch, wait_for
from picspider.storage.layout import picture_name_in
from tests.support.fleet import S3Server
from tests.support.nameserver import Nameserver
from tests.support.pictures import jpeg
from tests.support.processes import Deployment, free_port
from tests.support.sentinel import SentinelGroup

_PICTURES = [jpeg(200, 200, seed) for seed in range(50)]
_HOSTS = [f"host{number}.test" for number in range(100)]
_BUSIEST_SHARE = 0.3
_ONE_HANGS_IN = 100
_WORKERS = 3
# Connections are short-lived, so that the resolver is needed all through.
_SITE = "keepalive_requests 5; location /hang/ { echo_sleep 3600; }"


class Drill:
    """A web, S3, Redis under Sentinel, and workers that only leases can take tasks back from."""

    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self._options, self._chance = options, random.Random(options.seed)
        self._timers: list[threading.Timer] = []
        self._files, folder = stack.enter_context(scratch()), stack.enter_context(scratch())
        for number, picture in enumerate(_PICTURES):
            (self._files / f"{number}.jpg").write_bytes(picture)
        self._port = stack.enter_context(nginx(self._files, extra=_SITE, port=free_port()))
        self._busiest_port, self._busiest = free_port(), stack.enter_context(ExitStack())
        self._start_the_busiest_host()
        self._resolver = stack.enter_context(closing(Nameserver()))
        self._resolver.names = {name: ["127.0.0.1"] for name in _HOSTS}

        self._s3 = stack.enter_context(closing(S3Server(stack.enter_context(scratch()))))
        self._store, self._s3_flag = self._s3.new_location(), folder / "s3-is-down"
        front = f"""location / {{
            if (-f {self._s3_flag}) {{ return 503 "<Code>SlowDown</Code>"; }}
            proxy_set_header Host $http_host; proxy_request_buffering off;
            proxy_pass {self._s3.origin};
        }}"""
        s3_port = stack.enter_context(nginx(folder, extra=front, port=free_port()))

        self._redis = stack.enter_context(closing(SentinelGroup(folder)))
        self._fleet = Deployment(
            folder,
            server=self._redis.primary,
            **self._s3.environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}"},
            REDIS_URL=self._redis.url,
            PICSPIDER_STORE=self._store,
            PICSPIDER_NAMESERVERS=self._resolver.address,
            PICSPIDER_DNS_SECONDS=2,
            PICSPIDER_LEASE_SECONDS=5,
            DOWNLOAD_TIMEOUT=options.timeout,
        )
        self._workers = [self._fleet.crawl() for _ in range(_WORKERS)]
        stack.callback(lambda: [worker.kill() for worker in self._workers])
        stack.callback(lambda: [timer.cancel() for timer in self._timers])

    def run(self) -> None:
        options = self._options
        faults = [self._kill_a_busy_worker] * options.kills
        faults += [self._restart_redis] * options.restarts
        self._chance.shuffle(faults)
        for fault in (self._silence_the_resolver, self._throttle_s3):
            faults.insert(self._chance.randrange(len(faults) + 1), fault)
        faults = [self._stop_the_busiest_host, *faults, self._fail_over]
        self._fleet.push(*map(self._task, range(options.tasks)))
        for number, fault in enumerate(faults, start=1):
            # While other hosts than the busiest still have work, so that every fault meets tasks.
            self._strike(fault, when_left=options.tasks * (0.9 - 0.5 * number / len(faults)))
        wait_for(lambda: self._unfinished() == 0, seconds=600 + options.tasks / 20)
        # Workers remove the temporary files of the dead within seconds.
        with suppress(SystemExit):
            wait_for(lambda: not list(self._fleet.output.glob("*/.tmp/*")), seconds=15)

    def audit(self) -> tuple[int, dict[str, int]]:
        """How many of the URLs that hang have failed, and what is wrong."""
        records, output = self._fleet.records(), self._fleet.output
        seen = Counter(int(record["data"]["key"]) for record in records)
        failed = [record for record in records if record["error"]]
        for record in failed:
            if not _hangs(int(record["data"]["key"])):
                print(record["parames"]["url"], record["error"])
        hanging = sum(_hangs(int(record["data"]["key"])) for record in failed)
        expected = {
            picture_name_in(data["src"]): _PICTURES[int(data["key"]) % len(_PICTURES)]
            for record in records
            if (data := record["data"])["src"]
        }
        with ThreadPoolExecutor(4) as pool:
            is_whole = list(pool.map(self._has_both_copies, expected, expected.values()))
        strays = len(self._fleet.files("backup")) - len(expected)
        return hanging, {
            "lost": self._options.tasks - len(seen),
            "doubled": len(records) - len(seen),
            "others failed": len(failed) - hanging,
            "bad files": is_whole.count(False)
            + abs(strays)
            + len(list(output.glob("results/.tmp/*"))),
        }

    def _has_both_copies(self, name: str, picture: bytes) -> bool:
        backup = self._fleet.output / "backup" / name
        is_backed_up = backup.exists() and backup.read_bytes() == picture
        return is_backed_up and self._s3.read(self._store, name).body == picture

    def _task(self, number: int) -> dict[str, Any]:
        host = f"{self._chance.choice(_HOSTS[1:])}:{self._port}"
        if self._chance.random() < _BUSIEST_SHARE:
            host = f"{_HOSTS[0]}:{self._busiest_port}"
        path = f"hang/{number}" if _hangs(number) else f"{number % len(_PICTURES)}.jpg?{number}"
        return {"url": f"http://{host}/{path}", "key": number, "bucket": "drill"}

    def _unfinished(self) -> float:
        with suppress(redis.RedisError):
            self._fleet.redis = self._redis.primary.client
            return self._fleet.unfinished()
        return float("inf")

    def _strike(self, fault: Callable[[], object], when_left: float) -> None:
        wait_for(lambda: self._unfinished() <= when_left and fault() is not False, seconds=300)
        print(f"{time.strftime('%X')}{fault.__name__.replace('_', ' ')}", flush=True)

    def _later(self, seconds: float, mend: Callable[[], object]) -> None:
        self._timers.append(threading.Timer(seconds, mend))
        self._timers[-1].start()

    def _kill_a_busy_worker(self) -> bool:
        busy = {int(key.split(b":")[-2]) for key in self._fleet.redis.keys("picspider:*:held:*")}
        victims = [worker for worker in self._workers if worker.popen.pid in busy]
        if victims:
            victim = self._chance.choice(victims)
            victim.kill()
            self._workers[self._workers.index(victim)] = self._fleet.crawl(wait=False)
        return bool(victims)

    def _restart_redis(self) -> None:
        """Too briefly for a failover."""
        primary = self._redis.primary
        primary.kill(), primary.start()
        self._redis.wait_until_whole()

    def _fail_over(self) -> None:
        old = self._redis.primary
        old.kill()
        self._redis.wait_for_failover_from(old)

    def _start_the_busiest_host(self) -> None:
        self._busiest.enter_context(nginx(self._files, extra=_SITE, port=self._busiest_port))

    def _stop_the_busiest_host(self) -> None:
        self._busiest.close()
        self._later(self._options.host_outage, self._start_the_busiest_host)

    def _silence_the_resolver(self) -> None:
        self._resolver.outage = "silent"
        self._later(self._options.dns_outage, lambda: setattr(self._resolver, "outage", None))

    def _throttle_s3(self) -> None:
        self._s3_flag.touch()
        self._later(self._options.s3_outage, self._s3_flag.unlink)


def _hangs(number: int) -> bool:
    return number % _ONE_HANGS_IN == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=20, help="of workers")
    parser.add_argument("--restarts", type=int, default=2, help="of Redis, by kill -9")
    parser.add_argument("--host-outage", type=float, default=60, help="seconds")
    parser.add_argument("--dns-outage", type=float, default=20, help="seconds")
    parser.add_argument("--s3-outage", type=float, default=15, help="seconds")
    parser.add_argument("--timeout", type=float, default=10, help="of a download, in seconds")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    with ExitStack() as stack:
        drill, started = Drill(options, stack), time.monotonic()
        drill.run()
        seconds = time.monotonic() - started
        hanging, findings = drill.audit()
    print(
        f"{options.tasks:,} tasks in {seconds:.0f} s: {hanging} that hang failed; "
        + ", ".join(f"{count} {finding}" for finding, count in findings.items())
    )
    raise SystemExit(any(findings.values()))


if __name__ == "__main__":
    main()
