"""Recognises a picture's format from its first bytes."""

import re

PICTURE_EXTENSIONS = {
    "jpeg": "jpg",
    "png": "png",
    "webp": "webp",
    "gif": "gif",
    "avif": "avif",
    "heic": "heic",
    "tiff": "tiff",
    "bmp": "bmp",
    "ico": "ico",
    "jxl": "jxl",
    "jp2": "jp2",
}
CONTENT_TYPES = {extension: f"image/{name}" for name, extension in PICTURE_EXTENSIONS.items()} | {
    "ico": "image/x-icon"
}
# What a task may `accept` beside pictures. These can hold scripts, and are never decoded.
DOCUMENT_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf"}
EXTENSIONS = PICTURE_EXTENSIONS | {name: name for name in DOCUMENT_TYPES}

_SIGNATURES = re.compile(
    rb"""(?P<jpeg>\xff\xd8\xff) | (?P<png>\x89PNG\r\n\x1a\n) | (?P<webp>RIFF.{4}WEBP)
    | (?P<gif>GIF8[79]a) | (?P<tiff>II[*+]\0|MM\0[*+]) | (?P<bmp>BM.{12}[\x0c-\x7c]\0\0\0)
    | (?P<jp2>\0\0\0\x0cjP\ \ \r\n\x87\n|\xff\x4f\xff\x51)
    | (?P<ico>\0\0\x01\0) | (?P<jxl>\xff\x0a|\0\0\0\x0cJXL\ \r\n\x87\n) | (?P<box>.{4}ftyp)""",
    re.VERBOSE | re.DOTALL,
)
_DOCUMENT = re.compile(
    rb"""(?:\xef\xbb\xbf)?\s*+(?: (?P<pdf>%PDF-\d)
    | (?:<\?.*?\?>\s*|<!--.*?-->\s*|<!DOCTYPE\s+svg[^[>]*+(?:\[.*?\])?\s*>\s*)*+
      (?P<svg><(?:\w+:)?svg[\s>]) )""",
    re.VERBOSE | re.DOTALL,
)
_AVIF_BRANDS = {b"avif", b"avis"}
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}


def recognise(data: bytes) -> str | None:
    """Return the picture format that bytes start like, or None."""
    signature = _SIGNATURES.match(data)
    if not signature or signature.lastgroup != "box":
        return signature and signature.lastgroup
    box_end = min(int.from_bytes(data[:4]), 256)
    brands = {data[start : start + 4] for start in range(8, box_end, 4)}
    return "avif" if brands & _AVIF_BRANDS else "heic" if brands & _HEIC_BRANDS else None


def recognise_document(data: bytes) -> str | None:
    """Return `svg` or `pdf` if the bytes start as such a file does."""
    signature = _DOCUMENT.match(data[: 64 * 1024])
    return signature and signature.lastgroup


def describe_other(data: bytes) -> str:
    """Return in words what came instead of a picture."""
    start = data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not data:
        return "an empty body"
    if b"<html" in start or b"<!doctype html" in start:
        return "an HTML page"
    if b"<svg" in start:
        return "an SVG drawing"
    for opening, name in ((b"<?xml", "XML"), (b"<", "HTML"), (b"%pdf", "a PDF")):
        if start.startswith(opening):
            return name
    return "JSON" if start.startswith((b"{", b"[")) else f"{len(data)} bytes in no picture format"
