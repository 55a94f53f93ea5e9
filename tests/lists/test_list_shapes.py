"""The lists of shops and of research: many pictures a row, links, documents, and many files."""

import csv
import gzip
import io
import json
import zipfile

import pyarrow
import pytest

from picspider.contract.templates import Template
from picspider.lists.cells import urls_in
from picspider.lists.rows import ListError
from tests.support.lists import parquet, tasks_in, xlsx

A, B, C = (f"https://example.org/{name}.jpg" for name in "abc")


def urls(results):
    return [one["url"] if isinstance(one, dict) else one for one in results]


def as_csv(rows, delimiter=","):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("lines", [3, 400])
def test_a_shops_export(read, delimiter, lines):
    body = (
        '<p style="a;b">Soft, warm | "light"</p>\n' * lines + "https://example.org/care\n<p>End</p>"
    )
    header = [
        "Handle",
        "Body (HTML)",
        "Image Src",
        "Image Position",
        "Image Alt Text",
        "Variant Image",
    ]
    rows = [["coat", body, "", "", "", ""], ["hat", body, A, 1, "a hat", ""]]
    rows += [["hat", "", B, 2, "", ""]] * 300 + [["hat", "", "", "", A, C]]
    results = read("products.csv", as_csv([header, *rows], delimiter))
    assert urls(results) == [2, A, *[B] * 300, C]
    assert results[1]["meta"]["Body (HTML)"] == body
    assert results[-1]["meta"]["Image Alt Text"] == A


def test_columns_that_are_blank_in_the_first_rows_are_named_in_the_message(read):
    text = as_csv([["Handle", "Image Src"], *[["a", ""]] * 300, ["b", A]])
    with pytest.raises(ListError, match=r"'Handle', 'Image Src'\. Name one with --url-column"):
        read("a.csv", text)
    assert urls(read("a.csv", text, named={"url": "Image Src"}))[-2:] == [301, A]


def test_numbered_columns_give_every_picture(read):
    rows = [["key", "image1", "image2", "image3"], [1, A, B, ""], [2, "", B, ""], [3, "", "", ""]]
    rows += [[4, A, A, ""]] * 5000 + [[5, "", "oops", C]]
    results = read("a.csv", as_csv(rows))
    assert urls(results[:5]) == [A, B, B, 4, A]
    assert (len(results), results[-1]["url"], "not an http" in results[-2][1]) == (5006, C, True)
    flags = {"named": {"url": "front"}, "more_url_columns": ("Back",)}
    assert urls(read("a.csv", f"page,front,back\n{C},{A},{B}\n{C},,{B}\n", **flags)) == [A, B, B]


@pytest.mark.parametrize("separator", [", ", ",", "|", " | ", ";", "; ", " ", "\n", ",\r\n"])
@pytest.mark.parametrize("header", [["key", "url"], ["images", "key"]])
def test_a_cell_with_several_urls(read, separator, header):
    cell = separator.join([A, B, C])
    rows = [[cell if name != "key" else "k" for name in header]] * 2
    assert urls(read("a.csv", as_csv([header, *rows]))) == [A, B, C] * 2


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (f"front.jpg ({A})", [A]),
        (f"front (1).jpg ({A}),back, left.jpg ({B}?a=(1))", [A, f"{B}?a=(1)"]),
        (str([A, B]), [A, B]),
        (json.dumps([A, B]).replace("/", "\\/"), [A, B]),
        ([{"url": A, "filename": "a"}, {"src": B}], [A, B]),
        ("https://a.test/1,https://a.test/2", ["https://a.test/1", "https://a.test/2"]),
        (f"see ({A}) for more", []),
        (json.dumps([A, "/2.jpg"]), [A, "/2.jpg"]),
        (f"{A},", [A]),
    ],
)
def test_other_ways_to_write_urls(cell, expected):
    assert urls_in(cell) == expected


@pytest.mark.parametrize(
    "url",
    [
        "https://cdn.test/w_1,h_2/a;b.jpg",
        f"https://cdn.test/fetch/w_1,{A}",
        f"https://cdn.test/collage?of={A},{B}",
        "https://cdn.test/a b.jpg",
        "https://cdn.test/fetch/w_1,https://cdn.test/a.jpg",
    ],
)
def test_one_url_stays_whole(url):
    assert urls_in(url) == [url]


def test_a_json_or_parquet_list_of_urls(read):
    rows = [{"key": "1", "photos": [A, B]}, {"key": "2", "photos": []}, {"key": "3", "photos": [C]}]
    for name, content in (("a.json", json.dumps(rows)), ("a.parquet", parquet(rows))):
        assert urls(read(name, content)) == [A, B, 2, C]
    assert [task["key"] for task in read("a.jsonl", json.dumps(rows[0]))] == ["1", "1"]


