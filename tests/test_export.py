"""`picspider export`."""

import io
import json

import pyarrow.parquet
import pytest
import webdataset
from PIL import Image

from picspider.imaging.conversion import Conversion
from picspider.imaging.formats import recognise
from tests.support.pictures import JPEG, png, saved
from tests.support.site import Site, reply

PNG = png(30, 60)
RED, WHITE = (255, 0, 0), (255, 255, 255)


@pytest.fixture(scope="module")
def downloaded(make_deployment):
    """Two rows share a picture, a third has the same bytes, and one is sent twice."""
    deployment, site = make_deployment(), Site()
    site.serve("/png", PNG)
    site.serve("/gone", reply(status=404))
    rows = [("/a", "one"), ("/a", "two"), ("/b", "三"), ("/png", ""), ("/gone", "x"), ("/a", "one")]
    text = "url\tTEXT\n" + "".join(f"{site.url(path)}\t{caption}\n" for path, caption in rows)
    assert deployment.run("download", "-", "--workers", 1, input=text).returncode == 1
    site.close()
    yield deployment
    deployment.close()


def export(deployment, folder, *arguments):
    before = {file: file.read_bytes() for file in deployment.files("save")}
    result = deployment.run("export", folder, *arguments)
    assert result.returncode == 0, result.stderr
    assert {file: file.read_bytes() for file in deployment.files("save")} == before
    return sorted(folder.iterdir())


def test_shards_load_in_webdataset(downloaded, tmp_path):
    shards = export(downloaded, tmp_path, "--shard-size", 3)
    assert [shard.name for shard in shards] == ["00000.tar", "00001.tar"]
    dataset = webdataset.WebDataset(list(map(str, shards)), shardshuffle=False)
    samples = list(dataset.decode("pil").to_tuple("jpg;png", "txt", "json"))
    assert sorted((caption, image.size) for image, caption, _ in samples) == [
        ("", (30, 60)), ("one", (64, 48)), ("two", (64, 48)), ("三", (64, 48)),
    ]  # fmt: skip
    assert all(facts["meta"] == {"TEXT": caption} for _, caption, facts in samples)


def test_parquet_loads_in_pyarrow_and_identical_pictures_keep_every_caption(downloaded, tmp_path):
    export(downloaded, tmp_path, "--format", "parquet", "--drop-identical")
    rows = {row["image"]: row for row in pyarrow.parquet.read_table(tmp_path).to_pylist()}
    assert rows.keys() == {JPEG, PNG}
    assert sorted(rows[JPEG]["caption"].split("\n")) == ["one", "two", "三"]
    assert len(json.loads(rows[JPEG]["duplicates"])) == 2


def test_a_resized_folder(downloaded, tmp_path):
    flags = ["--format", "folder", "--resize", 20, "--resize-mode", "pad", "--convert", "webp"]
    (shard,) = export(downloaded, tmp_path, *flags)
    assert [Image.open(file).size for file in shard.glob("*.webp")] == [(20, 20)] * 4
    assert len(list(shard.glob("*.txt"))) == len(list(shard.glob("*.json"))) == 4


def test_what_cannot_be_exported_is_said(downloaded, tmp_path):
    for arguments, cause in (
        ([downloaded.folder], "is not empty"),
        ([downloaded.output / "save" / "new"], "is inside"),
        ([tmp_path, "--bucket", "nothing"], "one of the buckets in"),
        ([tmp_path, "--caption-column", "title"], "which no row has"),
    ):
        result = downloaded.run("export", *arguments)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    (file,) = downloaded.output.glob("save/*/*/*.png")
    file.write_bytes(PNG[:-1])
    result = downloaded.run("export", tmp_path)
    file.write_bytes(PNG)
    assert (result.returncode, "verify --repair" in result.stderr) == (1, True)
    assert "Wrote 3 samples" in result.stdout


def converted(data, format="png", size=None, mode="keep_ratio"):
    result, *dimensions = Conversion(format, 95, size, mode, 10**8).apply(data, recognise(data))
    image = Image.open(io.BytesIO(result))
    assert (image.format.lower(), list(image.size)) == (format, dimensions)
    return image


def near(colour):
    return pytest.approx(colour, abs=12)


@pytest.mark.parametrize(
    ("mode", "size", "expected"),
    [
        ("keep_ratio", 50, (100, 50)),
        ("keep_ratio", 500, (200, 100)),
        ("keep_ratio_largest", 50, (50, 25)),
        ("center_crop", 50, (50, 50)),
        ("pad", 50, (50, 50)),
    ],
)
def test_resizing(mode, size, expected):
    image = converted(saved(Image.new("RGB", (200, 100), RED), "JPEG"), size=size, mode=mode)
    assert image.size == expected
    assert image.getpixel((0, 0)) == near(WHITE if mode == "pad" else RED)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_rotation_is_applied_once(format):
    image, exif = Image.new("RGB", (80, 40), WHITE), Image.Exif()
    image.paste(RED, (0, 0, 40, 40))
    exif[0x0112] = 6  # Its left side is its top.
    upright = converted(saved(image, format, exif=exif), "jpeg")
    assert (upright.size, dict(upright.getexif())) == ((40, 80), {})
    assert upright.getpixel((20, 10)) == near(RED)


@pytest.mark.parametrize(
    "data",
    [
        saved(Image.new("RGBA", (9, 9)), "PNG"),
        saved(Image.new("LA", (9, 9)), "PNG"),
        saved(Image.new("P", (9, 9)), "PNG", transparency=0),
        saved(Image.new("RGB", (9, 9)), "PNG", transparency=(0, 0, 0)),
        saved(Image.new("P", (9, 9)), "GIF", transparency=0),
    ],
    ids=["RGBA", "LA", "palette", "colour key", "GIF"],
)
def test_transparency_is_kept_or_becomes_white(data):
    assert converted(data, "jpeg").getpixel((4, 4)) == near(WHITE)
    assert converted(data, "png").getpixel((4, 4))[3] == 0


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG", RED),
        (Image.new("I;16", (9, 9), 0x8000), "PNG", (128, 128, 128)),
        (Image.new("I;16B", (9, 9), 0x4000), "TIFF", (64, 64, 64)),
        (Image.new("F", (9, 9), 0.5), "TIFF", (128, 128, 128)),
        (Image.new("1", (9, 9), 1), "TIFF", WHITE),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_other_colour_modes_keep_their_look(image, format, colour):
    assert converted(saved(image, format), "jpeg").getpixel((4, 4)) == near(colour)
