"""Telling whole pictures from everything else."""

import asyncio
import gc
import hashlib
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging.inspection import PictureInspector
from tests.support import pictures
from tests.support.pictures import JPEG, noise, png_chunk, saved

_FRAMES = {"save_all": True, "append_images": [noise(seed=1), noise(seed=2)]}
WHOLE = {
    "jpeg": JPEG,
    "jpeg progressive": pictures.jpeg(progressive=True),
    "jpeg cmyk": saved(noise(mode="CMYK"), "JPEG"),
    "jpeg grey": saved(noise(mode="L"), "JPEG"),
    "png": pictures.png(),
    "png transparent palette": saved(noise(mode="P"), "PNG", transparency=0),
    "png animated": saved(noise(), "PNG", **_FRAMES),
    "gif animated": saved(noise(), "GIF", **_FRAMES),
    "webp": saved(noise(), "WEBP"),
    "webp animated": saved(noise(), "WEBP", **_FRAMES),
    "avif": saved(noise(), "AVIF"),
    "heic": (Path(__file__).parents[1] / "data/gradient.heic").read_bytes(),
    "tiff": saved(noise(), "TIFF"),
    "tiff fax": saved(noise(mode="1"), "TIFF", compression="group4"),
    "bmp": saved(noise(), "BMP"),
    "ico": saved(noise(), "ICO", sizes=[(64, 48)]),
}
PNG = WHOLE["png"]
_AFTER_IHDR = 33


def inspect(data, max_pixels=250_000_000):
    return asyncio.run(PictureInspector(max_pixels).inspect(data))


def failure(data, **options):
    with pytest.raises(TaskError) as caught:
        inspect(data, **options)
    return caught.value


@pytest.mark.parametrize("kind", WHOLE)
def test_every_format_is_recognised_from_its_bytes(kind):
    data = WHOLE[kind]
    assert inspect(data) == (kind.split()[0], 64, 48, len(data), hashlib.sha256(data).hexdigest())


@pytest.mark.parametrize("share", [0.5, 0.8])
@pytest.mark.parametrize("kind", WHOLE)
def test_a_cut_picture_is_damaged(kind, share):
    data = WHOLE[kind]
    assert failure(data[: int(len(data) * share)]).reason is Reason.DAMAGED


def test_an_end_marker_does_not_mend_half_a_jpeg():
    assert failure(JPEG[: len(JPEG) // 2] + b"\xff\xd9").reason is Reason.DAMAGED


def test_a_progressive_jpeg_cut_between_scans_is_damaged():
    data = WHOLE["jpeg progressive"]
    assert failure(data[: data.rindex(b"\xff\xc4")]).reason is Reason.DAMAGED


@pytest.mark.parametrize("extra", [2000, 100])
def test_a_jpeg_of_too_many_scans_is_refused_undecoded(extra):
    data = WHOLE["jpeg progressive"]
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    assert failure(data[:-2] + last_scan * extra + data[-2:]).reason is Reason.TOO_MANY_SCANS


def test_the_scans_of_thumbnails_and_of_trailing_pictures_are_not_counted():
    data = WHOLE["jpeg progressive"]
    thumbnail = b"\xff\xe5" + (len(data) + 2).to_bytes(2) + data
    assert inspect(data[:2] + thumbnail * 15 + data[2:] + data * 15).width == 64


def test_a_png_with_a_bad_checksum_is_damaged():
    assert failure(PNG[:-13] + bytes([PNG[-13] ^ 1]) + PNG[-12:]).reason is Reason.DAMAGED


@pytest.mark.parametrize(
    "data",
    [
        JPEG[:-2],
        JPEG + b"trailing junk",
        JPEG[:2] + b"\xff\xe1\x00\x12Exif\0\0II*\0\xff\xff\xff\xff\0\0" + JPEG[2:],
        JPEG[:2] + b"\xff\xe2\x00\x10ICC_PROFILE\0\x05\x01" + JPEG[2:],
        JPEG[:20] + b"\0\0\0" + JPEG[20:],
        PNG[:_AFTER_IHDR] + png_chunk(b"tEXt", b"a\0b")[:-1] + b"!" + PNG[_AFTER_IHDR:],
        PNG[:_AFTER_IHDR]
        + png_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(5_000_000)))
        + PNG[_AFTER_IHDR:],
        PNG + b"trailing junk",
    ],
    ids=["no end", "junk", "exif", "icc", "padding", "text checksum", "huge text", "png junk"],
)
def test_odd_metadata_around_whole_pixels_is_fine(data):
    assert inspect(data)[1:3] == (64, 48)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "an empty body"),
        (b"\n<!DOCTYPE html><title>Gone</title>", "an HTML page"),
        (b'{"error": 1}', "JSON"),
        (b'<?xml version="1.0"?><svg/>', "an SVG"),
        (saved(noise(), "PPM"), "no picture format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "no picture format"),
    ],
)
def test_the_error_says_what_came_instead(data, words):
    error = failure(data)
    assert error.reason is Reason.NOT_A_PICTURE
    assert words in error.detail


@pytest.mark.parametrize(
    "data",
    [
        pictures.png_declaring(60_000, 60_000),
        pictures.jpeg_declaring(60_000, 60_000),
        b"GIF89a\x60\xea\x60\xea\0\0\0,\0\0\0\0\x60\xea\x60\xea\0\x02\x02\x44\x01\0;",
        b"\0\0\1\0\1\0\x10\x10\0\0\1\0\x20\0\xff\0\0\0\x16\0\0\0"
        + pictures.png_declaring(60_000, 60_000),
    ],
    ids=["png", "jpeg", "gif", "png inside an icon"],
)
def test_a_pixel_bomb_is_refused_from_its_header(data):
    error = failure(data)
    assert error.reason is Reason.TOO_MANY_PIXELS
    assert "PICSPIDER_MAX_PIXELS" in error.detail


@pytest.mark.parametrize(("kind", "factor"), [("jpeg", 1), ("png", 1), ("webp", 4)])
def test_the_pixel_limit_is_exact(kind, factor):
    assert inspect(WHOLE[kind], max_pixels=64 * 48 * factor).width == 64
    assert failure(WHOLE[kind], max_pixels=64 * 48 * factor - 1).reason is Reason.TOO_MANY_PIXELS


@given(
    st.sampled_from(sorted(WHOLE)), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)))
)
def test_scrambled_pictures_raise_nothing_but_task_errors(kind, changes):
    data = bytearray(WHOLE[kind])
    for position, value in changes:
        data[position % len(data)] = value
    try:
        assert inspect(bytes(data), max_pixels=1_000_000).width > 0
    except TaskError as error:
        assert error.reason.result == 1006


def test_a_kept_failure_does_not_keep_its_body():
    body = JPEG[:-500]

    async def failure():
        try:
            await PictureInspector(10**8).inspect(body)
        except TaskError as error:
            return error.detached()

    gc.disable()
    try:
        references = sys.getrefcount(body)
        kept = asyncio.run(failure())
        assert (kept.reason, sys.getrefcount(body)) == ("damaged", references)
    finally:
        gc.enable()
