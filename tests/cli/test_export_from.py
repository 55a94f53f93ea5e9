"""`picspider export --from`."""

import json

import pytest

from tests.support.datasets import all_files, picture_at, rows_in, samples_in, shards_in
from tests.support.following import KeptDataset
from tests.support.lists import write_list


@pytest.fixture
def make_set(deployment, site):
    def make(*flags):
        kept = KeptDataset(deployment, site, "--shard-size", 8, *flags)
        # The last two have the picture of the first.
        rows = [f"{n},{site.url(f'/{n * (n < 18)}.jpg')},c{n},{n / 20},{n:03}" for n in range(20)]
        write_list(deployment, ["key,url,caption,score,code", *rows], "list.csv")
        kept.run(None)
        site.close()
        return kept

    return make


def export(deployment, name, *flags, status=0, source="set"):
    result = deployment.run("export", name, "--from", source, *flags)
    assert result.returncode == status, result.stderr
    return result.stderr if status else deployment.folder / name


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--dataset-format", "parquet"],
        pytest.param(["--name", "{key}.{ext}"], marks=pytest.mark.long),
    ],
)
@pytest.mark.long
def test_a_subset_is_resharded_with_its_types(deployment, make_set, hugging_face, flags):
    kept = make_set(*flags)
    kept.command("remove", "--key", 17, "--yes")
    before = all_files(kept.folder)
    where = "caption != 'c16' AND key::INT >= 10 -- the best"
    folder = export(
        deployment, "best", "--where", where, "--shard-size", 3, "--format", "webdataset"
    )
    assert list(map(len, shards_in(folder).values())) == [3, 3, 2]
    assert [int(key) for key, _, _ in rows_in(folder)] == [*range(10, 16), 18, 19]
    loaded = {one["key"]: one for one in hugging_face(folder)["train"]}
    assert (loaded["10"]["score"], loaded["10"]["code"]) == (0.5, "010")
    assert all_files(kept.folder) == before
    assert deployment.run("dataset", "check", folder).returncode == 0


def test_it_shuffles_splits_resizes_and_merges(deployment, make_set, hugging_face):
    kept = make_set()
    order = [one["key"] for one in samples_in(kept.folder)]
    assert [one["key"] for one in samples_in(export(deployment, "same"))] == order
    shuffled = [one["key"] for one in samples_in(export(deployment, "mixed", "--shuffle"))]
    assert shuffled != order
    assert sorted(shuffled) == sorted(order)

    split = export(deployment, "split", "--validation", 0.4, "--resize", 6)
    keys = {name: {one["key"] for one in some} for name, some in hugging_face(split).items()}
    assert sorted(keys["train"] | keys["validation"]) == sorted(order)
    assert any({"0", "18", "19"} <= some for some in keys.values())
    assert json.loads((split / "train/sizes.json").read_text()) == {"00000.tar": len(keys["train"])}
    sample = samples_in(split / "train")[0]
    assert (sample["height"], sample["original_height"]) == (6, 12)

    top = "score > (SELECT median(score) FROM samples) OR key = '0'"
    merged = export(deployment, "merged", "--drop-identical", "--where", top)
    for folder in (merged, export(deployment, "again", "--format", "parquet", source="merged")):
        (one,) = (one for one in samples_in(folder) if one["picture"] == picture_at("/0.jpg"))
        assert (len(samples_in(folder)), sorted(one["caption"].split())) == (
            9,
            ["c0", "c18", "c19"],
        )


def test_mistakes_are_named_and_damage_is_left_out(deployment, make_set):
    kept = make_set()
    for flags, cause in [
        (["--where", "scoer > 1"], "score, code"),
        (["--where", "score >"], "--where: Parser Error"),
        (["--where", "caption > 3"], "--where:"),
        (["--where", "score > 9"], "No sample"),
        (["--bucket", "b"], "--from reads a dataset"),
    ]:
        assert cause in export(deployment, "out", *flags, status=2)
    assert "is not a dataset" in export(deployment, "out", source="output", status=2)
    assert "is inside" in export(deployment, "set/out", status=2)
    with (kept.folder / "00000.tar").open("r+b") as shard:
        shard.seek(600)
        shard.write(b"damage")
    assert "is left out" in export(deployment, "out", status=1)
    assert len(rows_in(deployment.folder / "out")) == 19


@pytest.mark.fleet
@pytest.mark.xdist_group("servers")
@pytest.mark.parametrize(
    "format", ["webdataset", "parquet", pytest.param("folder", marks=pytest.mark.long)]
)
@pytest.mark.long_after_first
def test_a_dataset_on_s3_is_deduplicated_reported_and_exported(deployment, make_set, s3, format):
    deployment.settings |= s3.environment
    location = s3.new_location()
    make_set("--dataset", location, "--dataset-format", format, "--drop-identical")
    assert {"sizes.json", "00002.parquet", "00002_stats.json"} <= set(s3.names(location))
    pictures = (deployment.output / "report.html").read_text().count("<figure><img")
    assert pictures in ((8, 2) if format == "parquet" else (18,))
    assert len(rows_in(export(deployment, "out", "--shuffle", source=location))) == 18
