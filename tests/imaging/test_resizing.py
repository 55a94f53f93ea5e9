"""The two resizers give the same pictures."""

import platform
import subprocess
import sys

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from picspider.imaging import resizing
from picspider.imaging.conversion import Conversion
from tests.support.picture_table import on_white
from tests.support.pictures import noise, saved
from tests.support.processes import ROOT

HAS_CYKOOZ = platform.machine() == "x86_64" or sys.platform == "darwin"


def test_the_fast_one_is_used_where_it_has_wheels():
    assert resizing.resize is (resizing.with_cykooz if HAS_CYKOOZ else resizing.with_pillow)


@pytest.mark.skipif(not HAS_CYKOOZ, reason="this platform has only Pillow's")
@given(
    st.tuples(st.integers(1, 200), st.integers(1, 200)),
    st.integers(1, 60),
    st.sampled_from(["keep_ratio_largest", "center_crop", "pad"]),
    st.sampled_from(["JPEG RGB", "PNG RGB", "PNG RGBA", "PNG L"]),
)
def test_they_agree(shape, size, mode, kind):
    format, colours = kind.split()
    # Middle tones, since they clip an overshoot past black or white at different steps.
    image = noise(12, 9).point(lambda level: 64 + level // 2)
    image = image.resize(shape, Image.Resampling.BILINEAR).convert(colours)
    if colours == "RGBA":
        image.putalpha(Image.linear_gradient("L").resize(shape))
    conversion = Conversion("png", 95, size, mode, 10**8, upscale=True)

    def resized_by(resizer):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(resizing, "resize", resizer)
            copy, _, _ = conversion.apply(saved(image, format), format.lower())
        return numpy.asarray(on_white(copy), int)

    assert abs(resized_by(resizing.with_cykooz) - resized_by(resizing.with_pillow)).max() <= 4


def test_pictures_are_resized_where_cykooz_is_missing():
    program = """if True:
        import sys
        sys.modules["cykooz_resizer"] = None
        from picspider.imaging.conversion import Conversion
        print(Conversion("png", 95, 12, "keep_ratio", 10**6).apply(sys.stdin.buffer.read(), "jpeg")[1:])
    """
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, input=saved(noise(), "JPEG"), cwd=ROOT) == b"(16, 12)\n"
