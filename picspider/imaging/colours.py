"""Turns a picture's colours into sRGB, as a browser does for an ordinary screen."""

import io
import math
import struct
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy
from PIL import Image, ImageCms

# The x and y of red, green, blue and white.
Primaries = tuple[float, ...]

_D65, _ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, *_D65)
_BT2020 = (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_SMPTE_C = (0.630, 0.340, 0.310, 0.595, 0.155, 0.070, *_D65)
# ITU-T H.273 numbers the primaries and the transfer functions, for nclx, cICP and JPEG XL alike.
_PRIMARIES: dict[int, Primaries] = {
    4: (0.67, 0.33, 0.21, 0.71, 0.14, 0.08, *_ILLUMINANT_C),
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06, *_D65),
    6: _SMPTE_C,
    7: _SMPTE_C,
    8: (0.681, 0.319, 0.243, 0.692, 0.145, 0.049, *_ILLUMINANT_C),
    9: _BT2020,
    10: (1, 0, 0, 1, 0, 0, 1 / 3, 1 / 3),
    11: (*_P3, 0.314, 0.351),
    12: (*_P3, *_D65),
    22: (0.630, 0.340, 0.295, 0.605, 0.155, 0.077, *_D65),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}
_SMPTE_240, _PQ, _CINEMA, _HLG = 7, 16, 17, 18

_WHITE_NITS, _USUAL_PEAK_NITS = 203, 1000  # ITU-R BT.2408
_BRADFORD = numpy.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_PIXELS_AT_ONCE = 65_536
_UNNOTICED_LEVELS = 2


class ColourSpace(NamedTuple):
    """Colours that are described by numbers, not by an ICC profile. The defaults are sRGB."""

    primaries: Primaries = SRGB_PRIMARIES
    transfer: int = 13  # as H.273 numbers it
    gamma: float | None = None  # takes the place of `transfer`
    peak_nits: float | None = None  # of the brightest pixel, if an HDR picture gives it

    @classmethod
    def numbered(
        cls, primaries: int, transfer: int, peak_nits: float | None = None
    ) -> "ColourSpace":
        """Return the space with these H.273 numbers. An unknown number counts as sRGB's."""
        return cls(_PRIMARIES.get(primaries, SRGB_PRIMARIES), transfer, peak_nits=peak_nits)

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (_PQ, _HLG)


# What a file says of its colours: an ICC profile, numbers, or nothing.
Colours = bytes | ColourSpace | None


def effective(colours: Colours) -> Colours:
    """Return what has to be applied: None for tags that are broken, or are sRGB in effect."""
    return _effective(colours) if colours else None


def unless_grey(colours: Colours) -> Colours:
    """Return the tag as it counts for a picture in colour, where a grey profile is a mistake."""
    return None if isinstance(colours, bytes) and _is_grey(colours) else colours


def needs_depth(colours: Colours) -> bool:
    """Tell whether rounding to 8 bits before the conversion would show as bands."""
    return isinstance(colours, ColourSpace) and (
        colours.is_hdr or (colours.gamma or _GAMMAS.get(colours.transfer)) == 1
    )


def in_srgb(array: Any, colours: Colours) -> Any:
    """Return 8-bit sRGB for an RGBA array of 8 or 16 bits. Its alpha keeps its meaning."""
    if isinstance(colours, bytes) and array.itemsize == 1 and not _is_grey(colours):
        return numpy.asarray(_transform(colours, "RGBA").apply(Image.fromarray(array)))
    result = (array >> 8 * (array.itemsize - 1)).astype(numpy.uint8, order="C")
    if isinstance(colours, bytes):
        result[..., :3] = _through_profile(array, colours)
    elif colours:
        source, target = array.reshape(-1, 4), result.reshape(-1, 4)
        # In pieces, because floating point takes ten times the memory of the picture.
        for start in range(0, len(source), _PIXELS_AT_ONCE):
            piece = slice(start, start + _PIXELS_AT_ONCE)
            target[piece, :3] = _from_space(source[piece, :3], colours)
    return result


def from_cmyk(image: Image.Image) -> Image.Image:
    """Return a CMYK picture in sRGB, through its profile if it has a usable one."""
    with suppress(KeyError, TypeError, OSError, ImageCms.PyCMSError):
        return _transform(image.info["icc_profile"], "CMYK").apply(image)
    return image.convert("RGB")


# The web's pictures share a handful of profiles, and reading one costs more than a resize.
@lru_cache(maxsize=16)
def _effective(colours: bytes | ColourSpace) -> Colours:
    if isinstance(colours, bytes):
        colours = _hdr_space_in(colours) or colours
    levels = numpy.array([0, 16, 51, 102, 153, 204, 255], numpy.uint8)
    probe = levels[numpy.indices((7, 7, 7, 1)).reshape(4, 1, -1).T]
    if isinstance(colours, bytes) and _is_grey(colours):
        probe[..., 1:3] = probe[..., :1]
    broken = (OSError, ImageCms.PyCMSError, ArithmeticError, ValueError, RuntimeError)
    with suppress(*broken), numpy.errstate(all="raise", under="ignore"):
        if abs(in_srgb(probe, colours).astype(int) - probe).max() > _UNNOTICED_LEVELS:
            return colours
    return None


def is_profile(data: bytes) -> bool:
    """Return whether bytes have the signature of an ICC profile."""
    return data[36:40] == b"acsp"


