"""Makes small copies of pictures, for a page that is to hold many. Everything here blocks."""

import base64
from contextlib import suppress

from picspider.contract.outcomes import TaskError
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import format_of

_QUALITY = 75
_MAX_PIXELS = 50_000_000  # A larger picture is not worth the wait.


def thumbnail_of(data: bytes, side: int) -> str:
    """Return a small JPEG of a picture in Base64, or "" if it can't be decoded."""
    with suppress(TaskError):
        conversion = Conversion(
            format="jpeg",
            quality=_QUALITY,
            size=side,
            mode="keep_ratio_largest",
            max_pixels=_MAX_PIXELS,
        )
        return base64.b64encode(conversion.apply(data, format_of(data))[0]).decode()
    return ""
