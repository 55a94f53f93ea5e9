"""A list as people really save it reads like a clean one, or says why it can't."""

import csv
import datetime
import gzip
import io
import json
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import picspider
from picspider.config import ConfigError
from picspider.contract.tasks import InterfaceTask, PictureTask, key_from_url
from picspider.lists.rows import ListError, ListOptions
from picspider.lists.source import ListSource
from tests.support.lists import parquet, xlsx
from tests.support.processes import ROOT

A, B, C = (f"https://example.org/{name}.jpg" for name in "abc")
ROWS = [
    {"key": "00123", "url": A, "caption": "a cat, asleep"},
    {"key": "专利", "url": B, "caption": 'the "B" side'},
]
CLEAN = [
    {"bucket": "b", "key": row["key"], "url": row["url"], "meta": {"caption": row["caption"]}}
    for row in ROWS
]
CSV = f'key,url,caption\n00123,{A},"a cat, asleep"\n专利,{B},"the ""B"" side"\n'
TSV = f'key\turl\tcaption\n00123\t{A}\ta cat, asleep\n专利\t{B}\tthe "B" side\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


TABLE = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
SAME = {
    "clean.csv": CSV,
    "no-extension": CSV,
    "margin.xlsx": xlsx(Links=[[], *([None, *row] for row in TABLE)]),
    "margin.csv": "".join(f",{line}\n" for line in CSV.splitlines()),
    "excel.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + TSV.replace("\t", ";"),
    "title.csv": "Pictures for March,,\nURL\nfrom,https://example.org/\n\n" + CSV,
    "empty-rows.csv": "\n" + CSV.replace("\n", "\n\n , ,\n"),
    "spaces.csv": f' Key , URL ,caption\n 00123 , {A} , "a cat, asleep" \n专利,{B}, the "B" side \n',
    "trailing.csv": CSV.replace("\n", ",,\n"),
    "joined.csv": CSV.replace("专利", "\ufeffkey,url,caption\n专利"),
    "other-name.csv": CSV.replace("url", "image_link"),
    "tabs.tsv": TSV,
    "tabs.csv": TSV,
    "tabs.txt": TSV.rstrip(),
    "zipped.tsv.gz": gzip.compress(TSV.encode()),
    "lines.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "lines.json": JSONL.replace('"url"', '"URL"'),
    "lines.jsonl.gz": gzip.compress(JSONL.encode()),
    "array.json": json.dumps(ROWS),
    "indented.json": "\ufeff\n" + json.dumps(ROWS, indent=2),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "rows.parquet": parquet(ROWS),
    "rows.parquet.gz": gzip.compress(parquet(ROWS)),
    "book.xlsx": xlsx(notes=[["hello"]], list=[["Title"], [], *TABLE, []]),
    "number.xlsx": xlsx([("A2", "00000")], list=[TABLE[0], [123, *TABLE[1][1:]], TABLE[2]]),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_list_in_another_form(read, name):
    assert read(name, SAME[name]) == CLEAN


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "{0}\n\n# a comment\n  {1}  \r\n"),
        ("a.txt", "URL\n{0}\n{1}"),
        ("a.csv", 'A title, with a comma\nurl\n"{0}"\n{1}\n'),
        ("a.csv", "link\n{0}\n{1}\n"),
        ("a.json", '["{0}", "{1}"]'),
        ("a.jsonl", '"{0}"\n"{1}"\n'),
    ],
)
def test_bare_urls_keep_their_commas_and_get_keys(read, name, content):
    urls = ["https://example.org/w_1,h_2/a.jpg", "https://example.org/w_3,h_4/b;c.jpg"]
    expected = [{"bucket": "b", "url": url, "key": key_from_url(url)} for url in urls]
    assert read(name, content.format(*urls)) == expected


def test_a_file_with_no_header(read):
    text = TSV.partition("\n")[2]
    assert read("a.tsv", text, columns=("key", "url", "caption")) == CLEAN
    assert read("a.tsv", TSV, columns=("key", "url", "caption")) == CLEAN
    for name, content in (("a.tsv", f"cat\t{A}\n"), ("a.csv", f"cat,{A}"), ("a", f"cat;{A}")):
        assert read(name, content)[0]["meta"] == {"column1": "cat"}
    assert read("a.csv", f"{A};a cat, asleep\n")[0]["meta"] == {"column2": "a cat, asleep"}


def test_columns_named_by_flags(read):
    named = {"url": "large", "key": "ID", "bucket": "shop", "sha256": "sum"}
    (task,) = read("a.csv", f"id,url,Large,shop,sum\n7,{A},{B},s,{'a' * 64}\n", named=named)
    assert task == {"key": "7", "url": B, "bucket": "s", "sha256": "a" * 64, "meta": {"url": A}}


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("columns", [("caption", "url"), ("url", "caption")])
def test_an_unclosed_quote_swallows_no_row(read, delimiter, columns):
    rows = {A: '"opens and never closes', B: "plain", C: 'a 12" record, ends"'.replace(",", "")}
    lines = [
        delimiter.join({"url": url, "caption": text}[c] for c in columns)
        for url, text in rows.items()
    ]
    tasks = read("a.csv", "\n".join(lines), columns=columns)
    assert {task["url"]: task["meta"]["caption"] for task in tasks} == rows


