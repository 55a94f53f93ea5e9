"""The report of a whole dataset, whichever lists and runs have made it."""

import shlex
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
    location = shown_path(dataset.store.location)
    with scratch_folder() as folder, closing(Tables(folder)) as tables:
        SampleTable(dataset, tables).sync()
        subject = Subject(
            title=dataset.store.location.rpartition("/")[2],
            tally=kept_tally(dataset),
            gallery=DatasetGallery(dataset, tables),
            placeholders=KnownPlaceholders(dataset.store, STATE_FOLDER),
            commands=_commands_for(dataset, location),
            flags=dataset.spec.flags(),
        )
        write_page(path, subject, tables)


def _commands_for(dataset: Dataset, location: str) -> Commands:
    spec, names = dataset.spec, list(dataset.catalog.lists)
    if spec.export_flags is not None:
        return Commands("", location)
    words = ["picspider", "download", names[0] if len(names) == 1 and names[0] else "LIST"]
    words += ["--dataset", location]
    words += [word for flag in spec.flags() for word in flag.split(" ", 1)]
    if spec.shaping.format != "webdataset" and not spec.shaping.name:
        words += ["--dataset-format", spec.shaping.format]
    # A sync by one of several lists would remove the samples of the others.
    return Commands(shlex.join(words), location, may_sync=len(names) == 1)