def _is_grey(profile: bytes) -> bool:
    return profile[16:20] == b"GRAY"


def _hdr_space_in(profile: bytes) -> ColourSpace | None:
    """Return the HDR space that a profile's `cicp` tag names, which its curves only imitate."""
    table = profile[132 : 132 + 12 * int.from_bytes(profile[128:132])]
    with suppress(struct.error):
        for name, start, _ in struct.iter_unpack(">4sII", table):
            if name == b"cicp":
                space = ColourSpace.numbered(*struct.unpack_from("BB", profile, start + 8))
                return space if space.is_hdr else None
    return None


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(
        io.BytesIO(profile),
        ImageCms.createProfile("sRGB"),
        mode,
        "RGBA" if mode == "RGBA" else "RGB",
        # The default would also stretch a printer's black to a screen's, which browsers do not.
        renderingIntent=ImageCms.Intent.RELATIVE_COLORIMETRIC,
        flags=ImageCms.Flags.NOCACHE,  # so that threads may share it
    )


def _through_profile(array: Any, profile: bytes) -> Any:
    """Apply a grey profile, or any to 16 bits. Pillow has no RGB of that depth."""
    import imagecodecs  # Here, because few lists hold such a picture.

    is_grey = _is_grey(profile)
    return imagecodecs.cms_transform(
        numpy.ascontiguousarray(array[..., 0] if is_grey else array[..., :3]),
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace="gray" if is_grey else "rgb",
        outcolorspace="rgb",
        outdtype="uint8",
        # Its shortcut for 16 bits is a coarse table, which is far off in the shadows.
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,
    )


def _from_space(samples: Any, space: ColourSpace) -> Any:
    light = _light_of_levels(space.transfer, space.gamma, 256**samples.itemsize)[samples]
    primaries = space.primaries
    if space.is_hdr:
        light = _tone_mapped(light @ _matrix(primaries, _BT2020), space)
        primaries = _BT2020
    light = light @ _matrix(primaries, SRGB_PRIMARIES)
    return _srgb_levels()[(light.clip(0, 1) * 65_535 + 0.5).astype(numpy.uint16)]


@lru_cache(maxsize=16)
def _light_of_levels(transfer: int, gamma: float | None, count: int) -> Any:
    """Return the linear light that each level stands for, with 1 for white."""
    level = numpy.linspace(0, 1, count)
    if gamma := gamma or _GAMMAS.get(transfer):
        light = level**gamma
    elif transfer == _CINEMA:
        light = level**2.6 * 52.37 / 48
    elif transfer == _PQ:
        power = level ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
        light = ratio ** (1 / 0.1593017578125) * 10_000 / _WHITE_NITS
    elif transfer == _HLG:  # The scene's light, with 1 for its peak.
        bright = (numpy.exp((level - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = numpy.where(level <= 0.5, level**2 / 3, bright)
    elif transfer == _SMPTE_240:
        light = numpy.where(level < 0.0913, level / 4, ((level + 0.1115) / 1.1115) ** (1 / 0.45))
    else:
        light = numpy.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return light.astype(numpy.float32)


@lru_cache(maxsize=1)
def _srgb_levels() -> Any:
    """Return the 8-bit sRGB level for each 16-bit amount of linear light."""
    light = numpy.linspace(0, 1, 65_536)
    level = numpy.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
    return (level * 255 + 0.5).astype(numpy.uint8)


def _tone_mapped(light: Any, space: ColourSpace) -> Any:
    """Fit HDR light in BT.2020 under white, by SMPTE ST 2094-50's reference-white curve.

    White is dimmed by up to a half, and a Bezier curve bends the highlights into the room gained.
    """
    if space.transfer == _HLG:  # BT.2100 shows a scene with a gamma of 1.2 on its luminance.
        luminance = (light @ numpy.array([0.2627, 0.6780, 0.0593])).clip(0)
        light = light * luminance[:, None] ** 0.2 * (_USUAL_PEAK_NITS / _WHITE_NITS)
    peak = (space.peak_nits or _USUAL_PEAK_NITS) / _WHITE_NITS
    if peak <= 1:
        return light
    white = 1 - 0.5 * min(math.log(peak) / math.log(_USUAL_PEAK_NITS / _WHITE_NITS), 1)
    step = numpy.linspace(0, 1, 64)
    weights = numpy.array([(1 - step) ** 2, 2 * step * (1 - step), step**2]).T
    before = weights @ (1, 0.35 + 0.65 / white, peak)
    after = weights @ (white, 0.35 * white + 0.65, 1)
    brightest = light.max(axis=1, keepdims=True).clip(1)
    return light * (numpy.interp(brightest, before, after) / brightest)


@lru_cache(maxsize=16)
def _matrix(source: Primaries, target: Primaries) -> Any:
    """Return the matrix that takes rows of linear light from one set of primaries to another."""
    return numpy.linalg.solve(_to_cones(target), _to_cones(source)).T.astype(numpy.float32)


def _to_cones(primaries: Primaries) -> Any:
    """Return the matrix to the eye's responses, scaled so that any white is 1, 1, 1."""
    x, y = numpy.array(primaries, float).reshape(4, 2).T
    cones = _BRADFORD @ numpy.array([x, y, 1 - x - y])
    colours, white = cones[:, :3], cones[:, 3]
    return colours * numpy.linalg.solve(colours, white) / white[:, None]
