"""Counts how a run's rows ended. A dataset keeps the counts for each of its lists."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from pydantic import BaseModel, ValidationError

from picspider.datasets.catalog import STATE_FOLDER
from picspider.datasets.dataset import Dataset

_FOLDER = f"{STATE_FOLDER}/tallies"


class FailureGroup(NamedTuple):
    """Counts the rows of one host that failed in one way."""

    kind: str
    host: str
    rows: int


class Tally(BaseModel):
    """Holds the counts of one run, or of several."""

    rows: int = 0
    stored: int = 0
    failed: int = 0
    skipped: int = 0
    duplicates: int = 0  # of the skipped
    failures: dict[str, int] = {}  # by kind
    groups: list[FailureGroup] = []  # the largest
    placeholders: dict[str, int] = {}  # rows, by the placeholder's SHA-256
    command: str = ""  # that of the run, if it was only one

    @classmethod
    def sum_of(cls, tallies: Sequence[Self]) -> Self:
        """Return the counts of several runs together."""
        failures, placeholders, groups = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
        for one in tallies:
            failures.update(one.failures)
            placeholders.update(one.placeholders)
            groups.update({(kind, host): rows for kind, host, rows in one.groups})
        names = ("rows", "stored", "failed", "skipped", "duplicates")
        return cls(
            **{name: sum(getattr(one, name) for one in tallies) for name in names},
            command=tallies[0].command if len(tallies) == 1 else "",
            failures=dict(failures.most_common()),
            groups=[FailureGroup(*group, rows) for group, rows in groups.most_common()],
            placeholders=dict(placeholders.most_common()),
        )


def keep_tally(dataset: Dataset, list_name: str, part: int, parts: int, tally: Tally) -> None:
    """Keep a finished run's counts with its dataset."""
    name, data = _name_of(list_name, part, parts), tally.model_dump_json().encode()
    if dataset.store.get(name) != data:
        dataset.store.put(name, data)


def kept_tally(dataset: Dataset) -> Tally:
    """Return the counts of the latest runs of a dataset's lists."""
    names = [
        _name_of(list_name, part, state.parts)
        for list_name, state in dataset.catalog.lists.items()
        for part in sorted(state.finished)
    ]
    tallies = []
    for data in dataset.store.get_all(names):
        with suppress(ValidationError):  # `push` and `export` keep none.
            tallies.append(Tally.model_validate_json(data or b""))
    return Tally.sum_of(tallies)


def _name_of(list_name: str, part: int, parts: int) -> str:
    return f"{_FOLDER}/{hashlib.sha256(list_name.encode()).hexdigest()[:16]}-{part}-{parts}.json"
