"""A list's columns in a dataset, as the tools that people have read them."""

import json
import subprocess
from datetime import UTC, date, datetime

import duckdb
import pyarrow
import pyarrow.parquet
import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st

from picspider.contract.column_types import type_in_text
from picspider.datasets.columns import DatasetColumns, ListColumns
from picspider.lists.rows import ListOptions
from picspider.lists.source import ListSource
from tests.support.datasets import all_files, samples_in
from tests.support.following import KeptDataset, numbered
from tests.support.lists import write_list
from tests.support.pictures import jpeg
from tests.support.processes import ROOT
from tests.support.site import redirect

_WITH_PANDAS = """
import glob, sys, pandas
frame = pandas.read_parquet(sorted(glob.glob(sys.argv[1])))
print(frame.sort_values("key").to_json(orient="records"))
"""


def indexes_of(folder):
    return pyarrow.parquet.read_table(sorted(folder.glob("*.parquet"))).sort_by("key")


@pytest.mark.parametrize("format", ["webdataset", "parquet", "folder"])
@pytest.mark.long
def test_files_whose_columns_differ_give_one_schema(deployment, site, hugging_face, format):
    kept, lists = KeptDataset(deployment, site), deployment.folder / "lists"
    lists.mkdir()
    urls = [site.url(f"/{number}.jpg") for number in range(6)]
    first = {
        "key": ["0", "1"],
        "url": urls[:2],
        "late": [None, None],
        "wider": pyarrow.array([1, 2], pyarrow.int32()),
        "mixed": [1, 2],
        "score": pyarrow.array([0.5, None], pyarrow.float32()),
        "hash": [2**62 + 1, -5],
        "bits": pyarrow.array([1, 2**63 + 5], pyarrow.uint64()),
        "Twin": [1, 2],
        "twin": [3, 4],
        "WIDTH": [640, 480],
        "when": [datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC), None],
        "day": [date(2020, 1, 2), None],
        "boxes": [[], []],
        "blob": [b"\xff\x00", b"\xfe"],
    }
    pyarrow.parquet.write_table(pyarrow.table(first), lists / "a.parquet")
    second = {"late": True, "wider": 2.5, "mixed": "x", "boxes": [[0.5, 1]], "digits": "123"}
    second["parts"] = {"tags": ["a"], "spots": [{"x": 1}]}
    rows = [{"key": str(n), "url": urls[n], **second} for n in (2, 3)]
    (lists / "b.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (lists / "c.csv").write_text(f"key,url,code,count\n4,{urls[4]},00123,7\n5,{urls[5]},456,\n")
    kept.run(None, "--dataset-format", format, "--shard-size", 2, "--per-host", 1, name="lists")
    assert "'blob' holds bytes" in kept.result.stderr

    table = indexes_of(kept.folder)
    schemas = {pyarrow.parquet.read_schema(path) for path in kept.folder.glob("*.parquet")}
    assert (len(schemas), "image" in table.column_names) == (1, format == "parquet")
    expected = {
        "late": ("bool", [None, None, True, True, None, None]),
        "wider": ("double", [1, 2, 2.5, 2.5, None, None]),
        "mixed": ("string", ["1", "2", "x", "x", None, None]),
        "score": ("float", [0.5, *[None] * 5]),
        "hash": ("int64", [2**62 + 1, -5, *[None] * 4]),
        "input_WIDTH": ("int64", [640, 480, *[None] * 4]),
        "boxes": ("list<element: list<element: double>>", [[], [], *[[[0.5, 1]]] * 2, None, None]),
        "input_Twin": ("int64", [1, 2, *[None] * 4]),
        "input_input_twin": ("int64", [3, 4, *[None] * 4]),
        "digits": ("string", [None, None, "123", "123", None, None]),
        "code": ("string", [*[None] * 4, "00123", "456"]),
        "count": ("int64", [*[None] * 4, 7, None]),
    }
    assert {name: (str(table[name].type), table[name].to_pylist()) for name in expected} == expected
    assert (table["when"][0].as_py(), table["day"][0].as_py()) == (
        first["when"][0],
        first["day"][0],
    )
    query = (
        "SELECT key FROM read_parquet(?) WHERE wider > 2 AND parts.spots[1].x = 1 AND width = 16"
    )
    assert sorted(duckdb.execute(query, [f"{kept.folder}/*.parquet"]).fetchall()) == [
        ("2",),
        ("3",),
    ]

    loaded = sorted(hugging_face(kept.folder)["train"], key=lambda one: one["key"])
    own = sorted(samples_in(kept.folder), key=lambda one: one["key"])
    assert [one["meta"] for one in loaded] == [one["meta"] for one in own]
    assert own[4]["meta"] == {"code": "00123", "count": "7"}
    for samples in [own] if format == "folder" else [own, loaded]:
        for name, (_, values) in expected.items():
            assert [one.get(name) for one in samples] == values, name
        assert int(samples[1]["bits"]) == 2**63 + 5
        assert samples[2]["parts"] == second["parts"]
    if format == "webdataset":
        command = [
            ROOT / ".tools/datasets/bin/python",
            "-c",
            _WITH_PANDAS,
            kept.folder / "*.parquet",
        ]
        frame = json.loads(subprocess.check_output(command))
        assert [row["code"] for row in frame] == expected["code"][1]


def test_the_files_beside_the_shards_follow_them(deployment, site):
    kept = KeptDataset(deployment, site, "--shard-size", 4, "--key-column", "uid")
    site.serve("/3.jpg", redirect("/moved.jpg"))
    site.serve(
        "/4.jpg",
        jpeg(40, 20, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0"),
    )
    rows = [f"{key},{site.url(path)},{caption}" for key, path, caption in numbered(9)]
    write_list(deployment, ["uid,url,caption", *rows], "list.csv")

    def check(counts):
        sizes = json.loads((kept.folder / "sizes.json").read_text())
        assert sizes == {f"{number:05}.tar": count for number, count in enumerate(counts)}
        assert len(list(kept.folder.glob("0*"))) == 3 * len(counts)
        pattern = f"{kept.folder}/{{00000..{len(counts) - 1:05}}}.tar"
        samples = list(webdataset.WebDataset(pattern, shardshuffle=False).decode("pil"))
        assert len(samples) == sum(counts)
        for name, count in sizes.items():
            stats = json.loads((kept.folder / name.replace(".tar", "_stats.json")).read_text())
            assert (stats["count"], stats["successes"]) == (count, count)
            index = pyarrow.parquet.read_table(kept.folder / name.replace("tar", "parquet"))
            assert [(row["__key__"], row["uid"]) for row in index.to_pylist()] == [
                (one["__key__"], one["json"]["uid"])
                for one in samples
                if one["__url__"].endswith(name)
            ]
        return {one["json"]["uid"]: one["json"] for one in samples}

    kept.run(None, "--per-host", 1)
    facts = check([4, 4, 1])
    assert (facts["k03"]["final_url"], facts["k02"]["final_url"]) == (
        site.url("/moved.jpg"),
        site.url("/2.jpg"),
    )
    assert (facts["k04"]["original_width"], facts["k04"]["original_height"]) == (20, 40)
    assert facts["k01"]["input_caption"] == facts["k01"]["caption"] == "caption 1"
    kept.command("remove", "--key", "k08", "--key", "k01", "--yes")
    check([3, 4])

    whole = all_files(kept.folder)
    (kept.folder / "00000.parquet").unlink()
    (kept.folder / "00001_stats.json").write_text("{")
    (kept.folder / "sizes.json").unlink()
    assert (kept.changes(None), kept.fetched) == ({}, [])
    index = kept.folder / "00001.parquet"
    index.write_bytes(bytes(index.stat().st_size))
    assert "00001.parquet was damaged" in kept.command("check", status=1)
    assert {
        path: path.read_bytes() for path in whole if "tallies" not in path.parts
    }.items() <= whole.items()


@pytest.mark.parametrize("format", ["webdataset", pytest.param("parquet", marks=pytest.mark.long)])
@pytest.mark.long
def test_types_follow_the_list_and_hold_what_it_no_longer_has(deployment, site, format):
    kept = KeptDataset(deployment, site, "--shard-size", 2, "--dataset-format", format)

    def run(header, cells, *flags):
        rows = [f"{n},{site.url(f'/{n}.jpg')},{cell}" for n, cell in enumerate(cells)]
        kept.run(
            None, *flags, name=write_list(deployment, [f"key,url,{header}", *rows], "list.csv")
        )
        values = indexes_of(kept.folder)[header].to_pylist()
        own = sorted(samples_in(kept.folder), key=lambda one: one["key"])
        assert repr([one.get(header) for one in own]) == repr(values)
        return values

    assert run("size", ["1", "2", "3"]) == [1, 2, 3]
    assert run("size", ["1", "2", "3", "XL"]) == ["1", "2", "3", "XL"]
    assert run("size", ["1", "2", "3"]) == ["1", "2", "3", "XL"]
    assert run("size", ["1", "2", "3.5"], "--sync") == [1, 2, 3.5]
    assert run("label", ["a", "b", "c"]) == ["a", "b", "c"]
    assert "size" not in indexes_of(kept.folder).column_names


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("int64", ["0", "-12", "4006381333931"]),
        ("float64", ["19.90", "-0.5", "1e-05", "2.5E+10", "0.30000000000000004"]),
        ("bool", ["true", "False", "TRUE"]),
        (
            "string",
            ["00123", "+49", "-0", "12E34", "1,5", "1_000", "١٢", "NaN", "inf", ".5", "yes"],
        ),
        ("string", ["2020-01-02", "9" * 20, "1" * 20 + ".5", "1.0e999"]),
    ],
)
def test_only_a_plain_cell_is_a_number(kind, cells):
    assert {cell: type_in_text(cell) for cell in cells} == dict.fromkeys(cells, kind)


