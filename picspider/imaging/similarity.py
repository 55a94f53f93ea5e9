"""Tells whether two files show the same picture. Everything here blocks."""

from PIL import ImageOps

from picspider.config.extras import needing_extra
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import open_picture

_SIDE, _GRID = 128, (4, 4)


def fingerprint_of(
    data: bytes, format: str, max_pixels: int, unpadded: tuple[int, int] | None = None
) -> str:
    """Return a picture's pHash and then a few of its colours, in hexadecimal.

    To the hash alone, a red shirt is a blue one. `unpadded` is the shape within any borders.
    """
    with needing_extra("--drop-similar", "imagehash"):
        import imagehash

    small, _, _ = Conversion(
        format="jpeg", quality=100, size=_SIDE, mode="keep_ratio_largest", max_pixels=max_pixels
    ).apply(data, format)
    with open_picture(small, "jpeg", max_pixels) as whole:
        scale = max(whole.size) / max(unpadded or whole.size)
        width, height = (max(round(side * scale), 1) for side in unpadded or whole.size)
        image = ImageOps.fit(whole, (width, height))
        return str(imagehash.phash(image)) + image.resize(_GRID).tobytes().hex()
