"""Runs a job's calls on Ray."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from picspider.config import ConfigError

T = TypeVar("T")

# After a lost node, or an error that no task explains by itself.
_RETRIES = {"max_retries": 5, "retry_exceptions": True}


class RayEngine:
    """Runs each call as a Ray task with one CPU.

    It implements `engines.Engine`, which describes its methods.
    """

    def __init__(self) -> None:
        self._calls: list[Any] = []

    def cores(self) -> int:
        return int(ray.cluster_resources().get("CPU", 0))

    def map(self, function: Callable[[Any], T], items: Sequence[Any], most: int | None) -> list[T]:
        task, running = _as_task(function, num_cpus=1), list[Any]()
        self._calls = []
        for item in items:
            if most and len(running) >= most:
                _, running = ray.wait(running)
            self._calls.append(task.remote(item))
            running.append(self._calls[-1])
        return self._results()

    def on_every_node(self, function: Callable[[], T]) -> list[T]:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
        tasks = [_as_task(function, num_cpus=0, scheduling_strategy=place) for place in places]
        self._calls = [task.remote() for task in tasks]
        return self._results()

    def cancel(self) -> None:
        for call in self._calls:
            ray.cancel(call, force=True)

    def _results(self) -> list[Any]:
        try:
            return list(ray.get(self._calls))
        except RayError as error:
            raise ConfigError(f"A task kept failing on Ray: {error}") from None


def _as_task(function: Callable[..., Any], **options: Any) -> Any:
    # Ray takes plain functions only.
    return ray.remote(**_RETRIES, **options)(lambda *arguments: function(*arguments))


@contextmanager
def connected() -> Iterator[RayEngine]:
    """Use the caller's own connection, or else the cluster at RAY_ADDRESS, or else a local one."""
    if ray.is_initialized():
        yield RayEngine()
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(logging_level=logging.WARNING)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise ConfigError(f"Ray can't be reached; check RAY_ADDRESS. {error}") from None
    try:
        yield RayEngine()
    finally:
        ray.shutdown()
