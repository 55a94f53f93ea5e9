"""Answers with a stored picture, as it is or made smaller."""

import asyncio
import hashlib
import math

from fastapi import Request, Response

from picspider.contract.outcomes import TaskError
from picspider.gateway.services import Refusal, Services, read_file
from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import format_of, read_header
from picspider.imaging.formats import CONTENT_TYPES, DOCUMENT_TYPES

_QUALITY = 80


async def picture_response(request: Request, bucket: str, key: str, file: str) -> Response:
    """Return a stored file byte for byte."""
    extension = file.rpartition(".")[2]
    content_type = CONTENT_TYPES.get(extension) or DOCUMENT_TYPES.get(extension)
    stored = content_type and await read_file(Services.of(request).pictures, bucket, key, file)
    if not stored:
        raise Refusal(404, "not_found", "No such picture is stored.")
    digest = await asyncio.to_thread(hashlib.sha256, stored.data)
    headers = {"ETag": f'"{digest.hexdigest()}"', "X-Content-Type-Options": "nosniff"}
    if extension in DOCUMENT_TYPES:
        # Its scripts would otherwise run with the dashboard's origin, and so with its login.
        headers["Content-Security-Policy"] = "sandbox; default-src 'none'"
        headers["Content-Disposition"] = "attachment"
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(stored.data, headers=headers, media_type=content_type)


async def thumbnail_response(
    request: Request, bucket: str, key: str, file: str, *, width: int, height: float = math.inf
) -> Response:
    """Return a JPEG that fits in a width and a height, since browsers show no TIFF or HEIC."""
    services = Services.of(request)

    def shrunk(data: bytes) -> bytes:
        header = read_header(data, format_of(data), services.config.max_pixels)
        scale = min(width / header.width, height / header.height, 1)
        side = max(round(max(header.width, header.height) * scale), 1)
        fitting = Conversion(
            format="jpeg",
            quality=_QUALITY,
            size=side,
            mode="keep_ratio_largest",
            max_pixels=services.config.max_pixels,
        )
        return fitting.copy_of(data, header).data

    # One at a time, so that a gallery costs the gateway's callers little.
    async with services.thumbnail_turn:
        if not (stored := await read_file(services.pictures, bucket, key, file)):
            raise Refusal(404, "not_found", "No such picture is stored.")
        try:
            return Response(await asyncio.to_thread(shrunk, stored.data), media_type="image/jpeg")
        except TaskError:
            raise Refusal(404, "not_found", "It is no picture that can be decoded.") from None