def test_the_address_behind_a_workbooks_cell(read):
    rows = [["key", "picture"], ["1", "see it"], ["2", f'=HYPERLINK("{B}","see, it")']]
    rows += [["c", '=_xlfn.IMAGE("https://example.org/"&A4&".jpg", "alt")'], ["4", A]]
    rows += [
        ["5", '=HYPERLINK(CONCATENATE("https://example.org/", "b.jpg"))'],
        ["6", "=IMAGE(LOWER(A7))"],
    ]
    links = [("B2", A), ("B5", "https://example.org/stale.jpg")]
    *good, (number, cause) = read("a.xlsx", xlsx(links=links, list=rows))
    assert (urls(good), number, "only a spreadsheet" in cause) == ([A, B, C, A, B], 7, True)
    assert urls(read("a.xlsx", xlsx(links=links[:1], list=rows[:2]))) == [A]


def test_a_formula_inside_another_is_read_or_fails(read):
    rows = [["key", "photo"], ["1", f'=IFERROR(IMAGE("{A}"),"")'], ["2", f'=IF(A3,IMAGE("{B}"))']]
    task, (number, _) = read("a.xlsx", xlsx(list=rows))
    assert (task["url"], number) == (A, 3)


def test_an_airtable_export(read):
    rows = [
        ["Name", "Notes", "Attachments"],
        ["n", "x", f"a.jpg ({A}),b.jpg ({B})"],
        ["m", "y", f"c.jpg ({C})"],
    ]
    results = read("a.csv", as_csv(rows))
    assert (urls(results), results[2]["meta"]) == ([A, B, C], {"Name": "m", "Notes": "y"})


@pytest.mark.parametrize("header", ["image1,image2", "Image Src,Variant Image"])
def test_a_mistyped_url_in_a_second_column_is_a_failure(read, header):
    results = read("a.csv", f"sku,{header}\n1,{A},www.a.test/4.jpg\n2,,htp://a.test/5.jpg\n")
    assert [type(result) for result in results] == [dict, tuple, tuple]


def test_pages_are_not_taken_for_pictures(read):
    with pytest.raises(ListError, match="'link', 'images'"):
        read("a.json", json.dumps([{"link": "https://a.test/hat", "images": [A, B]}]))
    text = "image_url,photographer_url,topic,image_path\n" + f"{A},,,s3://a/b.jpg\n" * 9
    assert urls(read("a.csv", f"{text}{A},{B},{C},\n")) == [A] * 10


def test_a_link_to_a_products_page_is_not_its_picture(read):
    book = xlsx(links=[("A2", "https://example.org/hat")], list=[["product", "photo"], ["Hat", A]])
    (task,) = read("a.xlsx", book)
    assert (task["url"], task["meta"]) == (A, {"product": "Hat"})


def test_an_id_and_a_url_with_a_space_between(read):
    lines = f"n01_7 {A}\nn01_8  {B}?w=1,2\n"
    assert [(t["meta"], t["url"]) for t in read("a.txt", lines)] == [
        ({"column1": "n01_7"}, A), ({"column1": "n01_8"}, f"{B}?w=1,2"),
    ]  # fmt: skip
    assert read("a.txt", f"key url\n{lines}") == read("a.txt", lines, columns=("key", "url"))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("padding", [1, 12_000])
def test_the_rows_within_a_json_object(read, indent, padding):
    coco = {
        "info": {"url": "https://example.org/"},
        "licenses": [{"id": 1, "url": "https://example.org/licence"}],
        "annotations": [{"image_id": 1, "caption": "a cat on a mat" * 5, "box": [[1.5]]}] * padding,
        "images": [{"id": 1, "coco_url": A}, {"id": 2, "coco_url": B}],
    }
    results = read("a.json", json.dumps(coco, indent=indent))
    assert [(task["url"], task["meta"]) for task in results] == [(A, {"id": 1}), (B, {"id": 2})]
    arrays = {"image_urls": [A, B] * padding, "captions": ["a" * 40, "b"] * padding, "version": 2}
    results = read("a.json.gz", gzip.compress(json.dumps(arrays, indent=indent).encode()))
    assert (len(results), results[-1]["url"], results[-1]["meta"]) == (
        2 * padding,
        B,
        {"captions": "b"},
    )


def test_a_single_row_is_not_taken_for_a_document(read):
    for row in ({"poster": A, "tags": [{"name": "cat"}]}, {"link": A, "related": [B, C]}):
        assert urls(read("a.json", json.dumps(row))) == [A]
    row = {"images": [A, B], "tags": ["x", "y"]}
    assert [task["meta"] for task in read("a.jsonl", json.dumps(row))] == [{"tags": ["x", "y"]}] * 2


