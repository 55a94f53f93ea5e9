"""Decodes TIFFs of over 8 bits a sample, most kinds of which Pillow misreads or refuses."""

import io
from typing import Any, NamedTuple

import numpy
from PIL import ExifTags, TiffImagePlugin

_TAG = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_SEPARATE_PLANES = 2


class DeepTiff(NamedTuple):
    """Decodes the first page of a grey or RGB TIFF that has over 8 bits a sample."""

    data: bytes
    tags: TiffImagePlugin.ImageFileDirectory_v2

    @classmethod
    def of(cls, data: bytes) -> "DeepTiff | None":
        """Return None for any other kind of TIFF."""
        is_big = b"+" in data[2:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if is_big else 8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        is_known = tags.get(_TAG.PhotometricInterpretation) in (
            _WHITE_IS_ZERO,
            _BLACK_IS_ZERO,
            _RGB,
        )
        return cls(data, tags) if is_known and tags.get(_TAG.BitsPerSample, [1])[0] > 8 else None

    @property
    def size(self) -> tuple[int, int]:
        """Return the width and height before the picture is turned upright."""
        return int(self.tags[_TAG.ImageWidth]), int(self.tags[_TAG.ImageLength])

    @property
    def orientation(self) -> int:
        return int(self.tags.get(_TAG.Orientation, 1))

    @property
    def profile(self) -> bytes | None:
        profile = self.tags.get(_TAG.InterColorProfile)
        return profile if isinstance(profile, bytes) else None

    @property
    def bytes_per_pixel(self) -> int:
        bits = self.tags[_TAG.BitsPerSample][0]
        samples = self.tags.get(_TAG.SamplesPerPixel, 1) * self.tags.get(32997, 1)  # ImageDepth
        return int(samples) * (2 if bits <= 16 else 4 if bits <= 32 else 8)

    def decoded(self) -> Any:
        """Return its samples in the file's own range, by row, column and channel."""
        import imagecodecs  # Here, because few lists hold such a picture.

        array = imagecodecs.tiff_decode(self.data, index=0)
        width, height = self.size
        if self.tags.get(_TAG.PlanarConfiguration) == _SEPARATE_PLANES:
            return numpy.moveaxis(array.reshape(-1, height, width), 0, -1)
        return array.reshape(height, width, -1)

    def samples(self) -> Any:
        """Return grey or RGB, and any alpha, in the whole range of 16 bits."""
        array, kind = self.decoded(), self.tags[_TAG.PhotometricInterpretation]
        colours = 3 if kind == _RGB else 1
        extra = self.tags.get(_TAG.ExtraSamples, [_ALPHA])[0]
        array = array[..., : colours + (extra in (_PREMULTIPLIED_ALPHA, _ALPHA))]
        white = self._white(array)
        result = numpy.empty(array.shape, numpy.uint16)
        for row, target in zip(array, result, strict=True):
            level = numpy.nan_to_num(row.astype(float) / white).clip(0, 1)
            if extra == _PREMULTIPLIED_ALPHA and level.shape[1] > colours:
                level[:, :colours] /= level[:, colours:].clip(1e-9)
            if kind == _WHITE_IS_ZERO:
                level[:, 0] = 1 - level[:, 0]
            target[:] = level.clip(0, 1) * 65_535 + 0.5
        return result

    def _white(self, array: Any) -> float:
        bits = int(self.tags[_TAG.BitsPerSample][0])
        if array.dtype.kind != "f" and bits <= 16:
            is_signed: bool = array.dtype.kind == "i"
            return (1 << bits - is_signed) - 1
        # Wider samples have no agreed white, and are often measurements.
        least = 1 if array.dtype.kind == "f" else 65_535
        return float(array.max(where=numpy.isfinite(array), initial=least))
