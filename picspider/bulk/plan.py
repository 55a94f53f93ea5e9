"""Works out what must be fetched, edited and removed for a dataset to follow a list."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import from_json

from picspider.bulk.filters import fails_filters, would_pass_now
from picspider.bulk.ledger import IS_FINAL_FAILURE
from picspider.bulk.list_rows import ListRow
from picspider.bulk.matching import Matcher
from picspider.bulk.shares import Share
from picspider.config import Config
from picspider.contract.datasets import SampleOrigin
from picspider.contract.sample_ids import NO_CELLS
from picspider.contract.secrets import masked
from picspider.datasets.columns import ListColumns
from picspider.datasets.leases import Lease
from picspider.datasets.opening import declare_columns
from picspider.datasets.samples import StepInputs
from picspider.datasets.upkeep import Upkeep
from picspider.storage.tables import quoted


@dataclass(frozen=True, kw_only=True)
class RunTerms:
    """Says what a run has been told to do with a dataset."""

    list_name: str | None  # "" for a pipe; None for a failures.csv that does not name its list
    share: Share
    is_sync: bool = False
    is_append: bool = False
    is_confirmed: bool = False
    revalidates: bool = False
    retries_failed: bool = False
    obeys_opt_outs: bool = True
    filters: Config | None = None  # None where they are the workers' own
    may_replace: Mapping[str, int] | None = None  # None unless the list is a failures.csv
    owns_unnamed: bool = False  # It brought the samples whose list format 2 did not note.

    @property
    def is_mended(self) -> bool:
        """Return whether the list is a failures.csv."""
        return self.may_replace is not None

    def new_lease(self) -> Lease:
        """Return a lease for the run. That of a failures.csv stands for no run of a whole list."""
        name = None if self.is_mended else self.list_name
        return Lease(list_name=name, **self.share._asdict())


class Fetch(NamedTuple):
    """Describes a request to make."""

    n: int  # its row's place in the table
    request: str
    host: str
    bucket: str
    message: bytes

    @classmethod
    def of_row(cls, row: ListRow) -> "Fetch":
        """Return the request of a row that is a task."""
        assert row.request and row.message and row.host is not None and row.bucket is not None
        return cls(
            n=row.n, request=row.request, host=row.host, bucket=row.bucket, message=row.message
        )


def with_origin(message: bytes, origin: bytes) -> bytes:
    """Return a task with its SampleOrigin, which is given as JSON."""
    return b'%s,"sampleOrigin":%s}' % (message[:-1], origin)


class DatasetPlan:
    """Compares `rows` with the catalog. It fills Upkeep's tables, and changes no sample.

    `changes` has each of this share's rows whose sample is to be dealt with, and its `action`:

        edit         the sample is rewritten
        claim        only its index is, to name this list
        replace      the row is fetched, and then the sample goes
        verify       the same, since the sample is not the picture that the row's hash asks for
        revalidate   the same, if its site says that it has changed
        filter       the sample fails this run's filters
    """

    def __init__(self, upkeep: Upkeep, terms: RunTerms) -> None:
        self.terms = terms
        self.tables = upkeep.tables
        self._upkeep = upkeep
        self._is_own = f"list_name = {quoted(terms.list_name)}" if terms.list_name else "false"
        self._is_own += " OR list_name IS NULL" * terms.owns_unnamed
        is_for_shards = not upkeep.dataset.has_named_files
        self._filters = terms.filters and (
            terms.filters.for_shards() if is_for_shards else terms.filters
        )
        # Tracking pixels that a dataset has already are no reason to refuse a run with no flag.
        self.filters_for_samples = self._filters if terms.is_sync else terms.filters
        self.plain_origin = (
            SampleOrigin(list_name=terms.list_name).model_dump_json(exclude_defaults=True).encode()
        )

    @property
    def has_gaps(self) -> bool:
        """Return whether a page or a further list has failed, so that the list is not whole."""
        return bool(self.tables.value("SELECT 1 FROM rows WHERE gap IS NOT NULL LIMIT 1"))

    def urls_in_doubt(self, most: int) -> list[str] | None:
        """Return the `url_id`s of the other parts' rows that the plan needs, or None for all.

        Those are the rows whose samples could be taken for an earlier version of a row here.
        """
        terms, tables = self.terms, self.tables
        known = "(FROM samples UNION ALL FROM waiting)"
        is_replacing = f"""
            FROM {known} AS new JOIN {known} AS old ON old.serial = new.replaces
            WHERE old.id != new.id LIMIT 1
        """
        may_have_gone = f"""
            FROM {known} ANTI JOIN rows USING (id)
            WHERE {terms.share.condition} AND ({self._is_own} OR {terms.is_sync}) LIMIT 1
        """
        if tables.value(is_replacing) or tables.value(may_have_gone):
            return None
        found = tables.all(f"""
            WITH new AS (FROM rows ANTI JOIN {known} USING (id) WHERE is_mine AND id IS NOT NULL)
            SELECT DISTINCT url_id FROM {known} ANTI JOIN rows USING (id)
            WHERE NOT {terms.share.condition} AND url_id IS NOT NULL AND (
                key IN (SELECT key FROM new) OR name_id IN (SELECT name_id FROM new)
                OR (cells_id != '{NO_CELLS}' AND cells_id IN (SELECT cells_id FROM new))
            ) LIMIT {most + 1}
        """)
        return [url_id for (url_id,) in found] if len(found) <= most else None

    def compare(self, *, is_only_adding: bool, lacks_other_parts: bool = False) -> None:
        """Make the plan. `is_only_adding` is for a run that found the dataset empty."""
        terms, tables = self.terms, self.tables
        self._upkeep.sync()
        matcher = Matcher(tables)
        matcher.match_the_same(self._is_own)
        if lacks_other_parts:  # Their samples have rows that were not read, and more may have come.
            tables.run(f"DELETE FROM spare WHERE NOT {terms.share.condition}")
        if terms.may_replace is not None:
            matcher.match_mended(terms.may_replace)
        elif not (terms.is_append or is_only_adding):
            matcher.match_what_has_changed(is_sync=terms.is_sync)
        tables.run("CREATE TABLE outdated (serial VARCHAR)")
        if self._upkeep.dataset.spec.has_steps:
            self._fetch_again_what_steps_would_change()
            self._pass_on_failures_of_sites()
        passes_now = would_pass_now(self._filters) if self._filters else "false"
        tables.run(f"""
            UPDATE outcomes SET request = listed.request
            FROM listed WHERE outcomes.request = former_id;
            UPDATE outcomes SET stands = true
            WHERE {IS_FINAL_FAILURE} AND NOT {terms.retries_failed} AND NOT {passes_now};
            CREATE VIEW blocked_rows AS SELECT id FROM listed WHERE EXISTS (FROM blocks) AND (
                key_block(key) IN (FROM blocks) OR url_block(url_id) IN (FROM blocks)
                OR request IN (
                    SELECT request FROM outcomes WHERE hash_block(sha256) IN (FROM blocks)
                )
            );
        """)
        self._note_changes()
        self._note_removals(is_only_adding)

    def declare(self, columns: ListColumns, *, is_whole: bool) -> None:
        """Commit the types of the list's columns. A failures.csv has too few rows to tell them."""
        terms = self.terms
        if not terms.is_mended:
            declare_columns(
                self._upkeep.dataset,
                terms.list_name or "",
                columns,
                is_whole=is_whole,
                is_sync=terms.is_sync,
            )

    def count(self, action: str) -> int:
        """Return how many rows have an action."""
        return int(self.tables.value("SELECT count(*) FROM changes WHERE action = $a", a=action))

    def note_wanted(self, condition: str = "true") -> int:
        """Make `wanted`, of the rows that are still to be fetched, and return how many they are."""
        self._upkeep.sync()
        self.tables.run(f"""
            CREATE OR REPLACE TABLE wanted AS
            WITH fetches AS (
                SELECT n, serial, action FROM changes
                WHERE action IN ('replace', 'verify', 'revalidate')
                QUALIFY row_number() OVER (PARTITION BY n ORDER BY action DESC, serial) = 1
            ),
            present AS (
                SELECT id FROM known UNION ALL
                SELECT id FROM matches SEMI JOIN known USING (serial) WHERE kind != 'replace'
            ),
            asked AS (SELECT request FROM outcomes WHERE is_new AND stands),
            failed AS (SELECT request FROM outcomes WHERE stands AND reason IS NOT NULL)
            SELECT listed.n, serial, action FROM listed LEFT JOIN fetches USING (n)
            WHERE is_mine AND ({condition}) AND id NOT IN (FROM blocked_rows) AND CASE
                WHEN action = 'revalidate' THEN request NOT IN (FROM asked)
                WHEN action = 'verify' THEN request NOT IN (FROM asked UNION ALL FROM failed)
                ELSE id NOT IN (FROM present) AND request NOT IN (FROM failed)
            END
        """)
        return int(self.tables.value("SELECT count(*) FROM wanted"))

    def note_origins(self) -> None:
        """Make `origins`, of the rows in `wanted` whose SampleOrigin is not the plain one."""
        self.tables.run("CREATE OR REPLACE TABLE origins (n BIGINT, origin VARCHAR)")
        query = """
            SELECT DISTINCT ON (n) n, serial, action, sha256, note, width, height
            FROM wanted LEFT JOIN known USING (serial) WHERE serial IS NOT NULL
        """
        for rows in self.tables.groups(query):
            origins = [self._origin(*sample) for _, *sample in rows]
            self.tables.append("origins", n=[str(row[0]) for row in rows], origin=origins)

    def fetches(self) -> Iterator[list[Fetch]]:
        """Yield the requests of the rows in `wanted`, in the list's order."""
        self.note_origins()
        query = """
            SELECT n, request, host, bucket, message, encode(origin)
            FROM rows SEMI JOIN wanted USING (n) LEFT JOIN origins USING (n) ORDER BY n
        """
        for rows in self.tables.groups(query):
            yield [
                Fetch(
                    n=n,
                    request=request,
                    host=host,
                    bucket=bucket,
                    message=with_origin(message, origin or self.plain_origin),
                )
                for n, request, host, bucket, message, origin in rows
            ]

    def _origin(
        self, serial: str, action: str, sha256: str, note: str, width: int, height: int
    ) -> str:
        origin = SampleOrigin(list_name=self.terms.list_name, replaces=serial)
        if action == "revalidate":
            origin.sha256, origin.note, origin.sides = sha256, note, (width, height)
        return origin.model_dump_json(exclude_defaults=True)

    def _fetch_again_what_steps_would_change(self) -> None:
        """Replace the samples whose edited cells the user's steps had looked at."""
        query = """
            SELECT serial, inputs, message FROM matches JOIN held USING (serial)
            JOIN listed ON listed.id = matches.id JOIN rows USING (n)
            WHERE kind = 'edit' AND inputs != '' AND message IS NOT NULL
        """
        for rows in self.tables.groups(query):
            serials = [
                serial
                for serial, inputs, message in rows
                if not StepInputs.parse(inputs).are_in(masked(from_json(message).get("meta")))
            ]
            self.tables.append("outdated", serial=serials)
        self.tables.run("UPDATE matches SET kind = 'replace' WHERE serial IN (FROM outdated)")

    def _pass_on_failures_of_sites(self) -> None:
        """Give an edited row the failure that it had, unless the user's steps had caused that.

        Where there are steps, a request's id ends with that of its row's cells.
        """
        self.tables.run(f"""
            CREATE TABLE inherited AS
            SELECT DISTINCT ON (listed.request) outcomes.* REPLACE (listed.request AS request)
            FROM listed JOIN outcomes ON listed.request[:24] = outcomes.request[:24]
            WHERE listed.request NOT IN (SELECT request FROM outcomes)
                AND reason != 'dropped' AND {IS_FINAL_FAILURE}
            ORDER BY time DESC;
            DELETE FROM outcomes WHERE request[:24] IN (SELECT request[:24] FROM inherited)
                AND request NOT IN (SELECT request FROM listed);
            INSERT INTO outcomes FROM inherited;
        """)

    def _note_changes(self) -> None:
        terms = self.terms
        filters = self.filters_for_samples
        is_filtered = fails_filters(filters) if filters else "false"
        self.tables.run(f"""
            CREATE TABLE unfit AS SELECT serial FROM held
            WHERE ({is_filtered} OR (is_opted_out AND {terms.obeys_opt_outs}))
                AND NOT {terms.is_mended};
            CREATE TABLE changes AS
            WITH compared AS (
                SELECT n, matches.id, serial, kind, is_own, is_waiting,
                    serial IN (FROM unfit) AS is_unfit,
                    listed.name_id != held.name_id AND (is_own OR {terms.is_sync or terms.is_mended}
                        OR held.former_id IS NOT NULL) AS is_renamed,
                    list_name IS NULL OR held.former_id IS NOT NULL
                        OR ({terms.is_sync} AND list_name != {quoted(terms.list_name)})
                        AS is_unclaimed,
                    listed.sha256 != held.sha256 OR (listed.md5 IS NOT NULL
                        AND listed.md5 IS DISTINCT FROM held.md5
                        AND listed.former_id IS DISTINCT FROM coalesce(held.former_id, ''))
                        AS is_other
                FROM matches JOIN listed USING (id) JOIN held USING (serial) WHERE is_mine
            )
            FROM (
                SELECT n, id, serial, kind, is_own, is_waiting, unnest([
                    CASE
                        WHEN kind = 'replace' THEN 'replace'
                        WHEN is_unfit THEN 'filter'
                        WHEN kind = 'edit' OR (is_renamed AND NOT is_unclaimed) THEN 'edit'
                        WHEN is_renamed OR (is_unclaimed AND {terms.list_name is not None})
                            THEN 'claim'
                    END,
                    CASE
                        WHEN kind = 'replace' OR is_unfit THEN NULL
                        WHEN is_other THEN 'verify'
                        WHEN {terms.revalidates} AND NOT is_waiting THEN 'revalidate'
                    END
                ]) AS action FROM compared
            ) WHERE action IS NOT NULL;
        """)
        self.tables.run(
            """
            INSERT INTO edits SELECT serial, encode(decode(message)[:-2] || $ending)
            FROM changes JOIN rows USING (n) WHERE action IN ('edit', 'claim')
            """,
            ending=with_origin(b"}", self.plain_origin).decode(),
        )

    def _note_removals(self, is_only_adding: bool) -> None:
        """Make `unlisted`, and have those samples removed if the run is a sync."""
        terms = self.terms
        self.tables.run(f"""
            CREATE TABLE unlisted AS SELECT serial FROM spare
            WHERE {terms.share.condition} AND NOT {terms.is_mended}
                -- A row with a mistake in it may still be meant for a sample.
                AND NOT EXISTS (FROM rows WHERE reason IS NOT NULL AND rows.key = spare.key)
                AND NOT EXISTS (FROM rows WHERE reason IS NOT NULL AND rows.url_id = spare.url_id)
                -- It may be from a page or a sitemap that could not be read, or only in part.
                AND NOT {self.has_gaps}
                AND NOT EXISTS (FROM rows WHERE is_partial AND rows.key = spare.key);
            INSERT INTO removals SELECT serial FROM changes WHERE action = 'filter';
            INSERT INTO removals FROM unlisted WHERE {terms.is_sync and not is_only_adding};
        """)
