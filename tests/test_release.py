"""What was written against the first release, or stored by it, still works."""

import importlib
import inspect
import json
from collections import Counter

import pytest

from picspider import moved
from tests.support import release
from tests.support.examples import check_pipeline_example, check_spider_example
from tests.support.pictures import JPEG
from tests.support.processes import outcome

SOURCES = ["sample", "commit"] if release.is_available() else ["sample"]


def example(name):
    return release.SAMPLE.with_name(f"example_{name}.txt").read_text()


@pytest.fixture(params=SOURCES)
def site(request, deployment, make_site, tmp_path):
    """A site that works, and a deployment with what the release left undone for that site."""
    if request.param == "sample":
        release.restore_sample(deployment)
        site = make_site(*release.SAMPLE_SITE)
    else:
        site = make_site()
        release.leave_work_behind(deployment, site, release.check_out(tmp_path))
    site.pages.clear()
    site.visits.clear()
    return site


def test_its_pictures_records_failures_backlog_and_download_are_taken_over(deployment, site):
    before = {file: file.read_bytes() for file in deployment.output.glob("*/*/*/*.*")}
    old_records = deployment.records("专利")
    gateway = deployment.serve(spiders="picture_download,html,interface")

    for record in old_records:
        assert gateway.get(f"/tasks/{record['task_id']}").json == record
        if source := record["data"]["src"]:
            assert gateway.get("/save/" + source.partition("/save/")[2]).body == JPEG
    deployment.wait_until_drained()
    assert "Queued again: 3." in deployment.run("retry").stdout
    deployment.push(*release.tasks(site, "stored", 5))
    deployment.wait_until_drained()
    deployment.wait_until_drained("interface")

    assert Counter(map(outcome, deployment.records("专利"))) == {
        (1000, None): 5 + 3 + 1 + 12 + 3 + 5,
        (1002, "status"): 3,
    }
    assert list(map(outcome, deployment.records("interface"))) == [(1003, "maybe_delivered")]
    undone = {"held": 3, "later": 1, "backlog": 12, "gone": 3}
    assert sorted(visit.target for visit in site.visits) == sorted(
        f"/{kind}?{number}" for kind, count in undone.items() for number in range(count)
    )
    assert gateway.act("html", url=site.url("/page"), engine="http")["crawlerCount"] == 2
    assert all(file.read_bytes() == content for file, content in before.items())
    assert deployment.run("verify").stdout == "Pictures: 24 whole.\n"

    site.visits.clear()
    resumed = deployment.run("download", "birds.txt", "--output", "birds", "--workers", 1)
    assert "7 stored and 0 failed" in resumed.stdout
    assert [visit.target for visit in site.visits] == ["/held?row"]
    manifest = (deployment.folder / "birds/manifest.jsonl").read_text().splitlines()
    assert [json.loads(line)["status"] for line in manifest] == ["stored"] * 7

    for output, count in (("output", 24), ("birds", 7)):
        dataset = deployment.folder / f"dataset-{output}"
        exported = deployment.run("export", dataset, "--format", "folder", "--output", output)
        assert exported.returncode == 0, exported.stderr
        assert [file.read_bytes() for file in dataset.glob("*/*.jpg")] == [JPEG] * count


def callable_part(thing):
    return thing.__init__ if isinstance(thing, type) else thing


def missing_from(owner, names):
    for name, inside in names.items():
        fields = (getattr(base, "__annotations__", ()) for base in getattr(owner, "__mro__", ()))
        if not hasattr(owner, name):
            if not any(name in declared for declared in fields):
                yield name
        elif isinstance(inside, dict):
            yield from (f"{name}.{lost}" for lost in missing_from(getattr(owner, name), inside))
        elif inside and not isinstance(getattr(owner, name), property):  # or an alias of one
            taken = list(inspect.signature(getattr(owner, name)).parameters)
            given = [word for word in inside if word not in ("self", "cls")]
            if hasattr(callable_part(getattr(owner, name)), "__wrapped__"):
                given = [word if word in taken else moved.WORDS.get(word) for word in given]
            if [word for word in taken if word in given] != given:
                yield f"{name}({', '.join(given)})"


def test_its_names_import_from_their_old_places_and_take_their_old_arguments():
    missing = [
        f"{module}.{name}"
        for module, names in json.loads(release.NAMES.read_text()).items()
        for name in missing_from(importlib.import_module(module), names)
    ]
    assert missing == []


def test_its_example_pipeline_runs_unchanged(deployment, make_site):
    arguments = ["-s", 'ITEM_PIPELINES={"brightness.BrightnessPipeline": 300}']
    check_pipeline_example(deployment, make_site(), example("pipeline"), arguments)


def test_its_example_spider_runs_unchanged(deployment, make_site):
    check_spider_example(deployment, make_site(), example("task"), example("spider"))
