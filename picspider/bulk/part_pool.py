"""Starts and feeds a run's workers, each of which has its own part of the rows."""

import logging
import math
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from picspider.bulk.plan import Fetch
from picspider.config import Config, ConfigError
from picspider.parts.inbox import PartRow, send_rows
from picspider.parts.order import ORDER_VARIABLE, PartOrder, PartStatus, cannot_write
from picspider.queues.limits import Sharing
from picspider.supervision.child import ChildProcess
from picspider.supervision.supervisor import start_worker

logger = logging.getLogger(__name__)

_HOSTS_COUNTED = 200_000
_FAILED_STARTS = 3
# Finding one picture that kills its worker takes about a dozen deaths.
_DEATHS_WITH_NO_PROGRESS = 40
_UNWRITABLE_SECONDS, _STOP_SECONDS = 15, 15


class Standing(NamedTuple):
    """Counts how many rows some workers have been given, and how far they have come."""

    rows: int = 0
    status: PartStatus = PartStatus()


class _Part:
    """Runs one worker process, and starts it again if it dies."""

    def __init__(
        self, order: PartOrder, overrides: Mapping[str, str], environment: Mapping[str, str]
    ) -> None:
        self._environment = environment
        self.order = order
        self.rows = 0
        self.status: PartStatus | None = None  # None until the present process has started
        self.earlier = PartStatus()  # the counts of those that died
        self._overrides = overrides
        self._child: ChildProcess | None = None
        self._unread = b""
        self._failed_starts = self._deaths = 0

    @property
    def has_work(self) -> bool:
        return bool(self.rows or self.order.cases)

    @property
    def is_finished(self) -> bool:
        return not self.has_work or bool(self.status and self.status.is_finished)

    @property
    def may_end(self) -> bool:
        return self.is_finished and not (self.status and self.status.has_cases)

    def send(self, rows_by_host: Mapping[str, list[PartRow]]) -> None:
        send_rows(self.order.inbox, rows_by_host)
        if not self._child:
            environment = {**self._environment, ORDER_VARIABLE: self.order.model_dump_json()}
            self._child = start_worker(
                self.order.spider, self._overrides, environment, has_output=True
            )

    def look_after(self) -> None:
        """Read what the worker has said, and start it again if it has died. Raises ConfigError."""
        if not self._child or self.may_end:
            return
        is_running = self._child.is_running
        *lines, self._unread = (self._unread + self._child.read_output()).split(b"\n")
        for line in reversed(lines):
            with suppress(ValidationError):  # Something that a module printed as it was imported.
                self.status = PartStatus.model_validate_json(line)
                break
        if self.status and self.status.failure:
            raise ConfigError(self.status.failure)
        if not (is_running or self.may_end):
            self._start_again(self._child)

    def terminate(self) -> None:
        if self._child and not self.may_end:
            self._child.process.terminate()

    def wait_until_ended(self, deadline: float) -> None:
        if self._child:
            self._child.end_by(deadline)

    def _start_again(self, child: ChildProcess) -> None:
        status, has_failed = self.status or PartStatus(), child.process.returncode > 0
        self._failed_starts = self._failed_starts + 1 if has_failed and not self.status else 0
        self._deaths = 0 if status.stored + status.failed else self._deaths + 1
        if self._failed_starts >= _FAILED_STARTS or self._deaths >= _DEATHS_WITH_NO_PROGRESS:
            raise ConfigError("A worker keeps failing to start; its log is above.")
        logger.warning("A worker %s; starting it again.", child.describe_exit())
        self.earlier.stored += status.stored
        self.earlier.failed += status.failed
        self.earlier.stored_bytes += status.stored_bytes
        self.status = None
        child.start()


