"""Which cells of a list become a task's fields, and which picture each belongs to."""

import json

import pytest

from picspider.lists.rows import ListError
from tests.support.datasets import shards_in
from tests.support.lists import manifest, parquet, write_list
from tests.support.pictures import jpeg

A, B, C = (f"https://a.test/{name}.jpg" for name in "abc")


def test_a_flag_wins_and_the_cell_that_disagrees_stays_a_column(read):
    text = f"url,bucket,proxy,timeout\n{A},512x768,0,99\n{B},birds,1,5.0\n{C},,,\n"
    flags = {"bucket": "birds", "proxy": 1, "timeout": 5.0}
    tasks = read("a.csv", text.replace("5.0", "5"), flags=flags)
    assert [{name: task[name] for name in flags} for task in tasks] == [flags] * 3
    assert [task.get("meta") for task in tasks] == [
        {"bucket": "512x768", "proxy": "0", "timeout": "99"}, None, None,
    ]  # fmt: skip
    assert [task["bucket"] for task in read("a.csv", text)] == ["512x768", "birds", "b"]


def test_a_column_that_only_shares_a_fields_name(read, caplog):
    text = (
        f"url,refresh,timeout,proxy,sha256\n{A},60Hz,30 min,Mr Li,n/a\n{B},1,1 h,,\n{C},144Hz,,,\n"
    )
    tasks = read("a.csv", text)
    assert [set(task) for task in tasks] == [{"url", "key", "bucket", "meta"}] * 3
    assert [task["meta"]["refresh"] for task in tasks] == ["60Hz", "1", "144Hz"]
    assert caplog.text.count("'refresh' does not hold values of the field") == 1


def test_a_wrong_value_among_right_ones_fails_its_row(read):
    good, typo, too_long = read(
        "a.csv", f"url,refresh,timeout\n{A},true,5\n{B},ture,\n{C},0,9999\n"
    )
    assert (good["refresh"], good["timeout"]) == ("true", "5")
    assert ("`refresh`" in typo[1], "`timeout`" in too_long[1]) == (True, True)


@pytest.mark.parametrize("column", ["proxyInfo", "proxy_info", "ProxyInfo", "proxy", "Proxy"])
def test_a_row_that_names_a_proxy_never_goes_direct(read, column):
    text = f"url,{column}\n" + f"{A},\n" * 300 + f"{B},me:pw@p.test:3128\n{C},p.test\n"
    *_, blank, named, wrong = read("a.csv", text)
    assert "proxyInfo" not in blank
    assert (named["proxyInfo"], "meta" in named) == ("me:pw@p.test:3128", False)
    assert "`proxy" in wrong[1]


def test_a_rows_credential_goes_to_one_site(read):
    header = {"Authorization": "t"}
    rows = [
        {"url": [A, url], "header": header} for url in ("https://cdn.a.test/", "https://b.test/")
    ]
    *spared, refused = read("a.jsonl", "\n".join(map(json.dumps, rows)))
    assert [task["header"] for task in spared] == [header] * 2
    assert "several sites" in refused[1]


def test_a_shops_two_columns_of_pictures_are_both_read(read):
    text = f"Handle,Image Src,Variant Image\nhat,{A},{B}\ncap,{C},{C}\n"
    assert [task["url"] for task in read("a.csv", text)] == [A, B, C]
    for names, second in (
        ("image,image_thumb", B),
        ("photo_image_url,photo_url", "https://b.test/p/1"),
    ):
        with pytest.raises(ListError, match="Several columns"):
            read("a.csv", f"{names}\n{A},{second}\n")


@pytest.mark.parametrize("before", [4, 400])
def test_a_column_with_a_url_now_and_then_is_told_of(read, caplog, before):
    text = "sku,image,back,caption\n" + f"1,{A},,a hat\n" * before + f"2,{A},{B},{C}\n"
    read("a.csv", text)
    assert [record.getMessage()[:30] for record in caplog.records] == [
        "The column 'back' has URLs too"
    ]
    caplog.clear()
    assert read("a.csv", text, named={"url": "image"}, more_url_columns=("back",))[-1]["url"] == B
    assert not caplog.records


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json.dumps({"url": [A, B], "caption": ["a dog", "a cat"]})),
        ("a.json", json.dumps([{"url": [A, B], "caption": ["a dog", "a cat"]}])),
        ("a.jsonl", json.dumps({"url": [A, None, B], "caption": ["a dog", "no", "a cat"]})),
        ("a.parquet", parquet([{"url": [A, B], "caption": ["a dog", "a cat"]}])),
        ("a.csv", f"url,caption\n\"{[A, B]}\",\"['a dog', 'a cat']\"\n"),
        ("a.csv", f"url,caption\n{A}|{B},a dog | a cat\n"),
    ],
    ids=range(6),
)
def test_each_picture_gets_its_own_caption(read, name, content):
    assert [(task["url"], task["meta"]["caption"]) for task in read(name, content)] == [
        (A, "a dog"), (B, "a cat"),
    ]  # fmt: skip


