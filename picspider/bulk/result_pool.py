"""Runs workers that keep nothing, and send each result back through a socket."""

import os
import socket
import uuid
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from picspider.bulk.part_pool import PartPool, Standing
from picspider.bulk.plan import Fetch
from picspider.bulk.shares import Share
from picspider.bulk.workers import WorkerSettings
from picspider.contract.datasets import DatasetSpec
from picspider.parts.order import PartOrder
from picspider.parts.results import Result, results_in
from picspider.supervision.cores import core_count


class ResultPool:
    """Runs a spider's workers, with files in `folder`. `spec` is what pictures are made into."""

    def __init__(
        self,
        spider: str,
        settings: WorkerSettings,
        share: Share,
        folder: Path,
        spec: DatasetSpec | None = None,
    ) -> None:
        address = folder / "results"
        (folder / "lock").touch()

        def order_for(**fields: Any) -> PartOrder:
            name = uuid.uuid4().hex
            (folder / f"{name}.jsonl").symlink_to(os.devnull)  # Each outcome comes with its result.
            return PartOrder(
                spider=spider,
                inbox=folder / f"{name}.inbox",
                journal=folder / f"{name}.jsonl",
                lock=folder / "lock",
                results=address,
                samples=spec,
                placeholders=folder / "known",
                pickled_transform=settings.pickled_transform,
                turns=settings.turns,
                **fields,
            )

        self.workers = settings.count or core_count()
        sharing = settings.sharing(share, self.workers)
        self._pool = PartPool(
            config=settings.config,
            overrides=settings.overrides,
            order_for=order_for,
            sharing=sharing,
            workers=self.workers,
        )
        self._server = socket.create_server(str(address), family=socket.AF_UNIX)
        self._connections: list[Connection] = []

    @property
    def standing(self) -> Standing:
        """Return how the workers stand together."""
        return self._pool.standing

    def send(self, fetches: Iterable[Fetch], *, are_last: bool) -> None:
        """Hand requests to the workers."""
        self._pool.send(fetches)
        if are_last:
            self._pool.send_no_more()

    def results(self, seconds: float) -> Iterator[Result]:
        """Yield the results that have come, and wait that long if none has. Raises ConfigError."""
        self._pool.look_after()
        for ready in wait([self._server, *self._connections], seconds):
            if not isinstance(ready, Connection):
                self._connections.append(Connection(self._server.accept()[0].detach()))
                continue
            try:
                message = ready.recv_bytes()
            except (EOFError, OSError):  # Its worker has ended.
                self._connections.remove(ready)
                ready.close()
            else:
                yield from results_in(message)

    def wait_until_ended(self) -> None:
        """Let the workers end in order, so that each closes its browser."""
        self._pool.stop()

    def close(self) -> None:
        """End the workers at once."""
        self._pool.kill()
        self._server.close()
        for connection in self._connections:
            connection.close()
