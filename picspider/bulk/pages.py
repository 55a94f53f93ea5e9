"""Has the page spider read a list's pages for `--pages`. Their pictures become the rows."""

import hashlib
import os
import pickle
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic_core import from_json, to_json

from picspider.bulk.plan import Fetch
from picspider.bulk.progress import TICK_SECONDS, ProgressDisplay
from picspider.bulk.result_pool import ResultPool
from picspider.bulk.shares import Share
from picspider.bulk.workers import WorkerSettings
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.secrets import masked
from picspider.contract.tasks import HtmlTask
from picspider.lists.credentials import credentials_in
from picspider.lists.entries import ListEntry, in_groups
from picspider.lists.page_rows import PageRows, ReadPage
from picspider.parts.journal import Outcome
from picspider.storage.scratch import scratch_folder
from picspider.version import __version__

_LOOK_SECONDS = 0.05
# After this long, a stopped run's pages are too old to go on from.
_KEPT_SECONDS = 12 * 3600


class PageReader:
    """Reads each page once, before any picture is fetched, so that a site's limits hold."""

    def __init__(
        self, pages: Iterator[ListEntry], rows: PageRows, settings: WorkerSettings
    ) -> None:
        self._pages = pages
        self._rows = rows
        self._settings = settings
        self._store: sqlite3.Connection

    @contextmanager
    def read(self, kept: Path) -> Iterator[None]:
        """Read the pages. If the block raises, their results stay in `kept` for the next run."""
        os.close(os.open(kept, os.O_CREAT, 0o600))
        with closing(sqlite3.connect(kept, check_same_thread=False)) as self._store:
            self._store.executescript(f"""
                PRAGMA secure_delete = ON;
                PRAGMA synchronous = OFF;
                CREATE TABLE IF NOT EXISTS results (
                    request TEXT PRIMARY KEY, outcome TEXT, facts TEXT, may_stay INT, time REAL
                );
                DELETE FROM results WHERE NOT may_stay OR time < {time.time() - _KEPT_SECONDS};
                CREATE TEMP TABLE pages (request TEXT, entry BLOB);
                CREATE TEMP TABLE sent (request TEXT PRIMARY KEY, may_stay INT);
            """)
            try:
                with scratch_folder() as scratch:
                    self._read_all(scratch)
                yield
            except BaseException:
                self._store.execute("DELETE FROM results WHERE NOT may_stay")
                self._store.commit()
                raise
        kept.unlink()

    def entries(self) -> Iterator[ListEntry]:
        """Yield the entries of the pages' pictures, in the list's order."""
        query = """
            SELECT entry, outcome, facts FROM pages LEFT JOIN results USING (request)
            ORDER BY pages.rowid
        """
        for entry, outcome, facts in self._store.execute(query):
            yield from self._rows.entries_of(pickle.loads(entry), _read_page(outcome, facts))

    def _read_all(self, scratch: Path) -> None:
        store, groups = self._store, in_groups(self._pages)
        sent = done = failed = 0
        has_more, next_tick = True, 0.0
        with (
            ProgressDisplay("pages") as display,
            closing(ResultPool(HtmlTask.spider, self._settings, Share(), scratch)) as pool,
        ):
            while has_more or done < sent:
                if has_more:
                    fetches = self._new_among(group := next(groups, []))
                    pool.send(fetches, are_last=not group)
                    sent, has_more = sent + len(fetches), bool(group)
                for request, outcome, facts, _ in pool.results(0 if has_more else _LOOK_SECONDS):
                    # A worker that dies just after it has sent a result sends it again.
                    is_new = store.execute(
                        """
                        INSERT OR IGNORE INTO results
                        SELECT request, ?, ?, may_stay AND ?, ? FROM sent WHERE request = ?
                        """,
                        (to_json(outcome), facts, not outcome.reason, time.time(), request),
                    ).rowcount
                    done, failed = done + is_new, failed + (is_new and bool(outcome.reason))
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + TICK_SECONDS
                    store.commit()
                    waited_for = pool.standing.status.waited_for()
                    display.show(done, sent, failed, waited_for=waited_for, is_exact=not has_more)
            pool.wait_until_ended()
        store.commit()

    def _new_among(self, entries: list[ListEntry]) -> list[Fetch]:
        """Note some pages, and return the requests for those that have no result and await none."""
        fetches = []
        for entry in entries:
            request = hashlib.sha256(__version__.encode() + entry.message).hexdigest()[:32]
            self._store.execute("INSERT INTO pages VALUES (?, ?)", (request, pickle.dumps(entry)))
            if not entry.message:
                continue
            # A page's children carry its login, which must not outlast the run.
            task = from_json(entry.message)
            has_secrets = credentials_in(task) or masked(entry.columns) != entry.columns
            adding = """
                INSERT OR IGNORE INTO sent SELECT ?1, ?2
                WHERE NOT EXISTS (SELECT 1 FROM results WHERE request = ?1)
            """
            if self._store.execute(adding, (request, not has_secrets)).rowcount:
                fetches.append(
                    Fetch(
                        n=0,
                        request=request,
                        host=entry.host,
                        bucket=entry.bucket,
                        message=entry.message,
                    )
                )
        return fetches


def _read_page(outcome: bytes | None, facts: str | None) -> ReadPage | TaskError | None:
    if outcome is None or facts is None:
        return None
    result = Outcome(*from_json(outcome))
    if result.reason:
        return TaskError(
            Reason[result.reason.upper()], result.detail or "", http_code=result.http_code or 0
        )
    return ReadPage.model_validate_json(facts)
