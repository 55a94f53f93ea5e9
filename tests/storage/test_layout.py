"""The names of stored files, which later releases must keep."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.contract.urls import parse_url
from picspider.storage import layout


@pytest.mark.parametrize(
    ("text", "segment"),
    [
        ("CN100000001U", "CN100000001U"),
        ("专利/2018", "专利%2F2018"),
        ("a b", "a b"),
        ("..", "%2E%2E"),
        (".tmp", "%2Etmp"),
        ("50%", "50%25"),
        ("a\\b:c\0", "a%5Cb%3Ac%00"),
    ],
)
def test_only_what_is_unsafe_is_escaped(text, segment):
    assert layout.escape(text) == segment


@given(st.text(min_size=1, max_size=25))
def test_escaping_is_safe_and_reversible(text):
    segment = layout.escape(text)
    assert layout.is_segment(segment)
    assert layout.unescape(segment) == text
    name = f"{segment}/{segment}/a.jpg"
    assert layout.picture_name_in(layout.picture_url("http://host/below", name)) == name


def test_texts_too_long_for_a_file_name_stay_apart():
    one, other = layout.escape("专" * 500 + "a"), layout.escape("专" * 500 + "b")
    assert one != other
    assert one.startswith("专专专")
    assert layout.is_segment(one)


def test_a_pictures_name_never_changes():
    stem = layout.picture_stem("b", "专利/1", parse_url("http://127.0.0.1:8123/kodak/1.png"))
    assert stem == "b/专利%2F1/4f419338-653f-5a22-bcbf-ad77f82269ab"
