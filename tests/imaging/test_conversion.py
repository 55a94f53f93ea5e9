"""A picture's copy looks like the picture."""

import io
import math

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFilter, ImageOps

from picspider.contract.outcomes import TaskError
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import read_header
from picspider.imaging.formats import recognise
from tests.support.pictures import jpeg, noise, png, saved

RED, WHITE = (255, 0, 0), (255, 255, 255)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Its red is sRGB's blue.
SWAPPED = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def copy_of(data, format="jpeg", size=None, mode="keep_ratio", quality=95, **more):
    conversion = Conversion(format, quality, size, mode, 10**8, **more)
    return conversion.copy_of(data, read_header(data, recognise(data), 10**8), check=True)


def exif_with(orientation=1):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = orientation, "Kamera"
    exif.get_ifd(0x8825)[2] = (52.0, 30.0, 0.5)
    return exif


def converted(data, format="png", size=None, mode="keep_ratio"):
    result, *dimensions = Conversion(format, 95, size, mode, 10**8).apply(data, recognise(data))
    image = Image.open(io.BytesIO(result))
    assert (image.format.lower(), list(image.size)) == (format, dimensions)
    return image


def near(colour):
    return pytest.approx(colour, abs=12)


@pytest.mark.parametrize(
    ("mode", "size", "expected"),
    [
        ("keep_ratio", 50, (100, 50)),
        ("keep_ratio", 500, (200, 100)),
        ("keep_ratio_largest", 50, (50, 25)),
        ("center_crop", 50, (50, 50)),
        ("pad", 50, (50, 50)),
    ],
)
def test_resizing(mode, size, expected):
    image = converted(saved(Image.new("RGB", (200, 100), RED), "JPEG"), size=size, mode=mode)
    assert image.size == expected
    assert image.getpixel((0, 0)) == near(WHITE if mode == "pad" else RED)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "AVIF"])
def test_exif_rotation_is_applied_once(format):
    image, exif = Image.new("RGB", (80, 40), WHITE), Image.Exif()
    image.paste(RED, (0, 0, 40, 40))
    exif[0x0112] = 6  # Its left side is its top.
    upright = converted(saved(image, format, exif=exif), "jpeg")
    assert (upright.size, dict(upright.getexif())) == ((40, 80), {})
    assert upright.getpixel((20, 10)) == near(RED)


@pytest.mark.parametrize(
    "data",
    [
        saved(Image.new("RGBA", (9, 9)), "PNG"),
        saved(Image.new("LA", (9, 9)), "PNG"),
        saved(Image.new("P", (9, 9)), "PNG", transparency=0),
        saved(Image.new("RGB", (9, 9)), "PNG", transparency=(0, 0, 0)),
        saved(Image.new("P", (9, 9)), "GIF", transparency=0),
    ],
    ids=["RGBA", "LA", "palette", "colour key", "GIF"],
)
def test_transparency_is_kept_or_becomes_white(data):
    assert converted(data, "jpeg").getpixel((4, 4)) == near(WHITE)
    assert converted(data, "png").getpixel((4, 4))[3] == 0


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG", RED),
        (Image.new("I;16", (9, 9), 0x8000), "PNG", (128, 128, 128)),
        (Image.new("I;16B", (9, 9), 0x4000), "TIFF", (64, 64, 64)),
        (Image.new("F", (9, 9), 0.5), "TIFF", (128, 128, 128)),
        (Image.new("1", (9, 9), 1), "TIFF", WHITE),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_other_colour_modes_keep_their_look(image, format, colour):
    assert converted(saved(image, format), "jpeg").getpixel((4, 4)) == near(colour)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(orientation):
    data = saved(noise(6, 4), "PNG", exif=exif_with(orientation))
    assert (
        converted(data).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(data))).tobytes()
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_colour_profile_is_applied(format):
    for profile, colour in ((SWAPPED, (0, 0, 255)), (SRGB, RED), (b"broken" * 30, RED)):
        image = converted(
            saved(Image.new("RGB", (40, 40), RED), format, icc_profile=profile), size=10
        )
        assert (image.getpixel((4, 4)), "icc_profile" in image.info) == (near(colour), False)


