"""Breaks each part of a fleet in turn, then audits every task and every file.

It uses the tests' servers, so run `make test-fleet` once first.
"""

import argparse
import os
import random
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import psutil
import redis

from benchmarks.drill_work import HOSTS, PICTURES, DrillWork
from benchmarks.rig import MB, nginx, scratch, wait_for
from tests.support.fleet import S3Server
from tests.support.nameserver import Nameserver
from tests.support.processes import Deployment, free_port
from tests.support.sentinel import SentinelGroup
from tests.support.site import Site

_SPIDER = "picture_download"
# Connections are short-lived, so that the resolver is needed all through.
_SITE = "keepalive_requests 5; location /hang/ { echo_sleep 3600; }"


class Drill:
    """Runs a web, S3, Redis under Sentinel, `serve`, and a worker that only has a lease."""

    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self._options, self._chance = options, random.Random(options.seed)
        self._timers: list[threading.Timer] = []
        self._files, folder = stack.enter_context(scratch()), stack.enter_context(scratch())
        for number, picture in enumerate(PICTURES):
            (self._files / f"{number}.jpg").write_bytes(picture)
        port = stack.enter_context(nginx(self._files, extra=_SITE, port=free_port()))
        self._busiest_port, self._busiest = free_port(), stack.enter_context(ExitStack())
        self._start_the_busiest_host()
        self._resolver = stack.enter_context(closing(Nameserver()))
        self._resolver.names = {name: ["127.0.0.1"] for name in HOSTS}

        s3 = stack.enter_context(closing(S3Server(stack.enter_context(scratch()))))
        store, self._s3_flag = s3.new_location(), folder / "s3-is-down"
        front = f"""location / {{
            if (-f {self._s3_flag}) {{ return 503 "<Code>SlowDown</Code>"; }}
            proxy_set_header Host $http_host; proxy_request_buffering off;
            proxy_pass {s3.origin};
        }}"""
        s3_port = stack.enter_context(nginx(folder, extra=front, port=free_port()))

        self._redis = stack.enter_context(closing(SentinelGroup(folder)))
        self._fleet = Deployment(
            folder,
            server=self._redis.primary,
            **s3.environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}"},
            REDIS_URL=self._redis.url,
            PICSPIDER_STORE=store,
            PICSPIDER_NAMESERVERS=self._resolver.address,
            PICSPIDER_DNS_SECONDS=2,
            PICSPIDER_LEASE_SECONDS=5,
            DOWNLOAD_TIMEOUT=options.timeout,
        )
        stack.callback(lambda: [process.kill() for process in self._fleet.processes])
        self._gateway, self._lone_worker = self._fleet.serve(workers=2), self._fleet.crawl()
        self.work = DrillWork(
            self._fleet,
            self._gateway,
            listener=stack.enter_context(closing(Site())),
            read_stored=lambda name: s3.read(store, name).body,
            tasks=options.tasks,
        )
        self._ports = (self._busiest_port, port)
        stack.callback(lambda: [timer.cancel() for timer in self._timers])

    def run(self) -> None:
        options = self._options
        faults = [self._kill_a_busy_worker] * options.kills
        faults += [self._restart_redis] * options.restarts
        self._chance.shuffle(faults)
        for fault in (self._silence_the_resolver, self._throttle_s3):
            faults.insert(self._chance.randrange(len(faults) + 1), fault)
        faults = [self._stop_the_busiest_host, *faults, self._fail_over]
        self.work.hand_in(self._chance, *self._ports)
        for number, fault in enumerate(faults, start=1):
            # While other hosts than the busiest still have work, so that every fault meets tasks.
            self._strike(fault, when_left=options.tasks * (0.9 - 0.5 * number / len(faults)))
            if number in (1, len(faults)):
                self._report_memory()
        wait_for(lambda: self._unfinished() == 0, seconds=600 + options.tasks / 20)
        self._report_memory()

    def _report_memory(self) -> None:
        processes = [psutil.Process(self._gateway.popen.pid), *self._gateway.workers(_SPIDER)]
        gateway, *workers = (one.memory_info().rss / MB for one in processes)
        in_redis = self._redis.primary.client.info("memory")["used_memory"] / MB
        print(
            f"With {self._unfinished():,} left: {gateway:.0f} MB the gateway, "
            f"{max(workers, default=0):.0f} a worker, {in_redis:.0f} in Redis",
            flush=True,
        )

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
        client, lone = self._fleet.redis, self._lone_worker
        leases = map(bytes.decode, client.zrange(f"picspider:{_SPIDER}:workers", 0, -1))
        busy = {
            int(worker.split(":")[-2])
            for worker in leases
            if client.exists(f"picspider:{_SPIDER}:held:{worker}")
        }
        ours = {lone.popen.pid, *(one.pid for one in self._gateway.workers(_SPIDER))}
        if not busy & ours:
            return False
        if (victim := self._chance.choice(sorted(busy & ours))) == lone.popen.pid:
            lone.kill()
            self._lone_worker = self._fleet.crawl(wait=False)
        else:
            os.kill(victim, signal.SIGKILL)
        return True

    def _restart_redis(self) -> None:
        """Kill Redis and start it again, too quickly for a failover."""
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
        hanging, findings = drill.work.audit()
    print(
        f"{options.tasks:,} tasks in {seconds:.0f} s: {hanging} that hang failed; "
        + ", ".join(f"{count} {finding}" for finding, count in findings.items())
    )
    raise SystemExit(any(findings.values()))


if __name__ == "__main__":
    main()
