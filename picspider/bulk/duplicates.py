"""Finds the rows that repeat an earlier picture, for `--drop-identical` and `--drop-similar`.

A row is a duplicate if any earlier row has its picture, or one like it, whether that row stays or
not. So the result does not depend on which came first from the network, or from which part.
"""

import uuid
from contextlib import suppress

from picspider.datasets.catalog import STATE_FOLDER, Shard
from picspider.datasets.fingerprints import find_alike, fingerprint_of_sample
from picspider.datasets.index import decode_index
from picspider.datasets.upkeep import UNWANTED, Upkeep
from picspider.storage.tables import DamagedFile, file_pattern, quoted

# What the dropped rows' pictures were, so that no later run has to fetch them to know.
_FOLDER = f"{STATE_FOLDER}/duplicates"
_NEVER = "'infinity'::DOUBLE"


class Duplicates:
    """Keeps the table `duplicate_rows`, with the ids of the duplicates in `listed`."""

    def __init__(self, upkeep: Upkeep, *, is_sync: bool) -> None:
        self._upkeep = upkeep
        self._tables = upkeep.tables
        self._dataset = upkeep.dataset
        self._is_sync = is_sync

    def find_known(self) -> None:
        """Find the rows that are duplicates by what earlier runs have fetched."""
        if self._dataset.spec.drops:
            self._load_dropped()
            self._find()

    def drop(self) -> None:
        """Find the duplicates now that all is fetched, and have their samples go."""
        tables = self._tables
        if not self._dataset.spec.drops:
            return
        if self._dataset.spec.drops == "similar":
            self._add_fingerprints()
        self._load_dropped()
        self._find()
        # A row that is not stored can't stand for others, unless another stands for it.
        lacking = "SELECT id FROM candidates WHERE serial IS NULL EXCEPT FROM duplicate_rows"
        while tables.value(f"DELETE FROM dropped_before WHERE id IN ({lacking})"):
            self._find()
        going = "FROM candidates SEMI JOIN duplicate_rows USING (id) WHERE serial IS NOT NULL"
        if tables.value(f"INSERT INTO duplicates SELECT serial {going}"):
            with self._dataset.store.staging() as folder:
                tables.run(f"""
                    COPY (SELECT id, fetched, picture, fingerprint {going})
                    TO {quoted(folder / "rows")} (FORMAT parquet)
                """)
                self._dataset.store.move_in(
                    f"{_FOLDER}/{uuid.uuid4().hex}.parquet", folder / "rows"
                )

    def _load_dropped(self) -> None:
        store = self._dataset.store
        self._tables.run("""
            CREATE OR REPLACE TABLE dropped_before (
                id VARCHAR, fetched DOUBLE, picture VARCHAR, fingerprint VARCHAR
            )
        """)
        for name in store.sizes_in(_FOLDER):
            # The rows of a damaged file are fetched again.
            with (
                store.readable(f"{_FOLDER}/{name}", is_folder=False) as path,
                suppress(DamagedFile),
            ):
                self._tables.run(
                    f"INSERT INTO dropped_before FROM read_parquet({file_pattern(path)})"
                )

    def _find(self) -> None:
        tables, is_by_looks = self._tables, self._dataset.spec.drops == "similar"
        self._upkeep.sync()
        tables.run(f"""
            CREATE OR REPLACE TABLE candidates AS
            WITH stored AS (
                SELECT id, serial, fetched, hash_block(sha256) AS picture, fingerprint
                FROM samples ANTI JOIN ({UNWANTED}) USING (shard, serial)
            ),
            failed AS (SELECT request FROM outcomes WHERE stands AND reason IS NOT NULL),
            not_stored AS (
                SELECT DISTINCT ON (id) id, NULL AS serial, {_NEVER}, picture, fingerprint
                FROM dropped_before WHERE id NOT IN (SELECT id FROM stored) AND id IN (
                    SELECT id FROM listed WHERE id NOT IN (FROM blocked_rows)
                    AND request NOT IN (FROM failed)
                ) ORDER BY fetched DESC
            )
            FROM (FROM stored UNION ALL FROM not_stored)
            LEFT JOIN (SELECT id, min(n) AS n FROM listed GROUP BY id) USING (id)
            WHERE n IS NOT NULL OR NOT {self._is_sync};
            -- The same picture of another list counts as earlier if it was fetched earlier.
            CREATE OR REPLACE TABLE firsts AS
            SELECT *, row_number() OVER (ORDER BY first_row, picture) AS rank FROM (
                SELECT picture, max(fingerprint) AS fingerprint, min(n) AS first_row,
                    min(fetched) FILTER (n IS NULL) AS first_of_others
                FROM candidates GROUP BY picture
            );
            CREATE OR REPLACE TABLE alike (earlier BIGINT, later BIGINT);
        """)
        if is_by_looks:
            find_alike(tables, "SELECT rank, fingerprint FROM firsts WHERE fingerprint != ''")
        tables.run("""
            CREATE OR REPLACE TABLE duplicate_rows AS
            WITH rivals AS (
                SELECT rank, rank AS rival FROM firsts
                UNION ALL FROM alike UNION ALL SELECT later, earlier FROM alike
            ),
            best AS (
                SELECT own.picture, min(other.first_row) AS first_row,
                    min(other.first_of_others) AS first_of_others
                FROM rivals JOIN firsts AS own USING (rank)
                JOIN firsts AS other ON other.rank = rival
                GROUP BY own.picture
            )
            SELECT id FROM candidates JOIN best USING (picture)
            WHERE n IS NOT NULL AND (first_row < n OR first_of_others < fetched)
        """)

    def _add_fingerprints(self) -> None:
        """Give a fingerprint to each sample that was stored before the dataset needed one."""
        self._upkeep.sync()
        query = "SELECT DISTINCT stem FROM samples JOIN shards USING (shard) WHERE fingerprint = ''"
        shards = dict(self._dataset.catalog.shards)
        for (stem,) in self._tables.all(query):
            self._add_fingerprints_to(stem, shards[stem])

    def _add_fingerprints_to(self, stem: str, shard: Shard) -> None:
        dataset = self._dataset
        infos = decode_index(data) if (data := dataset.index_of(shard)) else []
        lacking = dataset.whole_samples(stem, shard, [one for one in infos if not one.fingerprint])
        found = {
            one.info.serial: fingerprint_of_sample(one, dataset.spec.shaping) for one in lacking
        }
        self._upkeep.annotate(
            stem,
            shard,
            lambda info: info._replace(fingerprint=found.get(info.serial, info.fingerprint)),
        )
