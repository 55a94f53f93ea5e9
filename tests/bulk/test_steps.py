"""The user's own steps: a transform, blurred boxes, and added pipelines."""

import hashlib
import io
import json
import subprocess
import sys

import numpy
import pyarrow.parquet
import pytest
from PIL import Image

from tests.support.datasets import picture_at, samples_in
from tests.support.following import KeptDataset, numbered
from tests.support.lists import write_list
from tests.support.pictures import noise, png, saved

STEPS = """
import io, numpy
from itemadapter import ItemAdapter
from PIL import Image

def score(sample):
    print("a line that must not reach the command", flush=True)
    sample.columns["sides"] = numpy.array(sample.image.size)
    sample.columns["score"] = numpy.float32(0.5)
    return sample

def judge(sample):
    caption = sample.columns["caption"]
    if caption == "drop":
        return None
    if caption == "raise":
        return 1 / 0
    if caption == "picture":
        return sample.image
    if caption == "object":
        sample.columns["thing"] = object()
    sample.columns["caption"] = caption.upper()
    sample.columns.pop("owner", None)
    sample.image.paste((255, 0, 0), (0, 0, *sample.image.size))
    return sample

class Blur:
    def process_item(self, item):
        fields = ItemAdapter(item)
        Image.new("RGB", (30, 20)).save(file := io.BytesIO(), "JPEG")
        fields["body"], fields["data"]["faces"] = file.getvalue(), 2
        return item
"""
PIPELINE = ["-s", 'ITEM_PIPELINES={"steps.Blur": 300}']


@pytest.fixture
def kept(deployment, site):
    (deployment.folder / "steps.py").write_text(STEPS)
    return KeptDataset(deployment, site)


def by_key(folder):
    return {one["key"]: one for one in samples_in(folder)}


def test_scores_are_typed_and_outlast_an_edit_and_the_picture_is_untouched(kept):
    rows, flags = numbered(2), ["--transform", "steps:score"]
    kept.run(rows, *flags)
    index = pyarrow.parquet.read_table(kept.folder / "00000.parquet")
    assert index.select(["sides", "score"]).to_pylist() == [{"sides": [16, 12], "score": 0.5}] * 2
    assert kept.rows == rows
    rows[0] = (*rows[0][:2], "corrected")
    assert (kept.changes(rows, *flags), kept.fetched) == ({"edited": 1}, [])
    assert (by_key(kept.folder)["k00"]["score"], kept.rows) == (0.5, rows)
    assert "was begun with --transform steps:score" in kept.run(rows, status=2)
    assert "--transform steps:score" in kept.show()["flags"]


def test_a_transform_changes_drops_or_fails_a_row_and_sees_its_edits(kept, deployment, site):
    def run(captions, note, **options):
        rows = [f"{n},{site.url('/a.jpg')},{one},Ann,{note}" for n, one in enumerate(captions)]
        write_list(deployment, ["key,url,caption,owner,note", *rows], "list.csv")
        return kept.run(None, "--transform", "steps:judge", "--resize", 8, **options)

    captions = ["good", "drop", "raise", "picture", "object"]
    assert run(captions, "one", status=1)["failures"] == {"dropped": 1, "pipeline": 3}
    failures = (deployment.output / "failures.csv").read_text()
    for cause in (
        "ZeroDivisionError: division by zero (steps.py, line 17)",
        "returned a Image",
        "'thing'",
    ):
        assert cause in failures
    (sample,) = samples_in(kept.folder)
    assert (sample["txt"], sample["meta"]) == (b"GOOD", {"caption": "GOOD", "note": "one"})
    picture = Image.open(io.BytesIO(sample["picture"]))
    assert (picture.size, picture.getpixel((3, 3))[0] > 240) == ((11, 8), True)
    assert sample["sha256"] == hashlib.sha256(picture_at("/a.jpg")).hexdigest()

    # It never looked at `note`, so that needs no request. What it removed stays out.
    assert (run(captions[:1], "two")["changes"]["edited"], kept.fetched) == (1, [])
    assert samples_in(kept.folder)[0]["meta"] == {"caption": "GOOD", "note": "two"}
    run(["better", "kept now"], "two")
    assert [one["caption"] for _, one in sorted(by_key(kept.folder).items())] == [
        "BETTER",
        "KEPT NOW",
    ]
    assert run(["drop", "kept now"], "two", status=1)["changes"]["gone"] == 1
    assert (
        kept.run(None, "--transform", "steps:judge", "--resize", 8, "--sync", status=1)["samples"]
        == 1
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("steps", "takes MODULE:FUNCTION"), ("nowhere:f", "No module named"), ("steps:no", "'no'")],
)
def test_a_transform_that_is_not_there_stops_the_run_at_once(kept, name, cause):
    assert cause in kept.run(numbered(2), "--transform", name, status=2)
    assert kept.fetched == []


