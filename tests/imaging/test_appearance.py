"""Chromium is the judge of how a converted picture looks."""

import io

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from picspider.contract.outcomes import TaskError
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import decode, format_of, read_header
from tests.support import picture_table as table
from tests.support.picture_table import HEIGHT, PATCH, WIDTH, avifenc, cicp, on_white, png

pytestmark = pytest.mark.server

MAX_PIXELS = 10**6
# In levels of 255. Chromium rounds to 8 bits between its steps, where picspider does not.
TOLERANCE = 4


def centres(image, patch):
    return numpy.asarray(image, int)[patch // 2 :: patch, patch // 2 :: patch]


def copy_of(data, format="png", size=None):
    header = read_header(data, format_of(data), MAX_PIXELS)
    decode(data, header, MAX_PIXELS)
    return header, Conversion(format, 95, size, "keep_ratio", MAX_PIXELS).copy_of(data, header)


def differences(data, drawn):
    """Yield each way in which the picture's facts or copies differ from what was drawn."""
    for format, shrink, tolerance in (("png", 1, 0), ("png", 2, 1), ("jpeg", 1, 2)):
        header, copy = copy_of(data, format, min(drawn.size) // shrink)
        ours = on_white(copy.data)
        if (header.width, header.height) != drawn.size:
            yield f"its size is {header.width} x {header.height}, not {drawn.size}"
        elif ours.size != (copy.width, copy.height) or ours.width * shrink != drawn.width:
            yield f"its copy's size is {ours.size}"
        else:
            error = abs(centres(ours, PATCH // shrink) - centres(drawn, PATCH)).max()
            if error > TOLERANCE + tolerance:
                yield f"as a {format} at 1/{shrink} it is off by {error}"


def test_every_kind_of_picture_looks_as_chromium_draws_it():
    cases = {name: (data := make(), data) for name, make in table.browser_table().items()}
    cases |= {name: (make(), twin) for name, (make, twin) in table.twin_table().items()}
    wrong = {}
    with table.chromium_drawing() as draw:
        for name, (data, shown) in cases.items():
            drawn = draw(shown)
            try:
                found = list(differences(data, drawn)) if drawn else ["Chromium can't draw it"]
            except TaskError as error:
                found = [error.detail]
            if found:
                wrong[name] = found
    assert not wrong, "\n".join(f"{name}: {found}" for name, found in wrong.items())


def flat(*colour):
    return numpy.full((HEIGHT, WIDTH, len(colour)), colour)


@pytest.mark.parametrize(
    ("make", "right"),
    [
        (lambda: avifenc(png(flat(140, 90, 70)), "--cicp", "9/16/9"), (201, 24, 21)),
        (lambda: png(flat(140, 90, 70), cICP=cicp(9, 16)), (201, 24, 21)),
        (lambda: avifenc(png(flat(200, 60, 50)), "--cicp", "12/13/6"), (216, 43, 39)),
        (lambda: png(flat(55), gAMA=(100_000).to_bytes(4)), (128, 128, 128)),
        (lambda: png(flat(85), 2, tRNS=b"\0\1"), (255, 255, 255)),
        (lambda: png(flat(1, 2, 3), 16, tRNS=b"\1\1\2\2\3\3"), (255, 255, 255)),
        (lambda: png(flat(1, 2, 3), 16, tRNS=b"\1\0\2\0\3\0"), (1, 2, 3)),
    ],
    ids=["avif pq", "png pq", "avif p3", "gamma", "2-bit key", "16-bit key", "near a 16-bit key"],
)
def test_known_values_hold_whatever_chromium_comes_to_draw(make, right):
    _, copy = copy_of(make(), "jpeg", 24)
    assert on_white(copy.data).getpixel((9, 9)) == pytest.approx(right, abs=5)


@pytest.mark.parametrize("name", ["png rgb 16", "png rgba 16", "png 8 pq", "png hidden default"])
def test_a_png_that_only_seems_ready_is_made_plain(name):
    _, copy = copy_of(table.browser_table()[name]())
    depth, tags = copy.data[24], Image.open(io.BytesIO(copy.data)).info
    assert (depth, tags, b"cICP" in copy.data) == (8, {}, False)


def test_a_png_that_is_tagged_as_srgb_is_not_encoded_again():
    for tags in ({"sRGB": b"\0"}, {"gAMA": (45_455).to_bytes(4)}, {"cICP": cicp(1, 13)}):
        assert copy_of(data := png(**tags))[1].data == data


@pytest.fixture(scope="module")
def tagged():
    makers = table.browser_table() | {name: make for name, (make, _) in table.twin_table().items()}
    names = """png 16 pq, png hidden default, avif 10 pq, avif pq in its bitstream alone, bmp icc,
        avif cropped and turned, jxl lossless icc, tiff icc 16, tiff rgb f4, ico png key,
        gif on a larger canvas, jpeg pq in its profile, heic pq 10"""
    return [makers[name.strip()]() for name in names.split(",")]


@given(st.data(), st.lists(st.tuples(st.integers(-300, 700), st.integers(0, 255)), max_size=4))
def test_scrambled_tags_give_a_copy_or_a_task_error(tagged, choices, changes):
    data = bytearray(tagged[choices.draw(st.integers(0, len(tagged) - 1))])
    for position, value in changes:
        data[position % len(data)] = value
    try:
        _, copy = copy_of(bytes(data), size=16)
    except TaskError as error:
        assert error.reason.result == 1006
    else:
        assert on_white(copy.data).size == (copy.width, copy.height)
