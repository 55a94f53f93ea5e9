"""Looks for placeholders at a run's end, with the evidence of all workers and earlier runs.

It reads a view `pictures`, with each picture's `host`, `url`, `final_url`, `sha256`, `width` and
`height`, whether it `is_new`, and the `n` of its row if the run has one for it.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from picspider.contract.sample_ids import normal_url
from picspider.placeholders.addresses import Sighting
from picspider.placeholders.evidence import OTHERS_KEPT, SIGHTINGS_KEPT
from picspider.placeholders.trial import Case
from picspider.placeholders.verdicts import KnownPlaceholders, as_lines, verdicts_in
from picspider.storage.tables import Tables

_MOST_CASES = 10_000
_URLS_LOOKED_AT = 12  # of each suspect, since several may be one picture in different sizes
_SIGHTING = "(url, final_url, sha256, width, height)"


class RunPlaceholders:
    """Gathers the verdicts that workers leave in `folder`, and finds the suspects they missed."""

    def __init__(self, known: KnownPlaceholders, folder: Path, tables: Tables) -> None:
        self.known = known
        self._folder = folder
        self._tables = tables
        self._cleared: set[tuple[str, str]] = set()

    def take_in(self) -> None:
        """Keep the verdicts that workers have left. None may be at work."""
        for file in sorted(self._folder.glob("*.verdicts")):
            verdicts = list(verdicts_in(file.read_bytes()))
            self._cleared |= {(one.host, one.sha256) for one in verdicts}
            self.known.add(verdicts)
            file.unlink()

    def write_known(self, path: Path) -> None:
        """Write the placeholders that are known, for a worker."""
        path.write_bytes(as_lines(one.model_copy(update={"thumbnail": ""}) for one in self.known))

    def write_cases(self, path: Path) -> None:
        """Write the cases that no worker has tried."""
        with path.open("wb") as file:
            for case, message in itertools.islice(self._cases(), _MOST_CASES):
                file.write(to_json([case, message.decode()]) + b"\n")

    def _cases(self) -> Iterator[tuple[Case, bytes]]:
        tables, convicted = self._tables, {one.host for one in self.known}
        if not self._note_repeated():
            return
        query = f"""
            WITH suspects AS (
                SELECT host, sha256, min(n) AS n, count(*) AS size,
                    min_by({_SIGHTING}, url, {_URLS_LOOKED_AT}) AS sightings
                FROM pictures SEMI JOIN repeated USING (host, sha256) GROUP BY host, sha256
            ),
            hosts AS (
                SELECT host, min_by(sighting, sha256, {OTHERS_KEPT}) AS others FROM (
                    SELECT host, sha256, any_value({_SIGHTING}) AS sighting
                    FROM pictures SEMI JOIN repeated USING (host) GROUP BY host, sha256
                ) GROUP BY host
            )
            SELECT suspects.host, sightings, others, message
            FROM suspects JOIN hosts USING (host) JOIN rows USING (n) ORDER BY size DESC
        """
        for host, sightings, others, message in tables.rows(query):
            by_identity = {one.identity: one for one in map(_as_sighting, sightings)}
            own = list(by_identity.values())[:SIGHTINGS_KEPT]
            different = [one for one in map(_as_sighting, others) if one.sha256 != own[0].sha256]
            case = Case(host, own, different)
            if case.is_suspect(host_has_placeholders=host in convicted) and case.can_be_proven:
                yield case, message

    def _note_repeated(self) -> bool:
        """Make `repeated`, of the pictures that a host sent twice and that there is news of."""
        tried = [*self._cleared, *((one.host, one.sha256) for one in self.known)]
        self._tables.fill(
            "tried", host=[host for host, _ in tried], sha256=[sha256 for _, sha256 in tried]
        )
        self._tables.run("""
            CREATE OR REPLACE TABLE repeated AS
            WITH sent_twice AS (
                SELECT host, sha256, count(*) FILTER (NOT is_new) AS old, bool_or(is_new) AS is_new
                FROM pictures WHERE host != '' GROUP BY host, sha256 HAVING count(*) > 1
            ),
            hosts AS (
                SELECT host, count(*) FILTER (NOT is_new) AS all_old FROM pictures
                SEMI JOIN sent_twice USING (host) GROUP BY host HAVING bool_or(is_new)
            )
            SELECT host, sha256 FROM sent_twice JOIN hosts USING (host)
            ANTI JOIN tried USING (host, sha256) WHERE is_new OR old = all_old
        """)
        return bool(self._tables.value("FROM repeated LIMIT 1"))


def _as_sighting(fields: Any) -> Sighting:
    url, final_url, *picture = fields
    url = normal_url(url)
    return Sighting(url, final_url or url, *picture)