def test_other_lists_are_paired_only_where_every_row_agrees(read):
    rows = [
        {
            "url": urls,
            "key": list("xyz")[: len(urls)],
            "score": [1, 2, 3][: len(urls)],
            "tags": ["t", "u"],
        }
        for urls in ([A, B], [A], [A, B, C])
    ]
    rows.append({"url": A, "caption": ["one", "two"]})
    *tasks, last = read("a.jsonl", "\n".join(map(json.dumps, rows)))
    assert [(task["key"], task["meta"]["score"]) for task in tasks[:3]] == [
        ("x", 1),
        ("y", 2),
        ("x", 1),
    ]
    assert all(task["meta"]["tags"] == ["t", "u"] for task in tasks)
    assert last["meta"]["caption"] == ["one", "two"]


def test_columns_of_bytes_are_left_out_and_unmarked_text_stays(read, caplog):
    row = {"url": A.encode(), "caption": "猫".encode(), "jpg": bytes(200_000), "digest": b"\xff\0"}
    row |= {"image": {"bytes": b"\x89PNG", "path": "a.png"}, "crops": [b"\xff"]}
    tasks = read("a.parquet", parquet([row | {"digest": None}] * 300 + [row]))
    assert {json.dumps(task["meta"]) for task in tasks} == {
        json.dumps({"caption": "猫", "image": {"path": "a.png"}})
    }
    assert caplog.text.count("holds bytes, and is left out") == 4


def test_download_uses_a_rows_proxy_unless_a_flag_names_one(deployment, download, site, make_proxy):
    own, flagged = make_proxy(), make_proxy()
    rows = [
        "url,proxyInfo,proxy,bucket",
        f"{site.url('/a')},{own.url},,512x768",
        f"{site.url('/b')},,0,x",
    ]
    name = write_list(deployment, rows, "list.csv")
    assert download(name, "--bucket", "birds", "--bucket-column", "bucket").returncode == 0
    assert {visit.target: visit.client[0] for visit in site.visits} == {
        "/a": own.exit,
        "/b": "127.0.0.1",
    }
    assert sorted(
        path.name for path in deployment.output.glob("save/*") if path.name[0] != "."
    ) == ["512x768", "x"]
    site.visits.clear()
    assert download(name, "--bucket", "birds", "--proxy", flagged.url).returncode == 0
    assert [visit.client[0] for visit in site.visits] == [flagged.exit] * 2
    assert [row["bucket"] for row in manifest(deployment.output)] == ["512x768", "x"]
    assert len(deployment.files("save/birds")) == 2


def exported(deployment, name, *flags):
    result = deployment.run("export", name, "--bucket", "default", *flags)
    assert result.returncode == 0, result.stderr
    return sorted(facts["caption"] for facts in shards_in(deployment.folder / name)["00000.tar"])


def test_an_export_follows_each_lists_last_whole_run(deployment, download, site):
    def run(name, *captions, flags=()):
        rows = [f"{site.url(f'/{text[0]}')},{text}" for text in captions]
        return download(write_list(deployment, ["url,caption", *rows], name), *flags)

    run("one.csv", "a cta", "bee", "cow", "dog")
    run("two.csv", "cow", "eel")
    run("one.csv", "a cat", "dog")
    run("one.csv", "fox", flags=["--bucket", "other"])
    (deployment.folder / "two.csv").write_bytes(
        f"url,caption\n{site.url('/e')},eel\n".encode() * 4000 + b"\xff"
    )
    assert download("two.csv").returncode == 2
    assert exported(deployment, "now") == ["a cat", "cow", "dog", "eel"]
    assert exported(deployment, "all", "--all") == ["a cat", "a cta", "bee", "cow", "dog", "eel"]


def test_a_validation_split_shares_no_key_and_no_picture_with_the_other(deployment, download, site):
    pairs = [(f"same{n}", 0) for n in range(6)] + [(f"own{n}", n + 1) for n in range(20)]
    pairs += [(f"chain{n}", 30 + n + step) for n in range(6) for step in (0, 1)]
    rows = [f"{key},{site.serve(f'/{key}/{n}', jpeg(20 + n, 20))}" for key, n in pairs]
    download(write_list(deployment, ["key,url", *rows], "list.csv"))
    assert deployment.run("export", "set", "--validation", 0.5).returncode == 0
    train, validation = (
        shards_in(deployment.folder / "set" / name)["00000.tar"] for name in ("train", "validation")
    )
    assert len(train) + len(validation) == len(pairs)
    for fact in ("key", "sha256"):
        assert not {one[fact] for one in train} & {one[fact] for one in validation}
    assert all(
        sum(one["key"].startswith("own") for one in split) > 3 for split in (train, validation)
    )


def test_a_push_is_judged_by_its_own_round_of_a_batch(gateway, shared, site):
    def push(*urls, flags=("--wait",)):
        return shared.run("push", "-", "--batch", "rounds", *flags, input="\n".join(urls))

    gateway.put("/batches/rounds", {})
    gateway.batch("rounds", "pause")
    push(site.url("/1"), flags=())
    gateway.batch("rounds", "cancel")
    gateway.batch("rounds", "resume")
    assert gateway.wait_until_done("rounds")["cancelled"] == 1
    assert push(site.url("/1"), site.serve("/bad", b"text")).returncode == 1
    again = push(site.url("/1"))
    assert (again.returncode, "1 succeeded and 0 failed, of 1 tasks" in again.stdout) == (0, True)
