"""Defines what picspider asks of a cluster, which schedules calls and repeats lost ones."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from picspider.config.extras import needing_extra

T = TypeVar("T")


class Engine(Protocol):
    """Runs functions on a cluster's nodes. Its calls block."""

    def cores(self) -> int:
        """Return how many calls it can run at once."""

    def map(self, function: Callable[[Any], T], items: Sequence[Any], most: int | None) -> list[T]:
        """Call a function with each item, the first ones first and at most so many at once."""

    def on_every_node(self, function: Callable[[], T]) -> list[T]:
        """Call a function at least once on each node that takes work."""

    def cancel(self) -> None:
        """End the calls that another thread is waiting for."""


def open_engine(name: str) -> AbstractContextManager[Engine]:
    """Connect to `ray` or to `spark`. Raises ConfigError."""
    if name == "ray":
        with needing_extra("--on ray", "ray"):
            from picspider.cluster.on_ray import connected
    else:
        with needing_extra("--on spark", "pyspark"):
            from picspider.cluster.on_spark import connected  # type: ignore[assignment]
    return connected()
