"""Decides the order of an export's samples, and the split that each goes to."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from picspider.archive.samples import Sample
from picspider.storage.scratch import scratch_database


class Arrangement(NamedTuple):
    """Shuffles and splits samples as the flags say. A seed gives one result on any machine."""

    shuffle: bool = False
    validation: float = 0  # the share of keys
    seed: int = 0
    drop_similar: bool = False

    def flags(self) -> list[str]:
        """Return the command-line flags that would ask for this arrangement."""
        given = {name.replace("_", "-"): value for name, value in self._asdict().items() if value}
        return [
            f"--{name}" if value is True else f"--{name} {value}" for name, value in given.items()
        ]

    def applied_to(
        self, samples: Iterable[Sample], linked_keys: Iterable[tuple[str, str]]
    ) -> Iterator[tuple[str, Sample]]:
        """Yield each sample with its split, which is "" if there are none.

        Keys that are linked, directly or through others, go to one split.
        """
        if not (self.shuffle or self.validation):
            yield from (("", sample) for sample in samples)
            return
        leaders = _group_leaders(linked_keys) if self.validation else {}
        with closing(scratch_database()) as db:
            db.execute("CREATE TABLE samples (split, place, sample)")
            rows = (
                (
                    self._split_of(leaders.get(sample.rows[0].key, sample.rows[0].key)),
                    self._draw(number) if self.shuffle else number,
                    pickle.dumps(sample),
                )
                for number, sample in enumerate(samples)
            )
            db.executemany("INSERT INTO samples VALUES (?, ?, ?)", rows)
            for split, sample in db.execute(
                "SELECT split, sample FROM samples ORDER BY split, place"
            ):
                yield split, pickle.loads(sample)

    def _split_of(self, key: str) -> str:
        """Decide by the key alone, so that it stays where it is as the bucket grows."""
        if not self.validation:
            return ""
        return "validation" if self._draw(key) < self.validation else "train"

    def _draw(self, what: str | int) -> float:
        digest = hashlib.blake2b(f"{self.seed} {what!r}".encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48


def _group_leaders(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return, for each linked key, the least key of its group."""
    parents: dict[str, str] = {}

    def leader_of(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            parents[key] = parents.get(parent, parent)
            key = parent
        return key

    for link in links:
        least, other = sorted(map(leader_of, link))
        parents[other] = least
    return {key: leader_of(key) for key in parents}