class PartPool:
    """Gives each host to one worker, and spreads a host that has more rows than one can take.

    A worker is started when it gets its first row. `order_for` completes its order.
    """

    def __init__(
        self,
        config: Config,
        overrides: Mapping[str, str],
        order_for: Callable[..., PartOrder],
        sharing: Sharing,
        workers: int,
        cases: Path | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Prepare the workers. With `cases`, the first stays on to try those."""
        self._config = config
        self._cases = cases
        self._judge: _Part | None = None
        self._sharing = sharing
        if sharing.connections:
            overrides = {**overrides, "CONCURRENT_REQUESTS_PER_DOMAIN": str(sharing.connections)}
        self._parts = [
            _Part(order_for(sharing=sharing), overrides, environment or {}) for _ in range(workers)
        ]
        self._rows_by_host: Counter[str] = Counter()
        self._unwritable_since = math.inf

    @property
    def journals(self) -> list[Path]:
        return [part.order.journal for part in self._parts]

    @property
    def rows(self) -> int:
        """Return how many rows have been sent."""
        return sum(part.rows for part in self._parts)

    @property
    def starting(self) -> int:
        """Return how many workers have rows, and are not at work yet."""
        return sum(not part.status for part in self._parts if part.rows)

    @property
    def is_finished(self) -> bool:
        return all(part.is_finished for part in self._parts)

    @property
    def has_tried_cases(self) -> bool:
        return not self._judge or self._judge.may_end

    @property
    def standing(self) -> Standing:
        """Return how the workers stand together."""
        statuses = [one for part in self._parts for one in (part.earlier, part.status) if one]
        return Standing(self.rows, PartStatus.sum_of(statuses))

    def send(self, fetches: Iterable[Fetch]) -> None:
        """Hand requests to the workers."""
        shares: defaultdict[_Part, defaultdict[str, list[PartRow]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for _, request, host, bucket, message in fetches:
            part = self._part_for(host)
            shares[part][host].append((part.rows, request, bucket, message))
            part.rows += 1
        for part, rows_by_host in shares.items():
            if self._cases and not self._judge:
                self._judge, part.order.cases = part, self._cases
            part.send(rows_by_host)
        if len(self._rows_by_host) > _HOSTS_COUNTED:
            self._rows_by_host.clear()

    def try_cases(self, written: Path) -> None:
        """Have the suspected placeholders in a file tried. `has_tried_cases` says when they are."""
        assert self._cases
        has_any = written.stat().st_size > 0
        written.rename(self._cases)
        if has_any and not self._judge:
            self._judge = self._parts[0]
            self._judge.order.cases = self._cases
            self._judge.send({})

    def send_no_more(self) -> None:
        """Tell the workers that they have all their rows."""
        for part in self._parts:
            if part.has_work:
                part.send({})

    def look_after(self) -> None:
        """Restart the workers that have died. Raises ConfigError if the run can't go on."""
        for part in self._parts:
            part.look_after()
        self._refuse_if_unwritable()

    def stop(self) -> None:
        """Wait for the workers to end, and have those that are still at work do so."""
        for part in self._parts:
            part.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        try:
            for part in self._parts:
                part.wait_until_ended(deadline)
        finally:
            self.kill()

    def kill(self) -> None:
        """End the workers at once."""
        for part in self._parts:
            part.wait_until_ended(0)

    def _part_for(self, host: str) -> _Part:
        group, most = self._sharing.group_of(host, self._config)
        self._rows_by_host[group] = count = self._rows_by_host[group] + 1
        is_small = count <= (self._sharing.connections or self._config.host_concurrency)
        place = zlib.crc32(group.encode()) + (0 if is_small else count % most)
        return self._parts[place % len(self._parts)]

    def _refuse_if_unwritable(self) -> None:
        """End a run where a service would wait for an operator."""
        reports = [
            part.status.report for part in self._parts if part.status and not part.is_finished
        ]
        errors = {
            name: cause for one in reports for name, cause in one.get("write_errors", {}).items()
        }
        self._unwritable_since = (
            min(self._unwritable_since, time.monotonic()) if errors else math.inf
        )
        config = self._config
        places = {"PICSPIDER_STORE": config.store, "PICSPIDER_RESULTS": config.results}
        for setting, cause in errors.items():
            place = places.get(setting, config.backup)
            # S3 comes back by itself, and a full disk does not.
            patience = config.host_patience_seconds if place.startswith("s3://") else 0
            if time.monotonic() - self._unwritable_since >= max(patience, _UNWRITABLE_SECONDS):
                raise ConfigError(cannot_write(place, OSError(cause)))
