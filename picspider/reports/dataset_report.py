"""Writes the report of a whole dataset, whichever lists and runs have made it."""

from contextlib import closing
from pathlib import Path

from picspider.datasets.catalog import STATE_FOLDER
from picspider.datasets.dataset import Dataset
from picspider.datasets.sample_table import SampleTable
from picspider.placeholders.verdicts import KnownPlaceholders
from picspider.reports.findings import Commands, shown_path
from picspider.reports.gallery import DatasetGallery
from picspider.reports.page import Subject, write_page
from picspider.reports.tallies import kept_tally
from picspider.storage.scratch import scratch_folder
from picspider.storage.tables import Tables


def write_dataset_report(path: Path, dataset: Dataset) -> None:
    """Write the page, from the indexes and a few of the pictures."""
    tally = kept_tally(dataset)
    # A command of one list would not act on the samples of the others.
    command = tally.command if len(dataset.catalog.lists) == 1 else ""
    with scratch_folder() as folder, closing(Tables(folder)) as tables:
        SampleTable(dataset, tables).sync()
        subject = Subject(
            title=dataset.store.location.rpartition("/")[2],
            tally=tally,
            gallery=DatasetGallery(dataset, tables),
            placeholders=KnownPlaceholders(dataset.store, STATE_FOLDER),
            commands=Commands(command, shown_path(dataset.store.location)),
            flags=dataset.spec.flags(),
        )
        write_page(path, subject, tables)
