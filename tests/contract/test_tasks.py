"""Reading messages into tasks."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.parsed_tasks import ParsedTask
from picspider.contract.records import EchoedFields, TaskHistory, build_record, encode
from picspider.contract.tasks import TASK_TYPES, HtmlTask, InterfaceTask, PictureTask
from picspider.contract.urls import Proxy, parse_proxy, parse_url, without_password

GOOD = {"url": "http://example.org/a.jpg", "key": "k", "bucket": "b"}


def task(**fields):
    return PictureTask.from_message(json.dumps(GOOD | fields).encode())


def refusal(message):
    with pytest.raises(TaskError) as caught:
        PictureTask.from_message(message if isinstance(message, bytes) else encode(message))
    return caught.value


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 1


def test_defaults():
    assert (task().real, task().proxy, task().refresh, task().meta) == (0, 1, False, None)


@pytest.mark.parametrize("value", [1, "1", True, "true", 1.0])
def test_numbers_and_flags_come_in_any_spelling(value):
    read = task(real=value, proxy=value, refresh=value)
    assert (read.real, read.proxy, read.refresh) == (1, 1, True)
    assert type(read.real) is type(read.proxy) is int


@pytest.mark.parametrize(("key", "text"), [(123, "123"), (10**30, "1" + "0" * 30), ("007", "007")])
def test_a_numeric_key_is_its_digits(key, text):
    assert task(key=key).key == text


def test_unknown_null_and_empty_fields_are_ignored():
    assert task(colour="red", header=None, timeout="", proxyInfo="") == task()


@pytest.mark.parametrize(
    "message",
    [b"http://example.org/a.jpg", b' "http://example.org/a.jpg"', b"http://example.org/a.jpg\r\n"],
)
def test_a_bare_url_gets_the_default_bucket_and_a_key_that_never_changes(message):
    read = PictureTask.from_message(message)
    assert (read.bucket, read.key) == ("default", "65501c02e84a31da13afc428cf1e0286")


def test_a_byte_order_mark_is_no_obstacle():
    assert PictureTask.from_message(b"\xef\xbb\xbf" + encode(GOOD)) == task()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("key", None),
        ("key", ""),
        ("key", True),
        ("key", ["a"]),
        ("bucket", None),
        ("url", None),
        ("url", 5),
        ("url", "http://example.org/" + "a" * 16384),
        ("real", 4),
        ("proxy", 2),
        ("timeout", -1),
        ("timeout", "nan"),
        ("sha256", "abc"),
        ("meta", [1]),
        ("header", ["a"]),
        ("header", {"X": "a\r\nInjected: b"}),
        ("header", {"Bad Name": "a"}),
        ("proxyInfo", "ftp://host:21"),
        ("expected_md5", "a" * 31),
        ("revalidate", "weekly"),
        ("name_fields", ["a"]),
        ("batch", {"id": 7}),
        ("callback", "example.org/hook"),
        ("reply_to", ["a"]),
        ("cookies", "a=1"),
        ("session", True),
    ],
)
def test_a_bad_field_is_named(field, value):
    error = refusal(GOOD | {field: value})
    assert error.reason is Reason.BAD_FIELD
    assert f"`{field}`" in error.detail


@pytest.mark.parametrize(
    ("kind", "fields", "named"),
    [
        (HtmlTask, {"actions": [{"click": "a"}, {"clik": "b"}]}, "`actions.1.clik`"),
        (HtmlTask, {"actions": [{"fill": "a"}]}, "`actions.0`"),
        (HtmlTask, {"pictures": {"selecter": "a"}}, "`pictures.selecter`"),
        (HtmlTask, {"load": ["scripts"]}, "`load.0`"),
        (HtmlTask, {"scroll": "down"}, "`scroll`"),
        (HtmlTask, {"engine": "http", "screenshot": True}, "`screenshot`"),
        (HtmlTask, {"engine": "request", "waitFor": "a", "wait": 1}, "`waitFor`, `wait`"),
        (HtmlTask, {"queueItem": {"url": "http://example.org/other"}}, "`queueItem.url`"),
        (InterfaceTask, {"form": {"a": 1}, "data": "b"}, "`form` and `data`"),
        (InterfaceTask, {"form": '{"a": 1'}, "`form`"),
        (InterfaceTask, {"form": ["a"]}, "`form`"),
        (PictureTask, {"proxy": 0, "proxyInfo": "example.org:3128"}, "`proxyInfo`"),
    ],
)
def test_a_value_that_could_not_be_honoured_is_refused(kind, fields, named):
    with pytest.raises(TaskError) as caught:
        kind.from_fields(GOOD | fields)
    assert caught.value.reason is Reason.BAD_FIELD
    assert named in caught.value.detail


def test_fields_that_agree_or_ask_for_nothing_are_spared():
    idle = {"wait": 0, "scroll": False, "screenshot": "False", "actions": [], "waitFor": ""}
    page = HtmlTask.from_fields(GOOD | idle | {"engine": "http", "queueItem": GOOD, "pictures": 1})
    assert (page.url, page.warnings) == (GOOD["url"], [])
    assert HtmlTask.from_fields(GOOD | {"engine": "auto", "scroll": True}).scroll
    assert task(proxy=1, proxyInfo="example.org:3128").proxy_info.port == 3128


def test_a_form_may_be_text_and_structures_may_be_json_text():
    for form in ("a=1&b=%20", '{"a": 1, "b": "x"}'):
        call = InterfaceTask.from_fields(GOOD | {"form": form})
        assert call.method == "POST"
        assert call.form_body == (b"a=1&b=x" if "{" in form else form.encode())
    texts = {"capture": '["/a", "/b"]', "actions": '[{"click": "a"}]', "pictures": '{"key": 7}'}
    page = HtmlTask.from_fields(GOOD | texts | {"screenshot": "[role=main]"})
    assert (page.capture, page.actions[0].click, page.pictures.key) == (("/a", "/b"), "a", "7")
    assert page.screenshot == "[role=main]"


def test_a_near_miss_and_another_spiders_field_are_warned_of():
    warnings = task(headers={}, method="POST", colour="red").warnings
    assert [text.split("`")[1] for text in warnings] == ["headers", "method"]


def test_a_tasks_own_choice_of_route_replaces_its_spiders():
    def route(defaults, **own):
        read = ParsedTask.named("s", defaults).from_fields(GOOD | own)
        return read.proxy, read.proxy_info and read.proxy_info.port

    assert route({"proxy": 0}, proxyInfo="example.org:1") == (1, 1)
    assert route({"proxyInfo": "example.org:1"}, proxy=0) == (0, None)
    assert route({"proxyInfo": "example.org:1"}, proxy=1) == (1, 1)


@pytest.mark.parametrize(
    "message",
    [b"", b"hello", b"{", b"[1]", b"5", b"\xff\xfe", b'{"key": NaN}', b'{"key": "\\ud800"}'],
)
def test_what_is_not_a_json_object(message):
    assert refusal(message).reason is Reason.NOT_JSON


@pytest.mark.parametrize(
    "url",
    ["ftp://example.org/a", "file:///etc/hosts", "data:,a", "example.org/a", "http://", "//a/b"],
)
def test_what_is_not_an_http_url(url):
    assert refusal(GOOD | {"url": url}).reason is Reason.BAD_URL


def test_size_and_depth_limits():
    assert task(meta=nested(31)).meta == nested(31)
    assert refusal(GOOD | {"meta": nested(32)}).reason is Reason.TASK_TOO_LARGE
    assert refusal(GOOD | {"meta": {"a": "a" * 2**20}}).reason is Reason.TASK_TOO_LARGE
    assert refusal(b"[" * 100_000).reason is Reason.NOT_JSON


@pytest.mark.parametrize(
    ("given", "href"),
    [
        (" HTTP://Example.ORG:80/a/../b c#part ", "http://example.org/b%20c"),
        ("http://例子.测试/图", "http://xn--fsqu00a.xn--0zwm56d/%E5%9B%BE"),
        ("http://0x7f.1/", "http://127.0.0.1/"),
        ("http:\\\\example.org\\a", "http://example.org/a"),
        ("https://u:p@[::1]:8/?a=%2F", "https://[::1]:8/?a=%2F"),
    ],
)
def test_urls_are_read_as_a_browser_reads_them(given, href):
    assert parse_url(given).href == href


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://me:secret@host/a?b=c:d@e", "http://me@host/a?b=c:d@e"),
        ("http://me:se@c:ret@host:80/", "http://me@host:80/"),
        ("me:secret@host/a", "me@host/a"),
        ("http://host:80/a@2x.png", "http://host:80/a@2x.png"),
    ],
)
def test_passwords_are_left_out(url, shown):
    assert without_password(url) == shown


@pytest.mark.parametrize(
    ("text", "proxy"),
    [
        ("host:8080", Proxy("http", "host", 8080)),
        ("socks5h://u:p%40@[::1]", Proxy("socks5", "::1", 1080, "u", "p@")),
        ("https://u:p@s:s/w@host:1/", Proxy("https", "host", 1, "u", "p@s:s/w")),
        ("host:8080:u:p", Proxy("http", "host", 8080, "u", "p")),
    ],
)
def test_proxy_spellings(text, proxy):
    assert parse_proxy(text) == proxy
    assert "@" not in f"{proxy} {proxy!r}"


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
_NAMES = sorted(
    {
        field.alias or name
        for kind in TASK_TYPES.values()
        for name, field in kind.model_fields.items()
    }
)


@given(
    kind=st.sampled_from(list(TASK_TYPES.values())),
    message=st.binary()
    | st.dictionaries(st.sampled_from(_NAMES), _JSON, max_size=3).map(lambda d: encode(GOOD | d)),
)
def test_any_message_ends_in_a_record(kind, message):
    try:
        echo, error = EchoedFields.of(kind.from_message(message)), None
    except TaskError as refused:
        echo, error = EchoedFields.salvage(kind, message), refused
    record = json.loads(
        encode(build_record(kind, echo, TaskHistory(task_id="t", started=0), error=error))
    )
    assert record["bucket"]
    assert record["task_result"] in (1000, 1004, 1005)
