"""Tells which sample each row of a list stands for.

It reads the tables `rows`, `samples` and `waiting`, and makes these:

    listed    each different row once. Rows that differ only in the hash they expect share an id
    held      the samples that count, whether they are in a shard or wait for one
    matches   a row's id and a sample's serial, and their `kind`: `same`, `edit` or `replace`
    spare     the held samples that no row stands for
"""

from collections.abc import Mapping

from picspider.contract.sample_ids import NO_CELLS
from picspider.storage.tables import Tables

LISTED = """
    CREATE TABLE listed AS
    SELECT n, place, number, is_mine, id, request, picture_id, cells_id, url_id, bucket, key,
        has_key, name_id, sha256, md5, former_id, refresh
    FROM rows WHERE n IN (SELECT min(n) FROM rows WHERE id IS NOT NULL GROUP BY id, sha256, md5)
"""


class Matcher:
    """Pairs rows with samples, from the surest grounds to the least."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def match_the_same(self, is_own: str) -> None:
        """Match the rows that are as their samples are. `is_own` is an SQL condition on those."""
        self._tables.run(f"""
            {LISTED};
            CREATE VIEW known AS
            SELECT *, false AS is_waiting FROM samples
            UNION ALL SELECT *, true FROM waiting ANTI JOIN samples USING (serial);
        """)
        self._undo_replacements_of_listed_samples()
        self._tables.run(f"""
            CREATE TABLE dropped AS
            SELECT replaces AS serial FROM known
            WHERE replaces IS NOT NULL AND serial NOT IN (FROM rejected UNION ALL FROM unlinked)
            UNION FROM blocked UNION FROM rejected;
            CREATE VIEW held AS
            SELECT *, coalesce({is_own}, false) AS is_own
            FROM known ANTI JOIN dropped USING (serial);
            CREATE TABLE matches AS
            SELECT id, serial, 'same' AS kind FROM held SEMI JOIN listed USING (id);
            INSERT INTO matches SELECT DISTINCT listed.id, serial, 'same'
            FROM listed JOIN held USING (former_id) WHERE listed.id != held.id;
            CREATE TABLE unmatched AS SELECT serial FROM held ANTI JOIN matches USING (serial);
            CREATE TABLE spare AS FROM held SEMI JOIN unmatched USING (serial);
        """)

    def match_what_has_changed(self, *, is_sync: bool) -> None:
        """Match rows whose cells or URLs have changed."""
        if not self._note_spare_rows():
            return
        self._pair("edit", ["picture_id"], own_first=None if is_sync else ["picture_id"])
        by_key = ["bucket", "key"]
        for also in (["name_id"], ["cells_id"], []):
            self._replace([*by_key, *also], "has_key", own_first=None if is_sync else by_key)
        self._replace(["name_id"], "true" if is_sync else "NOT has_key")
        # Format 2 knew no more of a plain file than its name.
        self._pair("replace", ["name_id"], samples="bucket IS NULL")
        self._tables.run(f"""
            CREATE TABLE telling_cells AS
            SELECT cells_id FROM spare_rows WHERE cells_id != '{NO_CELLS}' GROUP BY cells_id
            HAVING count(*) = (
                SELECT count(*) FROM spare WHERE spare.cells_id = spare_rows.cells_id
            )
            EXCEPT SELECT cells_id FROM listed GROUP BY cells_id HAVING min(place) < max(place)
        """)
        self._replace(["bucket", "cells_id"], "NOT has_key AND cells_id IN (FROM telling_cells)")

    def match_mended(self, may_replace: Mapping[str, int]) -> None:
        """Match the rows of a failures.csv, which says nothing of the rows that it lacks."""
        if not self._note_spare_rows():
            return
        # A row with several pictures comes back whole, with those that were stored.
        several = "place IN (SELECT place FROM listed GROUP BY place HAVING count(*) > 1)"
        self._pair("edit", ["picture_id"], rows=several)
        numbers = list(map(str, may_replace.values()))
        self._tables.fill("replaceable", serial=list(may_replace), number=numbers)
        self._tables.run("""
            CREATE OR REPLACE TABLE spare AS
            SELECT spare.*, number::BIGINT AS number FROM spare JOIN replaceable USING (serial)
        """)
        for columns in (["name_id"], ["key", "cells_id"], ["key"], ["cells_id"]):
            self._pair("replace", ["number", "bucket", *columns])

    def _undo_replacements_of_listed_samples(self) -> None:
        """Keep the samples that an interrupted run was replacing, if the list has them again."""
        tables = self._tables
        tables.run("""
            CREATE TABLE replacing AS
            SELECT new.serial, new.id, new.replaces, old.id AS old_id
            FROM (FROM known WHERE replaces IS NOT NULL) AS new
            JOIN known AS old ON old.serial = new.replaces WHERE old.id != new.id
        """)
        if not tables.value("FROM replacing LIMIT 1"):
            return
        tables.run("""
            INSERT INTO unlinked SELECT serial FROM replacing
            WHERE old_id IN (SELECT id FROM listed)
        """)
        # What was to take such a sample's place goes, and so does what was to take that one's.
        while tables.value("""
            INSERT INTO rejected SELECT serial FROM replacing ANTI JOIN listed USING (id)
            ANTI JOIN rejected USING (serial)
            WHERE serial IN (FROM unlinked) OR replaces IN (FROM rejected)
        """):
            pass

    def _note_spare_rows(self) -> bool:
        if not self._tables.value("SELECT 1 FROM spare LIMIT 1"):
            return False
        self._tables.run("CREATE TABLE spare_rows AS FROM listed ANTI JOIN matches USING (id)")
        return bool(self._tables.value("SELECT 1 FROM spare_rows LIMIT 1"))

    def _replace(
        self, columns: list[str], both: str, *, own_first: list[str] | None = None
    ) -> None:
        is_unlisted = "picture_id NOT IN (SELECT picture_id FROM listed)"
        self._pair(
            "replace", columns, rows=both, samples=f"{both} AND {is_unlisted}", own_first=own_first
        )

    def _pair(
        self,
        kind: str,
        columns: list[str],
        *,
        rows: str = "true",
        samples: str = "true",
        own_first: list[str] | None = None,
    ) -> None:
        """Match spare rows and samples that agree in some columns, one to one and in order.

        Where the list has brought any sample that agrees in `own_first`, it takes no other list's.
        """
        shared = ", ".join(columns)
        if own_first:
            alike = " AND ".join(f"held.{name} = spare.{name}" for name in own_first)
            samples += f" AND (is_own OR NOT EXISTS (FROM held WHERE is_own AND {alike}))"
        self._tables.run(f"""
            CREATE TABLE pairs AS SELECT id, serial FROM (
                SELECT id, {shared}, row_number() OVER (PARTITION BY {shared} ORDER BY n) AS rank
                FROM spare_rows WHERE {rows}
            ) JOIN (
                SELECT serial, {shared}, row_number() OVER (
                    PARTITION BY {shared} ORDER BY is_own DESC, fetched, serial
                ) AS rank
                FROM spare WHERE {samples}
            ) USING ({shared}, rank);
            INSERT INTO matches SELECT *, '{kind}' FROM pairs;
            DELETE FROM spare_rows WHERE id IN (SELECT id FROM pairs);
            DELETE FROM spare WHERE serial IN (SELECT serial FROM pairs);
            DROP TABLE pairs;
        """)
