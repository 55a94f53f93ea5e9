"""Makes a store of originals the place where a `download` puts its pictures."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json

from picspider.bulk.filters import fails_filters, would_pass_now
from picspider.bulk.former_ledgers import take_over_originals
from picspider.bulk.ledger import IS_FINAL_FAILURE, Ledger
from picspider.bulk.list_rows import ListRow
from picspider.bulk.list_table import ListFacts
from picspider.bulk.matching import LISTED
from picspider.bulk.placeholders import RunPlaceholders
from picspider.bulk.plan import Fetch
from picspider.config import Config, ConfigError
from picspider.contract.sample_ids import normal_url
from picspider.datasets.columns import ListColumns
from picspider.imaging.facts import Picture
from picspider.parts.journal import Outcome
from picspider.parts.order import cannot_write
from picspider.placeholders.verdicts import KnownPlaceholders
from picspider.reports.gallery import Gallery, OriginalsGallery
from picspider.storage.blocking import BlockingStore
from picspider.storage.tables import Tables


class Originals:
    """Gives each picture and each record a file. The ledger says which rows have them.

    It implements `targets.Target`, which describes its methods.
    """

    dataset = None
    needs_every_row = False

    def __init__(
        self, config: Config, state: Path, tables: Tables, *, retries_failed: bool
    ) -> None:
        for location in filter(None, (config.store, config.backup, config.results)):
            try:
                BlockingStore(location).probe()
            except OSError as error:
                raise ConfigError(cannot_write(location, error)) from None
        take_over_originals(state, state / "originals")
        self.ledger = Ledger(state / "originals", tables)
        known = KnownPlaceholders(BlockingStore(str(state)), "originals")
        self.placeholders = RunPlaceholders(known, self.ledger.folder, tables)
        self.was_interrupted = self.ledger.was_interrupted
        self._config = config
        self._tables = tables
        self._retries_failed = retries_failed

    def start_streaming(self) -> bool:
        return True

    def expect_columns(self, columns: ListColumns) -> None:
        """Do nothing, since a record has its row's cells as they are."""

    def fetch_of(self, row: ListRow) -> Fetch:
        return Fetch.of_row(row)

    def urls_in_doubt(self, most: int) -> list[str]:
        return []

    def plan(self, facts: ListFacts) -> None:
        self.ledger.load()
        self._tables.run(LISTED)
        self._find_records_of_the_interrupted()
        self._tables.run(f"""
            UPDATE outcomes SET stands = true
            WHERE request IN (SELECT request FROM listed WHERE NOT refresh) AND (
                ({IS_FINAL_FAILURE} AND NOT {self._retries_failed}
                    AND NOT {would_pass_now(self._config)})
                OR (task_result = 1000 AND NOT {fails_filters(self._config)})
            )
        """)
        self._doubt_those_whose_files_are_gone()

    def note_wanted(self, condition: str) -> int:
        self._tables.run(f"""
            CREATE OR REPLACE TABLE wanted AS SELECT n FROM listed
            WHERE ({condition}) AND request NOT IN (SELECT request FROM outcomes WHERE stands)
        """)
        return int(self._tables.value("SELECT count(*) FROM wanted"))

    def fetches(self) -> Iterator[list[Fetch]]:
        query = """
            SELECT n, request, host, bucket, message FROM rows SEMI JOIN wanted USING (n) ORDER BY n
        """
        return (list(map(Fetch._make, rows)) for rows in self._tables.groups(query))

    def note_origins(self) -> bytes:
        self._tables.run("CREATE OR REPLACE TABLE origins (n BIGINT, origin VARCHAR)")
        return b""

    def collect(self) -> None:
        """Do nothing, since the workers' files are in their places already."""

    def show_pictures(self) -> None:
        self._tables.run(f"""
            CREATE OR REPLACE VIEW pictures AS
            SELECT n, request, host, decode(message) ->> 'url' AS url, final_url, outcomes.sha256,
                width, height, is_new OR {self.was_interrupted} AS is_new, file, record
            FROM outcomes JOIN rows USING (request) SEMI JOIN listed USING (n)
            WHERE stands AND outcomes.task_result = 1000
                AND NOT json_exists(decode(message), 'sha256')
                AND NOT json_exists(decode(message), 'expected_md5')
        """)

    def drop_placeholders(self) -> bool:
        """Remove their files and records, so that their rows are fetched again and fail."""
        if not (verdicts := list(self.placeholders.known)):
            return False
        config, tables, is_any = self._config, self._tables, False
        self.show_pictures()
        tables.fill("convicted", sha256=[one.sha256 for one in verdicts])
        tables.fill("refuted", request=[])
        query = """
            SELECT request, file, record, host, sha256, url, final_url
            FROM pictures SEMI JOIN convicted USING (sha256)
        """
        for rows in tables.groups(query):
            covered = [
                (request, file, record)
                for request, file, record, host, sha256, url, final_url in rows
                if (verdict := self.placeholders.known.get(host, sha256))
                and verdict.covers(normal_url(url), final_url or "")
            ]
            for place in filter(None, (config.backup, config.store)):
                _remove(BlockingStore(place), [file for _, file, _ in covered if file])
            BlockingStore(config.results).delete(*(record for _, _, record in covered if record))
            tables.append("refuted", request=[request for request, _, _ in covered])
            is_any |= bool(covered)
        tables.run("UPDATE outcomes SET stands = false WHERE request IN (FROM refuted)")
        return is_any

    def finish(self) -> None:
        """Do nothing, since originals are only ever added to."""

    def account(self) -> None:
        self.ledger.save()
        fields = [
            f"if(reason IS NULL, {name}, NULL) AS {name}" if name in Picture._fields else name
            for name in Outcome._fields
        ]
        self._tables.run(f"""
            CREATE TABLE results AS SELECT request AS id, {", ".join(fields)},
                NOT is_new AS is_earlier, NULL::VARCHAR AS replaces
            FROM outcomes WHERE stands
        """)

    def gallery(self) -> Gallery:
        return OriginalsGallery(self._tables, BlockingStore(self._config.store))

    def _find_records_of_the_interrupted(self) -> None:
        """Finish the requests whose run was killed between their records and its journal."""
        results = BlockingStore(self._config.results)
        query = """
            SELECT request, record FROM outcomes SEMI JOIN listed USING (request)
            WHERE task_result IS NULL
        """
        found = []
        for rows in self._tables.groups(query):
            for (request, name), data in zip(
                rows, results.get_all([name for _, name in rows]), strict=True
            ):
                with suppress(ValueError, LookupError, TypeError):
                    found.append((request, Outcome.of_record(from_json(data or b""), name)))
        if found:
            self.ledger.add(found, is_new=False)

    def _doubt_those_whose_files_are_gone(self) -> None:
        stores = [
            BlockingStore(place) for place in (self._config.store, self._config.backup) if place
        ]
        query = "SELECT request, file, size FROM outcomes WHERE stands AND task_result = 1000"
        self._tables.run("CREATE TABLE missing (request VARCHAR)")
        for rows in self._tables.groups(query) if not self._config.sink else ():
            missing = [
                request
                for store in stores
                for (request, _, size), found in zip(
                    rows, store.sizes_of([row[1] or "-" for row in rows]), strict=True
                )
                if found != size
            ]
            self._tables.run(
                "INSERT INTO missing SELECT unnest($requests::VARCHAR[])", requests=missing
            )
        self._tables.run("UPDATE outcomes SET stands = false WHERE request IN (FROM missing)")


def _remove(store: BlockingStore, files: list[str]) -> None:
    store.delete(*files)
    for folder in {file.rpartition("/")[0] for file in files}:
        store.remove_empty_folders(folder)
