"""`picspider export`."""

import io
import itertools
import json
import tarfile

import pyarrow.parquet
import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from picspider.contract.datasets import Shaping
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.opening import new_spec
from picspider.datasets.samples import BLANK_INFO, Sample
from tests.support.datasets import keys_in, numbered_rows, shard_paths, shards_in
from tests.support.lists import write_list
from tests.support.pictures import JPEG, jpeg, noise, png, saved
from tests.support.site import Site, reply

PNG = png(30, 60)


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
    return shard_paths(folder)


def test_shards_load_in_webdataset(downloaded, tmp_path):
    shards = export(downloaded, tmp_path, "--shard-size", 3)
    assert [shard.name for shard in shards] == ["00000.tar", "00001.tar"]
    dataset = webdataset.WebDataset(list(map(str, shards)), shardshuffle=False)
    samples = list(dataset.decode("pil").to_tuple("jpg;png", "txt", "json"))
    assert sorted((caption, image.size) for image, caption, _ in samples) == [
        ("", (30, 60)), ("one", (64, 48)), ("two", (64, 48)), ("三", (64, 48)),
    ]  # fmt: skip
    assert all(facts["meta"] == {"TEXT": caption} for _, caption, facts in samples)


@settings(max_examples=40)
@given(st.dictionaries(st.text("0af", min_size=1, max_size=40), st.integers(0, 1100), max_size=8))
def test_a_shard_has_the_bytes_that_tarfile_would_write(tmp_path_factory, sizes):
    shard = OpenShard(tmp_path_factory.getbasetemp(), new_spec(Shaping(), has_captions=False))
    with tarfile.TarFile(fileobj=(expected := io.BytesIO()), mode="w") as tar:
        for name, size in sizes.items():
            shard.append([Sample(BLANK_INFO._replace(picture_id=name), b"x" * size)])
            for suffix, data in (("jpg", b"x" * size), ("json", b"{}")):
                member = tarfile.TarInfo(f"{name}.{suffix}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    shard.end_tar()
    assert shard.tar.read_bytes() == expected.getvalue()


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


@pytest.mark.parametrize("format", ["webdataset", "parquet", "folder"])
@pytest.mark.long
def test_mixed_formats_and_columns_load_in_hugging_face(downloaded, tmp_path, hugging_face, format):
    export(downloaded, tmp_path, "--format", format, "--shard-size", 1, "--drop-identical")
    samples = sorted(hugging_face(tmp_path)["train"], key=lambda sample: sample["format"])
    assert [(one["image"], len(one["duplicates"])) for one in samples] == [
        ([64, 48], 2),
        ([30, 60], 0),
    ]
    assert (samples[1]["meta"], samples[1]["original_size"]) == ({"TEXT": ""}, len(PNG))


def test_a_seed_fixes_the_order_and_the_splits_and_a_key_stays_together(
    deployment, download, site, hugging_face
):
    site.default = lambda handler: handler.answer(jpeg(seed=handler.path))
    header, *rows = numbered_rows(site, 40)
    download(write_list(deployment, [header, *rows, *(f"{row}?back" for row in rows)]))

    def exported(name, seed):
        export(
            deployment, deployment.folder / name, "--shuffle", "--validation", 0.25, "--seed", seed
        )
        return [
            facts["url"] for facts in shards_in(deployment.folder / name / "train")["00000.tar"]
        ]

    order = exported("a", 1)
    assert order == exported("b", 1) != exported("c", 2)
    assert sum(one in other for one, other in itertools.pairwise(order)) < 5
    train, validation = (
        keys_in(deployment.folder / "a" / name) for name in ("train", "validation")
    )
    assert (set(train) & set(validation), len(train + validation)) == (set(), 80)
    assert 8 <= len(validation) <= 34
    loaded = hugging_face(deployment.folder / "a")
    assert (len(loaded["train"]), len(loaded["validation"])) == (len(train), len(validation))
    card = (deployment.folder / "a/README.md").read_text()
    assert all(text in card for text in (f"| train | {len(train)} | 1 |", "--seed 1", "--shuffle"))


def test_near_duplicates_go_and_other_pictures_stay(deployment, download, site, tmp_path):
    def photo(seed):
        return noise(6, 4, seed=seed).resize((600, 400), Image.Resampling.BICUBIC)

    pictures = {f"other{seed}": saved(photo(seed), "JPEG") for seed in range(1, 9)}
    pictures |= {
        "large": saved(photo(0), "PNG"),
        "small": saved(photo(0).resize((300, 200)), "JPEG", quality=60),
    }
    pictures |= {name: saved(Image.new("RGB", (50, 50), name), "PNG") for name in ("red", "blue")}
    rows = [f"{name},{site.serve(f'/{name}', data)}" for name, data in pictures.items()]
    download(write_list(deployment, ["key,url", *rows]))
    export(deployment, tmp_path, "--drop-similar")
    found = {
        one["key"]: [row["key"] for row in one["duplicates"]]
        for one in shards_in(tmp_path)["00000.tar"]
    }
    assert found == {name: [] for name in pictures.keys() - {"small"}} | {"large": ["small"]}