def test_a_json_object_that_could_be_read_in_two_ways(read):
    splits = json.dumps({"train": [{"url": A}], "test": [{"url": B}]})
    with pytest.raises(ListError, match=r"'train', 'test'.*--sheet"):
        read("a.json", splits)
    assert urls(read("a.json", splits, sheet="test")) == [B]
    with pytest.raises(ListError, match="'urls' has 2 items but 'captions' has 1"):
        read("a.json", json.dumps({"urls": [A, B], "captions": ["a"]}))


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", "7\na b/?#\n", {}),
        ("a.txt", "ID\n7\na b/?#\n", {}),
        ("a.csv", "label;id\ncat;7\ndog;a b/?#\n", {}),
        ("a.csv", "cat,7\ndog,a b/?#\n", {"columns": ("label", "id")}),
        ("a.json", '["7", "a b/?#"]', {}),
        ("a.jsonl", '{"id": 7.0}\n{"id": "a b/?#"}', {}),
        ("a.xlsx", xlsx(list=[["id", "label"], [7, "cat"], ["a b/?#", "dog"]]), {}),
    ],
    ids=range(7),
)
def test_urls_from_a_template(read, name, content, options):
    results = read(name, content, url_template=Template("https://a.test/{id}.jpg"), **options)
    assert urls(results) == ["https://a.test/7.jpg", "https://a.test/a%20b%2F%3F%23.jpg"]


def test_a_template_that_cannot_be_filled(read):
    template = Template("https://a.test/{id}/{size}")
    with pytest.raises(ListError, match=r"field \{size}, but its columns are 'id', 'label'"):
        read("a.csv", "id,label\n1,a\n", url_template=template)
    assert [
        number for number, _ in read("a.csv", "id,size\n..,s\n1,\n", url_template=template)
    ] == [2, 3]


def test_a_folder_a_glob_and_several_files_are_one_list(tmp_path):
    files = {"part-0.parquet": parquet([{"URL": A}]), "day=2/part-1.csv": f"link\n{B}\n".encode()}
    files |= {"_SUCCESS": b"", ".part-0.parquet.crc": b"crc\0", "README.md": b"# Hello"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert urls(tasks_in(str(tmp_path))) == [B, A]
    assert urls(tasks_in(f"{tmp_path}/**/part-*")) == [B, A]
    assert urls(tasks_in([f"{tmp_path}/part-0.parquet", f"{tmp_path}/day=2"])) == [A, B]
    (tmp_path / "part-2.parquet").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"
    )
    with pytest.raises(ListError, match=r"part-2.parquet: It is a Git LFS pointer"):
        tasks_in(str(tmp_path))
    with pytest.raises(ListError, match="No text, CSV"):
        tasks_in(f"{tmp_path}/*.tsv")


def test_times_that_python_cannot_hold(read):
    nanoseconds = pyarrow.array([1_000_000_001, 10**9], pyarrow.timestamp("ns"))
    nested = pyarrow.StructArray.from_arrays([nanoseconds], ["at"])
    first, second = read(
        "a.parquet", parquet({"url": [A, B], "seen": nanoseconds, "event": nested})
    )
    assert first["meta"]["seen"] == "1970-01-01T00:00:01.000000001"
    assert first["meta"]["event"] == {"at": "1970-01-01 00:00:01.000000001"}
    assert second["meta"]["seen"] == "1970-01-01T00:00:01"


@pytest.mark.parametrize("start", ['["', '{"url": "', '{"images": [{"url": "', '"'])
def test_an_endless_string_is_refused_before_its_end(read, start):
    # Its end is damaged, so a reader that got there would say that instead.
    endless = gzip.compress(start.encode()) + gzip.compress(b"a" * 2**20) * 200 + b"damage"
    with pytest.raises(ListError, match=r"over (8|64) MiB"):
        read("a.json.gz", endless)


def test_a_workbook_that_unpacks_to_gigabytes_is_refused(read):
    file = io.BytesIO(xlsx(list=[["url"], [A]]))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("xl/sharedStrings2.xml", "")
        archive.filelist[-1].file_size = 2**31 - 1
    with pytest.raises(ListError, match="unpacks to over 1 GiB"):
        read("a.xlsx", file.getvalue())


def test_an_export_with_no_rows_is_empty_whatever_its_columns_are_called(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(xlsx(sheet=[["SKU", "Name", "Image 1"]]))
    with pytest.raises(ListError, match="holds no rows"):
        tasks_in(str(tmp_path))
    (tmp_path / "b.txt").write_text(A)
    assert urls(tasks_in(str(tmp_path))) == [A]


def test_a_row_with_no_id_does_not_take_another_column_for_it(read):
    rows = json.dumps([{"id": 1, "url": A}, {"url": B, "label": "b"}])
    assert urls(read("a.json", rows, url_template=Template("https://a.test/{id}.jpg"))) == [
        "https://a.test/1.jpg",
        (2, "It has no id to build its URL from."),
    ]


@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_a_number_too_large_for_a_float_is_null(read, form):
    (task,) = read("a.json", form.format(f'{{"url": "{A}", "size": 1e5000}}'))
    assert task["meta"] == {"size": None}
