"""Tells how a round's parts stand, by the small file that each keeps fresh in the job's folder."""

import time
from contextlib import suppress

from picspider.bulk.part_pool import Standing
from picspider.cluster.fetching import Round
from picspider.cluster.job import Job
from picspider.config import ConfigError
from picspider.parts.order import PartStatus

# In the whole job, however many cores it has.
_UPDATES_A_SECOND = 20


class StatusBoard:
    """Adds up the statuses of a round's parts."""

    def __init__(self, job: Job, round: Round, rows: int) -> None:
        self.round_name = round.name
        self.seconds = round.status_seconds
        self._job = job
        self._standing = Standing(rows)
        self._statuses: dict[str, PartStatus] = {}
        self._next_look = 0.0

    @staticmethod
    def seconds_for(cores: int) -> float:
        """Return how often each part is to write its status."""
        return max(cores / _UPDATES_A_SECOND, 1)

    def standing(self) -> Standing:
        """Return the latest sum. Raises ConfigError if a part has met what ends the run."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + self.seconds
            with suppress(OSError):  # The parts say so, if the destination stays away.
                self._look()
        return self._standing

    def _look(self) -> None:
        finished = {name for name, status in self._statuses.items() if status.is_finished}
        names = self._job.names_in("status") - finished
        own = [name for name in names if name.startswith(f"{self.round_name}-")]
        for name, data in zip(own, self._job.get_all([f"status/{n}" for n in own]), strict=True):
            self._statuses[name] = status = PartStatus.model_validate_json(data or b"{}")
            if status.failure:
                raise ConfigError(status.failure)
        self._standing = self._standing._replace(
            status=PartStatus.sum_of([*self._statuses.values()])
        )
