"""Lists made on the spot, and what they are read as."""

import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet

from picspider.contract.tasks import PictureTask
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.rows import ListOptions
from picspider.lists.source import ListSource


def tasks_in(paths, task_type=PictureTask, **options):
    """Each task; or its row's number and what is wrong with it; or that number, if it is skipped."""
    options = ListOptions(**options)
    entries = EntryMaker(task_type, {"bucket": "b"}, options).entries(ListSource(paths, options))
    return [
        (entry.number, entry.error.detail)
        if entry.error
        else json.loads(entry.message or str(entry.number))
        for entry in entries
    ]


def parquet(rows):
    file = io.BytesIO()
    table = pyarrow.table(rows) if isinstance(rows, dict) else pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


def xlsx(formats=(), links=(), **sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, number_format in formats:
            sheet[cell].number_format = number_format
        for cell, address in links:
            sheet[cell].hyperlink = address
    workbook.save(file)
    return file.getvalue()


def write_list(deployment, lines, name="list.txt"):
    (deployment.folder / name).write_text("".join(f"{line}\n" for line in lines))
    return name


def manifest(output, name="manifest.jsonl"):
    return [json.loads(line) for line in (output / name).read_text().splitlines()]