@pytest.mark.parametrize(("delimiter", "kind"), [(",", "float64"), (";", "string")])
def test_a_point_among_semicolons_may_be_for_thousands(tmp_path, delimiter, kind):
    text = "url,price,score\nhttp://a.example/1.jpg,1.200,0.125\n"
    (tmp_path / "list.csv").write_text(text.replace(",", delimiter))
    list(source := ListSource(str(tmp_path / "list.csv"), ListOptions()))
    assert source.columns.types == {"url": "string", "price": kind, "score": "float64"}


NAMES = st.sampled_from(["a", "b", "width", "input_width", ""])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from(["", "7", "007", "1.5", "true", "2020-01-02", 2**53 + 1, 2**64 - 1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)
TYPES = st.sampled_from(["null", "int8", "int64", "uint64", "float64", "bool", "date32", ["int64"]])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.dictionaries(NAMES, VALUES), min_size=1, max_size=4), st.dictionaries(NAMES, TYPES)
)
@pytest.mark.long
def test_any_shards_fit_one_schema_in_any_order(rows, declared):
    samples, lists = [{"meta": row} for row in rows], [ListColumns(types=declared)]
    needs = [DatasetColumns(lists).needs_of([one]) for one in samples]
    columns = DatasetColumns(lists, needs)
    assert columns.digest == DatasetColumns(lists, needs[::-1]).digest
    applied = list(map(columns.applied_to, samples))
    assert [len(one) - 1 for one in applied] == list(map(len, rows))
    table = columns.as_table(applied)
    pyarrow.parquet.write_table(table, pyarrow.BufferOutputStream())
    for row, stored in zip(rows, table.to_pylist(), strict=True):
        if type(number := row.get("a")) is int:
            assert stored["a"] in (number, str(number))
