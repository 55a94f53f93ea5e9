"""Fetches one part on a node, by running an ordinary worker on it in a scratch folder."""

import pickle
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from picspider.bulk.part_pool import PartPool
from picspider.bulk.plan import Fetch
from picspider.cluster.division import rows_of_part
from picspider.cluster.job import Job
from picspider.cluster.luggage import Luggage
from picspider.cluster.shards import committed_ids, open_as
from picspider.config import Config, ConfigError
from picspider.datasets.dataset import Dataset
from picspider.datasets.leftovers import Leftovers
from picspider.datasets.open_shard import OpenShard
from picspider.parts.order import PartOrder, PartStatus
from picspider.queues.limits import Sharing
from picspider.storage.scratch import scratch_folder

_LOOK_SECONDS = 0.02
_ROWS_AT_ONCE = 500


class Round(NamedTuple):
    """Holds what all the parts of one round of fetching are told."""

    name: str
    config: Config
    sharing: Sharing
    dataset: str  # its location; "" if originals are kept
    writer: str  # the id of the driver's lease on it
    id_start: str  # Its tasks' ids come of this, so a part that runs again doubles no record.
    date: str
    status_seconds: float
    chunks: Sequence[str] = ()
    has_cases: bool = False  # It tries suspected placeholders, and has no rows.


class PartResult(NamedTuple):
    """Holds the files that a part's worker has written for its driver."""

    journal: bytes
    verdicts: bytes


def fetch_part(job: Job, round: Round, part: int) -> None:
    """Fetch a part's rows, but for those that an earlier attempt at it has committed."""
    name = f"{round.name}-{part}"
    status = job.get(f"status/{name}")
    if not job.is_running or (status and PartStatus.model_validate_json(status).is_finished):
        return
    with scratch_folder() as folder:
        attempt = _Attempt(job, round, part, folder)
        try:
            attempt.run(is_first=status is None)
        except ConfigError as error:
            attempt.end(failure=str(error))
            raise
        except BaseException:
            attempt.pool.stop()
            raise
        attempt.end()


class _Attempt:
    def __init__(self, job: Job, round: Round, part: int, folder: Path) -> None:
        self._job, self._round, self._part, self._folder = job, round, part, folder
        self._name = f"{round.name}-{part}"
        self._writer = f"{round.writer}-{self._name}"
        self._stored_before = 0
        self._next_status = 0.0
        self._is_wanted = True
        luggage: Luggage = pickle.loads(job.need("luggage"))
        environment, overrides, self._pickled_transform = luggage.unpack(folder / "luggage")
        (folder / "known").write_bytes(job.need(f"known/{round.name}"))
        (folder / "lock").touch()
        self.pool = PartPool(
            round.config,
            overrides | self._places(),
            self._order,
            round.sharing,
            workers=1,
            cases=folder / "cases" if round.has_cases else None,
            environment=environment,
        )

    def run(self, *, is_first: bool) -> None:
        job, round, pool = self._job, self._round, self.pool
        done = set() if is_first or not round.dataset else self._take_over()
        self._stored_before = len(done)
        self._look()
        for chunk in round.chunks:
            rows = rows_of_part(job, round.name, chunk, self._part)
            fetches = [Fetch(0, *request) for sample, *request in rows if sample not in done]  # type: ignore[arg-type]
            for start in range(0, len(fetches), _ROWS_AT_ONCE):
                pool.send(fetches[start : start + _ROWS_AT_ONCE])
            self._look()
        pool.send_no_more()
        if round.has_cases:
            (cases := self._folder / "new-cases").write_bytes(job.need("cases"))
            pool.try_cases(cases)
        while self._is_wanted and not (pool.is_finished and pool.has_tried_cases):
            time.sleep(_LOOK_SECONDS)
            self._look()

    def end(self, failure: str = "") -> None:
        """Stop the worker, and leave all that it has made where the driver will find it."""
        self.pool.stop()
        if self._round.dataset and any(self._folder.glob("*.log")):
            dataset = self._dataset()
            for shard in OpenShard.recover_all(self._folder, dataset.spec):
                Leftovers(dataset).add(shard)
        (journal,) = self.pool.journals
        files = (journal, journal.with_suffix(".verdicts"))
        result = PartResult(*(file.read_bytes() if file.exists() else b"" for file in files))
        self._job.put(f"results/{self._name}", pickle.dumps(result))
        counts = self._status().model_dump(include={"stored", "failed", "stored_bytes"})
        self._tell(PartStatus(**counts, is_finished=True, failure=failure))

    def _take_over(self) -> set[str]:
        """Drop what an earlier attempt left unfinished, and return the ids that it committed."""
        leftovers = Leftovers(dataset := self._dataset())
        names = leftovers.names(of_live_runs=True)
        leftovers.remove([name for name in names if name.startswith(f"{self._writer}-")])
        return committed_ids(dataset)

    def _look(self) -> None:
        self.pool.look_after()
        if time.monotonic() >= self._next_status:
            self._next_status = time.monotonic() + self._round.status_seconds
            # The worker waits out a destination that is away, and so must this.
            with suppress(OSError):
                self._is_wanted = self._job.is_running
                if self._is_wanted:
                    self._tell(self._status())

    def _status(self) -> PartStatus:
        return PartStatus.sum_of(
            [self.pool.standing.status, PartStatus(stored=self._stored_before)]
        )

    def _tell(self, status: PartStatus) -> None:
        self._job.put(f"status/{self._name}", status.model_dump_json().encode())

    def _dataset(self) -> Dataset:
        return open_as(self._round.dataset, self._writer)

    def _places(self) -> dict[str, str]:
        config, has_originals = self._round.config, not self._round.dataset
        return {
            "PICSPIDER_OUTPUT": str(self._folder / "output"),
            "PICSPIDER_STORE": config.store if has_originals else "{output}/save",
            "PICSPIDER_RESULTS": config.results if has_originals else "{output}/results",
            "PICSPIDER_BACKUP": config.backup,
        }

    def _order(self, **fields: Any) -> PartOrder:
        folder, round = self._folder, self._round
        return PartOrder(
            inbox=folder / "inbox",
            journal=folder / "journal.jsonl",
            lock=folder / "lock",
            id_start=str(uuid.uuid5(uuid.NAMESPACE_OID, round.id_start + self._name))[:24],
            date=round.date,
            dataset=round.dataset,
            writer=self._writer,
            writes_card=False,
            placeholders=folder / "known",
            pickled_transform=self._pickled_transform,
            **fields,
        )
