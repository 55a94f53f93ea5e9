"""JPEG XL, whose size picspider reads for itself."""

import io

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from picspider.contract.outcomes import TaskError
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import read_header
from tests.support.pictures import JPEG, noise
from tests.support.processes import fetch, outcome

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


@pytest.mark.parametrize(("kind", "value"), [("u1", 200), ("u2", 200 * 257), ("f4", 200 / 255)])
@pytest.mark.parametrize("channels", [1, 3])
def test_export_converts_every_depth(kind, value, channels):
    data = imagecodecs.jpegxl_encode(np.full((20, 40, channels), value, kind), lossless=True)
    converted, *size = Conversion("png", 95, 10, "keep_ratio", 10**6).apply(bytes(data), "jxl")
    assert (size, Image.open(io.BytesIO(converted)).getpixel((5, 5))) == ([20, 10], (200,) * 3)
