"""The docs' recipes for well-known lists, and their example of a transform, run as printed."""

import hashlib
import os
import re
import shlex
import subprocess

import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image, ImageDraw

from tests.support.datasets import picture_at, pictures_by_address, samples_in
from tests.support.lists import write_list
from tests.support.pictures import noise, saved
from tests.support.processes import ROOT

RECIPES = dict(re.findall(r"# (\w+): .*\npicspider (.*)", (ROOT / "docs/datasets.md").read_text()))


def lists_for(url):
    sha256 = hashlib.sha256(picture_at(url)).hexdigest()
    laion = {"SAMPLE_ID": 7.0, "URL": url, "TEXT": "a bird", "HEIGHT": 12.0, "similarity": 0.31}
    coyo = {"id": 4896263451343, "url": url, "text": "a bird", "width": 16, "image_phash": "0a1b"}
    datacomp = {"uid": "00ff" * 8, "url": url, "text": "a bird", "original_width": 16}
    datacomp |= {"face_bboxes": [[0.1, 0.1, 0.5, 0.5]], "sha256": sha256}
    return {
        "LAION": ("laion400m-meta", laion, {"similarity": 0.31, "input_HEIGHT": 12, "height": 256}),
        "COYO": (
            "coyo-700m",
            coyo,
            {"id": 4896263451343, "key": "4896263451343", "input_width": 16},
        ),
        "DataComp": ("metadata", datacomp, {"uid": "00ff" * 8, "sha256": sha256}),
    }


@pytest.mark.parametrize("name", ["CC3M", "LAION", "COYO", "DataComp"])
def test_a_recipe(deployment, site, name):
    site.default, expected = pictures_by_address, {}
    if name == "CC3M":
        write_list(deployment, [f"a bird\t{site.url()}"], "Train_GCC-training.tsv")
    else:
        folder, row, expected = lists_for(site.url())[name]
        (deployment.folder / folder).mkdir()
        table = pyarrow.Table.from_pylist([row])
        pyarrow.parquet.write_table(table, deployment.folder / folder / "part-0.parquet")
    command = shlex.split(RECIPES[name])
    result = deployment.run(*command)
    assert result.returncode == 0, result.stderr
    (sample,) = samples_in(deployment.folder / command[command.index("--dataset") + 1])
    assert sample.items() >= (expected | {"txt": b"a bird"}).items()


@pytest.mark.long
def test_the_example_transform_scores_pictures_with_a_model(deployment, site):
    page = (ROOT / "docs/quality.md").read_text()
    (deployment.folder / "scoring.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    clock = Image.new("RGB", (400, 400), "tan")
    draw = ImageDraw.Draw(clock)
    draw.circle((200, 200), 170, "white", "black", 12)
    for hour in range(1, 13):
        place = 135 * 1j ** (hour / 3 - 1) + 200 + 200j
        draw.text((place.real, place.imag), str(hour), "black", anchor="mm", font_size=40)
    draw.line([(200, 90), (200, 200), (270, 230)], "black", 8)
    pictures = {"/clock.jpg": clock, "/noise.jpg": noise(300, 300)}
    urls = [site.serve(path, saved(picture, "JPEG")) for path, picture in pictures.items()]
    write_list(deployment, urls, "links.csv")
    command = shlex.split(re.search(r"picspider (.*--transform scoring.*)", page)[1])
    result = subprocess.run(
        [ROOT / ".tools/model/bin/picspider", *command, "--workers", "1"],
        cwd=deployment.folder,
        env=os.environ | {"PICSPIDER_ALLOW_NETWORKS": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "1 dropped" in result.stdout) == (1, True), result.stderr
    (row,) = pyarrow.parquet.read_table(deployment.folder / "birds/00000.parquet").to_pylist()
    assert ("clock" in row["label"], 0.5 <= row["confidence"] <= 1) == (True, True)
