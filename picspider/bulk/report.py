"""The files that a run leaves for its user, and what it says of them."""

import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pydantic_core import from_json, to_json

from picspider.archive.listings import STATE_FOLDER, Listings
from picspider.bulk.feeder import RowCounts
from picspider.bulk.ledger import Ledger
from picspider.bulk.manifest import SUFFIXES, write_failures, write_manifest
from picspider.bulk.outcomes import failure_kind
from picspider.bulk.summary import failure_lines
from picspider.config import Config, ConfigError
from picspider.contract.summaries import DownloadSummary
from picspider.lists.entries import EntryMaker, Share
from picspider.lists.secret_cells import RowEncrypter
from picspider.lists.source import ListSource
from picspider.storage.layout import escape


class RunReport:
    """Writes a run's manifest and failures. `dataset` is where its pictures go, or ""."""

    def __init__(
        self,
        config: Config,
        source: ListSource,
        maker: EntryMaker,
        manifest: Path | None,
        dataset: str,
        summary: Path | None,
        share: Share,
    ) -> None:
        """It refuses a `manifest` or a `summary` now that could not be written after the run."""
        self._config = config.model_copy(update={"store": dataset}) if dataset else config
        self._source = source
        self._maker = maker
        self._share = share
        self._dataset = dataset
        self._defaults = [Path(config.output, f"manifest{end}") for end in SUFFIXES]
        self._manifests = [manifest] if manifest else self._defaults
        self._failures = Path(config.output, "failures.csv")
        self._lists = [Path(file.name).resolve() for file in source.files]
        if manifest and not (manifest.suffix in SUFFIXES and self._can_be_written(manifest)):
            raise ConfigError("--manifest must end in .csv or .jsonl, in a folder that exists.")
        for path in self._manifests:
            if path.resolve() in self._lists:
                raise ConfigError(f"The manifest would overwrite {path}; name another --manifest.")
        if summary and summary.resolve() in self._lists:
            raise ConfigError(f"The summary would overwrite {summary}; name another --summary.")
        if summary and not self._can_be_written(summary):
            raise ConfigError("--summary must name a file, in a folder that exists.")

    def write(self, tally: RowCounts, ledger: Ledger, seconds: float) -> DownloadSummary:
        self._set_aside_another_lists(ledger)
        if not self._dataset:
            self._note_listing(ledger)
        for path in self._manifests:
            write_manifest(path, ledger.rows(), ledger.column_names, self._config)
        is_the_list = self._failures.resolve() in self._lists
        # The rows that the user has mended stay until each has been tried.
        if tally.failed and (not is_the_list or (self._source.is_read and tally.is_complete)):
            write_failures(
                self._failures,
                ledger.rows(),
                ledger.column_names,
                layout=self._maker.layout,
                encrypter=RowEncrypter(Path(self._config.output, STATE_FOLDER)),
            )
        elif not is_the_list:
            self._failures.unlink(missing_ok=True)
        failures = (
            row.outcome for row in (ledger.rows() if tally.failed else ()) if row.outcome.reason
        )
        return DownloadSummary(
            *(tally.rows, tally.stored, tally.failed, tally.skipped, tally.earlier, seconds),
            failures=dict(Counter(map(failure_kind, failures)).most_common()),
            location=self._config.store,
            manifest=str(self._manifests[-1]),
        )

    def lines(self, tally: RowCounts, ledger: Ledger, seconds: float) -> Iterator[str]:
        remarks = {
            "An earlier run had settled {:,}.": tally.earlier,
            "Of the stored, {:,} had not changed.": tally.unchanged,
            "Rows with no picture: {:,}.": tally.skipped,
        }
        yield (
            f"{tally.stored:,} stored and {tally.failed:,} failed, of {tally.rows:,} rows, "
            f"in {seconds:,.1f} s."
            + "".join(f" {text.format(count)}" for text, count in remarks.items() if count)
        )
        yield from failure_lines(ledger.rows()) if tally.failed else ()
        config = self._config
        files = {"pictures": config.store, "backup": config.backup, "records": config.results}
        places = {"dataset": self._dataset} if self._dataset else files
        places["manifest"] = " and ".join(map(str, self._manifests))
        places["failures"] = str(self._failures) if tally.failed else ""
        yield from (f"{name:<10}{place}" for name, place in places.items() if place)

    def _note_listing(self, ledger: Ledger) -> None:
        """Note which rows the list has now. A pipe and a failures.csv only ever add rows."""
        source = self._source
        paths = [
            path if "://" in path else os.path.relpath(path, self._config.output)
            for path in source.paths
        ]
        name = to_json([paths, source.options.selection, self._share]).decode()
        is_named = source.paths != ["-"] and not self._maker.has_failed_before
        with closing(Listings(self._config.output)) as listings:
            listings.note(name, ledger.listed_rows(), is_whole=is_named and source.is_read)

    def _can_be_written(self, file: Path) -> bool:
        """The run makes the output folder, and those above it, if they are not there yet."""
        is_made = Path(self._config.output).resolve().is_relative_to(file.parent.resolve())
        return (is_made or file.parent.is_dir()) and not file.is_dir()

    def _set_aside_another_lists(self, ledger: Ledger) -> None:
        """A list's files are replaced by its own later runs, and renamed by any other's."""
        is_piped = self._source.paths == ["-"]
        first_row = [row.columns for row in itertools.islice(ledger.rows(), is_piped)]
        mark = hashlib.sha256(to_json([self._source.paths, self._dataset, first_row])).hexdigest()
        label = "pipe" if is_piped else escape(Path(self._source.files[0].name).stem[:50])
        note = Path(self._config.output, STATE_FOLDER, "lists.json")
        owners = from_json(note.read_bytes()) if note.exists() else {}
        for file in (*(one for one in self._manifests if one in self._defaults), self._failures):
            earlier_mark, earlier_label = owners.get(file.name, ("", "earlier"))
            if earlier_mark != mark and file.exists() and file.resolve() not in self._lists:
                file.rename(_free_name(file, earlier_label))
            owners[file.name] = mark, label
        (unfinished := note.with_suffix(".part")).write_bytes(to_json(owners))
        unfinished.replace(note)


def _free_name(file: Path, label: str) -> Path:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (file.with_stem(f"{file.stem}-{label}{ending}") for ending in endings)
    return next(name for name in names if not name.exists())
