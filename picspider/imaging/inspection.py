"""Checks pictures without stalling the event loop or running out of memory."""

import asyncio
import hashlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from picspider.concurrency.pacing import keep_in_step
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import PictureHeader, decode, format_of, read_header
from picspider.imaging.documents import check_document
from picspider.imaging.editing import SampleEdit
from picspider.imaging.facts import Picture, PictureCopy
from picspider.imaging.formats import recognise_document

# A JPEG within these bounds takes a few milliseconds, and a thread would add more than it saves.
_INLINE_BYTES = 256 * 1024
_INLINE_PIXELS = 2_000_000
_INLINE_SCANS = 16
_INLINE_SIDE = 1024
# A picture that needs more memory than this to decode waits until it is the only such one.
_HEAVY_BYTES = 64 * 1024 * 1024
_COPYING_COST = 12  # bytes for each pixel


class PictureInspector:
    """Decodes pictures to prove them whole, the costly ones in threads."""

    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._light = ThreadPoolExecutor(2, thread_name_prefix="decode")
        self._heavy = ThreadPoolExecutor(1, thread_name_prefix="decode-heavy")
        # One, so that a user's function need not be safe for threads.
        self._transforming = ThreadPoolExecutor(1, thread_name_prefix="transform")
        # Callers of `inspect_and_edit` wait here. With two, the next picture is always ready.
        self.editing = asyncio.Semaphore(2)

    async def inspect(self, data: bytes, accept: Collection[str] = ()) -> Picture:
        """Return the facts of a whole picture or accepted document, or else raise TaskError."""
        if accept and (kind := recognise_document(data)) and kind in accept:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._heavy, check_document, data, kind)
        return (await self.inspect_and_copy(data, None))[0]

    async def inspect_and_copy(
        self, data: bytes, conversion: Conversion | None
    ) -> tuple[Picture, PictureCopy | None]:
        """Check a picture and make its copy, with one decoding for both."""
        in_thread = asyncio.get_running_loop().run_in_executor
        name = format_of(data)
        if name == "jpeg" and len(data) <= _INLINE_BYTES:
            await keep_in_step()
            header = read_header(data, name, self._max_pixels)
            pixels = header.width * header.height
            if pixels <= _INLINE_PIXELS and header.scans <= _INLINE_SCANS and _is_quick(conversion):
                examined = self._examine(data, header, conversion)
                await keep_in_step()
                return examined
        else:
            # An icon's header does not give the size of the PNG inside, so opening decodes it.
            threads = self._heavy if name == "ico" else self._light
            header = await in_thread(threads, read_header, data, name, self._max_pixels)
        memory = header.decode_bytes
        if conversion and conversion.may_encode(name) and not (name == "jpeg" and conversion.size):
            memory += header.width * header.height * _COPYING_COST
        # Later frames of these formats may be larger than the first.
        heavy = memory > _HEAVY_BYTES or name in ("tiff", "gif", "heic", "jxl")
        threads = self._heavy if heavy else self._light
        return await in_thread(threads, self._examine, data, header, conversion)

    async def inspect_and_edit(
        self,
        data: bytes,
        conversion: Conversion,
        edit: SampleEdit,
        admit: Callable[[Picture], None],
    ) -> tuple[Picture, PictureCopy]:
        """Do the same for a copy that is edited. `admit` may refuse the picture before that."""

        def examine() -> tuple[Picture, PictureCopy]:
            header = read_header(data, format_of(data), self._max_pixels)
            admit(picture := _picture_of(data, header))
            return picture, conversion.copy_of(data, header, check=True, edit=edit)

        threads = self._transforming if edit.has_transform else self._heavy
        return await asyncio.get_running_loop().run_in_executor(threads, examine)

    def _examine(
        self, data: bytes, header: PictureHeader, conversion: Conversion | None
    ) -> tuple[Picture, PictureCopy | None]:
        copy = conversion.copy_of(data, header, check=True) if conversion else None
        if not copy:
            decode(data, header, self._max_pixels)
        return _picture_of(data, header), copy


def _picture_of(data: bytes, header: PictureHeader) -> Picture:
    digest = hashlib.sha256(data).hexdigest()
    return Picture(
        format=header.format,
        width=header.width,
        height=header.height,
        size=len(data),
        sha256=digest,
    )


def _is_quick(conversion: Conversion | None) -> bool:
    return not conversion or (
        conversion.format in (None, "jpeg") and (conversion.size or 0) <= _INLINE_SIDE
    )
