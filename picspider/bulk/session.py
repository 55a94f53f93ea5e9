"""Sets up all that one `download` needs, from its output folder's lock to its report."""

import errno
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from picspider.bulk.dataset_target import DatasetTarget, has_work_under_way
from picspider.bulk.download_run import DownloadRun
from picspider.bulk.list_rows import RowMaker
from picspider.bulk.list_table import ListTable
from picspider.bulk.originals import Originals
from picspider.bulk.output_folder import OutputFolder, holding_output
from picspider.bulk.pages import PageReader
from picspider.bulk.plan import RunTerms
from picspider.bulk.progress import ProgressDisplay, RunProgress
from picspider.bulk.report import RunReport
from picspider.bulk.workers import RunParts, Workers, WorkerSettings
from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.contract.summaries import DownloadSummary
from picspider.datasets.opening import writing
from picspider.lists.entries import ListEntry
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.source import ListSource
from picspider.parts.order import cannot_write
from picspider.storage.tables import Tables


@dataclass(frozen=True, kw_only=True)
class DownloadSession:
    """Runs a list. Its calls raise ConfigError and ListError, and may be interrupted anywhere."""

    settings: WorkerSettings
    workers_for: Callable[[RunParts], Workers]
    source: ListSource
    maker: EntryMaker
    entries: Iterator[ListEntry]
    terms: RunTerms
    report: RunReport
    say: Callable[[str], None]
    pages: PageReader | None = None  # which must have read its pages before `entries` can yield

    def to_originals(self) -> DownloadSummary:
        """Store each picture and each record as a file."""
        with self._holding_output() as (output, tables):
            retries = self.terms.retries_failed
            target = Originals(self.settings.config, output.state, tables, retries_failed=retries)
            return self._run(
                output, tables, target, RowMaker(self.terms.share, is_for_dataset=False)
            )

    def to_dataset(self, location: str, wanted: DatasetSpec) -> DownloadSummary:
        """Make a dataset follow the list."""
        terms, lease = self.terms, self.terms.new_lease()
        with self._holding_output(location) as (output, tables):
            is_under_way = partial(has_work_under_way, output.state)
            with writing(
                location, lease, wanted, has_work_under_way=is_under_way, is_sync=terms.is_sync
            ) as dataset:
                target = DatasetTarget(
                    dataset=dataset,
                    lease=lease,
                    terms=terms,
                    state=output.state,
                    tables=tables,
                    wanted=wanted,
                    ran_last=self.report.ran_last,
                )
                rows = RowMaker(
                    terms.share,
                    is_for_dataset=True,
                    names=self.source.options.name_template,
                    needs_former_ids=target.needs_former_ids,
                    fails_by_cells=wanted.has_steps,
                )
                return self._run(output, tables, target, rows)

    def _run(
        self,
        output: OutputFolder,
        tables: Tables,
        target: Originals | DatasetTarget,
        rows: RowMaker,
    ) -> DownloadSummary:
        kept = output.state / "list.parquet"
        table = ListTable(
            source=self.source,
            maker=self.maker,
            entries=self.entries,
            rows=rows,
            folder=output.work,
            kept=kept,
        )
        display = ProgressDisplay("rows")
        files = None if target.dataset else self.settings.config
        parts = RunParts(
            settings=self.settings,
            output=output,
            tables=tables,
            table=table,
            target=target,
            progress=RunProgress(display, self.source, table, files),
        )
        run = DownloadRun(parts, self.workers_for(parts))

        def write_report() -> DownloadSummary:
            run.account()
            summary, lines = self.report.write(tables, table.facts, target, self.terms)
            self.say("\n".join(lines))
            return summary

        try:
            with self._reading_pages(output), display:
                run.run()
        except BaseException:
            if run.has_begun:
                # What stopped the run is what the user must hear.
                with suppress(OSError, ValueError):
                    write_report()
                self.say("It stopped before the end of the list. The next run goes on from there.")
            raise
        summary = write_report()
        if pending := summary.rows - summary.stored - summary.failed - summary.skipped:
            raise ConfigError(
                f"{pending:,} rows have lost their samples, perhaps to another run. Run it again."
            )
        return summary

    def _reading_pages(self, output: OutputFolder) -> AbstractContextManager[None]:
        return self.pages.read(output.state / "pages.sqlite") if self.pages else nullcontext()

    @contextmanager
    def _holding_output(self, dataset: str = "") -> Iterator[tuple[OutputFolder, Tables]]:
        try:
            with (
                holding_output(self.settings.config.output) as output,
                closing(Tables(output.work)) as tables,
            ):
                yield output, tables
        except OSError as error:
            is_in_dataset = dataset and str(error.filename or "").startswith(dataset)
            if is_in_dataset or error.errno in (errno.ENOSPC, errno.EDQUOT):
                place = dataset if is_in_dataset else self.settings.config.output
                raise ConfigError(cannot_write(place, error)) from None
            raise
