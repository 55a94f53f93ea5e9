"""What an earlier release stored opens whole."""

import json
from collections import Counter

import pytest

from tests.support import release
from tests.support.pictures import JPEG
from tests.support.processes import outcome

SOURCES = ["sample", "commit"] if release.is_available() else ["sample"]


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
