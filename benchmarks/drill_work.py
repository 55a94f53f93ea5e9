"""Hands in the fault drill's batches, and audits what became of them."""

import json
import random
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from benchmarks.rig import wait_for
from picspider.contract.messages import MAX_ARRAY_TASKS
from picspider.storage.layout import picture_name_in
from tests.support.pictures import jpeg
from tests.support.processes import Deployment, Gateway, counts_of
from tests.support.site import Site, reply

PICTURES = [jpeg(200, 200, seed) for seed in range(50)]
HOSTS = [f"host{number}.test" for number in range(100)]

_BATCHES = 20
_BUSIEST_SHARE = 0.3
_ONE_HANGS_IN, _ONE_CALLS_BACK_IN = 100, 25


class DrillWork:
    """Makes twenty batches. Task number N has the key N, which decides how it must end."""

    def __init__(
        self,
        fleet: Deployment,
        gateway: Gateway,
        *,
        listener: Site,
        read_stored: Callable[[str], bytes],
        tasks: int,
    ) -> None:
        self._fleet, self._gateway, self._listener = fleet, gateway, listener
        self._read_stored = read_stored
        self._count = tasks
        self._batches = {
            f"batch-{at}": range(tasks * at // _BATCHES, tasks * (at + 1) // _BATCHES)
            for at in range(_BATCHES)
        }
        listener.default = reply()

    def hand_in(self, chance: random.Random, busiest_port: int, others_port: int) -> None:
        """Send half of the batches through Redis, and half through the gateway."""

        def task(number: int, batch: str) -> dict[str, Any]:
            host = f"{chance.choice(HOSTS[1:])}:{others_port}"
            if chance.random() < _BUSIEST_SHARE:
                host = f"{HOSTS[0]}:{busiest_port}"
            path = f"hang/{number}" if _hangs(number) else f"{number % len(PICTURES)}.jpg?{number}"
            callback = self._listener.url("/task") if _calls_back(number) else None
            fields = {"key": number, "bucket": "drill", "batch": batch, "callback": callback}
            return {"url": f"http://{host}/{path}", **fields}

        for at, (name, numbers) in enumerate(self._batches.items()):
            # One after another, so that batches end among the faults and not only after them.
            changes = {"priority": -at, "callback": self._listener.url("/batch")}
            self._gateway.put(f"/batches/{name}", changes)
            for start in range(0, len(numbers), MAX_ARRAY_TASKS):
                tasks = [task(number, name) for number in numbers[start : start + MAX_ARRAY_TASKS]]
                self._gateway.submit(tasks) if at % 2 else self._fleet.push(*tasks)
            self._gateway.batch(name, "close")

    def audit(self) -> tuple[int, dict[str, int]]:
        """Return how many of the URLs that hang have failed, and what is wrong."""
        output = self._fleet.output
        # Callbacks follow their tasks, and workers remove the files of the dead, within seconds.
        with suppress(SystemExit):
            wait_for(lambda: not (self._unheard() or any(output.glob("*/.tmp/*"))), pause=1)
        records = self._fleet.records()
        seen = Counter(map(_number_of, records))
        failed = [record for record in records if record["error"]]
        wronged = [record for record in failed if not _hangs(_number_of(record))]
        for record in wronged:
            print(record["parames"]["url"], record["error"])
        return len(failed) - len(wronged), {
            "lost": self._count - len(seen),
            "doubled": len(records) - len(seen),
            "others failed": len(wronged),
            "bad files": self._bad_files(records),
            "wrong counts": self._wrong_counts(),
            "callbacks missing": self._unheard(),
        }

    def _bad_files(self, records: list[dict[str, Any]]) -> int:
        output = self._fleet.output
        expected = {
            picture_name_in(record["data"]["src"]): PICTURES[_number_of(record) % len(PICTURES)]
            for record in records
            if record["data"]["src"]
        }

        def has_both_copies(name: str, picture: bytes) -> bool:
            backup = output / "backup" / name
            return backup.exists() and backup.read_bytes() == picture == self._read_stored(name)

        with ThreadPoolExecutor(4) as pool:
            is_whole = list(pool.map(has_both_copies, expected, expected.values()))
        strays = len(self._fleet.files("backup")) - len(expected)
        return is_whole.count(False) + abs(strays) + len(list(output.glob("results/.tmp/*")))

    def _wrong_counts(self) -> int:
        wrong = sum(self._fleet.counts().values()) != self._count
        for name, numbers in self._batches.items():
            batch, listed = (
                self._gateway.batch(name),
                self._gateway.lines(f"/batches/{name}/records"),
            )
            wrong += (batch["state"], counts_of(batch)) != ("done", _final_counts(numbers))
            wrong += sorted(map(_number_of, listed)) != list(numbers)
        return wrong

    def _unheard(self) -> int:
        """Count the missing callbacks, and those of batches that lack the final counts."""
        tasks, batches = (
            [json.loads(visit.body) for visit in self._listener.visits_to(path)]
            for path in ("/task", "/batch")
        )
        due = {(name, _final_counts(numbers)) for name, numbers in self._batches.items()}
        heard = {(batch["name"], counts_of(batch)) for batch in batches}
        calling = set(filter(_calls_back, range(self._count)))
        return len(due ^ heard) + len(calling ^ set(map(_number_of, tasks)))


def _number_of(record: dict[str, Any]) -> int:
    return int(record["data"]["key"])


def _hangs(number: int) -> bool:
    return number % _ONE_HANGS_IN == 0


def _calls_back(number: int) -> bool:
    return number % _ONE_CALLS_BACK_IN == 0


def _final_counts(numbers: range) -> tuple[int, ...]:
    hanging = sum(map(_hangs, numbers))
    return len(numbers), 0, len(numbers) - hanging, hanging, 0
