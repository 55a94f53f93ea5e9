"""`download --dataset`: every good row once, in shards that load."""

import asyncio
import hashlib
import json
import random
import shutil
import threading
import time
from urllib.parse import urlsplit

import pytest
import webdataset
from PIL import Image

import picspider
from picspider.bulk.shares import Share
from picspider.config import ConfigError
from picspider.lists.entries import ListEntry
from tests.support.datasets import keys_in, numbered_rows, shards_in
from tests.support.lists import manifest, parquet, write_list
from tests.support.pictures import JPEG, jpeg, noise, png, saved
from tests.support.processes import ALLOWED, is_gone, wait_for
from tests.support.site import in_turn, reply, when


@pytest.mark.parametrize(
    ("format", "flags"),
    [
        ("webdataset", []),
        ("parquet", []),
        ("folder", []),
        ("folder", ["--resize", 16, "--resize-mode", "pad"]),
    ],
)
@pytest.mark.long_after_first
def test_it_loads_with_mixed_formats_and_columns(
    deployment, download, site, hugging_face, format, flags
):
    kinds = [jpeg()] * 5 + [
        saved(noise(), "AVIF"),
        png(),
        saved(noise(), "WEBP"),
        saved(noise(), "GIF"),
    ]
    rows = [
        {"key": n, "url": site.serve(f"/{n}", data), "caption": None, "score": None}
        for n, data in enumerate(kinds)
    ]
    site.default = reply(status=404)
    rows[7] |= {"caption": "猫", "score": 0.5}
    rows[8] |= {"score": "high", "tags": ["a"]}
    lines = [*map(json.dumps, rows), json.dumps({"url": site.serve("/cut", JPEG[:900])})]
    result = download(
        write_list(deployment, lines),
        "--dataset",
        "set",
        "--dataset-format",
        format,
        "--shard-size",
        2,
        *flags,
    )
    assert "9 stored and 1 failed" in result.stdout, result.stderr

    samples = sorted(hugging_face(deployment.folder / "set")["train"], key=lambda one: one["key"])
    size = [16, 16] if flags else [64, 48]
    assert [(one["image"], [one["width"], one["height"]]) for one in samples] == [(size, size)] * 9
    assert [one["caption"] for one in samples] == [""] * 7 + ["猫", ""]
    assert samples[8]["meta"] == {"caption": None, "score": "high", "tags": ["a"]}
    assert [(one["sha256"], one["original_size"], one["original_width"]) for one in samples] == [
        (hashlib.sha256(data).hexdigest(), len(data), 64) for data in kinds
    ]
    assert "| train | 9 | 5 |" in (deployment.folder / "set/README.md").read_text()
    left = {path.name for path in deployment.output.iterdir()}
    assert left - {"report.html"} == {
        ".download",
        "manifest.csv",
        "manifest.jsonl",
        "failures.csv",
        "changes.csv",
    }
    assert not list(deployment.output.rglob("*.tar"))
    if format == "webdataset":
        tars = sorted(map(str, deployment.folder.glob("set/*.tar")))
        loaded = (
            webdataset.WebDataset(tars, shardshuffle=False)
            .decode("pil")
            .to_tuple("jpg", "txt", "json")
        )
        assert [image.size for image, _, _ in loaded] == [(64, 48)] * 9
    if format == "folder":
        assert all(
            (deployment.folder / row["file"]).is_file() for row in manifest(deployment.output)[:9]
        )