def test_a_function_of_a_script_or_a_notebook(kept, deployment, site):
    script = f"""
import picspider
offset = 10
def measure(sample):
    sample.columns["more"] = sample.columns["n"] + offset
    return sample
picspider.download([dict(url={site.url()!r}, n=1)], dataset="set", transform=measure, workers=1)
"""
    environment = deployment.environment()
    subprocess.run(
        [sys.executable, "-c", script], cwd=deployment.folder, env=environment, check=True
    )
    assert [one["more"] for one in samples_in(kept.folder)] == [11]
    assert kept.show()["flags"] == ["--transform __main__:measure"]


@pytest.mark.long
def test_a_pipelines_scores_are_kept_and_a_run_without_it_is_refused(kept):
    kept.run(numbered(1), *PIPELINE, PYTHONPATH=".")
    (sample,) = samples_in(kept.folder)
    assert (sample["faces"], sample["width"], sample["original_width"]) == (2, 30, 16)
    assert sample["sha256"] == hashlib.sha256(picture_at("/0.jpg")).hexdigest()
    assert "are steps.Blur, but this run has none" in kept.run(numbered(2), status=2)
    assert kept.changes(numbered(1), *PIPELINE, "--revalidate", PYTHONPATH=".") == {}


def test_the_fleet_runs_the_steps_and_a_worker_without_them_writes_nothing(kept, deployment):
    command = ["push", kept.write(numbered(2)), "--dataset", "set", "--transform", "steps:score"]
    assert deployment.run(*command).returncode == 0
    worker = deployment.crawl("picture_download", *PIPELINE, PYTHONPATH=deployment.folder)
    assert deployment.run(*command, "--wait").returncode == 0
    folder = deployment.output / "datasets/set"
    assert [(one["score"], one["faces"]) for one in samples_in(folder)] == [(0.5, 2)] * 2
    worker.stop()

    kept.write(numbered(3))
    push = deployment.start(*command, "--wait")
    push.wait_for_log("Queued 1 tasks")
    deployment.crawl()
    assert (push.popen.wait(60), len(samples_in(folder))) == (1, 2)
    refused = deployment.run(*command)
    assert (refused.returncode, "are steps.Blur" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "area"),
    [
        ([], (100, 0, 150, 50)),
        (["--resize", 100, "--resize-mode", "center_crop", "--convert", "png"], (50, 0, 100, 50)),
        (["--resize", 200, "--resize-mode", "pad", "--convert", "png"], (100, 50, 150, 100)),
    ],
)
def test_boxes_are_blurred_and_nothing_else(kept, deployment, site, flags, area):
    url = site.serve("/a.png", original := saved(noise(200, 100), "PNG"))
    cells = ['"[[0.5, -0.01, 0.75, 0.5]]"', "[]", '"[[100, 0, 150, 50]]"', "faces"]
    write_list(
        deployment,
        ["key,url,boxes", *(f"{n},{url},{cell}" for n, cell in enumerate(cells))],
        "list.csv",
    )
    summary = kept.run(None, "--blur-column", "Boxes", *flags, status=1)
    assert summary["failures"] == {"bad_field": 2}
    blurred, sharp = (by_key(kept.folder)[key]["picture"] for key in "01")
    assert flags or sharp == original
    blurred, sharp = (numpy.array(Image.open(io.BytesIO(one))) for one in (blurred, sharp))
    left, top, right, bottom = area
    assert blurred[top:bottom, left:right].std() < 15 < 60 < sharp[top:bottom, left:right].std()
    for picture in (blurred, sharp):
        picture[max(top - 5, 0) : bottom + 5, left - 5 : right + 5] = 0
    assert (blurred == sharp).all()


def test_corrected_boxes_are_blurred_and_a_missing_column_is_refused(kept, deployment, site):
    def run(boxes, label):
        row = {"url": site.url("/a.png"), "boxes": boxes, "label": label}
        name = write_list(deployment, [json.dumps(row)], "list.jsonl")
        return kept.changes(None, "--blur-column", "boxes", name=name), len(kept.fetched)

    site.serve("/a.png", png())
    assert run([], "a") == ({"new": 1}, 1)
    assert run([], "b") == ({"edited": 1}, 0)
    assert run([[0, 0, 1, 1]], "b") == ({"changed": 1}, 1)
    assert samples_in(kept.folder)[0]["picture"] != png()
    assert "--blur-column names 'boxes'" in kept.run(
        numbered(1), "--blur-column", "boxes", status=2
    )
