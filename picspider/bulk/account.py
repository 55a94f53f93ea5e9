"""Builds the SQL view `account`, which has each row of a run and what became of it."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic_core import from_json

from picspider.bulk.ledger import IS_FINAL_FAILURE
from picspider.contract.messages import Fields
from picspider.storage.tables import Tables

FAILURE_KIND = "if(reason = 'status', 'status ' || http_code, reason)"


class RowCounts(NamedTuple):
    """Counts how a run's rows ended. A row with several pictures counts once for each."""

    rows: int
    stored: int
    failed: int
    skipped: int
    removed: int  # of the skipped, those that the dataset blocks
    duplicates: int  # of the skipped, those whose picture an earlier row has
    earlier: int  # of the stored and the failed, those that an earlier run had finished
    unchanged: int  # of the stored, those that their site answered with a 304 in this run

    @property
    def is_complete(self) -> bool:
        return self.stored + self.failed + self.skipped == self.rows


class FailedRow(NamedTuple):
    """Describes a picture of the list that failed, or a row that is no task."""

    place: int
    number: int
    columns: Fields  # secrets and all
    kind: str
    detail: str
    replaces: str | None


def result_id(table: str) -> str:
    """Return, in SQL, the id in `results` of a table's row. A hash may fail one row of a sample."""
    return f"concat({table}.id, {table}.sha256, {table}.md5)"


def make_account(tables: Tables) -> RowCounts:
    """Join `rows` with `results`, and count them."""
    # In two steps, since a join and a sort at once can run out of memory.
    tables.run(f"""
        CREATE TABLE unsorted AS
        SELECT n, results.* EXCLUDE (id)
        FROM rows JOIN results ON results.id = {result_id("rows")} WHERE is_mine;
        DROP TABLE results;
        CREATE TABLE results AS FROM unsorted ORDER BY n;
        DROP TABLE unsorted;
        CREATE VIEW account AS
        SELECT *, {FAILURE_KIND} AS kind, {IS_FINAL_FAILURE} AS is_final, CASE
            WHEN task_result IS NULL THEN 'pending'
            WHEN task_result = 0 THEN 'skipped'
            WHEN reason IS NULL THEN 'stored'
            ELSE 'failed'
        END AS status
        FROM (
            SELECT n, place, number, shown, raw, host, bucket, rows.id,
                results.* EXCLUDE (n) REPLACE (
                    if(rows.id IS NULL, coalesce(rows.task_result, 0), results.task_result)
                        AS task_result,
                    if(rows.reason IS NULL, results.http_code, rows.http_code) AS http_code,
                    coalesce(rows.reason, results.reason) AS reason,
                    coalesce(rows.detail, results.detail) AS detail
                )
            FROM rows LEFT JOIN results USING (n) WHERE is_mine
        )
    """)
    (counts,) = tables.all("""
        SELECT count(*), count(*) FILTER (status = 'stored'), count(*) FILTER (status = 'failed'),
            count(*) FILTER (status = 'skipped'), count(*) FILTER (reason = 'removed'),
            count(*) FILTER (reason = 'duplicate'),
            count(*) FILTER (is_earlier), count(*) FILTER (http_code = 304 AND NOT is_earlier)
        FROM account
    """)
    return RowCounts(*counts)


def failed_rows(tables: Tables) -> Iterator[FailedRow]:
    """Yield the failures, in the list's order."""
    query = """
        SELECT place, number, coalesce(raw, shown), kind, detail, replaces FROM account
        WHERE status = 'failed' ORDER BY n
    """
    for place, number, columns, *failure in tables.rows(query):
        yield FailedRow(place, number, from_json(columns), *failure)