@pytest.mark.long
def test_reruns_add_only_what_is_new(deployment, download, site, hugging_face):
    folder, flags = (
        deployment.folder / "set",
        ["--dataset", "set", "--resize", 32, "--shard-size", 4],
    )
    site.serve("/3.jpg", in_turn(reply(status=404), reply(JPEG)))
    assert download(write_list(deployment, numbered_rows(site, 10)), *flags).returncode == 1
    first = shards_in(folder)
    assert list(map(len, first.values())) == [4, 4, 1]
    assert len(hugging_face(folder)["train"]) == 9

    def fetched_by(*arguments):
        site.visits.clear()
        result = download(*arguments, *flags)
        assert result.returncode < 2, result.stderr
        return sorted(int(visit.target[1:-4]) for visit in site.visits)

    rows = [{"url": site.url(f"/{n}.jpg"), "key": n, "note": None} for n in reversed(range(12))]
    (deployment.folder / "longer.parquet").write_bytes(parquet(rows))
    assert fetched_by("longer.parquet") == [10, 11]
    assert fetched_by("longer.parquet", "--retry-failed") == [3]
    assert shards_in(folder).items() > first.items()
    assert len(manifest(deployment.output, "manifest-list.jsonl")) == 10

    lost = keys_in(folder)
    (folder / "00001.tar").unlink()
    lost = sorted(set(lost) - set(keys_in(folder)))
    assert fetched_by("longer.parquet") == lost
    shutil.rmtree(deployment.output)
    assert fetched_by("longer.parquet") == []
    assert keys_in(folder) == list(range(12))
    assert len(hugging_face(folder)["train"]) == 12  # and not what its cache had
    assert {row["status"] for row in manifest(deployment.output)} == {"stored"}

    other = download("list.txt", "--dataset", "set", "--resize", 64, "--shard-size", 4)
    assert (other.returncode, "with --resize 32, but this run has --resize 64" in other.stderr) == (
        2,
        True,
    )


@pytest.mark.long
def test_each_row_is_there_once_whatever_is_killed_and_little_is_fetched_again(deployment, site):
    chance, count, folder = random.Random(0), 700, deployment.folder / "set"
    site.default = reply(JPEG, delay=0.02)
    command = ["download", write_list(deployment, numbered_rows(site, count)), "--dataset", "set"]
    command += ["--shard-size", 150, "--workers", 1, "--per-host", 4]
    for victims in ("all", "children", "parent", "all"):
        run, seen = deployment.start(*command), len(site.visits)
        wait_for(lambda: len(site.visits) >= seen + 110)  # noqa: B023
        time.sleep(chance.uniform(0, 0.1))
        family = run.descendants()
        if victims == "children":
            for child in family:
                child.kill()
            wait_for(lambda: len(site.visits) >= seen + 170)  # noqa: B023
        run.popen.kill() if victims == "parent" else run.kill()
        wait_for(lambda: all(map(is_gone, family)))  # noqa: B023
        keys = keys_in(folder)
        assert len(keys) == len(set(keys)) and len(keys) % 150 == 0
    assert deployment.run(*command).returncode == 0
    assert keys_in(folder) == list(range(count))
    # Resuming by the shard would have fetched over 400 again.
    assert len(site.visits) < count + 250
    assert not list(folder.glob(".tmp/*"))


def test_parts_take_even_shares():
    urls = [f"http://example.com/{number}.jpg" for number in range(3000)]
    entries = [ListEntry(1, {}, href=url) for url in urls]
    sizes = [sum(map(Share(part, 3).holds, entries)) for part in (1, 2, 3)]
    assert sum(sizes) == 3000
    assert all(900 < size < 1100 for size in sizes)


def test_parts_write_one_dataset_at_once(deployment, site, hugging_face):
    released, folder = threading.Event(), deployment.folder / "set"
    site.default = when(released, reply(JPEG))
    command = ["download", write_list(deployment, numbered_rows(site, 60)), "--dataset", "set"]
    command += ["--shard-size", 8, "--workers", 1, "--per-host", 3]
    runs = [
        deployment.start(*command, "--part", f"{n}/3", "--output", f"out{n}") for n in (1, 2, 3)
    ]
    wait_for(lambda: len(site.visits) == 3)
    released.set()
    assert [run.popen.wait(60) for run in runs] == [0, 0, 0]
    assert (keys_in(folder), len(site.visits)) == (list(range(60)), 60)
    assert sum(len(manifest(deployment.folder / f"out{n}")) for n in (1, 2, 3)) == 60
    assert "| train | 60 |" in (folder / "README.md").read_text()
    assert len(hugging_face(folder)["train"]) == 60
    assert "had finished" in deployment.run(*command, "--part", "1/2").stdout
    assert len(site.visits) == 60


