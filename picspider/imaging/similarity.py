"""Telling that two files show the same picture. Everything here blocks."""

from typing import NamedTuple

from picspider.config.extras import needing_extra
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import open_picture

HASH_BITS = 64
# Resizing and compressing again change a few of the bits, and another picture about half of them.
MOST_DIFFERENT_BITS = 4

_SIDE, _GRID = 128, (4, 4)
_MOST_COLOUR_DIFFERENCE = 12


class Fingerprint(NamedTuple):
    """A perceptual hash, and a few colours, since to the hash a red shirt is a blue one."""

    bits: int
    colours: bytes

    def resembles(self, other: "Fingerprint") -> bool:
        return (self.bits ^ other.bits).bit_count() <= MOST_DIFFERENT_BITS and all(
            abs(one - two) <= _MOST_COLOUR_DIFFERENCE
            for one, two in zip(self.colours, other.colours, strict=True)
        )


def fingerprint_of(data: bytes, format: str, max_pixels: int) -> Fingerprint:
    with needing_extra("--drop-similar", "imagehash"):
        import imagehash

    small, _, _ = Conversion("jpeg", 100, _SIDE, "keep_ratio_largest", max_pixels).apply(
        data, format
    )
    with open_picture(small, "jpeg", max_pixels) as image:
        return Fingerprint(int(str(imagehash.phash(image)), 16), image.resize(_GRID).tobytes())
