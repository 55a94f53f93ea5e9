"""Defines what decoding finds and makes. It imports no decoder, so that commands start fast."""

from typing import Any, NamedTuple

from picspider.imaging.formats import EXTENSIONS


class Picture(NamedTuple):
    """Holds the facts of a whole picture, as its record gives them."""

    format: str
    width: int
    height: int
    size: int
    sha256: str

    @property
    def extension(self) -> str:
        return EXTENSIONS[self.format]


class PictureCopy(NamedTuple):
    """Holds a picture as it goes into a dataset."""

    data: bytes
    format: str
    width: int
    height: int
    exif: dict[str, Any] | None = None  # the original's, if that was asked for