def test_md5_area_exif_and_an_escaped_ampersand(deployment, download, site):
    exif = Image.Exif()
    exif[0x010F] = "Kamera"
    tagged = jpeg(exif=exif)
    site.serve("/strict", lambda one: one.answer(JPEG, 403 if "amp;" in one.path else 200))
    site.serve("/gone", reply(status=404))
    md5 = hashlib.md5(tagged).hexdigest()
    rows = [
        f"{site.serve('/tagged', tagged)},{md5.upper()}",
        f"{site.url()},{md5}",
        f"{site.url()},abc",
    ]
    rows += [f"{site.serve(f'/{side}', jpeg(side, side))}," for side in (10, 100)]
    rows += [f"{site.url(path)}?w=1&amp;h=2," for path in ("/strict", "/kind", "/gone")]
    rows += [f"{site.url()},{hashlib.md5(JPEG).hexdigest()}"]
    flags = [
        "--md5-column",
        "sum",
        "--min-area",
        101,
        "--max-area",
        9999,
        "--keep-exif",
        "--strip-exif",
    ]
    for _ in range(2):
        download(write_list(deployment, ["url,sum", *rows]), "--dataset", "set", *flags)
        assert [row["reason"] for row in manifest(deployment.output)] == [
            None, "hash_mismatch", "bad_field", "area", "area", None, None, "status", None,
        ]  # fmt: skip
    assert len(site.visits_to(urlsplit(site.url()).path)) == 2
    asked = {
        path: [visit.target.partition("?")[2] for visit in site.visits_to(path)]
        for path in ("/strict", "/kind", "/gone")
    }
    both = ["w=1&amp;h=2", "w=1&h=2"]
    assert asked == {"/strict": both, "/kind": both[:1], "/gone": both}
    assert sorted(
        str(one["exif"]) for one in shards_in(deployment.folder / "set")["00000.tar"]
    ) == ["{'Make': 'Kamera'}", "{}", "{}", "{}"]
    assert (deployment.folder / "set/00000.tar").read_bytes().count(JPEG) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--resize", 20], "--resize 20 needs --dataset"),
        (["--dataset", "."], "would be inside the dataset"),
        (["--dataset", "gs://a/b"], "must be a folder or s3://"),
        (["--dataset", "old"], "holds other files"),
        (["--dataset", "set", "--part", "0/2"], "I from 1 to N"),
        (["--dataset", "set", "--caption-column", "title"], "its columns are 'key', 'url'"),
        (["--name", "../{key}.jpg"], "must stay inside"),
        (["--name", "{SKU}.jpg"], "field {SKU}, but its columns are"),
    ],
    ids=lambda value: str(value[-1]) if isinstance(value, list) else "",
)
def test_flags_that_make_no_sense_are_refused(deployment, download, site, arguments, cause):
    (deployment.folder / "old").mkdir()
    (deployment.folder / "old/00000.tar").touch()
    result = download(write_list(deployment, numbered_rows(site, 1)), *arguments)
    assert (result.returncode, cause in result.stderr, site.visits) == (2, True, []), result.stderr


def test_it_is_a_function_even_inside_an_event_loop(site, tmp_path):
    rows = [{"url": site.url(), "key": 1}, {"url": site.serve("/gone", reply(status=404))}]
    flags = {
        "dataset": tmp_path / "set",
        "output": tmp_path / "out",
        "allow_network": [ALLOWED],
        "workers": 1,
    }

    async def in_a_notebook():
        return picspider.download(
            iter(rows), resize=24, upscale=True, header={"Referer": "me"}, **flags
        )

    summary = asyncio.run(in_a_notebook())
    assert (summary.rows, summary.stored, summary.failures) == (2, 1, {"status 404": 1})
    assert (keys_in(tmp_path / "set"), site.visits[0].headers["Referer"]) == ([1], "me")
    with pytest.raises(ConfigError, match=r"^missing.csv: It can't be read"):
        picspider.download("missing.csv", **flags)
