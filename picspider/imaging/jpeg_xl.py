"""JPEG XL for Pillow, through imagecodecs, which gives no size without decoding."""

import io
from typing import Any

from PIL import Image, ImageFile

# ISO/IEC 18181-1, the size header: a width over a height, for each of its codes but 0.
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_SIDE_BITS = (9, 13, 18, 30)
_CODESTREAM = b"\xff\x0a"


class JpegXlImageFile(ImageFile.ImageFile):
    """A JPEG XL picture, upright and with 8 bits a channel. An animation gives its first frame."""

    format = "JXL"

    def _open(self) -> None:
        assert self.fp
        self._data = self.fp.read()
        self._size, self._mode = _size_of(_start_of_codestream(self._data)), "RGB"

    def load(self) -> Any:
        if self._data:
            # Here, because few lists hold such a picture.
            import imagecodecs

            pixels = imagecodecs.jpegxl_decode(self._data, index=0, numthreads=1)
            if pixels.dtype.kind == "f":
                pixels = (pixels.clip(0, 1) * 255 + 0.5).astype("uint8")
            elif pixels.itemsize == 2:
                pixels = (pixels >> 8).astype("uint8")
            image = Image.fromarray(pixels)
            self.im, self._mode, self._size, self._data = image.im, image.mode, image.size, b""
        return Image.Image.load(self)


def register() -> None:
    Image.register_open(JpegXlImageFile.format, JpegXlImageFile)


def _start_of_codestream(data: bytes) -> bytes:
    file = io.BytesIO(data)
    while not data.startswith(_CODESTREAM):
        start, length, kind = file.tell(), int.from_bytes(file.read(4)), file.read(4)
        if length == 1:
            length = int.from_bytes(file.read(8))
        if kind in (b"jxlc", b"jxlp"):
            file.read(4 if kind == b"jxlp" else 0)  # The number of the part.
            break
        if not 8 <= length <= len(data):
            raise SyntaxError("no codestream")
        file.seek(start + length)
    if file.read(2) != _CODESTREAM:
        raise SyntaxError("no codestream")
    return file.read(16)


def _size_of(header: bytes) -> tuple[int, int]:
    bits = int.from_bytes(header, "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return (take(5) + 1) * 8 if is_small else take(_SIDE_BITS[take(2)]) + 1

    is_small = take(1)
    height, ratio = side(), take(3)
    width = height * _RATIOS[ratio - 1][0] // _RATIOS[ratio - 1][1] if ratio else side()
    has_orientation = not take(1) and take(1)
    return (height, width) if has_orientation and take(3) >= 4 else (width, height)