def test_the_colour_of_transparent_pixels_does_not_bleed():
    image = Image.new("RGBA", (64, 64), (0, 255, 0, 0))
    image.paste((*RED, 255), (0, 0, 31, 64))
    small = numpy.asarray(converted(saved(image, "PNG"), size=8))
    assert small[..., 1][small[..., 3] > 16].max() < 8


@pytest.mark.parametrize("side", [300, 530, 801, 1100, 2500])
def test_a_scaled_decode_is_closer_to_lanczos_than_averaging_is(side):
    detail = noise(300, 200).filter(ImageFilter.GaussianBlur(1)).convert("L").convert("RGB")
    data = saved(detail.resize((side, side * 2 // 3)), "JPEG", quality=90)
    ours, whole = converted(data, size=256, mode="keep_ratio_largest"), Image.open(io.BytesIO(data))

    def psnr(image):
        difference = numpy.asarray(image, float) - whole.resize(ours.size, Image.Resampling.LANCZOS)
        return 10 * math.log10(255**2 / (difference**2).mean())

    assert psnr(ours) > psnr(whole.resize(ours.size, Image.Resampling.BOX))


@given(
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.integers(1, 80),
    st.sampled_from(["keep_ratio", "keep_ratio_largest", "center_crop", "pad"]),
    st.sampled_from(["RGB", "L", "CMYK"]),
)
def test_any_size_gives_what_its_mode_promises(shape, size, mode, colours):
    copy = copy_of(saved(Image.new(colours, shape), "JPEG"), size=size, mode=mode, upscale=True)
    sides = sorted(Image.open(io.BytesIO(copy.data)).size)
    assert sides == sorted((copy.width, copy.height))
    assert {"keep_ratio": sides[:1], "keep_ratio_largest": sides[1:]}.get(mode, sides)[0] == size


def test_a_picture_that_would_not_change_is_not_encoded_again():
    plain, tagged = jpeg(), jpeg(exif=exif_with(), comment="hello")
    assert (
        copy_of(plain, size=48).data == copy_of(tagged + b"a second picture", size=48).data == plain
    )
    assert copy_of(png(), "png").data == png()
    assert SRGB in copy_of(jpeg(icc_profile=SRGB)).data
    for changed in (
        copy_of(plain, size=47),
        copy_of(plain, quality=50),
        copy_of(plain, size=64, mode="pad"),
    ):
        assert changed.data != plain


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_exif_is_kept_as_facts_or_stripped(format):
    data = saved(noise(), format, exif=exif_with(6))
    kept = copy_of(data, None, keep_exif=True)
    assert (kept.data, kept.exif["Make"], kept.exif["GPSLatitude"]) == (
        data,
        "Kamera",
        [52, 30, 0.5],
    )
    stripped = copy_of(data, None, strip_exif=True)
    width = 64 if format == "WEBP" else 48  # Browsers do not turn a WebP.
    assert (b"Kamera" in stripped.data, stripped.width, stripped.exif) == (False, width, None)


@pytest.mark.parametrize(
    "data",
    [jpeg(400, 400)[:-2000], jpeg(400, 400)[:-2000] + b"\xff\xd9", png()[:-200]],
    ids=range(3),
)
@pytest.mark.parametrize("size", [None, 20, 1000])
def test_the_decoding_that_resizes_is_the_check(data, size):
    with pytest.raises(TaskError, match="not a whole one"):
        copy_of(data, size=size)


def test_a_strip_is_not_enlarged_past_the_limit():
    with pytest.raises(TaskError, match="would be 2560000 x 256"):
        copy_of(jpeg(10_000, 1), size=256, upscale=True)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_whole_jpeg_without_its_end_marker_is_converted(mode):
    assert copy_of(saved(noise(mode=mode), "JPEG")[:-2], size=20).height == 20
