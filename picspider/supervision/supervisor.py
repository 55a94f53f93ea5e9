"""Keeps workers and Redis running, and stops them in the right order."""

import asyncio
import json
import logging
import signal
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from picspider.broker.client import QueueClient
from picspider.broker.connection import until_answered
from picspider.broker.presence import SUPERVISED_VARIABLE
from picspider.concurrency.cancelling import cancel_all
from picspider.supervision.child import ChildProcess
from picspider.supervision.processes import worker_command

logger = logging.getLogger(__name__)

# Settings reach a worker through the environment, because `ps` shows a command line to everyone.
OVERRIDES_VARIABLE = "PICSPIDER_WORKER_OVERRIDES"

_STOP_SECONDS = 15
_REDIS_RESTART_SECONDS = 3
_STARTING_SECONDS = 10
_LONGEST_RESTART_SECONDS = 10


def on_stop_signals(stop: Callable[[int], object]) -> None:
    """Call `stop` on Ctrl-C, SIGTERM or SIGHUP. Under nohup, SIGHUP stays ignored."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, stop, number)


def start_worker(
    spider: str,
    overrides: Mapping[str, str],
    environment: Mapping[str, str] | None = None,
    *,
    has_output: bool = False,
) -> ChildProcess:
    """Start one worker with these settings."""
    ours = {OVERRIDES_VARIABLE: json.dumps(dict(overrides)), SUPERVISED_VARIABLE: "1"}
    return ChildProcess(
        spider,
        worker_command(spider),
        environment={**ours, **(environment or {})},
        has_output=has_output,
    )


class Supervisor:
    """Restarts the workers and the Redis that it was given."""

    def __init__(self) -> None:
        self.redis: ChildProcess | None = None
        self._workers: list[ChildProcess] = []
        self._failed_starts: Counter[ChildProcess] = Counter()

    def add_workers(self, spider: str, count: int, overrides: Mapping[str, str]) -> None:
        """Start some workers for a spider."""
        self._workers += [start_worker(spider, overrides) for _ in range(count)]

    async def watch(self, client: QueueClient) -> None:
        """Restart whatever dies, until cancelled."""
        children = [*self._workers, *([self.redis] if self.redis else [])]
        keepers = [asyncio.create_task(self._keep_alive(child, client)) for child in children]
        try:
            await asyncio.gather(*keepers)
            await asyncio.Event().wait()  # A gateway alone has no children.
        finally:
            await cancel_all(keepers)

    async def stop_workers(self) -> None:
        """Stop all the workers at once, and wait for them."""
        await asyncio.gather(*(worker.stop(_STOP_SECONDS) for worker in self._workers))

    async def stop(self) -> None:
        """Stop the workers, and then Redis if it is ours."""
        try:
            # Workers first: they hand their tasks back to Redis as they go.
            await self.stop_workers()
        finally:
            if self.redis:
                await self.redis.stop(_STOP_SECONDS)

    async def _keep_alive(self, child: ChildProcess, client: QueueClient) -> None:
        while True:
            while child.is_running:
                await asyncio.sleep(0.1)
            logger.warning("%s %s; starting it again.", child.name, child.describe_exit())
            if child is not self.redis:
                # Redis may have died with it. If it stays away, the lease runs out by itself.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_REDIS_RESTART_SECONDS):
                        await until_answered(
                            partial(client.end_lease, child.name, child.process.pid)
                        )
            gave_up_early = time.monotonic() - child.started < _STARTING_SECONDS
            failed = gave_up_early and child.process.returncode > 0
            self._failed_starts[child] = self._failed_starts[child] + 1 if failed else 0
            await self._restart(child)

    async def _restart(self, child: ChildProcess) -> None:
        while True:
            # The wait doubles, in quarters of a second. It is capped before it is divided, since
            # after some hours the power would not fit a float.
            quarters = min(2 ** self._failed_starts[child] - 1, 4 * _LONGEST_RESTART_SECONDS)
            await asyncio.sleep(quarters / 4)
            try:
                return child.start()
            except OSError as error:  # The lack of memory that killed it may also stop a fork.
                logger.warning("%s can't be started (%s); trying again.", child.name, error)
                self._failed_starts[child] += 1
