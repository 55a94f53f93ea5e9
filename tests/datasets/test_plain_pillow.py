"""A tar of pictures that keep their own formats opens with Pillow alone."""

import json
import subprocess
import zlib

import pytest

from picspider.contract.datasets import Shaping
from picspider.imaging.conversion import Conversion
from tests.support import picture_table as table
from tests.support.lists import write_list
from tests.support.pictures import JPEG, png, png_chunk
from tests.support.processes import ROOT

pytestmark = pytest.mark.server

_READER = """
import hashlib, importlib.util, io, json, pathlib, sys, tarfile
from PIL import Image
assert not importlib.util.find_spec("pillow_heif")
found = {}
for path in pathlib.Path(sys.argv[1]).glob("*.tar"):
    with tarfile.open(path) as tar:
        files = [tar.extractfile(member).read() for member in tar]
    for data, facts in zip(files[::2], map(json.loads, files[1::2])):
        image = Image.open(io.BytesIO(data))
        image.load()
        assert image.format.lower() == facts["format"]
        found[facts["key"]] = [
            facts["format"],
            hashlib.sha256(data).hexdigest() == facts["sha256"],
            [facts["original_width"], facts["original_height"]],
        ]
print(json.dumps(found))
"""
WIDE, TALL = [64, 48], [48, 64]


def made(name):
    return (table.browser_table().get(name) or table.twin_table()[name][0])()


def with_chunk(chunk, position=33):
    return png()[:position] + chunk + png()[position:]


@pytest.fixture(scope="module")
def pictures():
    """Each picture, with its sample's format, whether that has its bytes, and its displayed size."""
    huge_text = png_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(5_000_000)))
    return {
        "heic": (made("heic orientation 6"), "jpeg", False, TALL),
        "heic-alpha": (made("heic alpha 8"), "png", False, WIDE),
        "jxl": (made("jxl grey 10"), "jpeg", False, WIDE),
        "tiff-float": (made("tiff rgb f4"), "jpeg", False, WIDE),
        "jpeg-no-end": (JPEG[:-2], "jpeg", False, WIDE),
        "png-bad-text": (with_chunk(png_chunk(b"tEXt", b"a\0b")[:-1] + b"!"), "png", False, WIDE),
        "png-huge-text": (with_chunk(huge_text), "png", False, WIDE),
        "png-huge-text-last": (with_chunk(huge_text, -12), "png", False, WIDE),
        "jpeg": (made("jpeg orientation 6"), "jpeg", True, TALL),
        "jpeg-junk": (JPEG + b"junk", "jpeg", True, WIDE),
        "png": (made("png 16 pq"), "png", True, WIDE),
        "gif": (made("gif animated"), "gif", True, WIDE),
        "webp": (made("webp animated"), "webp", True, WIDE),
        "avif": (made("avif orientation 8"), "avif", True, TALL),
        "tiff": (made("tiff rgb 16"), "tiff", True, WIDE),
        "bmp": (made("bmp alpha"), "bmp", True, WIDE),
        "ico": (made("ico bitmap"), "ico", True, WIDE),
    }


@pytest.mark.parametrize("way", ["download", "push", "export"])
@pytest.mark.long
def test_every_picture_in_a_tar_opens(deployment, download, site, pictures, way):
    rows = [f"{key},{site.serve(f'/{key}', data)}" for key, (data, *_) in pictures.items()]
    listed, folder = write_list(deployment, ["key,url", *rows]), deployment.folder / "set"
    if way == "download":
        result = download(listed, "--dataset", folder)
    elif way == "push":
        deployment.serve()
        result = deployment.run("push", listed, "--batch", "b", "--dataset", "set", "--wait")
        folder = deployment.output / "datasets/set"
    else:
        download(listed)
        result = deployment.run("export", folder)
    assert result.returncode == 0, result.stderr
    command = [ROOT / ".tools/datasets/bin/python", "-P", "-c", _READER, folder]
    found = json.loads(subprocess.check_output(command))
    assert found == {key: facts for key, (_, *facts) in pictures.items()}


@pytest.mark.parametrize("flags", [{"name": "{key}.{ext}"}, {"format": "folder"}], ids=str)
def test_files_of_their_own_keep_their_bytes(pictures, flags):
    heic = pictures["heic"][0]
    assert Conversion.of(Shaping(**flags), 10**6).apply(heic, "heic") == (heic, *TALL)
