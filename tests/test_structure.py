"""docs/architecture.md is true of the code."""

import ast
import re
import shlex
import shutil

from PIL import Image

from tests.support.pictures import saved
from tests.support.processes import ROOT, outcome

PAGE = (ROOT / "docs/architecture.md").read_text()
PIPELINE, TASK, SPIDER = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_a_package_imports_only_those_above_it():
    order = re.findall(r"^\| `(\w+)` \|", PAGE.split("## Packages")[1].split("##")[0], re.MULTILINE)
    folders = [path.parent for path in ROOT.glob("picspider/*/__init__.py")]
    assert sorted(order) == sorted(folder.name for folder in folders)
    for folder in folders:
        below = {f"picspider.{name}" for name in order[order.index(folder.name) + 1 :]}
        for file in folder.rglob("*.py"):
            imported = {
                ".".join(f"{getattr(node, 'module', '')}.{name.name}".strip(".").split(".")[:2])
                for node in ast.walk(ast.parse(file.read_text()))
                if isinstance(node, ast.Import | ast.ImportFrom)
                for name in node.names
            }
            assert not imported & below, file


def test_the_example_pipeline_works_as_printed(deployment, site):
    (deployment.folder / "brightness.py").write_text(PIPELINE)
    (arguments,) = re.findall(r"PYTHONPATH=\. picspider serve (.*)", PAGE)
    gateway = deployment.serve(*shlex.split(arguments), PYTHONPATH=".")
    grey, black = (
        gateway.download(site.serve(f"/{shade}", saved(Image.new("L", (8, 8), shade), "PNG")))
        for shade in (128, 0)
    )
    assert (grey["data"]["brightness"], outcome(black)) == (128, (1006, "dropped"))
    assert len(deployment.files("save")) == 1


def test_the_example_spider_works_as_printed(deployment, site, tmp_path):
    copy = shutil.copytree(ROOT / "picspider", tmp_path / "picspider")
    with (copy / "contract/tasks.py").open("a") as file:
        file.write(TASK)
    (copy / "spiders/title.py").write_text(SPIDER)
    gateway = deployment.serve(spiders="title", PYTHONPATH=tmp_path)
    deployment.push(site.serve("/", "<title>Birds</title>"), spider="title")
    assert deployment.wait_for_records(1, "title")[0]["data"]["title"] == "Birds"
    assert b'picspider_workers{spider="title"} 1' in gateway.get("/metrics").body
