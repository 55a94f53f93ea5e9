"""Makes a dataset the place where a `download` puts its pictures."""

import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path

from picspider.bulk import former_ledgers
from picspider.bulk.account import result_id
from picspider.bulk.duplicates import Duplicates
from picspider.bulk.filters import failure_of
from picspider.bulk.ledger import Ledger
from picspider.bulk.list_rows import ListRow
from picspider.bulk.list_table import ListFacts
from picspider.bulk.placeholders import RunPlaceholders
from picspider.bulk.plan import DatasetPlan, Fetch, RunTerms, with_origin
from picspider.bulk.refusals import refuse_if_doubtful, refuse_if_most
from picspider.contract.datasets import DatasetSpec
from picspider.contract.outcomes import Reason, TaskError, is_gone
from picspider.datasets.catalog import STATE_FOLDER
from picspider.datasets.columns import ListColumns
from picspider.datasets.dataset import Dataset
from picspider.datasets.leases import Lease
from picspider.datasets.leftovers import Leftovers
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.opening import adopt_steps, note_end, note_start
from picspider.datasets.placeholders import reject_placeholders
from picspider.datasets.upkeep import Upkeep
from picspider.imaging.facts import Picture
from picspider.parts.journal import Outcome
from picspider.placeholders.verdicts import KnownPlaceholders
from picspider.reports.gallery import DatasetGallery, Gallery
from picspider.storage.notes import FINAL_URL_IN_SQL
from picspider.storage.tables import Tables

CHANGES = ("new", "edited", "changed", "gone", "unlisted", "removed")

# Says that the ledger has failures under format 2's ids, and names the list that ran last then.
_FORMER_LIST = "former-list"
_OPTED_OUT = TaskError(Reason.OPTED_OUT, "Its site opts this picture out of AI datasets.")
_FILE = "concat_ws('/', nullif(place, ''), nullif(file, ''))"


def has_work_under_way(state: Path, spec: DatasetSpec) -> bool:
    """Return whether an output folder has samples that await a shard of a dataset."""
    shards = state.glob(f"datasets/{spec.id}/*.tar")
    segments = state.glob(f"datasets/{spec.id}-*/.picspider/segments/*")
    return any(file.stat().st_size for file in (*shards, *segments))


