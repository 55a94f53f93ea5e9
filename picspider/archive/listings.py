"""Keeps the rows that a list had when `download` last read it, so that `export` can follow it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from picspider.storage.scratch import scratch_folder
from picspider.storage.tables import Tables, file_pattern, quoted

STATE_FOLDER = ".download"

# A row for each record that a list's row has had: list, id, bucket, record and is_current.
_FILE = "listings.parquet"


def note_listing(tables: Tables, output: str, name: str, *, is_whole: bool) -> None:
    """Note the rows of the view `account` as a list's. A whole list replaces its earlier rows.

    It replaces them only in the buckets that it names now, since one list may fill several.
    """
    file = Path(output, STATE_FOLDER, _FILE)
    tables.run(f"""
        CREATE TABLE now AS SELECT {quoted(name)} AS list, id, bucket, record, true AS is_current
        FROM account WHERE id IS NOT NULL
    """)
    if file.exists():
        tables.run(f"""
            INSERT INTO now SELECT list, id, bucket, record, is_current AND NOT (
                {is_whole} AND list = {quoted(name)} AND bucket IN (SELECT bucket FROM now)
            )
            FROM read_parquet({file_pattern(file)}) ANTI JOIN now USING (list, id, record)
            WHERE record IS NOT NULL OR list != {quoted(name)}
        """)
    unfinished = file.with_suffix(".part")
    tables.run(
        f"COPY now TO {quoted(unfinished)} (FORMAT parquet, USE_TMP_FILE false); DROP TABLE now"
    )
    unfinished.replace(file)


def unlisted_records(output: str) -> Iterator[str]:
    """Yield the names of the records whose rows came from lists of which none has them now."""
    if (file := Path(output, STATE_FOLDER, _FILE)).exists():
        with scratch_folder() as folder, closing(Tables(folder)) as tables:
            tables.run(f"CREATE VIEW listings AS FROM read_parquet({file_pattern(file)})")
            query = """
                SELECT DISTINCT record FROM listings
                WHERE record IS NOT NULL AND id NOT IN (SELECT id FROM listings WHERE is_current)
            """
            yield from (record for (record,) in tables.rows(query))
