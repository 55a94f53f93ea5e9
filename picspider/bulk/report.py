"""Ends a run: it writes the files for its user, and says what is in them."""

import hashlib
import itertools
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json, to_json

from picspider.archive.listings import STATE_FOLDER, note_listing
from picspider.bulk.account import RowCounts, failed_rows, make_account
from picspider.bulk.dataset_target import CHANGES
from picspider.bulk.list_table import ListFacts
from picspider.bulk.manifest import SUFFIXES, write_changes, write_failures, write_manifest
from picspider.bulk.plan import RunTerms
from picspider.bulk.shares import Share
from picspider.bulk.summary import (
    describe_changes,
    describe_counts,
    doubt_lines,
    failure_lines,
    tally_of,
)
from picspider.bulk.targets import Target
from picspider.config import Config, ConfigError
from picspider.contract.summaries import DownloadSummary
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.secret_cells import RowEncrypter
from picspider.lists.source import ListSource
from picspider.parts.journal import Outcome
from picspider.reports.findings import Commands, shown_path
from picspider.reports.page import Subject, write_page
from picspider.reports.tallies import keep_tally
from picspider.storage.layout import escape
from picspider.storage.tables import Tables

_OWNERS = "lists.json"


class RunReport:
    """Writes a run's manifest, failures and changes. `dataset` is where its pictures go, or ""."""

    def __init__(
        self,
        config: Config,
        source: ListSource,
        maker: EntryMaker,
        manifest: Path | None,
        dataset: str,
        summary: Path | None,
        share: Share,
        command: str,
    ) -> None:
        """Refuse a `manifest` or a `summary` now that could not be written after the run."""
        self._config = config.model_copy(update={"store": dataset}) if dataset else config
        self._source = source
        self._maker = maker
        self._share = share
        self._dataset = dataset
        self._defaults = [Path(config.output, f"manifest{end}") for end in SUFFIXES]
        self._manifests = [manifest] if manifest else self._defaults
        self._failures = Path(config.output, "failures.csv")
        self._changes = Path(config.output, "changes.csv")
        self._page = Path(config.output, "report.html")
        self._commands = Commands(command, shown_path(dataset), output=shown_path(config.output))
        self._started = time.monotonic()
        self._lists = [Path(file.name).resolve() for file in source.files]
        if manifest and not (manifest.suffix in SUFFIXES and self._can_be_written(manifest)):
            raise ConfigError("--manifest must end in .csv or .jsonl, in a folder that exists.")
        if dataset and self._changes.resolve() in self._lists:
            raise ConfigError(f"This run would overwrite {self._changes}; give it a copy.")
        for path in self._manifests:
            if path.resolve() in self._lists:
                raise ConfigError(f"The manifest would overwrite {path}; name another --manifest.")
        if summary and summary.resolve() in self._lists:
            raise ConfigError(f"The summary would overwrite {summary}; name another --summary.")
        if summary and not self._can_be_written(summary):
            raise ConfigError("--summary must name a file, in a folder that exists.")

    @property
    def ran_last(self) -> bool:
        """Return whether this list was the last to be run in the output folder."""
        return bool(self._owners().get(self._failures.name, [""])[0] == self._mark([]))

    def write(
        self, tables: Tables, facts: ListFacts, target: Target, terms: RunTerms
    ) -> tuple[DownloadSummary, list[str]]:
        """Write the files from `rows` and `results`, and return the summary and its lines."""
        counts = make_account(tables)
        self._set_aside_another_lists(tables)
        changes = {}
        if self._dataset:
            found = dict(tables.all("SELECT change, count(*) FROM changed GROUP BY change"))
            changes = {change: found.get(change, 0) for change in CHANGES}
            write_changes(self._changes, tables)
        else:
            self._note_listing(tables, facts)
        config = self._config
        self._write_manifests(tables, facts)
        is_the_list = self._failures.resolve() in self._lists
        # The rows that the user has mended stay until each has been tried.
        if counts.failed and (not is_the_list or (facts.is_whole and counts.is_complete)):
            write_failures(
                self._failures,
                failed_rows(tables),
                facts.column_names,
                layout=facts.layout.model_copy(update={"list_name": terms.list_name}),
                encrypter=RowEncrypter(Path(config.output, STATE_FOLDER)),
            )
        elif not is_the_list:
            self._failures.unlink(missing_ok=True)
        tally, dataset = tally_of(tables, counts), target.dataset
        tally.command = self._commands.download
        if dataset and facts.is_whole and counts.is_complete and not terms.is_mended:
            keep_tally(
                dataset=dataset,
                list_name=terms.list_name or "",
                part=terms.share.part,
                parts=terms.share.parts,
                tally=tally,
            )
        subject = Subject(
            title=self._source.file_name or "A list from a pipe",
            tally=tally,
            gallery=target.gallery(),
            placeholders=target.placeholders.known,
            commands=self._commands._replace(
                may_sync=not dataset or (len(dataset.catalog.lists) == 1 and not terms.is_mended)
            ),
            flags=dataset.spec.flags() if dataset else (),
        )
        alone = write_page(self._page, subject, tables)
        summary = DownloadSummary(
            rows=counts.rows,
            stored=counts.stored,
            failed=counts.failed,
            skipped=counts.skipped,
            earlier=counts.earlier,
            seconds=time.monotonic() - self._started,
            failures=tally.failures,
            location=config.store,
            manifest=str(self._manifests[-1]),
            samples=dataset.catalog.samples if dataset else None,
            changes=changes,
            report=str(self._page),
            hosts_with_one_picture={} if config.keep_placeholders else alone,
        )
        return summary, list(self._lines(tables, counts, summary))

    def _write_manifests(self, tables: Tables, facts: ListFacts) -> None:
        """Write them, unless the last run wrote the same and they have not been touched since."""
        config = self._config
        store, results = (
            one.removeprefix(f"{config.output}/") for one in (config.store, config.results)
        )
        note = Path(config.output, STATE_FOLDER, "manifests.json")
        outcomes = tables.value(f"SELECT sum(hash(n, {', '.join(Outcome._fields)})) FROM results")

        def described() -> bytes:
            files = {str(path): path.stat() for path in self._manifests}
            stamps = {name: (one.st_size, one.st_mtime_ns) for name, one in files.items()}
            return to_json([facts.fingerprint, outcomes, store, results, stamps])

        with suppress(OSError):
            if facts.fingerprint and note.read_bytes() == described():
                return
        for path in self._manifests:
            write_manifest(path, tables, facts.column_names, store=store, results=results)
        note.write_bytes(described())

    def _lines(self, tables: Tables, counts: RowCounts, summary: DownloadSummary) -> Iterator[str]:
        yield describe_counts(counts, summary.seconds)
        if summary.samples is not None:
            yield describe_changes(summary.samples, summary.changes)
        yield from doubt_lines(summary.hosts_with_one_picture)
        yield from failure_lines(tables) if counts.failed else ()
        config = self._config
        files = {"pictures": config.store, "backup": config.backup, "records": config.results}
        places = {"dataset": self._dataset} if self._dataset else files
        places["manifest"] = " and ".join(map(str, self._manifests))
        places["changes"] = str(self._changes) if any(summary.changes.values()) else ""
        places["failures"] = str(self._failures) if counts.failed else ""
        places["report"] = summary.report
        yield from (f"{name:<10}{place}" for name, place in places.items() if place)

    def _note_listing(self, tables: Tables, facts: ListFacts) -> None:
        """Note which rows the list has now. A pipe and a failures.csv only ever add rows."""
        source = self._source
        paths = [
            path if "://" in path else os.path.relpath(path, self._config.output)
            for path in source.paths
        ]
        share = self._share if self._share.spread else self._share[:2]
        name = to_json([paths, source.options.selection, share])
        is_named = source.paths != ["-"] and not self._maker.first_layout
        note_listing(
            tables,
            self._config.output,
            hashlib.sha256(name).hexdigest()[:16],
            is_whole=is_named
            and facts.is_whole
            and not tables.value("SELECT 1 FROM rows WHERE gap IS NOT NULL OR is_partial LIMIT 1"),
        )

    def _can_be_written(self, file: Path) -> bool:
        """Return whether a file can be written once the run has made its output folder."""
        is_made = Path(self._config.output).resolve().is_relative_to(file.parent.resolve())
        return (is_made or file.parent.is_dir()) and not file.is_dir()

    def _mark(self, first_row: list[object]) -> str:
        return hashlib.sha256(to_json([self._source.paths, self._dataset, first_row])).hexdigest()

    def _owners(self) -> dict[str, list[str]]:
        """Return the mark and the label of the list that wrote each of the output's files."""
        note = Path(self._config.output, STATE_FOLDER, _OWNERS)
        return from_json(note.read_bytes()) if note.exists() else {}

    def _set_aside_another_lists(self, tables: Tables) -> None:
        """Rename another list's manifest and report, so that this run does not replace them."""
        is_piped = self._source.paths == ["-"]
        query = (
            f"SELECT coalesce(raw, shown) FROM rows WHERE is_mine ORDER BY n LIMIT {int(is_piped)}"
        )
        mark = self._mark([from_json(columns) for (columns,) in tables.all(query)])
        label = "pipe" if is_piped else escape(Path(self._source.files[0].name).stem[:50])
        note, owners = Path(self._config.output, STATE_FOLDER, _OWNERS), self._owners()
        for file in (*(one for one in self._manifests if one in self._defaults), self._failures):
            earlier_mark, earlier_label = owners.get(file.name, ("", "earlier"))
            if earlier_mark != mark and file.exists() and file.resolve() not in self._lists:
                file.rename(_free_name(file, earlier_label))
            owners[file.name] = [mark, label]
        (unfinished := note.with_suffix(".part")).write_bytes(to_json(owners))
        unfinished.replace(note)


def _free_name(file: Path, label: str) -> Path:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (file.with_stem(f"{file.stem}-{label}{ending}") for ending in endings)
    return next(name for name in names if not name.exists())
