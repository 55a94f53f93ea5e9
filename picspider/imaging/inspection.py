"""Checking pictures without stalling the event loop or running out of memory."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from picspider.imaging.decoding import PictureHeader, decode, format_of, read_header
from picspider.imaging.formats import EXTENSIONS

# A JPEG within these bounds takes a few milliseconds, and a thread would add more than it saves.
_INLINE_BYTES = 256 * 1024
_INLINE_PIXELS = 2_000_000
_INLINE_SCANS = 16
# A picture that needs more memory than this to decode waits until it is the only such one.
_HEAVY_BYTES = 64 * 1024 * 1024


class Picture(NamedTuple):
    """The facts of a whole picture, as its record gives them."""

    format: str
    width: int
    height: int
    size: int
    sha256: str

    @property
    def extension(self) -> str:
        return EXTENSIONS[self.format]


class PictureInspector:
    """Decodes pictures to prove them whole, the costly ones in threads."""

    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._light = ThreadPoolExecutor(2, thread_name_prefix="decode")
        self._heavy = ThreadPoolExecutor(1, thread_name_prefix="decode-heavy")

    async def inspect(self, data: bytes) -> Picture:
        """The facts of a whole picture; TaskError for anything else."""
        in_thread = asyncio.get_running_loop().run_in_executor
        name = format_of(data)
        if name == "jpeg" and len(data) <= _INLINE_BYTES:
            header = read_header(data, name, self._max_pixels)
            pixels = header.width * header.height
            if pixels <= _INLINE_PIXELS and header.scans <= _INLINE_SCANS:
                return self._examine(data, header)
        else:
            # An icon's header does not give the size of the PNG inside, so opening decodes it.
            threads = self._heavy if name == "ico" else self._light
            header = await in_thread(threads, read_header, data, name, self._max_pixels)
        # Later frames of these formats may be larger than the first.
        heavy = header.decode_bytes > _HEAVY_BYTES or name in ("tiff", "gif", "heic", "jxl")
        return await in_thread(self._heavy if heavy else self._light, self._examine, data, header)

    def _examine(self, data: bytes, header: PictureHeader) -> Picture:
        decode(data, header, self._max_pixels)
        digest = hashlib.sha256(data).hexdigest()
        return Picture(header.format, header.width, header.height, len(data), digest)
