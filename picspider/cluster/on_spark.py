"""Runs a job's calls on Spark."""

import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from picspider.config import ConfigError

T = TypeVar("T")

_LINGER_SECONDS = 0.3


class SparkEngine:
    """Runs the calls as the partitions of an RDD.

    It implements `engines.Engine`, which describes its methods.
    """

    def __init__(self, session: Any) -> None:
        self._context = session.sparkContext
        self._tag = f"picspider-{uuid.uuid4().hex}"

    def cores(self) -> int:
        return int(self._context.defaultParallelism)

    def map(self, function: Callable[[Any], T], items: Sequence[Any], most: int | None) -> list[T]:
        count = min(len(items), most or len(items))
        numbered = list(enumerate(items))
        partitions = self._context.parallelize([numbered[at::count] for at in range(count)], count)
        self._context.addJobTag(self._tag)
        try:
            done = partitions.flatMap(
                lambda own: [(at, function(one)) for at, one in own]
            ).collect()
        except (Py4JError, PySparkException) as error:
            # The rest is Java's stack.
            cause = str(error).partition("\n\tat ")[0].strip()
            raise ConfigError(f"A task kept failing on Spark: {cause}") from None
        finally:
            self._context.removeJobTag(self._tag)
        return [result for _, result in sorted(done, key=lambda pair: pair[0])]

    def on_every_node(self, function: Callable[[], T]) -> list[T]:
        def call_and_linger(_: int) -> T:
            time.sleep(_LINGER_SECONDS)
            return function()

        # Spark places no task by name, so each core is kept busy for a moment. Executors may
        # still be joining, and are then counted among the cores.
        cores, results = 0, []
        while cores < (cores := self.cores()):
            results += self.map(call_and_linger, range(cores), None)
        return results

    def cancel(self) -> None:
        self._context.cancelJobsWithTag(self._tag)


@contextmanager
def connected() -> Iterator[SparkEngine]:
    """Use the active session, or else the master that Spark is set up for, or else a local one."""
    if session := SparkSession.getActiveSession():
        yield _engine_of(session)
        return
    # Executors need the Python that has picspider.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.appName("picspider").config(
        "spark.ui.showConsoleProgress", False
    )
    if master := os.environ.get("SPARK_MASTER"):
        builder = builder.master(master)
    handler = signal.getsignal(signal.SIGINT)
    try:
        session = builder.getOrCreate()
    except (Py4JError, PySparkException) as error:
        cause = str(error).partition("\n\tat ")[0].strip()
        raise ConfigError(f"Spark can't be started; check Java and its master. {cause}") from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)  # Spark's own would kill the parts at once.
    try:
        yield _engine_of(session)
    finally:
        session.stop()


def _engine_of(session: Any) -> SparkEngine:
    try:
        return SparkEngine(session)
    except PySparkException:
        raise ConfigError("Spark Connect runs no RDDs; use a classic Spark session.") from None
