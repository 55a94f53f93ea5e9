"""Runs one `download`: it reads the list, plans, fetches what is missing, and finishes."""

import itertools
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from picspider.bulk.workers import RunParts, Workers
from picspider.config import ConfigError

# A later round fetches the samples that were lost between their worker and their shard.
_ROUNDS = 4


class Interrupted(BaseException):
    """A signal stopped the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise Interrupted at a signal. Any step may be cut short, as a kill would do."""

    def interrupt(number: int, _: object) -> None:
        raise Interrupted(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, interrupt)
    yield


class DownloadRun:
    """Takes one list to its target."""

    def __init__(self, parts: RunParts, workers: Workers) -> None:
        self._parts = parts
        self._target = parts.target
        self._workers = workers
        self._is_planned = False

    @property
    def has_begun(self) -> bool:
        """Return whether something has been planned or fetched, and is to be accounted for."""
        return self._is_planned or self._workers.has_had_rows

    def run(self) -> None:
        """Return once every row has a result. Whatever it raises, no worker is left."""
        try:
            condition = self._workers.read()
            self._target.plan(self._parts.table.facts)
            self._is_planned = True
            self._fetch_all(condition)
            if not self._parts.settings.config.keep_placeholders and self._find_placeholders():
                self._fetch_all("true", is_first=False)
            self._target.finish()
        finally:
            self._workers.stop()

    def account(self) -> None:
        """Make the table `results`, of all that has been done."""
        self._parts.table.close(self._parts.tables, is_whole=False)
        self._target.ledger.take_in(self._workers.journals(), is_new=True)
        self._target.account()

    def _fetch_all(self, condition: str, *, is_first: bool = True) -> None:
        for number in itertools.count(1):
            wanted = self._target.note_wanted(condition)
            if not wanted and (number > 1 or not is_first):
                return
            if number > _ROUNDS:
                raise ConfigError(
                    f"{wanted:,} rows were fetched again and again, and were lost each time."
                )
            rows = self._workers.fetch(wanted)
            self._target.ledger.take_in(self._workers.journals(), is_new=True)
            self._target.collect()
            if not rows:
                return
            condition = "true"

    def _find_placeholders(self) -> bool:
        """Try the suspects that no worker has, and return whether rows must be fetched again."""
        target, cases = self._target, self._parts.output.work / "new-cases"
        target.placeholders.take_in()
        if target.was_interrupted or self._workers.has_had_rows:
            target.show_pictures()
            target.placeholders.write_cases(cases)
            self._workers.try_cases(cases)
            target.placeholders.take_in()
        return target.drop_placeholders()