class DatasetTarget:
    """Makes a dataset follow a list. It leaves the table `changed`, with a row for each change.

    It implements `targets.Target`, which describes its methods.
    """

    def __init__(
        self,
        dataset: Dataset,
        lease: Lease,
        terms: RunTerms,
        state: Path,
        tables: Tables,
        *,
        wanted: DatasetSpec,
        ran_last: bool,
    ) -> None:
        """Open the dataset's state in an output. `ran_last` is whether this list last ran there."""
        self.dataset = dataset
        self._lease = lease
        self._tables = tables
        self._wanted = wanted
        self._folder = folder = state / "datasets" / str(dataset.spec.id)
        folder.mkdir(parents=True, exist_ok=True)
        for former in former_ledgers.former_folders(state, dataset.spec):
            (folder / _FORMER_LIST).write_text(str(terms.list_name) if ran_last else "")
            former_ledgers.take_over_dataset(former, folder, dataset.spec)
        has_former_ledger = (folder / _FORMER_LIST).exists()
        if has_former_ledger and (folder / _FORMER_LIST).read_text() == terms.list_name != "":
            terms = dataclasses.replace(terms, owns_unnamed=True)
        shards = dataset.catalog.shards.values()
        self.needs_former_ids = has_former_ledger or any(one.has_former_ids for one in shards)
        self.ledger = Ledger(folder, tables)
        self._upkeep = Upkeep(dataset, tables)
        self._plan = DatasetPlan(self._upkeep, terms)
        known = KnownPlaceholders(dataset.store, STATE_FOLDER)
        self.placeholders = RunPlaceholders(known, folder, tables)
        before = dataset.catalog.lists.get(terms.list_name or "")
        self.was_interrupted = (
            before is not None
            and lease.state_from(before) is before
            and lease.part in before.unfinished
        )
        self._duplicates = Duplicates(self._upkeep, is_sync=terms.is_sync)
        self._expected_columns: ListColumns | None = None
        self._began = time.time()
        self._is_streaming = self._has_started = self._is_planned = self._has_looked = False

    def start_streaming(self) -> bool:
        catalog = self.dataset.catalog
        has_waiting = any(self._folder.glob("*.log")) or Leftovers(self.dataset).names()
        has_any = catalog.shards or catalog.blocks or has_waiting
        self._is_streaming = not (has_any or self.needs_former_ids)
        if self._is_streaming:
            adopt_steps(self.dataset, self._wanted.pipelines, self._wanted.drops)
            self._start(gains_captions=True)
        return self._is_streaming

    def expect_columns(self, columns: ListColumns) -> None:
        if columns != self._expected_columns:
            self._expected_columns = columns
            self._plan.declare(columns, is_whole=False)

    def fetch_of(self, row: ListRow) -> Fetch:
        fetch = Fetch.of_row(row)
        return fetch._replace(message=with_origin(fetch.message, self._plan.plain_origin))

    @property
    def needs_every_row(self) -> bool:
        return bool(self.needs_former_ids or self._wanted.drops)

    def urls_in_doubt(self, most: int) -> list[str] | None:
        self._look_at_what_is_there()
        return [] if self._is_streaming else self._plan.urls_in_doubt(most)

    def plan(self, facts: ListFacts) -> None:
        self.ledger.load()
        self._look_at_what_is_there()
        self._plan.compare(
            is_only_adding=self._is_streaming, lacks_other_parts=facts.lacks_other_parts
        )
        if not self._is_streaming:
            refuse_if_doubtful(self._plan, self.dataset, facts)
        self._tables.run("CREATE TABLE resumed AS SELECT serial FROM waiting")
        self._is_planned = True
        adopt_steps(self.dataset, self._wanted.pipelines, self._wanted.drops)
        self._plan.declare(facts.columns, is_whole=True)
        if self._tables.value("FROM edits LIMIT 1") or self._tables.value("FROM removals LIMIT 1"):
            self._start(gains_captions=self._plan.count("edit") > 0)
        self.ledger.add(self._failures_by_filters(), is_new=True)
        self._tables.run("CREATE TABLE duplicate_rows (id VARCHAR)")
        terms = self._plan.terms
        if not (self._is_streaming or terms.revalidates or terms.retries_failed):
            self._duplicates.find_known()

    def note_wanted(self, condition: str) -> int:
        if count := self._plan.note_wanted(f"({condition}) AND id NOT IN (FROM duplicate_rows)"):
            self._start(gains_captions=not self.dataset.catalog.shards)
        return count

    def fetches(self) -> Iterator[list[Fetch]]:
        return self._plan.fetches()

    def note_origins(self) -> bytes:
        self._plan.note_origins()
        return self._plan.plain_origin

    def collect(self) -> None:
        self.dataset.catalog.refresh()
        self._upkeep.join(self._open_shards(), self._folder)
        if self._has_started:
            self._upkeep.repair()

    def show_pictures(self) -> None:
        self._upkeep.sync()
        self._tables.run(f"""
            CREATE OR REPLACE VIEW pictures AS
            SELECT n, host, url, {FINAL_URL_IN_SQL} AS final_url, sha256, width, height,
                fetched >= {self._began} OR {self.was_interrupted} AS is_new
            FROM samples LEFT JOIN (SELECT id, n FROM listed WHERE is_mine) USING (id)
            WHERE NOT is_vouched_for
        """)

    def drop_placeholders(self) -> bool:
        self._upkeep.sync()
        if reject_placeholders(self._upkeep, self.placeholders.known):
            self._start(gains_captions=False)
            self.ledger.add(self._failures_of_the_rejected(), is_new=True)
        return False

    def finish(self) -> None:
        tables, terms = self._tables, self._plan.terms
        revalidated = """
            SELECT serial, reason, http_code FROM changes JOIN listed USING (n)
            JOIN outcomes USING (request)
            WHERE action = 'revalidate' AND is_new AND reason IS NOT NULL
        """
        tables.fill(
            "gone", serial=[one for one, *failure in tables.rows(revalidated) if is_gone(*failure)]
        )
        tables.run("""
            INSERT INTO gone SELECT serial FROM changes SEMI JOIN outdated USING (serial)
            JOIN listed USING (n) JOIN outcomes USING (request)
            WHERE stands AND reason IN ('dropped', 'bad_field')
        """)
        if terms.is_sync and not self._plan.has_gaps:
            going = tables.value(
                "SELECT count(DISTINCT picture_id) FROM held SEMI JOIN gone USING (serial)"
            )
            refuse_if_most(self._plan, going, self.dataset.store.location, "None was removed.")
            tables.run("INSERT INTO removals FROM gone")
        self._note_changes("gone", "serial IN (FROM gone)")
        self._duplicates.drop()
        self._note_changes(
            "removed",
            f"""serial IN (FROM removals) OR (
                serial IN (FROM rejected UNION ALL FROM duplicates)
                AND fetched < {self._began} AND serial NOT IN (FROM resumed)
            )""",
        )
        self._upkeep.reconcile()
        self._note_changes("edited", "serial IN (SELECT serial FROM changes WHERE action = 'edit')")
        self._note_changes("unlisted", "serial IN (FROM unlisted)")
        note_end(self.dataset, self._lease, is_sync=terms.is_sync and not self._plan.has_gaps)

    def account(self) -> None:
        tables = self._tables
        self._upkeep.sync()
        if not self._is_planned:  # A first run was stopped before its list was read.
            self._plan.compare(is_only_adding=True)
            tables.run("CREATE TABLE resumed (serial VARCHAR)")
        tables.run("""
            CREATE TABLE IF NOT EXISTS gone (serial VARCHAR);
            CREATE TABLE IF NOT EXISTS duplicate_rows (id VARCHAR);
        """)
        self.ledger.save("reason IS NOT NULL OR hash_block(sha256) IN (FROM blocks)")
        is_added = f"""
            id IN (SELECT id FROM listed WHERE is_mine)
            AND (serial IN (FROM resumed) OR fetched >= {self._began})
        """
        self._note_changes("new", f"{is_added} AND replaces IS NULL")
        self._note_changes("changed", f"{is_added} AND replaces IS NOT NULL")
        tables.run(f"""
            CREATE TABLE results AS
            WITH stored AS (
                SELECT DISTINCT ON (id)
                    id, {_FILE} AS file, format, width, height, size, sha256, md5, fetched
                FROM samples JOIN shards USING (shard)
            ),
            checked AS (
                SELECT n, min(serial) FILTER (action = 'replace') AS replaces,
                    bool_or(action IN ('verify', 'revalidate') AND serial NOT IN (FROM gone))
                        AS is_asked
                FROM changes GROUP BY n
            ),
            judged AS (
                SELECT {result_id("listed")} AS id, stored.* EXCLUDE (id), replaces,
                    http_code, task_result, reason, detail, is_new,
                    CASE
                        WHEN reason IS NOT NULL AND (
                            stored.id IS NULL OR is_asked OR listed.sha256 != stored.sha256
                            OR listed.md5 != coalesce(stored.md5, '')
                        ) THEN 'failed'
                        WHEN stored.id IS NOT NULL THEN 'stored'
                        WHEN listed.id IN (FROM blocked_rows) THEN 'blocked'
                        WHEN listed.id IN (FROM duplicate_rows) THEN 'duplicate'
                    END AS status
                FROM listed LEFT JOIN stored USING (id) LEFT JOIN checked USING (n) LEFT JOIN (
                    SELECT DISTINCT ON (request)
                        request, task_result, http_code, reason, detail, is_new
                    FROM outcomes WHERE stands ORDER BY time DESC
                ) USING (request) WHERE is_mine
            )
            SELECT id, task_result, http_code, reason, detail, NOT is_new AS is_earlier, replaces
            FROM judged WHERE status = 'failed'
            UNION ALL BY NAME SELECT id, 1000 AS task_result,
                if(http_code = 304, 304, 200) AS http_code, file, format, width, height, size,
                sha256, NULL::VARCHAR AS record,
                fetched < {self._began} AND is_new IS NOT true AS is_earlier
            FROM judged WHERE status = 'stored'
            UNION ALL BY NAME SELECT id, 0 AS task_result, 'removed' AS reason, false AS is_earlier,
                'It was removed from the dataset; `picspider dataset allow` lets it in again.'
                    AS detail
            FROM judged WHERE status = 'blocked'
            UNION ALL BY NAME SELECT id, 0 AS task_result, 'duplicate' AS reason,
                false AS is_earlier, 'An earlier row has this picture, or one like it.' AS detail
            FROM judged WHERE status = 'duplicate'
        """)

    def gallery(self) -> Gallery:
        return DatasetGallery(self.dataset, self._tables)

    def _look_at_what_is_there(self) -> None:
        if not (self._is_streaming or self._has_looked):
            self._has_looked = True
            self._upkeep.repair()
            shards = self._open_shards()
            self._upkeep.samples.load_waiting(shard.infos for shard in shards)

    def _open_shards(self) -> list[OpenShard]:
        """Return the short shards that workers have left, here or on a cluster."""
        Leftovers(self.dataset).move_to(self._folder)
        return OpenShard.recover_all(self._folder, self.dataset.spec)

    def _start(self, *, gains_captions: bool) -> None:
        """Note in the catalog that the run has work, before it does any."""
        if not self._has_started and not self._plan.terms.is_mended:
            lacks_them = not (self.dataset.spec.has_captions or self.dataset.has_named_files)
            note_start(
                self.dataset,
                self._lease,
                gains_captions=gains_captions and lacks_them and self._wanted.has_captions,
            )
        self._has_started = True

    def _failures_by_filters(self) -> Iterator[tuple[str, Outcome]]:
        """Yield the failures of the rows whose samples are to go, which need no request to tell."""
        query = """
            SELECT request, format, width, height, size, held.sha256 FROM changes
            JOIN listed USING (n) JOIN held USING (serial) WHERE action = 'filter'
        """
        filters = self._plan.filters_for_samples
        for request, *picture in self._tables.rows(query):
            error = (filters and failure_of(Picture(*picture), filters)) or _OPTED_OUT
            yield request, Outcome.of_refusal(error, Picture(*picture))

    def _failures_of_the_rejected(self) -> Iterator[tuple[str, Outcome]]:
        query = """
            SELECT request, host, format, width, height, size, samples.sha256
            FROM samples SEMI JOIN rejected USING (serial) JOIN listed USING (id) WHERE is_mine
        """
        for request, host, *facts in self._tables.rows(query):
            picture = Picture(*facts)
            if verdict := self.placeholders.known.get(host, picture.sha256):
                yield request, Outcome.of_refusal(verdict.failure, picture)

    def _note_changes(self, change: str, condition: str) -> None:
        self._tables.run(f"""
            CREATE TABLE IF NOT EXISTS changed (
                change VARCHAR, bucket VARCHAR, key VARCHAR, url VARCHAR, file VARCHAR
            );
            INSERT INTO changed SELECT '{change}', bucket, key, url, {_FILE}
            FROM samples JOIN shards USING (shard) WHERE {condition}
        """)
