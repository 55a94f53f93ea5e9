"""`download --drop-identical` and `--drop-similar`."""

import itertools
import json
import random

import pytest
from PIL import Image

from picspider.datasets.fingerprints import find_alike, masks_for
from picspider.storage.tables import Tables
from tests.support.datasets import samples_in, shards_in
from tests.support.following import KeptDataset
from tests.support.pictures import jpeg, noise, saved
from tests.support.site import reply


def captions_in(kept):
    return sorted(one["caption"] for one in samples_in(kept.folder))


@pytest.mark.long
def test_the_lists_first_row_stays_whenever_it_arrives(deployment, site):
    kept = KeptDataset(
        deployment, site, "--drop-identical", "--shard-size", 3, "--keep-placeholders"
    )
    rows = [(n, f"/{n}.jpg", f"c{n:02}") for n in range(14)]
    for n in range(14):
        site.serve(f"/{n}.jpg", reply(jpeg(seed=n % 7), delay=0.3 * (n < 4)))
    summary = kept.run(rows)
    assert (summary["stored"], summary["skipped"], summary["changes"]["new"]) == (7, 7, 7)
    assert captions_in(kept) == [f"c{n:02}" for n in range(7)]
    assert list(map(len, shards_in(kept.folder).values())) == [3, 3, 1]
    lines = (deployment.output / "manifest.jsonl").read_text().splitlines()
    assert [(row["status"], row["reason"]) for row in map(json.loads, lines)] == [
        *[("stored", None)] * 7,
        *[("skipped", "duplicate")] * 7,
    ]
    assert (kept.run(rows, "--output", "new")["skipped"], kept.fetched) == (7, [])

    # Another row comes first now, and one that would has gone from its site.
    site.serve("/8.jpg", reply(status=404))
    summary = kept.run([rows[7], rows[8], *rows[:7], *rows[9:]], status=1)
    assert (kept.fetched, summary["changes"]["removed"]) == (["/7.jpg", "/8.jpg"], 1)
    assert captions_in(kept) == [f"c{n:02}" for n in range(1, 8)]
    kept.command("check")

    kept.flags.remove("--drop-identical")
    assert "kept with --drop-identical" in kept.run(rows, status=2)
    assert kept.run(rows, "--sync", status=1)["samples"] == 13


@pytest.mark.parametrize("order", [pytest.param((1, 2), marks=pytest.mark.long), (2, 1)])
@pytest.mark.long_after_first
def test_parts_give_the_same_in_either_order(deployment, site, order):
    kept = KeptDataset(deployment, site, "--drop-identical", "--keep-placeholders")
    rows = [(n, f"/{n}.jpg", f"c{n:02}") for n in range(30)]
    for n in range(30):
        site.serve(f"/{n}.jpg", jpeg(seed=n % 6))
    for part in order:
        kept.run(rows, "--part", f"{part}/2", "--output", f"part{part}")
    assert captions_in(kept) == [f"c{n:02}" for n in range(6)]
    assert (kept.run(rows)["skipped"], kept.fetched) == (24, [])
    # Another list's copy of a picture is a duplicate too, and takes nothing from the first list.
    site.serve("/copy.jpg", jpeg(seed=1))
    assert (
        kept.run([("x", "/copy.jpg", "copy"), ("y", "/y.jpg", "new")], name="b.csv")["stored"] == 1
    )
    assert kept.run(rows)["stored"] == 6


@pytest.mark.parametrize("is_added_later", [False, True])
def test_similar_pictures_go_and_other_colours_and_banners_stay(deployment, site, is_added_later):
    kept = KeptDataset(deployment, site, "--resize", 128, "--resize-mode", "pad")
    picture = noise(8, 6).resize((400, 300), Image.Resampling.BICUBIC)
    grey = picture.convert("L")
    pictures = {
        "small": picture.resize((200, 150)),
        "large": picture,
        "red": Image.merge("RGB", (grey, *[grey.point(lambda level: level // 3)] * 2)),
        "blue": Image.merge("RGB", (*[grey.point(lambda level: level // 3)] * 2, grey)),
        **{f"banner{n}": noise(8, 6, seed=n).resize((600, 30)) for n in (1, 2)},
    }
    for name, one in pictures.items():
        site.serve(f"/{name}.jpg", saved(one, "JPEG", quality=70 if name == "small" else 90))
    rows = [(name, f"/{name}.jpg", name) for name in pictures]
    if is_added_later:
        kept.run(rows)
    assert kept.run(rows, "--drop-similar")["skipped"] == 1
    assert captions_in(kept) == sorted(pictures.keys() - {"large"})
    assert len(kept.fetched) == (0 if is_added_later else 6)


@pytest.mark.parametrize("count", [100, 10**6, 10**8, 10**9])
def test_any_four_bits_leave_one_mask_whole_and_few_others_agree(count):
    masks, chance = masks_for(count), random.Random(count)
    for _ in range(2000):
        difference = sum(1 << bit for bit in chance.sample(range(64), 4))
        assert any(not mask & difference for mask in masks)
    assert min(mask.bit_count() for mask in masks) >= count.bit_length() - 2


def test_the_search_finds_what_comparing_every_pair_does(tmp_path, monkeypatch):
    monkeypatch.setattr("picspider.datasets.fingerprints.masks_for", lambda _: masks_for(10**6))
    chance, hashes = random.Random(0), []
    for _ in range(60):
        bits = chance.getrandbits(64)
        hashes += [bits ^ sum(1 << at for at in chance.sample(range(64), n)) for n in (0, 2, 4, 5)]
    tables = Tables(tmp_path)
    fingerprints = [f"{bits:016x}{'80' * 48}" for bits in hashes]
    tables.fill("given_prints", rank=list(map(str, range(240))), fingerprint=fingerprints)
    find_alike(tables, "SELECT rank::INT AS rank, fingerprint FROM given_prints")
    pairs = itertools.combinations(range(240), 2)
    assert sorted(tables.all("FROM alike")) == [
        (one, other) for one, other in pairs if (hashes[one] ^ hashes[other]).bit_count() <= 4
    ]


def test_originals_are_refused(deployment, download, site):
    result = download(KeptDataset(deployment, site).write([(1, "/a.jpg", "")]), "--drop-identical")
    assert (result.returncode, "needs --dataset" in result.stderr) == (2, True)