captions = st.text('ab 猫,;|\t"\n\\=', max_size=12).map(str.strip)


@given(st.lists(captions, min_size=1, max_size=6), st.sampled_from(",;\t"), st.booleans())
def test_whatever_the_csv_module_writes_is_read_back(read, texts, delimiter, url_first):
    # In a TSV, a line with a row's tabs is a row.
    texts = [
        text.replace("\t", "") if delimiter == "\t" and "\n" in text else text for text in texts
    ]
    file = io.StringIO()
    names = ["url", "caption"] if url_first else ["caption", "url"]
    writer = csv.DictWriter(file, names, delimiter=delimiter)
    writer.writeheader()
    writer.writerows({"url": A, "caption": text} for text in texts)
    assert [task["meta"]["caption"] for task in read("a.csv", file.getvalue())] == texts


def test_a_caption_of_several_lines_may_hold_a_url(read):
    (task,) = read("a.csv", f'caption,url\n"Nice bird\n{B}\nthanks",{A}\n')
    assert (task["url"], task["meta"]["caption"]) == (A, f"Nice bird\n{B}\nthanks")
    assert read("a.csv", f'key,url,caption\n1,,"two\nlines"\n2,{A},x\n')[0] == (2, "It has no URL.")
    either_way = f'url,caption\n{A},"Buy now\n{B}, cheap"\n{C},x\n'
    (number, cause), last = read("a.csv", either_way)
    assert (number, "--format csv" in cause, last["url"]) == (2, True, C)
    assert read("a.csv", either_way, format="csv")[0]["meta"]["caption"] == f"Buy now\n{B}, cheap"


def test_a_bad_row_is_not_mistaken_for_a_caption_or_a_header(read):
    results = read("a.tsv", f'url\tcaption\n{A}\t"open\nwww.example.org/b\tsize 5"\n{C}\tz\n')
    assert [type(result) for result in results] == [dict, tuple, dict]
    for first in ("1,image,cat", "a,no image,cat", "a,invalid URL,cat"):
        results = read("a.csv", f"{first}\n2,{B},dog\n", columns=("key", "url", "caption"))
        assert [type(result) for result in results] == [tuple, dict]
    results = read("a.tsv", f"url\tkey\n{A}, {B}\t1\n{A}|{B}\t2\n{A}?from={B}\t3\n")
    assert [task["url"] for task in results] == [A, B, A, B, f"{A}?from={B}"]
    with pytest.raises(ListError, match="separates"):
        read("a.txt", f"{A} a cat\n", columns=("url", "caption"))


