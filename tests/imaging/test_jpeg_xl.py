"""JPEG XL, which picspider reads through libjxl's C interface."""

import io

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from picspider.contract.outcomes import TaskError
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import decode, read_header
from tests.support.picture_table import HEIGHT, WIDTH, cjxl, exif_with, jxl
from tests.support.pictures import JPEG, jpeg, noise, saved
from tests.support.processes import fetch, outcome

pytestmark = pytest.mark.server

JXL = bytes(imagecodecs.jpegxl_encode(np.asarray(noise())))


def test_it_is_stored_unless_it_is_damaged(gateway, site):
    for number, body in enumerate([JXL, bytes(imagecodecs.jpegxl_encode_jpeg(JPEG))]):
        data = gateway.download(site.serve(f"/{number}", body))["data"]
        assert (data["format"], data["width"], data["height"]) == ("jxl", 64, 48)
        stored = fetch(data["src"])
        assert (stored.body, stored.headers["Content-Type"]) == (body, "image/jxl")
        for length in (12, 40, len(body) // 2, len(body) - 9):
            record = gateway.download(site.serve("/cut", body[:length]))
            assert outcome(record) == (1006, "damaged")


@given(
    st.integers(1, 600) | st.sampled_from([8, 64, 256]),
    st.integers(1, 40) | st.just(64),
    st.booleans(),
)
def test_its_size_is_read_without_decoding(width, height, boxed):
    data = imagecodecs.jpegxl_encode(np.zeros((height, width), "u1"), effort=1, usecontainer=boxed)
    assert read_header(bytes(data), "jxl", 10**6)[1:3] == (width, height)


def test_the_pixel_limit_holds():
    with pytest.raises(TaskError, match="64 x 48"):
        read_header(JXL, "jxl", 20_000)


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_every_depth_keeps_its_brightness(bits, channels):
    data = jxl(np.full((HEIGHT, WIDTH, *channels), 204), bits)
    converted, *size = Conversion("png", 95, 12, "keep_ratio", 10**6).apply(data, "jxl")
    assert (size, Image.open(io.BytesIO(converted)).getpixel((5, 5))) == ([16, 12], (204,) * 3)


def test_an_animation_that_is_cut_after_its_first_frame_is_damaged():
    data = cjxl(saved(noise(), "PNG", save_all=True, append_images=[noise(seed=1)]))
    header = read_header(data, "jxl", 10**6)
    decode(data, header, 10**6)
    with pytest.raises(TaskError, match="not a whole one"):
        decode(data[:-100], header, 10**6)


def test_its_exif_can_be_kept():
    data = cjxl(jpeg(exif=exif_with(6)), suffix=".jpg")
    conversion = Conversion(None, 95, None, "keep_ratio", 10**6, keep_exif=True)
    copy = conversion.copy_of(data, read_header(data, "jxl", 10**6))
    assert copy == (data, "jxl", 48, 64, {"Orientation": 6})
