"""The shape of the source, and the docs' examples of how to add to it."""

import ast
import re
import shlex
import sqlite3
from contextlib import closing

from tests.support.examples import check_pipeline_example, check_title_spider
from tests.support.lists import write_list
from tests.support.pictures import JPEG
from tests.support.processes import ROOT

PAGE = (ROOT / "docs/extending.md").read_text()
PIPELINE, SPIDER, SINK = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def nodes_in(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            yield file.relative_to(ROOT), node


def test_each_public_class_says_what_it_is_for():
    silent = [
        f"{file}: {node.name}"
        for file, node in nodes_in(ROOT / "picspider")
        if isinstance(node, ast.ClassDef) and node.name[0] != "_" and not ast.get_docstring(node)
    ]
    assert silent == []


def test_the_example_pipeline_works_as_printed(deployment, site):
    (arguments,) = re.findall(r"PYTHONPATH=\. picspider serve (.*)", PAGE)
    check_pipeline_example(deployment, site, PIPELINE, shlex.split(arguments))


def test_the_example_spider_works_as_printed(deployment, site):
    (deployment.folder / "titles.py").write_text(SPIDER)
    check_title_spider(deployment, site, PYTHONPATH=".", SPIDER_MODULES="titles")


def test_the_example_sink_works_as_printed(deployment, download, site):
    (deployment.folder / "table.py").write_text(SINK)
    rows = write_list(deployment, ["key,url", f"a,{site.url()}"])
    result = download(rows, PYTHONPATH=".", PICSPIDER_SINK="table.TableSink")
    assert result.returncode == 0, result.stderr
    with closing(sqlite3.connect(deployment.folder / "pictures.db")) as db:
        assert db.execute("SELECT key, bytes FROM pictures").fetchall() == [("a", JPEG)]
    (record,) = deployment.records()
    assert (record["data"]["table"], deployment.files("save")) == ("pictures", [])