def test_a_bad_row_has_its_number_and_stops_nothing(read):
    huge = "x" * 2**21
    text = (
        f'Title\nurl,caption\nftp://a/b,x\n{A},"two\nlines"\n,x\n\n{B},one,two\n{C},{huge}\n{C}\n'
    )
    results = read("a.csv", text)
    failures = {result[0]: result[1] for result in results if isinstance(result, tuple)}
    assert [result["url"] for result in results if isinstance(result, dict)] == [A, C]
    assert list(failures) == [3, 5, 7, 8]  # as a spreadsheet numbers them
    for number, cause in ((3, "not an http"), (5, "no URL"), (7, "3 cells"), (8, "1 MiB")):
        assert cause in failures[number]
    cut = "a" * 63
    results = read("a.jsonl", f'{{"url": "{A}\n[1]\n{{"url": "{B}", "sha256": "{cut}"}}\n"{C}"\n')
    assert [result[0] for result in results[:3]] == [1, 2, 3]
    assert results[3]["url"] == C
    assert [type(result) for result in read("a.txt", f"oops\n{A}\n")] == [tuple, dict]


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-16-le"])
def test_another_encoding(read, encoding):
    with pytest.raises(ListError, match="--encoding"):
        read("a.csv", CSV.encode(encoding))
    assert read("a.csv", CSV.encode(encoding), encoding=encoding) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "url,caption\n", "no rows"),
        ("a.csv", "name,age\nAnn,3\n", "No column is called url"),
        ("a.csv", f"small,large,image\n{A},{B},{C}\n", "Several columns.*--url-column"),
        ("a.csv", f"url,URL\n{A},{B}\n", "Two columns"),
        ("a.csv", f"url,url\n{A},{B}\n", "Two columns"),
        ("a.csv", f"Nr,Bild\n1,{A}\n", "header or a bad row.*--url-column 'Bild'"),
        ("a.csv", f"My export\nKey,Poster,Text\n1,{A},x\n", "Row 2 .*--url-column 'Poster'"),
        ("a.json", json.dumps([{"url": A, "score": float("nan")}]), "no NaN"),
        ("a.csv", "https://example.org/w_1,h_2/a.jpg\n", "--format txt or --format csv"),
        ("a.txt", f"{A},cat\n", "--format txt or --format csv"),
        ("a.json", json.dumps({"url": {"0": A}}).replace("url", "link"), "array of rows"),
        ("a.json", json.dumps(ROWS)[:-9], "broken at item 2"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "cut off"),
        ("a.parquet", parquet(ROWS)[:-20], "not a whole Parquet"),
        ("a.xlsx", xlsx(list=TABLE)[:-200], "not a whole .xlsx"),
        ("a.xlsx", xlsx(one=TABLE, two=TABLE), "'one', 'two'.*--sheet"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(100), "save it as .xlsx"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_file_that_is_ambiguous_or_broken_says_why(read, name, content, cause):
    with pytest.raises(ListError, match=cause):
        read(name, content)


def test_the_flags_that_those_messages_name_work(read):
    assert read("a.xlsx", xlsx(one=TABLE[:2], two=TABLE), sheet="Two") == CLEAN
    assert read("a.txt", f"{A},cat\n", format="csv")[0]["url"] == A
    assert read("a.csv", f"{A},b.jpg\n", format="txt")[0]["url"] == f"{A},b.jpg"
    assert read("a.csv", f"Nr,Bild\n1,{A}\n", named={"url": "Bild"})[0]["meta"] == {"Nr": "1"}
    with pytest.raises(ListError, match="--key-column names 'id', but its columns are 'key'"):
        read("a.csv", CSV, named={"key": "id"})


def test_typed_columns_become_json(read):
    row = {"URL": A.encode(), "key": 2**62 + 1, "score": float("nan"), "price": Decimal("1.5")}
    row |= {"day": datetime.date(2026, 1, 2), "digest": b"\xff\0", "boxes": [[0.5]]}
    (task,) = read("a.parquet", parquet([row]))
    assert (task["url"], PictureTask.from_fields(task).key) == (A, str(2**62 + 1))
    meta = {"score": None, "price": 1.5, "day": "2026-01-02", "boxes": [[0.5]]}
    assert task["meta"] == meta


def test_a_row_may_be_a_whole_task(read):
    whole = {"url": A, "key": "k", "header": {"Cookie": "c"}, "proxy": 0, "meta": {"a": 1}, "b": 2}
    (task,) = read("a.jsonl", json.dumps(whole))
    assert (task["header"], task["proxy"], task["meta"]) == ({"Cookie": "c"}, 0, {"a": 1, "b": 2})
    (task,) = read("a.csv", f"url,header,real\n{A},Extra!,yes\n")
    assert task["meta"] == {"header": "Extra!", "real": "yes"}
    (task,) = read("a.csv", f"url,method,data\n{A},post,x\n", InterfaceTask)
    assert (task["method"], task["data"]) == ("post", "x")


def test_a_long_list_is_streamed_and_its_length_estimated(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text(f"{A}\n" * 200_000)
    source = ListSource(str(path), ListOptions())
    for row in source:
        if row.number == 20_000:
            break
    assert not source.is_read
    assert 190_000 < source.estimated_rows <= 200_000


_FRAMES = """
import json, sys
sys.path += sys.argv[1:]
import pandas
from picspider.cli.arguments import rows_of
from picspider.lists.cells import plain
frame = pandas.DataFrame({
    "key": ["a", "b"],
    "url": pandas.array(["http://a.test/", None], dtype="string"),
    "collect": pandas.to_datetime(["2024-01-02", None]),
})
series = [row for _, row in frame.iterrows()]
for rows in (frame, frame.set_index("key"), frame.itertuples(index=False), series):
    print(json.dumps([plain(row) for row in rows_of(rows)]))
"""


def test_a_pandas_frame_keeps_its_named_index_and_its_blanks():
    with_pandas = (ROOT / ".tools/datasets/lib").glob("*/site-packages")
    lines = subprocess.check_output([sys.executable, "-c", _FRAMES, *with_pandas]).splitlines()
    rows = [
        {"key": "a", "url": "http://a.test/", "collect": "2024-01-02T00:00:00"},
        {"key": "b", "url": None, "collect": None},
    ]
    assert list(map(json.loads, lines)) == [rows] * 4


@pytest.mark.parametrize(
    ("rows", "words"), [({"url": A}, "single row"), ({"url": [A], "key": []}, "differ in length")]
)
def test_a_dict_that_is_not_columns_is_refused(rows, words):
    with pytest.raises(ConfigError, match=words):
        picspider.download(rows)
